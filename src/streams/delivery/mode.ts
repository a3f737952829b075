// What pull and push delivery have in common.
import type { StopCause } from "../leader/stream.js";
import type { Message } from "../../routing/message.js";
import type { Obstacle } from "../machine/consumer/consumer.js";
import type { ConsumerContext } from "./context.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Pinning, PriorityObstacle } from "./priority.js";
import type { Inactivity } from "./timers.js";

export interface Activity {
  readonly waitingPulls: number;
  readonly pushBound: boolean;
  /** Only under the `pinned_client` policy. */
  readonly pinning?: Pick<Pinning, "pin" | "unpin">;
}

/** Why a consumer's clients can take nothing now. */
export type ClientObstacle = "no_subscriber" | "flow_control" | "rate_limited" | PriorityObstacle;

/** Why a consumer is not moving. `memory_short`: the node has no room for more of its pending acks. */
export type Standstill = Obstacle | ClientObstacle | "memory_short";

/** Where a consumer's messages go: to waiting pulls, or to a push subscription. */
export interface DeliveryMode {
  /** Whoever lifts an obstacle must wake the consumer. */
  obstacle(): ClientObstacle | undefined;
  /** Asks the dispatcher for at most this many messages, or arranges to be woken when it can. */
  serve(messages: number): void;
  /** Follows every attempt to deliver, whether or not anything stood in the way. */
  settle?(standstill: Standstill | undefined): void;
  pull(message: Message, request: string): void;
  /** The consumer's configuration has changed. */
  configure?(): void;
  activity(): Activity;
  waitingInboxes?(): string[];
  stop(cause: StopCause): void;
}

/** What a mode is given by the consumer's service. */
export interface ModeHost extends ConsumerContext {
  readonly dispatcher: Dispatcher;
  readonly inactivity: Inactivity;
  /** Delivers what can be delivered, without waiting for the end of the turn as `wake` does. */
  advance(): void;
}
