// Where a message goes: to sessions, to its topic as the retained one, and to the stream that captures it.
import { Row } from "../../storage/segments/record.js";
import type { LimitName, Qos, SubscribeRequest } from "../sessions.js";
import { keyIsSubject } from "../topics.js";
import { chooseMember, dropExpired, enqueue, enqueueReplayed, isFull, queueLengthMax } from "./queues.js";
import type { Posting, Publish } from "./requests.js";
import type { RetainedRow } from "./retained.js";
import { type Held, Outbox, type Parcel, type Session, type Subscription } from "./rows.js";
import type { SessionState } from "./state.js";
import { type Terms, termsOf } from "./subscriptions.js";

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
  if (plan.retains && !mayRetain(state, plan.key, posting)) return "retained";
  if (plan.outbox !== undefined && !hasRoom(state, plan.outbox)) return "queue";
  if (request.refusable && wouldOnlyDisplace(state, plan, posting)) return "queue";
  carryOut(state, plan, posting);
  return undefined;
}

/** For a message whose publisher is not there to be refused. It goes wherever there is room. */
export function post(
  state: SessionState,
  publisher: Session | undefined,
  posting: Posting,
  retainOnly: boolean,
): void {
  const plan = planFor(state, posting, publisher, retainOnly);
  if (plan.retains && !mayRetain(state, plan.key, posting)) {
    plan.retains = false;
    state.observer?.onLimit("retained", publisher?.clientId ?? "");
  }
  if (plan.outbox !== undefined && !hasRoom(state, plan.outbox)) {
    plan.outbox = undefined;
    state.observer?.onLimit("queue", publisher?.clientId ?? "");
  }
  carryOut(state, plan, posting);
}

export function clearsRetained(posting: Posting): boolean {
  row.readMessage(posting.message, 0);
  return posting.retain && row.payloadBytes === 0;
}

export function sendRetained(state: SessionState, session: Session, options: SubscribeRequest): void {
  const { subscriptionIds } = termsOf(options);
  for (const message of state.retained.matching(options.filter)) {
    const qos = lower(message.qos, options.qos);
    enqueueReplayed(state, session, {
      message,
      qos,
      retain: true,
      replayed: true,
      subscriptionIds,
      share: "",
    });
  }
}

export function forgetRetained(state: SessionState, retained: RetainedRow): void {
  state.retained.remove(retained);
  state.release(retained.message);
}

export function giveToMember(
  state: SessionState,
  member: Subscription,
  message: Held,
  retain: boolean,
): void {
  const parcel = parcelFor(message, retain, termsOf(member.options), member.options.filter);
  member.lastTurn = message.sequence;
  enqueue(state, member.session, parcel, queueLengthMax(state));
}

/** With no subjects the stream is gone, and what waited for it goes too. */
export function setCapture(
  state: SessionState,
  stream: number,
  subjects: readonly string[] | undefined,
): Outbox {
  const outbox = state.outboxes.get(stream) ?? new Outbox(stream);
  for (const subject of outbox.subjects) state.captures.remove(subject, outbox);
  outbox.subjects = subjects ?? [];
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

function carryOut(state: SessionState, plan: Plan, posting: Posting): void {
  const { key, sessions, members, outbox, retains } = plan;
  const replaced = retains || (posting.retain && plan.isEmpty) ? state.retained.byKey.get(key) : undefined;
  if (replaced !== undefined) forgetRetained(state, replaced);
  if (sessions.size === 0 && members.length === 0 && outbox === undefined && !retains) return;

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

function hasRoom({ limits }: SessionState, { queue, bytes }: Outbox): boolean {
  return queue.length < limits.queuedMessagesMax && bytes < limits.queuedBytesMax;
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

function parcelFor(message: Held, retain: boolean, terms: Terms, share: string): Parcel {
  const { qos, retainAsPublished, subscriptionIds } = terms;
  return {
    message,
    qos: lower(message.qos, qos),
    retain: retain && retainAsPublished,
    replayed: false,
    subscriptionIds,
    share,
  };
}

function areAlike(a: Terms, b: Terms | undefined): boolean {
  return (
    a.qos === b?.qos && a.retainAsPublished === b.retainAsPublished && a.subscriptionIds === b.subscriptionIds
  );
}

function lower(a: Qos, b: Qos): Qos {
  return a < b ? a : b;
}
