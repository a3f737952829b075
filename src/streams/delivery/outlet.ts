// What pull and push delivery have in common.
import type { StopCause } from "../../node/directory.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import type { ConsumerConfig } from "../machine/config.js";
import type { Consumer, Obstacle, Stream } from "../leader/stream.js";
import type { Advisories } from "../advisories.js";
import type { ServerAlarms } from "../server-alarms.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Inactivity } from "./inactivity.js";
import type { Pinning } from "./priority/pinning.js";
import type { PriorityObstacle } from "./priority/policy.js";
import type { Resumption } from "./resumption.js";

/** Who makes anew the consumers that live only on the leader: the other nodes, or this server after a restart. */
export interface Heirs {
  /** For a consumer that an earlier leader passed on, how many deliveries it had made. */
  readonly sequenceBases: WeakMap<ConsumerConfig, number>;
  /** Says how to make the consumer anew if this node dies, or that it is gone. */
  bequeath(group: number, consumer: string, resumption?: Resumption): void;
}

export interface DeliveryContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly router: Router;
  readonly advisories: Advisories;
  readonly alarms?: ServerAlarms;
  readonly stream: Stream;
  readonly domain?: string | undefined;
  readonly heirs?: Heirs;
  /** When this node came to lead the stream, on the wall clock. Absent outside a cluster. */
  readonly electedAtMs?: number;
}

export type { StopCause };

export interface Activity {
  readonly waitingPulls: number;
  readonly pushBound: boolean;
  /** Only under the `pinned_client` policy. */
  readonly pinning?: Pick<Pinning, "pin" | "unpin">;
}

/** Why a consumer's clients can take nothing now. */
export type OutletObstacle = "no_subscriber" | "flow_control" | "rate_limited" | PriorityObstacle;

/** Why a consumer is not moving. */
export type Standstill = Obstacle | OutletObstacle;

/** Where a consumer's messages go: to waiting pulls, or to a push subscription. */
export interface Outlet {
  /** Whoever lifts an obstacle must wake the consumer. */
  obstacle(): OutletObstacle | undefined;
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

/** What an outlet is given by the consumer's service. */
export interface OutletHost {
  readonly context: DeliveryContext;
  readonly consumer: Consumer;
  /** Added to the consumer's own numbers wherever a client sees them. */
  readonly sequenceBase: number;
  readonly dispatcher: Dispatcher;
  readonly inactivity: Inactivity;
  /** Delivers what can be delivered, once the input that is ready has been handled. */
  wake(): void;
  /** The same, at once. */
  advance(): void;
}

/** Subscribes a stream's leader, for clients of every node, until the result is called. */
export function listen(router: Router, subject: string, handle: (message: Message) => void): () => void {
  const deliver = (message: Message): boolean => {
    handle(message);
    return true;
  };
  const subscription = { subject, queue: "", endpoint: undefined, shared: true, elected: true, deliver };
  router.subscribe(subscription);
  return () => router.unsubscribe(subscription);
}

export function payloadText(message: Message): string {
  const start = message.start + message.headerBytes;
  return start === message.end ? "" : message.bytes.toString("utf8", start, message.end);
}
