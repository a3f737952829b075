// A session's messages: queued, then in flight, then gone.
import { MemoryCost, entryMemoryBytes } from "./memory.js";
import { type Flight, type Parcel, type Session, SessionPart, precedesLive } from "./rows.js";
import type { SessionState } from "./state.js";

const PACKET_ID_MAX = 0xffff;
/** No further flight begins while a session has this much in flight, which bounds what its node buffers. */
const FLIGHT_BYTES_MAX = 4 * 1024 * 1024;
/** In format 1, past this many in all of an account's queues, a session may keep only an equal part of it. */
const ACCOUNT_QUEUED_MAX = 4_000_000;

/** How many messages a session may have queued. It is asked once for a message, whose takers come in no order. */
export function queueLengthMax(state: SessionState): number {
  return Math.min(state.limits.queuedMessagesMax, equalPart(state));
}

/** An empty queue takes a message of any size. */
export function isFull(state: SessionState, session: Session, bytes: number, lengthMax: number): boolean {
  const { count, bytes: heldBytes } = session.queued;
  return count > 0 && (count >= lengthMax || heldBytes + bytes > state.limits.queuedBytesMax);
}

export function enqueue(state: SessionState, session: Session, parcel: Parcel, lengthMax: number): void {
  dropExpired(state, session);
  while (isFull(state, session, parcel.message.bytes, lengthMax)) {
    state.release(dequeue(state, session).message);
    state.noteLimit("queue", session.clientId);
  }
  append(state, session, parcel);
}

/** A session has room for all that the account can retain, once. They displace nothing. */
export function hasRoomToReplay(state: SessionState, { replaying }: Session): boolean {
  const { retainedMessagesMax, retainedBytesMax } = state.limits;
  return (
    replaying.count < Math.min(retainedMessagesMax, equalPart(state)) && replaying.bytes < retainedBytesMax
  );
}

/** Whatever the limits. */
export function append(state: SessionState, session: Session, parcel: Parcel): void {
  state.hold(parcel.message);
  push(state, session, parcel);
  launch(state, session);
}

/** The parcel's hold on its message passes to the queue. */
export function push(state: SessionState, session: Session, parcel: Parcel): void {
  session.queue.push(parcel);
  tally(state, session, parcel, +1);
}

/** Takes out the parcels that are picked, whose holds pass to the caller. */
export function extract(state: SessionState, session: Session, picks: (parcel: Parcel) => boolean): Parcel[] {
  const isPicked = Uint8Array.from(session.queue, (parcel) => Number(picks(parcel)));
  const picked: Parcel[] = [];
  // Going round the queue has the next checkpoint write all of it, so that is done only if one is picked behind another.
  const count = isPicked.lastIndexOf(1) + 1;
  for (const flag of isPicked.subarray(0, isPicked.subarray(0, count).includes(0) ? undefined : count)) {
    const parcel = dequeue(state, session);
    if (flag === 1) picked.push(parcel);
    else push(state, session, parcel);
  }
  return picked;
}

/** Lets go of some of what ended sessions had queued. Millions of messages would hold the node up for seconds. */
export function releaseEnded(state: SessionState, countMax: number): void {
  const { endedQueues } = state;
  for (let left = countMax, queue = endedQueues.peek(); queue !== undefined; queue = endedQueues.peek()) {
    for (; queue.length > 0; left--) {
      if (left === 0) return;
      const parcel = queue.shift()!;
      countEntry(state, parcel, -1);
      state.release(parcel.message);
    }
    for (const key of endedQueues.shift()!.pageKeys()) state.obsoleteKeys.push(key);
  }
}

export function countEntry(state: SessionState, parcel: Parcel, sign: number): void {
  state.queuedCount += sign;
  state.entryMemoryBytes += sign * entryMemoryBytes(parcel);
}

export function dropExpired(state: SessionState, session: Session): void {
  while ((session.queue.peek()?.message.expiresAtMs ?? Infinity) < state.nowMs)
    state.release(dequeue(state, session).message);
}

/** Gives packet ids to as many queued messages as the device may be sent. */
export function launch(state: SessionState, session: Session): void {
  const { presence, flights, queue } = session;
  if (presence === undefined || !session.isReachable) return;
  const inFlightMax = Math.min(state.limits.inFlightMax, PACKET_ID_MAX);
  for (dropExpired(state, session); queue.length > 0; dropExpired(state, session)) {
    const window = queue.peek()?.qos === 0 ? inFlightMax : Math.min(inFlightMax, presence.receiveMaximum);
    if (flights.size >= window || session.flightBytes >= FLIGHT_BYTES_MAX) break;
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
  parcel: Parcel | undefined,
): void {
  const flight = { packetId, ordinal: ++session.lastOrdinal, parcel };
  const { presence } = session;
  addFlight(state, session, flight);
  state.touch(session, SessionPart.queue | SessionPart.flights);
  if (presence !== undefined) state.emit({ kind: "flight", session, presence, flight });
}

export function addFlight(state: SessionState, session: Session, flight: Flight): void {
  session.flights.set(flight.packetId, flight);
  session.flightBytes += flight.parcel?.message.bytes ?? 0;
  state.entryMemoryBytes += MemoryCost.flight;
}

/** Lets go of the flight's message, and keeps its packet id. */
export function unload(state: SessionState, session: Session, flight: Flight): void {
  state.touch(session, SessionPart.flights);
  if (flight.parcel === undefined) return;
  session.flightBytes -= flight.parcel.message.bytes;
  state.release(flight.parcel.message);
  flight.parcel = undefined;
}

export function endFlight(state: SessionState, session: Session, flight: Flight): void {
  unload(state, session, flight);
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

function dequeue(state: SessionState, session: Session): Parcel {
  const parcel = session.queue.shift()!;
  tally(state, session, parcel, -1);
  return parcel;
}

function tally(state: SessionState, session: Session, parcel: Parcel, sign: number): void {
  const figures = parcel.replayed ? session.replaying : session.queued;
  figures.count += sign;
  figures.bytes += sign * parcel.message.bytes;
  if (parcel.share !== "") session.sharedCount += sign;
  if (precedesLive(parcel)) session.precedingCount += sign;
  countEntry(state, parcel, sign);
  state.touch(session);
}

function equalPart({ format, queuedCount, sessions }: SessionState): number {
  if (format >= 2 || queuedCount < ACCOUNT_QUEUED_MAX) return Infinity;
  return Math.ceil(ACCOUNT_QUEUED_MAX / sessions.size);
}
