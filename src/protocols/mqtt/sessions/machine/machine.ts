// Applies the log. It reads no clock and does no I/O, so every replica comes to the same state.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import { ByteReader } from "../../../../support/bytes.js";
import { Reason } from "../../reasons.js";
import type { LimitName, SubscribeRequest } from "../sessions.js";
import { parseFilter } from "../topics.js";
import {
  type Acknowledge,
  type Command,
  type Connect,
  DONE,
  type Greeting,
  type LeadCommand,
  type Request,
  type Run,
  type SessionAnswer,
  encodeAnswer,
  readRequests,
  sessionCommandsOf,
} from "./commands.js";
import {
  advanceSessions,
  attach,
  detach,
  dismiss,
  endIfSpent,
  endSilence,
  evict,
  forgetMessages,
  noteSilence,
  takeOver,
  withdrawWill,
} from "./lifecycle.js";
import { mayLast, publish, retainedFor, sendRetained, setCapture, trimOutbox } from "./publishing.js";
import {
  addReceived,
  endFlight,
  fillWindow,
  leaveShare,
  refill,
  releaseEnded,
  releaseFlightMessage,
  removeReceived,
  shareOut,
} from "./queues.js";
import {
  GatewayRow,
  MemoryShare,
  type Session,
  SessionPart,
  sessionMemoryBytes,
  subscriptionMemoryBytes,
  willMemoryBytes,
} from "./rows.js";
import type { SessionEffect, SessionState } from "./state.js";

const TAKEN_OVER: SessionAnswer = { kind: "refused", reason: Reason.sessionTakenOver };
const OVER_QUOTA: SessionAnswer = { kind: "refused", reason: Reason.quotaExceeded };
const NEVER_STORED: SessionAnswer = { kind: "refused", reason: Reason.implementationSpecificError };
const NOT_FOUND: SessionAnswer = { kind: "refused", reason: Reason.packetIdNotFound };
const REPEAT: SessionAnswer = { kind: "repeat" };

/** Streams remember this many incarnations after their last message, in case a deposed leader sends one again. */
const SPENT_INCARNATIONS_KEPT = 16;

export function applySessionBatch(state: SessionState, batch: CommandBatch): readonly SessionEffect[] {
  const commands = [...sessionCommandsOf(batch)];
  // Time alone may send a will, which must be of the new leader's incarnation.
  if (commands[0]?.kind === "lead") applyCommand(state, commands.shift()!);
  advanceSessions(state, Math.floor(batch.timeMicroseconds / 1000));
  for (const command of commands) applyCommand(state, command);
  releaseEnded(state, state.releasesPerEntry);
  return state.takeEffects();
}

function applyCommand(state: SessionState, command: Command): void {
  switch (command.kind) {
    case "run":
      return applyRun(state, command.node, command.run, command.diskIsFull);
    case "greet":
      return greet(state, command.node, command.greeting);
    case "dismiss": {
      const gateway = state.gateways.get(command.node);
      if (gateway?.token === command.token) dismiss(state, gateway);
      return;
    }
    case "withdrawWill":
      return withdrawWill(state, command.clientId, command.user);
    case "tick":
      state.clockOffsetMs = command.clockOffsetMs ?? state.clockOffsetMs;
      return;
    case "configure":
      state.version = Math.max(state.version, command.version);
      return;
    case "capture":
      return void setCapture(state, command.stream, command.subjects, command.limits);
    case "carried": {
      const outbox = state.outboxes.get(command.stream);
      if (outbox !== undefined) trimOutbox(state, outbox, command.through);
      return;
    }
    case "lose":
      return forgetMessages(state, (sequence) => sequence >= command.first && sequence <= command.last);
    case "lead":
      return lead(state, command);
    case "silence": {
      const gateway = state.gateways.get(command.node);
      if (gateway?.token === command.token) noteSilence(state, gateway, command.silentMs);
      return;
    }
    case "evict":
      return evict(state, command);
    case "limitMemory":
      state.memoryBytesMax = command.memoryBytesMax;
      return;
    default:
      throw new Error(`the command '${(command as Command).kind}' is not one that this release knows`);
  }
}

/**
 * A lost disk, an old copy of a store or a recovery can take the sequence back, but never while one leader lasts.
 * So with an incarnation for each leader, no stream can take a new message for one that it has had.
 */
function lead(state: SessionState, { incarnation, memoryBytesMax, releasesPerEntry }: LeadCommand): void {
  const after = state.lastSequence;
  let oldestWaiting = Infinity;
  for (const { queue } of state.outboxes.values())
    oldestWaiting = Math.min(oldestWaiting, queue.peek()?.sequence ?? Infinity);
  const all = [...state.incarnations.filter((each) => each.after < after), { id: incarnation, after }];
  state.incarnations = all.filter(
    (_, at) => (all[at + SPENT_INCARNATIONS_KEPT]?.after ?? Infinity) >= oldestWaiting,
  );
  state.memoryBytesMax = memoryBytesMax;
  state.releasesPerEntry = releasesPerEntry;
  if (state.format >= 2) return;
  state.format = 2;
  // The records of format 2 are laid out otherwise, and a checkpoint is wholly of one format.
  for (const session of state.sessions.values()) state.touch(session, SessionPart.all);
  for (const stream of state.outboxes.keys()) state.unsavedOutboxes.add(stream);
}

/** A token that was dismissed gets no row again, since nothing would tell which of its requests were applied. */
function greet(state: SessionState, node: string, { token, isNew, answered, limits }: Greeting): void {
  const known = state.gateways.get(node);
  state.limits = limits;
  if (known?.token === token) {
    // Only damage to the log puts a gateway ahead of it.
    if (known.applied < answered) dismiss(state, known);
    else endSilence(state, known);
  } else if (isNew) {
    if (known !== undefined) dismiss(state, known);
    state.gateways.set(node, new GatewayRow(node, token));
    state.unsavedGateways.add(node);
  }
}

/** A gateway sends again whatever a lost leader or link left unanswered, so each request is applied only in its turn. */
function applyRun(state: SessionState, node: string, run: Run, diskIsFull: boolean): void {
  const gateway = state.gateways.get(node);
  if (gateway?.token !== run.token) return;
  state.unsavedGateways.add(node);
  for (const number of gateway.answers.keys()) {
    if (number > run.answered) break;
    gateway.answers.delete(number);
  }
  let number = run.first - 1;
  readRequests(new ByteReader(run.requests), (connection, request) => {
    if (++number !== gateway.applied + 1) return;
    gateway.applied = number;
    const answer =
      request.kind === "connect"
        ? connect(state, gateway, connection, request, diskIsFull)
        : serve(state, gateway.connections.get(connection), request);
    if (answer.kind === "done") return;
    const bytes = encodeAnswer(answer);
    gateway.answers.set(number, bytes);
    state.emit({ kind: "answer", gateway, request: number, answer: bytes });
  });
}

function connect(
  state: SessionState,
  gateway: GatewayRow,
  connection: number,
  request: Connect,
  diskIsFull: boolean,
): SessionAnswer {
  const { clientId, expirySeconds, will } = request;
  const known = state.sessions.get(clientId);
  if (known === undefined) {
    if (state.sessions.size >= state.limits.sessionsMax) return overLimit(state, "sessions", clientId);
    if (diskIsFull && expirySeconds > 0) return overLimit(state, "storage", clientId);
  }
  // A session that ends with its connection is covered by the limit on connections. Without one, nobody could clear
  // the retained messages that have filled the memory.
  const beginsToLast = expirySeconds > 0 && (known?.expirySeconds ?? 0) === 0;
  const growth =
    (beginsToLast ? sessionMemoryBytes(clientId) : 0) + willMemoryBytes(will) - willMemoryBytes(known?.will);
  if (growth > 0 && !mayGrow(state, expirySeconds, growth)) return overLimit(state, "memory", clientId);

  const resumed = takeOver(state, request);
  attach(state, gateway, connection, request);
  if (resumed === undefined) return DONE;
  return {
    kind: "resumed",
    subscriptions: Array.from(resumed.subscriptions.values(), ({ options }) => options),
  };
}

/** Whether a session with that expiry interval may take that much more memory. */
function mayGrow(state: SessionState, expirySeconds: number, bytes: number): boolean {
  if (expirySeconds > 0) return mayLast(state, bytes, MemoryShare.lastingSessions);
  return state.memoryBytes + bytes <= state.memoryBytesMax;
}

/** A connection that has lost its session changes nothing, however late its requests come. */
function serve(
  state: SessionState,
  session: Session | undefined,
  request: Exclude<Request, Connect>,
): SessionAnswer {
  if (session === undefined) return TAKEN_OVER;
  switch (request.kind) {
    case "nothing":
      return DONE;
    case "subscribe": {
      const limit = Math.min(state.limits.subscriptionsMax, request.accountLimit ?? Infinity);
      return itemise(request.subscriptions.map((options) => subscribe(state, session, options, limit)));
    }
    case "unsubscribe":
      state.touch(session, SessionPart.subscriptions);
      return itemise(request.filters.map((filter) => unsubscribe(state, session, filter)));
    case "keepAlive":
      session.presence!.silenceMsMax = request.silenceMsMax;
      state.touch(session);
      return DONE;
    case "publish":
      return receive(state, session, request.packetId, request.record.qos, () =>
        publish(state, session, request),
      );
    case "unstored":
      return receive(state, session, request.packetId, request.qos, () => "storage");
    case "disconnect":
      if (!request.sendWill) state.setWill(session, undefined);
      session.expirySeconds = request.expirySeconds ?? session.expirySeconds;
      detach(state, session);
      return DONE;
    case "pubrel":
      return removeReceived(state, session, request.packetId) ? DONE : NOT_FOUND;
    default:
      return acknowledge(state, session, request);
  }
}

function subscribe(state: SessionState, session: Session, options: SubscribeRequest, limit: number): number {
  const isNew = !session.subscriptions.has(options.filter);
  const refuse = (reached: LimitName): number => {
    state.noteLimit(reached, session.clientId);
    return Reason.quotaExceeded;
  };
  if (isNew && session.subscriptions.size >= limit) return refuse("subscriptions");
  if (isNew && !mayGrow(state, session.expirySeconds, subscriptionMemoryBytes(options)))
    return refuse("memory");
  const wantsRetained =
    (options.retainHandling === 0 || (options.retainHandling === 1 && isNew)) &&
    parseFilter(options.filter).share === undefined;
  const retained = wantsRetained ? retainedFor(state, session, options) : [];
  if (typeof retained === "string") return refuse(retained);
  state.subscriptions.add({ session, options, lastTurn: 0 });
  state.touch(session, SessionPart.subscriptions);
  sendRetained(state, session, options, retained);
  shareOut(state, options.filter);
  return options.qos;
}

function unsubscribe(state: SessionState, session: Session, filter: string): number {
  if (!state.subscriptions.remove(session, filter)) return Reason.noSubscriptionExisted;
  leaveShare(state, session, filter);
  return Reason.success;
}

function receive(
  state: SessionState,
  session: Session,
  packetId: number,
  qos: number,
  take: () => LimitName | undefined,
): SessionAnswer {
  if (qos === 2 && session.received.has(packetId)) return REPEAT;
  const hoardsIds = qos === 2 && session.received.size > 0 && state.memoryBytes >= state.memoryBytesMax;
  const limit = hoardsIds ? "memory" : take();
  if (limit !== undefined) {
    // MQTT 3.1.1 will send it again, so the publishes behind it must not be taken first.
    if (qos > 0 && session.presence?.version === 4) detach(state, session);
    return overLimit(state, limit, session.clientId);
  }
  if (qos === 2) addReceived(state, session, packetId);
  return DONE;
}

function acknowledge(state: SessionState, session: Session, { kind, packetId }: Acknowledge): SessionAnswer {
  const flight = session.flights.get(packetId);
  const awaited = flight?.entry === undefined ? "pubcomp" : flight.entry.qos === 2 ? "pubrec" : "puback";
  if (flight === undefined || (kind === "pubrec" && awaited === "puback")) return NOT_FOUND;
  if (kind === "pubrec") releaseFlightMessage(state, session, flight);
  else if (kind === awaited || kind === "discard") endFlight(state, session, flight);
  fillWindow(state, session);
  refill(state, session);
  endIfSpent(state, session);
  return DONE;
}

function overLimit(state: SessionState, limit: LimitName, clientId: string): SessionAnswer {
  state.noteLimit(limit, clientId);
  return limit === "stream" ? NEVER_STORED : OVER_QUOTA;
}

function itemise(reasons: readonly number[]): SessionAnswer {
  return { kind: "itemised", reasons };
}
