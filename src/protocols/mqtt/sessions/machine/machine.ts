// Applies the log. It reads no clock and does no I/O, so every replica comes to the same state.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import { type LimitName, Reason, type SubscribeRequest } from "../sessions.js";
import { parseFilter } from "../topics.js";
import { type Command, type Greeting, type LeadCommand, type Run, commandsOf } from "./commands.js";
import {
  advanceTime,
  attach,
  detach,
  dismiss,
  endIfSpent,
  endSilence,
  evict,
  noteSilence,
  takeOver,
  withdrawWill,
} from "./lifecycle.js";
import { forgetMessages } from "./loss.js";
import { maySendRetained, publish, sendRetained, setCapture, trimOutbox } from "./publishing.js";
import { endFlight, launch, unload } from "./queues.js";
import {
  type Acknowledge,
  type Connect,
  Outcome,
  type Request,
  readRequests,
  writeList,
  writeSubscription,
} from "./requests.js";
import { GatewayRow, type Session } from "./rows.js";
import { leaveShare, refill, shareOut } from "./shares.js";
import type { SessionState } from "./state.js";

/** Undefined where all went as asked. */
type Answer = Buffer | undefined;

const TAKEN_OVER = Buffer.of(Reason.sessionTakenOver);
const OVER_QUOTA = Buffer.of(Reason.quotaExceeded);
const NEVER_STORED = Buffer.of(Reason.implementationSpecificError);
const NOT_FOUND = Buffer.of(Reason.packetIdNotFound);
const REPEAT = Buffer.of(Outcome.repeat);

/** Streams remember this many incarnations after their last message, in case a deposed leader sends one again. */
const SPENT_INCARNATIONS_KEPT = 16;

export function applyBatch(state: SessionState, batch: CommandBatch): void {
  const commands = [...commandsOf(batch)];
  // Time alone may send a will, which must be of the new leader's incarnation.
  if (commands[0]?.kind === "lead") applyCommand(state, commands.shift()!);
  advanceTime(state, Math.floor(batch.timeMicroseconds / 1000));
  for (const command of commands) applyCommand(state, command);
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
  }
}

/**
 * A lost disk, an old copy of a store or a recovery can take the sequence back, but never while one leader lasts.
 * So with an incarnation for each leader, no stream can take a new message for one that it has had.
 */
function lead(state: SessionState, { incarnation, memoryBytesMax }: LeadCommand): void {
  const after = state.lastSequence;
  let oldestWaiting = Infinity;
  for (const { queue } of state.outboxes.values())
    oldestWaiting = Math.min(oldestWaiting, queue.peek()?.sequence ?? Infinity);
  const all = [...state.incarnations.filter((each) => each.after < after), { id: incarnation, after }];
  state.incarnations = all.filter(
    (_, at) => (all[at + SPENT_INCARNATIONS_KEPT]?.after ?? Infinity) >= oldestWaiting,
  );
  state.memoryBytesMax = memoryBytesMax;
  state.format = 2;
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
    if (answer === undefined) return;
    gateway.answers.set(number, answer);
    state.observer?.onAnswer(gateway, number, answer);
  });
}

function connect(
  state: SessionState,
  gateway: GatewayRow,
  connection: number,
  request: Connect,
  diskIsFull: boolean,
): Answer {
  const { clientId } = request;
  if (!state.sessions.has(clientId)) {
    if (state.sessions.size >= state.limits.sessionsMax) return overLimit(state, "sessions", clientId);
    if (diskIsFull && request.expirySeconds > 0) return overLimit(state, "storage", clientId);
  }
  const resumed = takeOver(state, request);
  attach(state, gateway, connection, request);
  if (resumed === undefined) return undefined;
  const answer = new ByteWriter(64).byte(Outcome.resumed);
  writeList(answer, [...resumed.subscriptions.values()], (_, { options }) =>
    writeSubscription(answer, options),
  );
  return answer.view();
}

/** A connection that has lost its session changes nothing, however late its requests come. */
function serve(
  state: SessionState,
  session: Session | undefined,
  request: Exclude<Request, Connect>,
): Answer {
  if (session === undefined) return TAKEN_OVER;
  switch (request.kind) {
    case "nothing":
      return undefined;
    case "subscribe": {
      const limit = Math.min(state.limits.subscriptionsMax, request.accountLimit ?? Infinity);
      return itemise(request.subscriptions.map((options) => subscribe(state, session, options, limit)));
    }
    case "unsubscribe":
      state.touch(session);
      return itemise(request.filters.map((filter) => unsubscribe(state, session, filter)));
    case "keepAlive":
      session.presence!.silenceMsMax = request.silenceMsMax;
      state.touch(session);
      return undefined;
    case "publish":
      return receive(state, session, request.packetId, request.posting.qos, () =>
        publish(state, session, request),
      );
    case "unstored":
      return receive(state, session, request.packetId, request.qos, () => "storage");
    case "disconnect":
      if (!request.sendWill) session.will = undefined;
      session.expirySeconds = request.expirySeconds ?? session.expirySeconds;
      detach(state, session);
      return undefined;
    case "pubrel":
      state.touch(session);
      return session.received.delete(request.packetId) ? undefined : NOT_FOUND;
    default:
      return acknowledge(state, session, request);
  }
}

function subscribe(state: SessionState, session: Session, options: SubscribeRequest, limit: number): number {
  const isNew = !session.subscriptions.has(options.filter);
  if (isNew && session.subscriptions.size >= limit) {
    state.observer?.onLimit("subscriptions", session.clientId);
    return Reason.quotaExceeded;
  }
  const wantsRetained =
    (options.retainHandling === 0 || (options.retainHandling === 1 && isNew)) &&
    parseFilter(options.filter).share === undefined;
  if (wantsRetained && !maySendRetained(state, session, options)) {
    state.observer?.onLimit("queue", session.clientId);
    return Reason.quotaExceeded;
  }
  state.subscriptions.add({ session, options, lastTurn: 0 });
  state.touch(session);
  if (wantsRetained) sendRetained(state, session, options);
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
): Answer {
  if (qos === 2 && session.received.has(packetId)) return REPEAT;
  const limit = take();
  if (limit !== undefined) {
    // MQTT 3.1.1 will send it again, so the publishes behind it must not be taken first.
    if (qos > 0 && session.presence?.version === 4) detach(state, session);
    return overLimit(state, limit, session.clientId);
  }
  if (qos === 2) {
    session.received.add(packetId);
    state.touch(session);
  }
  return undefined;
}

function acknowledge(state: SessionState, session: Session, { kind, packetId }: Acknowledge): Answer {
  const flight = session.flights.get(packetId);
  const awaited = flight?.parcel === undefined ? "pubcomp" : flight.parcel.qos === 2 ? "pubrec" : "puback";
  if (flight === undefined || (kind === "pubrec" && awaited === "puback")) return NOT_FOUND;
  if (kind === "pubrec") unload(state, session, flight);
  else if (kind === awaited || kind === "discard") endFlight(state, session, flight);
  launch(state, session);
  refill(state, session);
  endIfSpent(state, session);
  return undefined;
}

function overLimit(state: SessionState, limit: LimitName, clientId: string): Answer {
  state.observer?.onLimit(limit, clientId);
  return limit === "stream" ? NEVER_STORED : OVER_QUOTA;
}

function itemise(reasons: readonly number[]): Answer {
  return Buffer.from([Outcome.itemised, ...reasons]);
}
