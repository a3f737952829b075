// A session's messages: queued, then in flight, then gone.
import { NO_LIMIT } from "../sessions.js";
import {
  type Flight,
  MemoryCost,
  type MessageRef,
  type QueueEntry,
  type Session,
  SessionPart,
  type SubscriptionRow,
  byClientId,
  entryMemoryBytes,
  precedesLive,
} from "./rows.js";
import type { SessionState } from "./state.js";
import { deliveryOptionsOf, entryFor } from "./subscriptions.js";

export const PACKET_ID_MAX = 0xffff;
/** In format 1, past this many in all of an account's queues, a session may keep only an equal part of it. */
const ACCOUNT_QUEUED_MAX = 4_000_000;

type Picks = (entry: QueueEntry) => boolean;

/** How many messages a session may have queued. It is asked once for a message, whose takers come in no order. */
export function queueLengthMax(state: SessionState): number {
  return Math.min(state.limits.queuedMessagesMax, equalPart(state));
}

/** An empty queue takes a message of any size. */
export function isFull(state: SessionState, session: Session, bytes: number, lengthMax: number): boolean {
  const { count, bytes: heldBytes } = session.queued;
  return count > 0 && (count >= lengthMax || heldBytes + bytes > state.limits.queuedBytesMax);
}

export function enqueue(state: SessionState, session: Session, entry: QueueEntry, lengthMax: number): void {
  dropExpired(state, session);
  while (isFull(state, session, entry.message.bytes, lengthMax)) {
    state.release(dequeue(state, session).message);
    state.noteLimit("queue", session.clientId);
  }
  append(state, session, entry);
}

/** A session has room for all that the account can retain, once. They displace nothing. */
export function hasRoomToReplay(state: SessionState, { replaying }: Session): boolean {
  const { retainedMessagesMax, retainedBytesMax } = state.limits;
  return (
    replaying.count < Math.min(retainedMessagesMax, equalPart(state)) && replaying.bytes < retainedBytesMax
  );
}

/** Queues the entry even if that passes the session's limits. */
export function append(state: SessionState, session: Session, entry: QueueEntry): void {
  state.hold(entry.message);
  push(state, session, entry);
  fillWindow(state, session);
}

/** The entry's hold on its message passes to the queue. */
export function push(state: SessionState, session: Session, entry: QueueEntry): void {
  session.queue.push(entry);
  tally(state, session, entry, +1);
}

/** Takes out the entries that are picked, whose holds pass to the caller. */
export function extract(state: SessionState, session: Session, picks: Picks): QueueEntry[] {
  const isPicked = Uint8Array.from(session.queue, (entry) => Number(picks(entry)));
  const picked: QueueEntry[] = [];
  // Going round the queue has the next checkpoint write all of it, so that is done only if one is picked behind another.
  const count = isPicked.lastIndexOf(1) + 1;
  for (const flag of isPicked.subarray(0, isPicked.subarray(0, count).includes(0) ? undefined : count)) {
    const entry = dequeue(state, session);
    if (flag === 1) picked.push(entry);
    else push(state, session, entry);
  }
  return picked;
}

/** Lets go of some of what ended sessions had queued. Millions of messages would hold the node up for seconds. */
export function releaseEnded(state: SessionState, countMax: number): void {
  const { endedQueues } = state;
  for (let left = countMax, queue = endedQueues.peek(); queue !== undefined; queue = endedQueues.peek()) {
    for (; queue.length > 0; left--) {
      if (left === 0) return;
      const entry = queue.shift()!;
      countEntry(state, entry, -1);
      state.release(entry.message);
    }
    for (const key of endedQueues.shift()!.pageKeys()) state.obsoleteKeys.push(key);
  }
}

export function countEntry(state: SessionState, entry: QueueEntry, sign: number): void {
  state.queuedCount += sign;
  state.entryMemoryBytes += sign * entryMemoryBytes(entry);
}

export function dropExpired(state: SessionState, session: Session): void {
  while ((session.queue.peek()?.message.expiresAtMs ?? Infinity) < state.nowMs)
    state.release(dequeue(state, session).message);
}

/** Gives packet ids to as many queued messages as the device may be sent. */
export function fillWindow(state: SessionState, session: Session): void {
  const { presence, flights, queue } = session;
  if (presence === undefined || !session.isReachable) return;
  const inFlightMax = Math.min(state.limits.inFlightMax, PACKET_ID_MAX);
  for (dropExpired(state, session); queue.length > 0; dropExpired(state, session)) {
    const window = queue.peek()?.qos === 0 ? inFlightMax : Math.min(inFlightMax, presence.receiveMaximum);
    if (flights.size >= window || session.flightBytes >= state.tuning.sessionFlightBytesMax) break;
    do session.lastPacketId = (session.lastPacketId % PACKET_ID_MAX) + 1;
    while (flights.has(session.lastPacketId));
    beginFlight(state, session, session.lastPacketId, dequeue(state, session));
  }
  if (session.precedingCount > 0) state.emit({ kind: "backlog", session, presence });
}

export function beginFlight(
  state: SessionState,
  session: Session,
  packetId: number,
  entry: QueueEntry | undefined,
): void {
  const flight = { packetId, ordinal: ++session.lastOrdinal, entry };
  const { presence } = session;
  addFlight(state, session, flight);
  state.touch(session, SessionPart.queue | SessionPart.flights);
  if (presence !== undefined) state.emit({ kind: "flight", session, presence, flight });
}

export function addFlight(state: SessionState, session: Session, flight: Flight): void {
  session.flights.set(flight.packetId, flight);
  session.flightBytes += flight.entry?.message.bytes ?? 0;
  state.entryMemoryBytes += MemoryCost.flight;
}

/** Lets go of the flight's message, and keeps its packet id. */
export function releaseFlightMessage(state: SessionState, session: Session, flight: Flight): void {
  state.touch(session, SessionPart.flights);
  if (flight.entry === undefined) return;
  session.flightBytes -= flight.entry.message.bytes;
  state.release(flight.entry.message);
  flight.entry = undefined;
}

export function endFlight(state: SessionState, session: Session, flight: Flight): void {
  releaseFlightMessage(state, session, flight);
  session.flights.delete(flight.packetId);
  state.entryMemoryBytes -= MemoryCost.flight;
}

/** Notes a QoS 2 publish that is taken and not yet released. */
export function addReceived(state: SessionState, session: Session, packetId: number): void {
  session.received.add(packetId);
  state.sessionMemoryBytes += MemoryCost.receivedId;
  state.touch(session, SessionPart.flights);
}

/** False if the session has no such id. */
export function removeReceived(state: SessionState, session: Session, packetId: number): boolean {
  if (!session.received.delete(packetId)) return false;
  state.sessionMemoryBytes -= MemoryCost.receivedId;
  state.touch(session, SessionPart.flights);
  return true;
}

function dequeue(state: SessionState, session: Session): QueueEntry {
  const entry = session.queue.shift()!;
  tally(state, session, entry, -1);
  return entry;
}

function tally(state: SessionState, session: Session, entry: QueueEntry, sign: number): void {
  const figures = entry.replayed ? session.replaying : session.queued;
  figures.count += sign;
  figures.bytes += sign * entry.message.bytes;
  if (entry.share !== "") session.sharedCount += sign;
  if (precedesLive(entry)) session.precedingCount += sign;
  countEntry(state, entry, sign);
  state.touch(session);
}

function equalPart({ format, queuedCount, sessions }: SessionState): number {
  if (format >= 2 || queuedCount < ACCOUNT_QUEUED_MAX) return Infinity;
  return Math.ceil(ACCOUNT_QUEUED_MAX / sessions.size);
}

// Shared subscriptions. A message waits in one member's queue, and moves to another's when that member cannot take it.

/** The member of a shared subscription that is best placed for a message, and among equals has waited longest. */
export function chooseMember(state: SessionState, filter: string): SubscriptionRow | undefined {
  const members = state.subscriptions.shares.get(filter);
  return members && bestOf(members);
}

export function giveToMember(
  state: SessionState,
  member: SubscriptionRow,
  message: MessageRef,
  retain: boolean,
): void {
  enqueue(state, member.session, takeTurn(state, member, message, retain), queueLengthMax(state));
}

/** Gives an entry to a member of the share that it came by, if there is one. The caller keeps its hold. */
export function offerToShare(state: SessionState, { share, message, retain }: QueueEntry): void {
  const member = chooseMember(state, share);
  if (member === undefined) return;
  if (state.format < 2) giveToMember(state, member, message, retain);
  // A message that only changes queues must not push another out.
  else append(state, member.session, takeTurn(state, member, message, retain));
}

/** Offers each entry to its share, and gives up the caller's holds. */
export function passOn(state: SessionState, entries: readonly QueueEntry[]): void {
  for (const entry of entries) {
    offerToShare(state, entry);
    state.release(entry.message);
  }
}

/** The session cannot be reached any more, so other members get what it has of its shares' messages. */
export function handOver(state: SessionState, session: Session): void {
  const { shares } = state.subscriptions;
  if (shares.size === 0) return;
  if (state.format < 2) {
    const isBetterElsewhere: Picks = ({ share }) => chooseMember(state, share)?.session.isReachable === true;
    return passOn(state, takeQueued(state, session, isBetterElsewhere));
  }
  const isOfFormerShare: Picks = ({ share }) => shares.has(share) && !session.subscriptions.has(share);
  passOn(state, takeInFlight(state, session, isOfFormerShare));
  shareOutAll(state, session);
}

/** The session has unsubscribed. It finishes what is in flight, and keeps the rest only if no member is left. */
export function leaveShare(state: SessionState, session: Session, filter: string): void {
  if (state.format < 2 || !state.subscriptions.shares.has(filter)) return;
  const isOfShare: Picks = ({ share }) => share === filter;
  passOn(state, takeQueued(state, session, isOfShare));
}

/** Where queues have limits, a backlog moves a queue's worth at a time, as members finish what they have. */
export function refill(state: SessionState, session: Session): void {
  const { queuedMessagesMax, queuedBytesMax } = state.limits;
  if (session.queue.length === 0 && Math.min(queuedMessagesMax, queuedBytesMax) < NO_LIMIT)
    shareOutAll(state, session);
}

export function shareOutAll(state: SessionState, session: Session): void {
  if (state.subscriptions.shares.size === 0) return;
  for (const filter of session.subscriptions.keys()) shareOut(state, filter);
}

/** Moves what waits for the share's members that cannot be reached to those that can, as far as they have room. */
export function shareOut(state: SessionState, filter: string): void {
  const members = state.subscriptions.shares.get(filter);
  if (state.format < 2 || members === undefined) return;
  const { queuedMessagesMax, queuedBytesMax } = state.limits;
  const takers = [...members].filter(({ session }) => session.isReachable);
  let [roomCount, roomBytes] = [0, 0];
  for (const { session } of takers) {
    roomCount = Math.min(NO_LIMIT, roomCount + Math.max(0, queuedMessagesMax - session.queued.count));
    roomBytes = Math.min(NO_LIMIT, roomBytes + Math.max(0, queuedBytesMax - session.queued.bytes));
  }
  const hasRoom = (): boolean => roomCount > 0 && roomBytes > 0;
  const fits: Picks = ({ share, message }) => {
    if (share !== filter || !hasRoom()) return false;
    roomCount--;
    roomBytes -= message.bytes;
    return true;
  };
  const entries = Array.from(members, ({ session }) => session)
    .filter(({ isReachable, sharedCount, flights }) => !isReachable && sharedCount + flights.size > 0)
    .sort(byClientId)
    .flatMap((session) =>
      hasRoom() ? takeInFlight(state, session, fits).concat(takeQueued(state, session, fits)) : [],
    );
  for (const { message, retain } of entries.sort((a, b) => a.message.sequence - b.message.sequence)) {
    const member = bestOf(takers)!;
    append(state, member.session, takeTurn(state, member, message, retain));
    state.release(message);
  }
}

export function takeQueued(state: SessionState, session: Session, picks: Picks): QueueEntry[] {
  return session.sharedCount === 0 ? [] : extract(state, session, picks);
}

/** At QoS 2 the device may have had the message, so MQTT lets no other member have it. */
function takeInFlight(state: SessionState, session: Session, picks: Picks): QueueEntry[] {
  const taken: QueueEntry[] = [];
  for (const flight of session.flights.values()) {
    const { entry } = flight;
    if (entry?.qos !== 1 || !picks(entry)) continue;
    state.hold(entry.message);
    taken.push(entry);
    endFlight(state, session, flight);
  }
  return taken;
}

function takeTurn(
  state: SessionState,
  member: SubscriptionRow,
  message: MessageRef,
  retain: boolean,
): QueueEntry {
  member.lastTurn = message.sequence;
  state.touch(member.session, SessionPart.subscriptions);
  return entryFor(message, retain, deliveryOptionsOf(member.options), member.options.filter);
}

function bestOf(members: Iterable<SubscriptionRow>): SubscriptionRow | undefined {
  let best: SubscriptionRow | undefined;
  for (const member of members) if (best === undefined || precedes(member, best)) best = member;
  return best;
}

function precedes(a: SubscriptionRow, b: SubscriptionRow): boolean {
  const difference =
    Number(b.session.isReachable) - Number(a.session.isReachable) ||
    a.session.queue.length - b.session.queue.length ||
    a.lastTurn - b.lastTurn;
  return difference === 0 ? a.session.clientId < b.session.clientId : difference < 0;
}
