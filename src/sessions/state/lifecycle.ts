// How sessions begin, lose their connections, and end.
import { NEVER_EXPIRES } from "../sessions.js";
import { forgetRetained, giveToMember, post } from "./publishing.js";
import { chooseMember, endFlight, extract, launch } from "./queues.js";
import type { Connect } from "./requests.js";
import { type GatewayRow, type Parcel, Session, byClientId } from "./rows.js";
import type { SessionState } from "./state.js";

/** Ends any connection that has the client id. Gives the session that the new one resumes, if there is one. */
export function takeOver(state: SessionState, { clientId, cleanStart }: Connect): Session | undefined {
  const session = state.sessions.get(clientId);
  if (session?.presence !== undefined) {
    state.observer?.onTakenOver(session.presence);
    detach(state, session);
  }
  if (session !== undefined && cleanStart && state.sessions.has(clientId)) end(state, session);
  return state.sessions.get(clientId);
}

export function attach(state: SessionState, gateway: GatewayRow, connection: number, request: Connect): void {
  const { clientId, version, receiveMaximum } = request;
  const session = state.sessions.get(clientId) ?? new Session(clientId);
  const presence = { gateway, connection, version, receiveMaximum, resumedThrough: session.lastOrdinal };
  state.sessions.set(clientId, session);
  gateway.connections.set(connection, session);
  session.presence = presence;
  session.expirySeconds = request.expirySeconds;
  session.will = request.will;
  schedule(state, session);
  state.touch(session);
  for (const flight of session.flights.values()) state.observer?.onFlight(session, presence, flight);
  launch(state, session);
}

export function detach(state: SessionState, session: Session): void {
  leave(state, session);
  afterLeaving(state, session);
}

/** All of its connections end before any is acted on, so that nothing is passed from one of them to another. */
export function dismiss(state: SessionState, gateway: GatewayRow): void {
  const sessions = [...gateway.connections.values()].sort(byClientId);
  state.gateways.delete(gateway.node);
  state.unsavedGateways.add(gateway.node);
  for (const session of sessions) leave(state, session);
  for (const session of sessions) afterLeaving(state, session);
}

/** The device may have come back since this was decided, with a will that its own server has judged. */
export function withdrawWill(state: SessionState, clientId: string, user: string): void {
  const session = state.sessions.get(clientId);
  if (session === undefined || session.presence !== undefined || session.will?.user !== user) return;
  session.will = undefined;
  schedule(state, session);
  state.touch(session);
}

export function advanceTime(state: SessionState, nowMs: number): void {
  state.nowMs = nowMs;
  if (state.nextDeadlineMs > nowMs) return;
  for (const retained of state.retained.deadlines.takeDue(nowMs)) forgetRetained(state, retained);
  for (const session of state.deadlines.takeDue(nowMs).sort(byClientId)) actOnDeadlines(state, session);
}

export function schedule(state: SessionState, session: Session): void {
  const isAbsent = session.presence === undefined;
  state.deadlines.set(session, isAbsent ? Math.min(willAtMs(session), endAtMs(session)) : Infinity);
}

function leave(state: SessionState, session: Session): void {
  session.presence?.gateway.connections.delete(session.presence.connection);
  session.presence = undefined;
  session.leftAtMs = state.nowMs;
  state.touch(session);
}

function afterLeaving(state: SessionState, session: Session): void {
  for (const flight of session.flights.values())
    if (flight.parcel?.qos === 0) endFlight(state, session, flight);
  const isBetterElsewhere = ({ share }: Parcel): boolean =>
    share !== "" && chooseMember(state, share)?.session.presence !== undefined;
  if (state.subscriptions.shares.size > 0) passOn(state, extract(state, session, isBetterElsewhere));
  actOnDeadlines(state, session);
}

function actOnDeadlines(state: SessionState, session: Session): void {
  if (endAtMs(session) <= state.nowMs) return end(state, session);
  if (willAtMs(session) <= state.nowMs) sendWill(state, session);
  schedule(state, session);
}

function end(state: SessionState, session: Session): void {
  state.sessions.delete(session.clientId);
  state.deadlines.set(session, Infinity);
  state.touch(session);
  for (const filter of session.subscriptions.keys()) state.subscriptions.remove(session, filter);
  for (const flight of session.flights.values()) {
    // At QoS 2 the device may have had it, so no other member may.
    if (flight.parcel?.qos === 1) offerToShare(state, flight.parcel);
    endFlight(state, session, flight);
  }
  passOn(
    state,
    extract(state, session, () => true),
  );
  sendWill(state, session);
}

function passOn(state: SessionState, parcels: readonly Parcel[]): void {
  for (const parcel of parcels) {
    offerToShare(state, parcel);
    state.release(parcel.message);
  }
}

function offerToShare(state: SessionState, { share, message, retain }: Parcel): void {
  const member = chooseMember(state, share);
  if (member !== undefined) giveToMember(state, member, message, retain);
}

function sendWill(state: SessionState, session: Session): void {
  const { will } = session;
  if (will === undefined) return;
  session.will = undefined;
  state.touch(session);
  post(state, session, will, false);
  state.observer?.onWill(will);
}

function willAtMs({ will, leftAtMs }: Session): number {
  return will === undefined ? Infinity : leftAtMs + will.delaySeconds * 1000;
}

function endAtMs({ expirySeconds, leftAtMs }: Session): number {
  return expirySeconds === NEVER_EXPIRES ? Infinity : leftAtMs + expirySeconds * 1000;
}
