// A session's messages: queued, then in flight, then gone.
import { type Flight, type Parcel, type Session, precedesLive } from "./rows.js";
import type { SessionState } from "./state.js";

const PACKET_ID_MAX = 0xffff;
/** No further flight begins while a session has this much in flight, which bounds what its node buffers. */
const FLIGHT_BYTES_MAX = 4 * 1024 * 1024;
/** In format 1, past this many in all of an account's queues, a session may keep only an equal part of it. */
const ACCOUNT_QUEUED_MAX = 4_000_000;
/** A long queue is saved in pages of this many parcels, so that a checkpoint writes only its ends. */
export const PAGE_PARCELS = 2048;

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
    state.observer?.onLimit("queue", session.clientId);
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
  parcel.message.holders++;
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
  const picked: Parcel[] = [];
  for (let left = session.queue.length; left > 0; left--) {
    const parcel = dequeue(state, session);
    if (picks(parcel)) picked.push(parcel);
    else push(state, session, parcel);
  }
  return picked;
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
  if (session.precedingCount > 0) state.observer?.onBacklog(session, presence);
}

export function beginFlight(
  state: SessionState,
  session: Session,
  packetId: number,
  parcel: Parcel | undefined,
): void {
  const flight = { packetId, ordinal: ++session.lastOrdinal, parcel };
  session.flights.set(packetId, flight);
  session.flightBytes += parcel?.message.bytes ?? 0;
  if (session.presence !== undefined) state.observer?.onFlight(session, session.presence, flight);
}

/** Lets go of the flight's message, and keeps its packet id. */
export function unload(state: SessionState, session: Session, flight: Flight): void {
  state.touch(session);
  if (flight.parcel === undefined) return;
  session.flightBytes -= flight.parcel.message.bytes;
  state.release(flight.parcel.message);
  flight.parcel = undefined;
}

export function endFlight(state: SessionState, session: Session, flight: Flight): void {
  unload(state, session, flight);
  session.flights.delete(flight.packetId);
}

function dequeue(state: SessionState, session: Session): Parcel {
  const parcel = session.queue.shift()!;
  tally(state, session, parcel, -1);
  const { pages } = session;
  if (pages !== undefined && ++session.pageOffset === PAGE_PARCELS) {
    state.emptiedPages.push(pages.shift()!);
    session.pageOffset = 0;
    if (pages.length === 0) session.pages = undefined;
  }
  return parcel;
}

function tally(state: SessionState, session: Session, parcel: Parcel, sign: number): void {
  const figures = parcel.replayed ? session.replaying : session.queued;
  figures.count += sign;
  figures.bytes += sign * parcel.message.bytes;
  if (parcel.share !== "") session.sharedCount += sign;
  if (precedesLive(parcel)) session.precedingCount += sign;
  state.queuedCount += sign;
  state.touch(session);
}

function equalPart({ format, queuedCount, sessions }: SessionState): number {
  if (format >= 2 || queuedCount < ACCOUNT_QUEUED_MAX) return Infinity;
  return Math.ceil(ACCOUNT_QUEUED_MAX / sessions.size);
}
