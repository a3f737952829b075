// Makes the best of damage, when there is no other replica to ask.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import { ByteReader } from "../../../../support/bytes.js";
import { commandsOf } from "./commands.js";
import { dismiss, endIfSpent } from "./lifecycle.js";
import { post, setCapture } from "./publishing.js";
import { beginFlight, endFlight, extract, launch, removeReceived } from "./queues.js";
import { readRequests } from "./requests.js";
import { type Parcel, type Session, byClientId, precedesLive } from "./rows.js";
import type { SessionState } from "./state.js";

/** Far more messages than the journal can have held. */
const SEQUENCE_LEAP = 2 ** 30;
const PACKET_IDS = 0xffff;

/**
 * Takes the messages that are lost out of every queue, so that nothing waits behind them. From format 2, a session
 * that has lost one which was acknowledged for it is marked to end.
 */
export function forgetMessages(state: SessionState, isLost: (sequence: number) => boolean): void {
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
export function salvage(state: SessionState, later: readonly CommandBatch[]): void {
  // Streams tell a repeat by its sequence, and may have seen some that are not known here.
  state.lastSequence += SEQUENCE_LEAP;
  const applied = new Map([...state.gateways.values()].map(({ token, applied }) => [token, applied]));
  for (const session of state.sessions.values()) {
    // An id that was released meanwhile would have a new publish taken for a repeat.
    for (const packetId of session.received) removeReceived(state, session, packetId);
    session.lastPacketId = (session.lastPacketId + (PACKET_IDS >> 1)) % PACKET_IDS;
    // Its device may have left in good order.
    if (session.presence !== undefined) state.setWill(session, undefined);
    // Any session may have had a message or a subscription in the lost entries.
    session.isDamaged = state.format >= 2;
    state.touch(session);
  }
  for (const gateway of state.gateways.values()) dismiss(state, gateway);

  for (const command of later.flatMap((batch) => [...commandsOf(batch)])) {
    if (command.kind === "capture") setCapture(state, command.stream, command.subjects, command.limits);
    if (command.kind !== "run") continue;
    const { token, first, requests } = command.run;
    let number = first - 1;
    readRequests(new ByteReader(requests), (_, request) => {
      if (++number <= (applied.get(token) ?? 0)) return;
      applied.set(token, number);
      if (request.kind === "publish") post(state, undefined, request.posting, request.retainOnly);
    });
  }
}

/** Whether any of them was promised to the session. */
function forgetInSession(
  state: SessionState,
  session: Session,
  isLost: (sequence: number) => boolean,
): boolean {
  const lost = extract(state, session, (parcel) => isLost(parcel.message.sequence));
  for (const { message } of lost) state.release(message);
  for (const flight of session.flights.values()) {
    const { parcel, packetId } = flight;
    if (parcel === undefined || !isLost(parcel.message.sequence)) continue;
    lost.push(parcel);
    endFlight(state, session, flight);
    // The device may hold the id, and only a PUBREL frees it.
    if (parcel.qos === 2) beginFlight(state, session, packetId, undefined);
  }
  launch(state, session);
  return lost.some(isPromised);
}

function isPromised(parcel: Parcel): boolean {
  return parcel.qos > 0 && !precedesLive(parcel);
}
