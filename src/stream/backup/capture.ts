import type { FrozenMessages } from "../../storage/segments/frozen-messages.js";
import type { MessageStore } from "../../storage/segments/message-store.js";
import type { ConsumerConfig } from "../config.js";
import type { MachineState } from "../state.js";
import { type ConsumerPosition, positionOf } from "./position.js";

export interface PlacedConsumer {
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly position: ConsumerPosition;
}

/** A stream's contents as of one entry of its log. `messages` has to be released. */
export interface Capture {
  readonly messages: FrozenMessages;
  /** All but those that live only on the leader. */
  readonly consumers: readonly PlacedConsumer[];
}

export function capture(state: MachineState, payloads: MessageStore): Capture {
  const consumers = Array.from(state.consumers.replicated(), (consumer) => ({
    config: consumer.config,
    created: consumer.created,
    position: positionOf(consumer),
  }));
  return { consumers, messages: payloads.snapshot() };
}
