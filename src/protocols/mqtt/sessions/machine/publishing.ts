// Where a message goes: to sessions, to its topic as the retained one, and to the stream that captures it.
import { isStorableSubject, Row } from "../../../../store/segments/record.js";
import { rewriteSubject } from "../../../../streams/features/transforms/config.js";
import { type LimitName, NO_LIMIT, type Qos, type SubscribeRequest } from "../sessions.js";
import { keyIsSubject } from "../topics.js";
import { append, dropExpired, enqueue, hasRoomToReplay, isFull, queueLengthMax } from "./queues.js";
import type { Posting, Publish } from "./requests.js";
import type { RetainedRow } from "./retained.js";
import { Outbox, type Parcel, type Session, type StreamLimits, type Subscription } from "./rows.js";
import { chooseMember, giveToMember } from "./shares.js";
import type { SessionState } from "./state.js";
import { lower, parcelFor, type Terms, termsOf } from "./subscriptions.js";

/** What may wait for a stream if no limit is set. A stream that is stuck must not crowd the sessions out. */
const OUTBOX_BYTES_DEFAULT = 64 * 1024 * 1024;
/** Has `random(n)` in a subject transform give its longest result. */
const LONGEST_DRAW = { fraction: () => 1 - Number.EPSILON };

/** Who is to get a message. */
interface Plan {
  readonly key: string;
  readonly isEmpty: boolean;
  readonly sessions: Map<Session, Terms>;
  readonly members: readonly Subscription[];
  outbox: Outbox | undefined;
  retains: boolean;
}

const row = new Row();

/** Takes a device's publish wholly, or else gives the limit that it would pass and changes nothing. */
export function publish(state: SessionState, publisher: Session, request: Publish): LimitName | undefined {
  const { posting } = request;
  const plan = planFor(state, posting, publisher, request.retainOnly);
  const { outbox } = plan;
  if (isOutOfMemory(state) && isQueued(plan)) return "storage";
  if (posting.qos === 0 && state.format >= 2) {
    // A refusal would reach nobody, so one taker's limit is no reason to keep it from the others.
    carryOutWhereAllowed(
      state,
      plan,
      posting,
      publisher,
      outbox !== undefined && (outbox.bytes < OUTBOX_BYTES_DEFAULT || hasRoom(state, outbox)),
    );
    return undefined;
  }
  if (outbox !== undefined && !fits(outbox.limits, posting)) return "stream";
  if (plan.retains && !mayRetain(state, plan.key, posting)) return "retained";
  if (outbox !== undefined && !hasRoom(state, outbox)) return "queue";
  if (request.refusable && wouldOnlyDisplace(state, plan, posting)) return "queue";
  carryOut(state, plan, posting);
  return undefined;
}

/** For a message whose publisher is not there to be refused, such as a will. */
export function post(
  state: SessionState,
  publisher: Session | undefined,
  posting: Posting,
  retainOnly: boolean,
): void {
  const plan = planFor(state, posting, publisher, retainOnly);
  const { outbox } = plan;
  // The device was promised this when it connected, so it waits for its stream even in a full outbox.
  const mayOverfill = state.format >= 2 && !isOutOfMemory(state);
  carryOutWhereAllowed(
    state,
    plan,
    posting,
    publisher,
    outbox !== undefined && (mayOverfill || hasRoom(state, outbox)),
  );
}

export function clearsRetained(posting: Posting): boolean {
  row.readMessage(posting.message, 0);
  return posting.retain && row.payloadBytes === 0;
}

/** Whether a new subscription can be sent all of its retained messages. */
export function maySendRetained(
  state: SessionState,
  session: Session,
  { filter }: SubscribeRequest,
): boolean {
  if (state.format < 2 || (hasRoomToReplay(state, session) && !isOutOfMemory(state))) return true;
  return state.retained.matching(filter).length === 0;
}

export function sendRetained(state: SessionState, session: Session, options: SubscribeRequest): void {
  const { subscriptionIds } = termsOf(options);
  for (const message of state.retained.matching(options.filter)) {
    const qos = lower(message.qos, options.qos);
    if (state.format < 2 && !hasRoomToReplay(state, session))
      state.observer?.onLimit("queue", session.clientId);
    else append(state, session, { message, qos, retain: true, replayed: true, subscriptionIds, share: "" });
  }
}

export function forgetRetained(state: SessionState, retained: RetainedRow): void {
  state.retained.remove(retained);
  state.release(retained.message);
}

/** With no subjects the stream is gone, and what waited for it goes too. */
export function setCapture(
  state: SessionState,
  stream: number,
  subjects: readonly string[] | undefined,
  limits: StreamLimits | undefined,
): Outbox {
  const outbox = state.outboxes.get(stream) ?? new Outbox(stream);
  for (const subject of outbox.subjects) state.captures.remove(subject, outbox);
  outbox.subjects = subjects ?? [];
  outbox.limits = limits;
  for (const subject of outbox.subjects) state.captures.insert(subject, outbox);
  state.unsavedOutboxes.add(stream);
  if (subjects !== undefined) state.outboxes.set(stream, outbox);
  else {
    trimOutbox(state, outbox, Infinity);
    state.outboxes.delete(stream);
  }
  return outbox;
}

export function trimOutbox(state: SessionState, outbox: Outbox, through: number): void {
  for (let oldest = outbox.queue.peek(); oldest && oldest.sequence <= through; oldest = outbox.queue.peek()) {
    outbox.queue.shift();
    outbox.bytes -= oldest.bytes;
    state.release(oldest);
  }
  state.unsavedOutboxes.add(outbox.stream);
}

function planFor(
  state: SessionState,
  posting: Posting,
  publisher: Session | undefined,
  retainOnly: boolean,
): Plan {
  row.readMessage(posting.message, 0);
  const key = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  const isEmpty = row.payloadBytes === 0;
  const retains = posting.retain && !isEmpty;
  if (retainOnly) return { key, isEmpty, retains, sessions: new Map(), members: [], outbox: undefined };

  // Nothing at QoS 0 waits for an absent device.
  const takes = ({ presence }: Session, qos: Qos): boolean =>
    presence !== undefined || lower(qos, posting.qos) > 0;
  const sessions = state.subscriptions.sessionsFor(key, publisher);
  for (const [session, { qos }] of sessions) if (!takes(session, qos)) sessions.delete(session);
  const members = state.subscriptions
    .sharesFor(key)
    .map((filter) => chooseMember(state, filter)!)
    .filter(({ session, options }) => takes(session, options.qos));
  return { key, isEmpty, retains, sessions, members, outbox: outboxFor(state, key) };
}

/** Two streams may claim a subject for a moment, while it passes from one to the other. */
function outboxFor({ captures }: SessionState, key: string): Outbox | undefined {
  if (captures.size === 0 || !keyIsSubject(key)) return undefined;
  return captures.match(key).toSorted((a, b) => b.stream - a.stream)[0];
}

function carryOutWhereAllowed(
  state: SessionState,
  plan: Plan,
  posting: Posting,
  publisher: Session | undefined,
  outboxHasRoom: boolean,
): void {
  const clientId = publisher?.clientId ?? "";
  if (plan.retains && !mayRetain(state, plan.key, posting)) {
    plan.retains = false;
    state.observer?.onLimit("retained", clientId);
  }
  const isFit = fits(plan.outbox?.limits, posting);
  if (plan.outbox !== undefined && !(isFit && outboxHasRoom)) {
    plan.outbox = undefined;
    state.observer?.onLimit(isFit ? "queue" : "stream", clientId);
  }
  carryOut(state, plan, posting);
}

function carryOut(state: SessionState, plan: Plan, posting: Posting): void {
  const { key, sessions, members, outbox, retains } = plan;
  const replaced = retains || (posting.retain && plan.isEmpty) ? state.retained.byKey.get(key) : undefined;
  if (replaced !== undefined) forgetRetained(state, replaced);
  if (!isQueued(plan) && !retains) return;

  const message = state.store(posting);
  const lengthMax = queueLengthMax(state);
  let parcel: Parcel | undefined;
  let parcelTerms: Terms | undefined;
  for (const [session, terms] of sessions) {
    if (parcel === undefined || !areAlike(terms, parcelTerms))
      parcel = parcelFor(message, posting.retain, terms, "");
    parcelTerms = terms;
    enqueue(state, session, parcel, lengthMax);
  }
  for (const member of members) giveToMember(state, member, message, posting.retain);
  if (retains) {
    message.holders++;
    state.retained.add(key, message);
  }
  if (outbox !== undefined) {
    message.holders++;
    outbox.queue.push(message);
    outbox.bytes += message.bytes;
    state.unsavedOutboxes.add(outbox.stream);
    state.observer?.onOutbox(outbox);
  }
  state.release(message);
}

function mayRetain({ retained, limits }: SessionState, key: string, { message }: Posting): boolean {
  const old = retained.byKey.get(key);
  if (old === undefined && retained.byKey.size >= limits.retainedMessagesMax) return false;
  const growth = message.length - (old?.message.bytes ?? 0);
  return growth <= 0 || retained.bytes + growth <= limits.retainedBytesMax;
}

function hasRoom({ format, limits }: SessionState, { queue, bytes }: Outbox): boolean {
  const { queuedMessagesMax, queuedBytesMax } = limits;
  const bytesMax = format >= 2 && queuedBytesMax === NO_LIMIT ? OUTBOX_BYTES_DEFAULT : queuedBytesMax;
  return queue.length < queuedMessagesMax && bytes < bytesMax;
}

function fits(limits: StreamLimits | undefined, { message }: Posting): boolean {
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

/** Sessions are evicted well before this, but one entry's publishes to a large fleet could outrun that. */
function isOutOfMemory(state: SessionState): boolean {
  return state.memoryBytes >= state.memoryBytesMax;
}

/** Whether everyone that it is for is full, so that taking it would do nothing but drop acknowledged messages. */
function wouldOnlyDisplace(state: SessionState, plan: Plan, posting: Posting): boolean {
  if (posting.retain || plan.outbox !== undefined) return false;
  const lengthMax = queueLengthMax(state);
  const takers = [...plan.sessions.keys(), ...plan.members.map(({ session }) => session)];
  for (const session of takers) dropExpired(state, session);
  return (
    takers.length > 0 && takers.every((session) => isFull(state, session, posting.message.length, lengthMax))
  );
}

function areAlike(a: Terms, b: Terms | undefined): boolean {
  return (
    a.qos === b?.qos &&
    a.retainAsPublished === b.retainAsPublished &&
    a.subscriptionIds.length === b.subscriptionIds.length &&
    a.subscriptionIds.every((id, at) => id === b.subscriptionIds[at])
  );
}
