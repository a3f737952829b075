// A session's messages: queued, then in flight, then gone.
import type { Flight, Parcel, Session, Subscription } from "./rows.js";
import type { SessionState } from "./state.js";

const PACKET_ID_MAX = 0xffff;
/** No further flight begins while a session has this much in flight, which bounds what its node buffers. */
const FLIGHT_BYTES_MAX = 4 * 1024 * 1024;
/** Past this many in all of an account's queues, a session may keep only an equal part of it. */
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
    state.observer?.onLimit("queue", session.clientId);
  }
  parcel.message.holders++;
  push(state, session, parcel);
  launch(state, session);
}

/** A session has room for all that the account can retain, once. They displace nothing. */
export function enqueueReplayed(state: SessionState, session: Session, parcel: Parcel): void {
  const { count, bytes } = session.replaying;
  const { retainedMessagesMax, retainedBytesMax } = state.limits;
  if (count >= Math.min(retainedMessagesMax, equalPart(state)) || bytes >= retainedBytesMax)
    return state.observer?.onLimit("queue", session.clientId);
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
  if (presence === undefined) return;
  const inFlightMax = Math.min(state.limits.inFlightMax, PACKET_ID_MAX);
  for (dropExpired(state, session); queue.length > 0; dropExpired(state, session)) {
    const window = queue.peek()?.qos === 0 ? inFlightMax : Math.min(inFlightMax, presence.receiveMaximum);
    if (flights.size >= window || session.flightBytes >= FLIGHT_BYTES_MAX) return;
    do session.lastPacketId = (session.lastPacketId % PACKET_ID_MAX) + 1;
    while (flights.has(session.lastPacketId));
    beginFlight(state, session, session.lastPacketId, dequeue(state, session));
  }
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

/** The member of a shared subscription that is best placed for a message, and among equals has waited longest. */
export function chooseMember(state: SessionState, filter: string): Subscription | undefined {
  let best: Subscription | undefined;
  for (const member of state.subscriptions.shares.get(filter) ?? [])
    if (best === undefined || precedes(member, best)) best = member;
  return best;
}

function precedes(a: Subscription, b: Subscription): boolean {
  const difference =
    Number(a.session.presence === undefined) - Number(b.session.presence === undefined) ||
    a.session.queue.length - b.session.queue.length ||
    a.lastTurn - b.lastTurn;
  return difference === 0 ? a.session.clientId < b.session.clientId : difference < 0;
}

function dequeue(state: SessionState, session: Session): Parcel {
  const parcel = session.queue.shift()!;
  tally(state, session, parcel, -1);
  return parcel;
}

function tally(state: SessionState, session: Session, { replayed, message }: Parcel, sign: number): void {
  const figures = replayed ? session.replaying : session.queued;
  figures.count += sign;
  figures.bytes += sign * message.bytes;
  state.queuedCount += sign;
  state.touch(session);
}

function equalPart({ queuedCount, sessions }: SessionState): number {
  return queuedCount < ACCOUNT_QUEUED_MAX ? Infinity : Math.ceil(ACCOUNT_QUEUED_MAX / sessions.size);
}
