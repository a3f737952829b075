// Shared subscriptions. A message waits in one member's queue, and moves to another's when that member cannot take it.
import { NO_LIMIT } from "../sessions.js";
import { append, endFlight, enqueue, extract, queueLengthMax } from "./queues.js";
import { type Held, type Parcel, type Session, SessionPart, type Subscription, byClientId } from "./rows.js";
import type { SessionState } from "./state.js";
import { parcelFor, termsOf } from "./subscriptions.js";

type Picks = (parcel: Parcel) => boolean;

/** The member of a shared subscription that is best placed for a message, and among equals has waited longest. */
export function chooseMember(state: SessionState, filter: string): Subscription | undefined {
  const members = state.subscriptions.shares.get(filter);
  return members && bestOf(members);
}

export function giveToMember(
  state: SessionState,
  member: Subscription,
  message: Held,
  retain: boolean,
): void {
  enqueue(state, member.session, takeTurn(state, member, message, retain), queueLengthMax(state));
}

/** Gives a parcel to a member of the share that it came by, if there is one. The caller keeps its hold. */
export function offerToShare(state: SessionState, { share, message, retain }: Parcel): void {
  const member = chooseMember(state, share);
  if (member === undefined) return;
  if (state.format < 2) giveToMember(state, member, message, retain);
  // A message that only changes queues must not push another out.
  else append(state, member.session, takeTurn(state, member, message, retain));
}

/** As `offerToShare`, and lets go of them. */
export function passOn(state: SessionState, parcels: readonly Parcel[]): void {
  for (const parcel of parcels) {
    offerToShare(state, parcel);
    state.release(parcel.message);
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
  passOn(
    state,
    takeQueued(state, session, ({ share }) => share === filter),
  );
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
  const parcels = Array.from(members, ({ session }) => session)
    .filter(({ isReachable, sharedCount, flights }) => !isReachable && sharedCount + flights.size > 0)
    .sort(byClientId)
    .flatMap((session) =>
      hasRoom() ? takeInFlight(state, session, fits).concat(takeQueued(state, session, fits)) : [],
    );
  for (const { message, retain } of parcels.sort((a, b) => a.message.sequence - b.message.sequence)) {
    const member = bestOf(takers)!;
    append(state, member.session, takeTurn(state, member, message, retain));
    state.release(message);
  }
}

export function takeQueued(state: SessionState, session: Session, picks: Picks): Parcel[] {
  return session.sharedCount === 0 ? [] : extract(state, session, picks);
}

/** At QoS 2 the device may have had the message, so MQTT lets no other member have it. */
function takeInFlight(state: SessionState, session: Session, picks: Picks): Parcel[] {
  const taken: Parcel[] = [];
  for (const flight of session.flights.values()) {
    const { parcel } = flight;
    if (parcel?.qos !== 1 || !picks(parcel)) continue;
    state.hold(parcel.message);
    taken.push(parcel);
    endFlight(state, session, flight);
  }
  return taken;
}

function takeTurn(state: SessionState, member: Subscription, message: Held, retain: boolean): Parcel {
  member.lastTurn = message.sequence;
  state.touch(member.session, SessionPart.subscriptions);
  return parcelFor(message, retain, termsOf(member.options), member.options.filter);
}

function bestOf(members: Iterable<Subscription>): Subscription | undefined {
  let best: Subscription | undefined;
  for (const member of members) if (best === undefined || precedes(member, best)) best = member;
  return best;
}

function precedes(a: Subscription, b: Subscription): boolean {
  const difference =
    Number(b.session.isReachable) - Number(a.session.isReachable) ||
    a.session.queue.length - b.session.queue.length ||
    a.lastTurn - b.lastTurn;
  return difference === 0 ? a.session.clientId < b.session.clientId : difference < 0;
}
