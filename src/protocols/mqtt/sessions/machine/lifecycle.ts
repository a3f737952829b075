// How sessions begin, lose their connections and end, and what becomes of them after damage.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import { ByteReader } from "../../../../support/bytes.js";
import { NEVER_EXPIRES, SILENCE_MS_DEFAULT } from "../sessions.js";
import { type Connect, type Evict, readRequests, sessionCommandsOf } from "./commands.js";
import { publishUnrefused, setCapture } from "./publishing.js";
import {
  PACKET_ID_MAX,
  beginFlight,
  endFlight,
  extract,
  fillWindow,
  handOver,
  offerToShare,
  passOn,
  releaseEnded,
  removeReceived,
  shareOutAll,
  takeQueued,
} from "./queues.js";
import {
  type GatewayRow,
  type QueueEntry,
  SESSION_RECORDS,
  Session,
  byClientId,
  precedesLive,
  sessionMemoryBytes,
} from "./rows.js";
import type { SessionState } from "./state.js";

/** Ends any connection that has the client id. Gives the session that the new one resumes, if there is one. */
export function takeOver(state: SessionState, { clientId, cleanStart }: Connect): Session | undefined {
  const session = state.sessions.get(clientId);
  if (session?.presence !== undefined) {
    state.emit({ kind: "takenOver", presence: session.presence });
    detach(state, session);
  }
  if (session !== undefined && cleanStart && state.sessions.has(clientId)) end(state, session);
  if (session !== undefined && state.sessions.has(clientId)) endIfSpent(state, session);
  return state.sessions.get(clientId);
}

export function addSession(state: SessionState, clientId: string): Session {
  const session = new Session(clientId);
  state.sessions.set(clientId, session);
  state.sessionMemoryBytes += sessionMemoryBytes(clientId);
  return session;
}

export function attach(state: SessionState, gateway: GatewayRow, connection: number, request: Connect): void {
  const { clientId, version, receiveMaximum } = request;
  const session = state.sessions.get(clientId) ?? addSession(state, clientId);
  const presence = {
    gateway,
    connection,
    version,
    receiveMaximum,
    resumedThrough: session.lastOrdinal,
    silenceMsMax: SILENCE_MS_DEFAULT,
  };
  gateway.connections.set(connection, session);
  session.presence = presence;
  session.expirySeconds = request.expirySeconds;
  state.setWill(session, request.will);
  schedule(state, session);
  state.touch(session);
  for (const flight of session.flights.values()) state.emit({ kind: "flight", session, presence, flight });
  fillWindow(state, session);
  shareOutAll(state, session);
}

export function detach(state: SessionState, session: Session): void {
  leave(state, session);
  afterLeaving(state, session);
}

export function dismiss(state: SessionState, gateway: GatewayRow): void {
  state.gateways.delete(gateway.node);
  state.unsavedGateways.add(gateway.node);
  detachAll(state, sessionsOf(gateway));
}

/** The node's devices may well be connected, so each is waited for as long as its keep-alive allows. */
export function noteSilence(state: SessionState, gateway: GatewayRow, silentMs: number): void {
  const isNews = gateway.silentMs === 0;
  gateway.silentMs = silentMs;
  state.unsavedGateways.add(gateway.node);
  const overdue = sessionsOf(gateway).filter(({ presence }) => presence!.silenceMsMax <= silentMs);
  detachAll(state, overdue);
  if (isNews) for (const session of sessionsOf(gateway)) handOver(state, session);
}

export function endSilence(state: SessionState, gateway: GatewayRow): void {
  if (gateway.silentMs === 0) return;
  gateway.silentMs = 0;
  state.unsavedGateways.add(gateway.node);
  for (const session of sessionsOf(gateway)) {
    fillWindow(state, session);
    shareOutAll(state, session);
  }
}

/** A device may have come back or acknowledged since this was decided, and then it keeps its session. */
export function evict(state: SessionState, { clientIds, leftByMs, stalled = [], shortage }: Evict): void {
  const sessions = clientIds
    .flatMap((clientId) => state.sessions.get(clientId) ?? [])
    .filter(({ presence, leftAtMs }) => presence === undefined && leftAtMs <= leftByMs);
  for (const [clientId, finishedCount] of stalled) {
    const session = state.sessions.get(clientId);
    if (session?.finishedCount === finishedCount && session.flights.size > 0) sessions.push(session);
  }
  if (sessions.length === 0) return;
  state.emit({
    kind: "eviction",
    clientIds: sessions.map(({ clientId }) => clientId),
    messageCount: sessions.reduce((sum, { queue, flights }) => sum + queue.length + flights.size, 0),
    wasAnyConnected: sessions.some(({ presence }) => presence !== undefined),
    shortage,
  });
  for (const session of sessions) {
    if (session.presence !== undefined) state.emit({ kind: "evicted", presence: session.presence });
    leave(state, session);
  }
  // They all leave their shares first, so that nothing is passed from one of them to another.
  for (const session of sessions) unsubscribeAll(state, session);
  for (const session of sessions) end(state, session);
}

/**
 * "No session present" is the only way that MQTT has to say that messages are missing. Ending a damaged session at
 * once would also lose those that are intact, so it ends when it has no more.
 */
export function endIfSpent(state: SessionState, session: Session): void {
  if (!session.isDamaged || session.queue.length + session.flights.size > 0) return;
  if (session.presence !== undefined) {
    state.emit({ kind: "damaged", presence: session.presence });
    leave(state, session);
  }
  end(state, session);
}

/** The device may have come back since this was decided, with a will that its own server has judged. */
export function withdrawWill(state: SessionState, clientId: string, user: string): void {
  const session = state.sessions.get(clientId);
  if (session === undefined || session.presence !== undefined || session.will?.user !== user) return;
  state.setWill(session, undefined);
  schedule(state, session);
}

export function advanceSessions(state: SessionState, nowMs: number): void {
  state.nowMs = nowMs;
  if (state.nextDeadlineMs > nowMs) return;
  state.retained.takeExpired(nowMs, state.releaseRetained);
  for (const session of state.deadlines.takeDue(nowMs).sort(byClientId)) actOnDeadlines(state, session);
}

export function schedule(state: SessionState, session: Session): void {
  const isAbsent = session.presence === undefined;
  state.deadlines.set(session, isAbsent ? Math.min(willAtMs(session), endAtMs(session)) : Infinity);
}

function sessionsOf({ connections }: GatewayRow): Session[] {
  return [...connections.values()].sort(byClientId);
}

/** All of the connections end before any is acted on, so that nothing is passed from one of them to another. */
function detachAll(state: SessionState, sessions: readonly Session[]): void {
  for (const session of sessions) leave(state, session);
  for (const session of sessions) afterLeaving(state, session);
}

function leave(state: SessionState, session: Session): void {
  session.presence?.gateway.connections.delete(session.presence.connection);
  session.presence = undefined;
  session.leftAtMs = state.nowMs;
  state.touch(session);
}

function afterLeaving(state: SessionState, session: Session): void {
  for (const flight of session.flights.values())
    if (flight.entry?.qos === 0) endFlight(state, session, flight);
  handOver(state, session);
  actOnDeadlines(state, session);
}

function actOnDeadlines(state: SessionState, session: Session): void {
  if (endAtMs(session) <= state.nowMs) return end(state, session);
  if (willAtMs(session) <= state.nowMs) sendWill(state, session);
  schedule(state, session);
}

function unsubscribeAll(state: SessionState, session: Session): void {
  for (const filter of session.subscriptions.keys()) state.subscriptions.remove(session, filter);
}

function end(state: SessionState, session: Session): void {
  const { clientId } = session;
  if (!state.sessions.delete(clientId)) return;
  state.sessionMemoryBytes -= sessionMemoryBytes(clientId);
  state.deadlines.set(session, Infinity);
  unsubscribeAll(state, session);
  for (const packetId of session.received) removeReceived(state, session, packetId);
  for (const flight of session.flights.values()) {
    // At QoS 2 the device may have had it, so no other member may.
    if (flight.entry?.qos === 1) offerToShare(state, flight.entry);
    endFlight(state, session, flight);
  }
  const shared = takeQueued(state, session, ({ share }) => share !== "");
  state.endedQueues.push(session.queue);
  if (state.format < 2) releaseEnded(state, Infinity);
  passOn(state, shared);
  sendWill(state, session);
  state.unsavedSessions.delete(session);
  for (const { part, prefix } of SESSION_RECORDS)
    if (session.savedParts & part) state.obsoleteKeys.push(prefix + clientId);
}

function sendWill(state: SessionState, session: Session): void {
  const { will } = session;
  if (will === undefined) return;
  state.setWill(session, undefined);
  publishUnrefused(state, session, will, false);
  state.emit({ kind: "will", will });
}

function willAtMs({ will, leftAtMs }: Session): number {
  return will === undefined ? Infinity : leftAtMs + will.delaySeconds * 1000;
}

function endAtMs({ expirySeconds, leftAtMs }: Session): number {
  return expirySeconds === NEVER_EXPIRES ? Infinity : leftAtMs + expirySeconds * 1000;
}

// What follows makes the best of damage, when there is no other replica to ask.

/** Far more messages than the journal can have held. */
const SEQUENCE_LEAP = 2 ** 30;

type IsLost = (sequence: number) => boolean;

/**
 * Takes the messages that are lost out of every queue, so that nothing waits behind them. From format 2, a session
 * that has lost one which was acknowledged for it is marked to end.
 */
export function forgetMessages(state: SessionState, isLost: IsLost): void {
  const damaged = [...state.sessions.values()].filter((session) => forgetInSession(state, session, isLost));
  state.retained.takeWhere(({ sequence }) => isLost(sequence), state.releaseRetained);
  for (const outbox of state.outboxes.values()) {
    const { queue } = outbox;
    for (let left = queue.length; left > 0; left--) {
      const message = queue.shift()!;
      if (!isLost(message.sequence)) queue.push(message);
      else {
        outbox.bytes -= message.bytes;
        state.release(message);
      }
    }
    state.unsavedOutboxes.add(outbox.stream);
  }
  if (state.format < 2) return;
  for (const session of damaged.sort(byClientId)) {
    session.isDamaged = true;
    state.touch(session);
    endIfSpent(state, session);
  }
}

/**
 * Carries on past lost entries. What they did to connections and packet ids is unknown, so of the entries after
 * them only the publishes and their streams are taken, and wherever it is in doubt a message is repeated and not dropped.
 */
export function salvageSessions(state: SessionState, later: readonly CommandBatch[]): void {
  // Streams tell a repeat by its sequence, and may have seen some that are not known here.
  state.lastSequence += SEQUENCE_LEAP;
  const applied = new Map([...state.gateways.values()].map(({ token, applied }) => [token, applied]));
  for (const session of state.sessions.values()) {
    // An id that was released meanwhile would have a new publish taken for a repeat.
    for (const packetId of session.received) removeReceived(state, session, packetId);
    session.lastPacketId = (session.lastPacketId + (PACKET_ID_MAX >> 1)) % PACKET_ID_MAX;
    // Its device may have left in good order.
    if (session.presence !== undefined) state.setWill(session, undefined);
    // Any session may have had a message or a subscription in the lost entries.
    session.isDamaged = state.format >= 2;
    state.touch(session);
  }
  for (const gateway of state.gateways.values()) dismiss(state, gateway);

  for (const command of later.flatMap((batch) => [...sessionCommandsOf(batch)])) {
    if (command.kind === "capture") setCapture(state, command.stream, command.subjects, command.limits);
    if (command.kind !== "run") continue;
    const { token, first, requests } = command.run;
    let number = first - 1;
    readRequests(new ByteReader(requests), (_, request) => {
      if (++number <= (applied.get(token) ?? 0)) return;
      applied.set(token, number);
      if (request.kind === "publish") publishUnrefused(state, undefined, request.record, request.retainOnly);
    });
  }
}

/** Whether any of them was promised to the session. */
function forgetInSession(state: SessionState, session: Session, isLost: IsLost): boolean {
  const lost = extract(state, session, (entry) => isLost(entry.message.sequence));
  for (const { message } of lost) state.release(message);
  for (const flight of session.flights.values()) {
    const { entry, packetId } = flight;
    if (entry === undefined || !isLost(entry.message.sequence)) continue;
    lost.push(entry);
    endFlight(state, session, flight);
    // The device may hold the id, and only a PUBREL frees it.
    if (entry.qos === 2) beginFlight(state, session, packetId, undefined);
  }
  fillWindow(state, session);
  return lost.some(isPromised);
}

function isPromised(entry: QueueEntry): boolean {
  return entry.qos > 0 && !precedesLive(entry);
}
