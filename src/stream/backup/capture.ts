import type { FrozenMessages } from "../../storage/segments/frozen-messages.js";
import type { MessageStore } from "../../storage/segments/message-store.js";
import type { ConsumerConfig } from "../config.js";
import type { FeedPosition } from "../copies/positions.js";
import type { MachineState } from "../state.js";
import { type ConsumerPosition, positionOf } from "./position.js";

/** How far the stream has copied each of its sources, or what it mirrors. */
export type Feeds = readonly (readonly [feed: string, FeedPosition])[];

export interface PlacedConsumer {
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly position: ConsumerPosition;
}

/** A stream's contents as of one entry of its log. `messages` has to be released. */
export interface Capture {
  readonly messages: FrozenMessages;
  readonly feeds: Feeds;
  /** All but those that live only on the leader. */
  readonly consumers: readonly PlacedConsumer[];
}

export function capture(state: MachineState, payloads: MessageStore): Capture {
  const consumers = Array.from(state.consumers.replicated(), (consumer) => ({
    config: consumer.config,
    created: consumer.created,
    position: positionOf(consumer),
  }));
  return { consumers, feeds: state.positions.all(), messages: payloads.snapshot() };
}
