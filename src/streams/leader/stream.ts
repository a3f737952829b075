import type { MaybePromise } from "../../support/maybe.js";
import type { StreamConfig } from "../machine/config.js";
import type { Abandoned, Consumer } from "../machine/consumer/consumer.js";
import type { Arrival } from "../machine/effects.js";
import type { PublishOutcome } from "../machine/publish.js";
import type { StreamState } from "../machine/state.js";
import type { StreamConsumers } from "./consumers.js";
import type { Ingress } from "./ingress.js";
import type { StreamLog } from "./log.js";
import type { StreamMessages } from "./messages.js";

/**
 * What the layers above see of a stream, on its leader. Reads show committed state only. A change is answered once it
 * is stored, and changes are applied in the order they were asked for.
 */
export interface Stream {
  /** The id of the stream's group. */
  readonly id: number;
  readonly account: string;
  readonly created: bigint;
  readonly config: StreamConfig;
  /** Which of the catalog's configurations it has. */
  readonly version: number;
  /** It is served here no longer. A message that a read did not find may exist all the same. */
  readonly stopped: boolean;

  readonly ingress: Ingress;
  readonly messages: StreamMessages;
  readonly consumers: StreamConsumers;
  /** For the leader's part of a feature, which has commands and state of its own. */
  readonly log: StreamLog;

  state(): StreamState;
  /**
   * Resolves once every change asked for so far has been applied, and a majority has confirmed that this replica
   * still leads; false if it does not. An API read waits for this, so that it is linearizable and a client sees
   * the publishes and acks that it sent before asking.
   */
  barrier(): MaybePromise<boolean>;
  /** For whoever serves the stream to clients, until the result is called. */
  subscribe(listener: StreamListener): () => void;
}

/** Why this node has ceased to serve a stream. */
export type StopCause = "deleted" | "shutdown" | "deposed";

export interface StreamListener {
  onPublished(reply: string, outcome: PublishOutcome): void;
  onConfigured(): void;
  /** Called only for a stream that republishes. The bytes hold until the call returns. */
  onArrived(arrival: Arrival): void;
  /** A consumer was created, reset or given a new configuration. It stays the same object through changes. */
  onConsumerPut(consumer: Consumer): void;
  onConsumerDeleted(consumer: Consumer): void;
  /** The consumer's own state has changed. Called once for a whole batch of changes. */
  onConsumerChanged(consumer: Consumer): void;
  /** Messages that these consumers match have come or gone. */
  onMatched(consumers: readonly Consumer[]): void;
  /** The consumer will not deliver this message again, though it was never acknowledged. */
  onAbandoned(consumer: Consumer, abandoned: Abandoned): void;
}
