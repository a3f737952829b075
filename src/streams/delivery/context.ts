// What the parts that serve a stream's consumers share.
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import type { Advisories, ServerAlarms } from "../advisories.js";
import type { Stream } from "../leader/stream.js";
import type { ConsumerConfig } from "../machine/config.js";
import type { Consumer } from "../machine/consumer/consumer.js";

/** A consumer that goes on where one that lived only on the leader left off. */
export interface Resumption {
  readonly config: ConsumerConfig;
  /** Its deliveries are numbered on from this, so that an ordered client sees no gap. */
  readonly sequenceBase: number;
}

/** Passes on the consumers that live only on the leader, to the other nodes or to this server after a restart. */
export interface Handover {
  /** For a consumer that an earlier leader passed on, how many deliveries it had made. */
  readonly sequenceBases: WeakMap<ConsumerConfig, number>;
  /** Says how to make the consumer anew if this node dies, or that it is gone. */
  note(group: number, consumer: string, resumption?: Resumption): void;
}

export interface DeliveryContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly router: Router;
  /** Where leaf links show that they are up. */
  readonly globalRouter: Router;
  readonly advisories: Advisories;
  readonly alarms?: ServerAlarms;
  readonly stream: Stream;
  readonly domain?: string | undefined;
  readonly handover?: Handover;
  /** When this node came to lead the stream, on the wall clock. Absent outside a cluster. */
  readonly electedAtMs?: number;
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

/** Subscribes for this node's clients alone, until the result is called. `deliver` says whether it took the message. */
export function listenHere(
  router: Router,
  subject: string,
  deliver: (message: Message) => boolean,
): () => void {
  const subscription = { subject, queue: "", endpoint: undefined, deliver };
  router.subscribe(subscription);
  return () => router.unsubscribe(subscription);
}

export function payloadText(message: Message): string {
  const start = message.start + message.headerBytes;
  return start === message.end ? "" : message.bytes.toString("utf8", start, message.end);
}

/** One consumer, on the leader that serves it. */
export interface ConsumerContext {
  readonly context: DeliveryContext;
  readonly consumer: Consumer;
  /** Added to the consumer's own numbers wherever a client sees them. */
  readonly sequenceBase: number;
  /** Delivers what can be delivered, once the input that is ready has been handled. */
  wake(): void;
}
