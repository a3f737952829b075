// A consumer as the layers above the machine see it, and what they ask of it.
import type { DeadLetters } from "../../features/dead-letters/state.js";
import type { ConsumerConfig, DeliveryOrder } from "../config.js";

/** The id of a consumer that is in no log or checkpoint, and lives only on the leader. */
export const LOCAL = 0;

export interface Consumer {
  /** Unique in its stream, except that every consumer which lives only on the leader has `LOCAL`. */
  readonly id: number;
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly order: DeliveryOrder | undefined;
  /** Matching messages not yet delivered; exact. */
  readonly pendingCount: number;
  readonly ackPendingCount: number;
  /** Undefined until one of its messages has died. */
  readonly deadLetters: DeadLetters | undefined;
  /** Goes up with each reset. It is not stored. */
  readonly resetCount: number;
  progress(): ConsumerProgress;
  /** When the message was last delivered or reported as in progress; undefined unless it awaits an ack. */
  deliveredAtMs(sequence: number): number | undefined;
  /** How many messages it could deliver now, at most. */
  available(nowMs: number): number;
  /** Why it could deliver none; undefined if it could. The end of a pause is not announced to the listener. */
  obstacle(nowMs: number): Obstacle | undefined;
  /** The oldest of the unacknowledged messages that the obstacle is waiting for. */
  outstanding(obstacle: Obstacle): Outstanding | undefined;
}

export type Obstacle = "paused" | "caught_up" | "ack_limit" | "backing_off" | "subject_blocked";

export interface Outstanding {
  readonly sequence: number;
  /** It throws if the message is cold, and the disk will not give its row. */
  readonly subject: () => string;
  readonly deliveryCount: number;
  /** When its ack wait or its delay ends. */
  readonly deadlineMs: number;
}

export interface ConsumerProgress {
  readonly delivered: ConsumerPoint;
  readonly ackFloor: ConsumerPoint;
  readonly redeliveredCount: number;
}

export interface ConsumerPoint {
  readonly consumerSequence: number;
  readonly streamSequence: number;
  readonly lastActive: bigint | undefined;
}

export interface GrantLimits {
  readonly messages: number;
  /** A bound on the sum of the deliveries' `bytes`; `Infinity` for none. */
  readonly bytes: number;
  /** Stops after the message that takes the sum to this, so that one grant stays small whatever was asked. */
  readonly softBytes: number;
}

export interface Grant {
  readonly deliveries: readonly Delivery[];
  /** The next message was left because it would have passed the budget's `bytes`. */
  readonly nextTooLarge: boolean;
  /** Messages set aside because their subjects are blocked. A grant of nothing else has still got further. */
  readonly passedCount: number;
}

export const EMPTY_GRANT: Grant = { deliveries: [], nextTooLarge: false, passedCount: 0 };

export interface Delivery {
  readonly sequence: number;
  readonly consumerSequence: number;
  readonly deliveryCount: number;
  /** The consumer's `pendingCount` after this delivery. */
  readonly pendingCount: number;
  /**
   * Subject, ack subject, headers and payload, as clients count them against `max_bytes`. The ack subject is
   * `$JS.ACK.<stream>.<consumer>.<deliveryCount>.<sequence>.<consumerSequence>.<nanoseconds>.<pendingCount>`.
   */
  readonly bytes: number;
}

export type Unsent = Pick<Delivery, "sequence" | "deliveryCount">;

export interface Nak {
  readonly kind: "nak";
  readonly sequence: number;
  readonly delayMs: number;
  /** Which delivery is turned down; absent or 0 for the latest. */
  readonly deliveryCount?: number;
}

export type Ack =
  | { readonly kind: "ack" | "progress"; readonly sequence: number }
  | Nak
  | { readonly kind: "term"; readonly sequence: number; readonly reason: string };

export interface Abandoned {
  /** `removed`: the stream's limits or a delete took it while it was awaiting an ack. */
  readonly cause: "terminated" | "max_deliver" | "removed";
  readonly sequence: number;
  readonly consumerSequence: number;
  readonly deliveryCount: number;
  /** The client's words, when it terminated the message. */
  readonly reason: string;
}
