// Where a message goes: to sessions, to its topic as the retained one, and to the stream that captures it.
import { Row, isStorableSubject } from "../../../../store/segments/record.js";
import { rewriteSubject } from "../../../../streams/features/transforms/config.js";
import { type LimitName, NO_LIMIT, type Qos, type SubscribeRequest } from "../sessions.js";
import { keyIsSubject } from "../topics.js";
import type { Publish, PublishRecord, StreamLimits } from "./commands.js";
import {
  append,
  chooseMember,
  dropExpired,
  enqueue,
  giveToMember,
  hasRoomToReplay,
  isFull,
  queueLengthMax,
} from "./queues.js";
import { topicMemoryBytes } from "./retained.js";
import {
  MemoryCost,
  MemoryShare,
  type MessageRef,
  OutboxRow,
  type QueueEntry,
  type Session,
  type SubscriptionRow,
  variantOf,
} from "./rows.js";
import type { SessionState } from "./state.js";
import { type DeliveryOptions, deliveryOptionsOf, entryFor, lower } from "./subscriptions.js";

/** What may wait for a stream if no limit is set. A stream that is stuck must not crowd the sessions out. */
const OUTBOX_BYTES_DEFAULT = 64 * 1024 * 1024;
/** Has `random(n)` in a subject transform give its longest result. */
const LONGEST_DRAW = { fraction: () => 1 - Number.EPSILON };

/** Who is to get a message. */
interface Plan {
  /** Undefined unless the message has the retain flag. */
  readonly topic: { readonly key: Buffer; readonly replaced: MessageRef | undefined } | undefined;
  readonly isEmpty: boolean;
  readonly sessions: Map<Session, DeliveryOptions>;
  readonly members: readonly SubscriptionRow[];
  outbox: OutboxRow | undefined;
  retains: boolean;
}

const row = new Row();
const lastEntries: QueueEntry[] = [];

/** Takes a device's publish wholly, or else gives the limit that it would pass and changes nothing. */
export function publish(state: SessionState, publisher: Session, request: Publish): LimitName | undefined {
  const { record } = request;
  const plan = planFor(state, record, publisher, request.retainOnly);
  const { outbox } = plan;
  if (isOutOfMemory(state) && isQueued(plan)) return "memory";
  if (record.qos === 0 && state.format >= 2) {
    // A refusal would reach nobody, so one taker's limit is no reason to keep it from the others.
    const mayOverfill = (outbox?.bytes ?? 0) < OUTBOX_BYTES_DEFAULT;
    carryOutWhereAllowed(state, plan, record, publisher, mayOverfill);
    return undefined;
  }
  if (outbox !== undefined && !fits(outbox.limits, record)) return "stream";
  const limit = limitOnRetaining(state, plan, record);
  if (limit !== undefined) return limit;
  if (outbox !== undefined && !hasRoom(state, outbox)) return "queue";
  if (request.refusable && wouldOnlyDisplace(state, plan, record)) return "queue";
  carryOut(state, plan, record);
  return undefined;
}

/** For a message whose publisher is not there to be refused, such as a will. */
export function publishUnrefused(
  state: SessionState,
  publisher: Session | undefined,
  record: PublishRecord,
  retainOnly: boolean,
): void {
  const plan = planFor(state, record, publisher, retainOnly);
  // The device was promised this when it connected, so it waits for its stream even in a full outbox.
  carryOutWhereAllowed(state, plan, record, publisher, state.format >= 2 && !isOutOfMemory(state));
}

export function clearsRetained(record: PublishRecord): boolean {
  row.readMessage(record.message, 0);
  return record.retain && row.payloadBytes === 0;
}

/** The retained messages that a new subscription is to be sent, or else the limit that keeps it from having them all. */
export function retainedFor(
  state: SessionState,
  session: Session,
  options: SubscribeRequest,
): MessageRef[] | LimitName {
  if (state.format < 2) return state.retained.matching(options.filter);
  const { heldRetained, place, ownEntry } = MemoryCost;
  const fitCount = Math.floor(freeForQueues(state) / (heldRetained + place + ownEntry));
  const hasRoom = hasRoomToReplay(state, session);
  const countMax = hasRoom ? Math.max(0, fitCount) : 0;
  const messages = state.retained.matching(options.filter, countMax + 1);
  if (messages.length <= countMax) return messages;
  return hasRoom ? "memory" : "queue";
}

export function sendRetained(
  state: SessionState,
  session: Session,
  options: SubscribeRequest,
  messages: readonly MessageRef[],
): void {
  const { subscriptionIds } = deliveryOptionsOf(options);
  for (const found of messages) {
    const message = state.heldRetained.get(found.sequence) ?? found;
    const qos = lower(message.qos, options.qos);
    if (state.format < 2 && !hasRoomToReplay(state, session)) state.noteLimit("queue", session.clientId);
    else append(state, session, { message, qos, retain: true, replayed: true, subscriptionIds, share: "" });
  }
}

/** With no subjects the stream is gone, and what waited for it goes too. */
export function setCapture(
  state: SessionState,
  stream: number,
  subjects: readonly string[] | undefined,
  limits: StreamLimits | undefined,
): OutboxRow {
  const outbox = state.outboxes.get(stream) ?? new OutboxRow(stream);
  for (const subject of outbox.subjects) state.captures.remove(subject, outbox);
  outbox.subjects = subjects ?? [];
  outbox.limits = limits;
  for (const subject of outbox.subjects) state.captures.insert(subject, outbox);
  state.unsavedOutboxes.add(stream);
  if (subjects !== undefined) state.outboxes.set(stream, outbox);
  else {
    trimOutbox(state, outbox, Infinity);
    state.outboxes.delete(stream);
    for (const key of outbox.queue.pageKeys()) state.obsoleteKeys.push(key);
  }
  return outbox;
}

export function trimOutbox(state: SessionState, outbox: OutboxRow, through: number): void {
  for (let oldest = outbox.queue.peek(); oldest && oldest.sequence <= through; oldest = outbox.queue.peek()) {
    outbox.queue.shift();
    outbox.bytes -= oldest.bytes;
    state.release(oldest);
  }
  state.unsavedOutboxes.add(outbox.stream);
}

function planFor(
  state: SessionState,
  record: PublishRecord,
  publisher: Session | undefined,
  retainOnly: boolean,
): Plan {
  row.readMessage(record.message, 0);
  const key = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  const isEmpty = row.payloadBytes === 0;
  const retains = record.retain && !isEmpty;
  const keyBytes = record.retain ? row.bytes.subarray(row.subjectStart, row.subjectEnd) : undefined;
  const topic = keyBytes && { key: keyBytes, replaced: state.retained.get(keyBytes) };
  if (retainOnly) return { topic, isEmpty, retains, sessions: new Map(), members: [], outbox: undefined };

  // Nothing at QoS 0 waits for an absent device.
  const takes = ({ presence }: Session, qos: Qos): boolean =>
    presence !== undefined || lower(qos, record.qos) > 0;
  const sessions = state.subscriptions.sessionsFor(key, publisher);
  for (const [session, { qos }] of sessions) if (!takes(session, qos)) sessions.delete(session);
  const members = state.subscriptions
    .sharesFor(key)
    .map((filter) => chooseMember(state, filter)!)
    .filter(({ session, options }) => takes(session, options.qos));
  return { topic, isEmpty, retains, sessions, members, outbox: outboxFor(state, key) };
}

/** Two streams may claim a subject for a moment, while it passes from one to the other. */
function outboxFor({ captures }: SessionState, key: string): OutboxRow | undefined {
  if (captures.size === 0 || !keyIsSubject(key)) return undefined;
  return captures.match(key).toSorted((a, b) => b.stream - a.stream)[0];
}

function carryOutWhereAllowed(
  state: SessionState,
  plan: Plan,
  record: PublishRecord,
  publisher: Session | undefined,
  mayOverfill: boolean,
): void {
  const clientId = publisher?.clientId ?? "";
  const limit = limitOnRetaining(state, plan, record);
  if (limit !== undefined) {
    plan.retains = false;
    state.noteLimit(limit, clientId);
  }
  const isFit = fits(plan.outbox?.limits, record);
  if (plan.outbox !== undefined && !(isFit && (mayOverfill || hasRoom(state, plan.outbox)))) {
    plan.outbox = undefined;
    state.noteLimit(isFit ? "queue" : "stream", clientId);
  }
  carryOut(state, plan, record);
}

function carryOut(state: SessionState, plan: Plan, record: PublishRecord): void {
  const { topic, sessions, members, outbox, retains } = plan;
  if (topic?.replaced !== undefined && (retains || plan.isEmpty)) {
    if (!retains) state.retained.delete(topic.key);
    state.releaseRetained(topic.replaced);
  }
  if (!isQueued(plan) && !retains) return;

  const message = state.store(record);
  const lengthMax = queueLengthMax(state);
  for (const [session, terms] of sessions) {
    const entry = entryFor(message, record.retain, terms);
    const isShareable = sessions.size > 1 && entry.subscriptionIds.length === 0;
    enqueue(state, session, isShareable ? shared(entry) : entry, lengthMax);
  }
  for (const member of members) giveToMember(state, member, message, record.retain);
  if (outbox !== undefined) {
    state.hold(message);
    outbox.queue.push(message);
    outbox.bytes += message.bytes;
    state.unsavedOutboxes.add(outbox.stream);
    state.emit({ kind: "outbox", outbox });
  }
  if (retains) {
    message.isRetained = true;
    state.retained.set(topic!.key, message);
    if (message.holders > 1) state.heldRetained.set(message.sequence, message);
  }
  state.release(message);
}

/** The entry that was last made for the same message on the same terms, if there is one. */
function shared(entry: QueueEntry): QueueEntry {
  const variant = variantOf(entry);
  const last = lastEntries[variant];
  return last?.message === entry.message ? last : (lastEntries[variant] = entry);
}

/** The limit that retaining the message would pass, if any. Replacing a topic's message takes no more memory. */
function limitOnRetaining(
  state: SessionState,
  plan: Plan,
  { message }: PublishRecord,
): LimitName | undefined {
  if (!plan.retains) return undefined;
  const { retained, limits } = state;
  const { key, replaced } = plan.topic!;
  const growth = message.length - (replaced?.bytes ?? 0);
  if (growth > 0 && retained.bytes + growth > limits.retainedBytesMax) return "retained";
  if (replaced !== undefined) return undefined;
  if (retained.count >= limits.retainedMessagesMax) return "retained";
  return mayLast(state, topicMemoryBytes(key.length), MemoryShare.retained) ? undefined : "memory";
}

/** Whether what does not drain may grow by that much, where it is limited to that part of the memory. */
export function mayLast(state: SessionState, bytes: number, share: number): boolean {
  return state.lastingMemoryBytes + bytes <= state.memoryBytesMax * share && bytes <= freeForQueues(state);
}

function freeForQueues(state: SessionState): number {
  return state.memoryBytesMax * MemoryShare.queues - state.memoryBytes;
}

function hasRoom({ format, limits }: SessionState, { queue, bytes }: OutboxRow): boolean {
  const { queuedMessagesMax, queuedBytesMax } = limits;
  const bytesMax = format >= 2 && queuedBytesMax === NO_LIMIT ? OUTBOX_BYTES_DEFAULT : queuedBytesMax;
  return queue.length < queuedMessagesMax && bytes < bytesMax;
}

function fits(limits: StreamLimits | undefined, { message }: PublishRecord): boolean {
  if (limits === undefined) return true;
  row.readMessage(message, 0);
  const bytes = row.headerBytes + row.payloadBytes;
  if (bytes > limits.messageBytesMax) return false;
  if (limits.transform === undefined) return row.subjectBytes + bytes <= limits.storedBytesMax;
  const subject = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  const stored = rewriteSubject(limits.transform, subject, LONGEST_DRAW);
  return isStorableSubject(stored) && Buffer.byteLength(stored) + bytes <= limits.storedBytesMax;
}

function isQueued({ sessions, members, outbox }: Plan): boolean {
  return sessions.size > 0 || members.length > 0 || outbox !== undefined;
}

/** No session is evicted for memory that other state has taken, and publishes to a large fleet can outrun an eviction. */
function isOutOfMemory(state: SessionState): boolean {
  return freeForQueues(state) <= 0;
}

/** Whether everyone that it is for is full, so that taking it would do nothing but drop acknowledged messages. */
function wouldOnlyDisplace(state: SessionState, plan: Plan, record: PublishRecord): boolean {
  if (record.retain || plan.outbox !== undefined) return false;
  const lengthMax = queueLengthMax(state);
  const takers = [...plan.sessions.keys(), ...plan.members.map(({ session }) => session)];
  for (const session of takers) dropExpired(state, session);
  return (
    takers.length > 0 && takers.every((session) => isFull(state, session, record.message.length, lengthMax))
  );
}
