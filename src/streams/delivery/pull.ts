import type { Timer } from "../../platform/clock.js";
import type { Requester } from "../../routing/revocations.js";
import type { Recipient } from "./dispatcher.js";
import type { Standstill } from "./outlet.js";
import type { Contender } from "./priority/policy.js";
import { type Status, type Unfilled, unfilled } from "./status.js";

/** A pull request that has been admitted, and how far it has been served. */
export interface Pull extends Contender, Omit<Recipient, "pinId"> {
  readonly requester: Requester;
  /** How many acks the consumer had received when it came. */
  readonly acksBefore: number;
  messagesLeft: number;
  bytesLeft: number;
  /** How many messages its grant in flight may hold. */
  messagesAsked: number;
  /** On the monotonic clock; `Infinity` for never. */
  expiresAtMs: number;
  heartbeatAtMs: number;
  timer: Timer | undefined;
}

/** With an expiry, a `no_wait` pull does wait: for its first message, and for acks that would let more through. */
export function givesUp(pull: Pull, standstill: Standstill): boolean {
  if (pull.expiresAtMs === Infinity) return true;
  return (
    pull.messagesLeft < pull.request.batch && standstill !== "ack_limit" && standstill !== "subject_blocked"
  );
}

export function leftOf(pull: Pull, reason: Unfilled): Status {
  return unfilled(reason, pull.messagesLeft, pull.bytesLeft);
}
