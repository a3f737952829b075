import type { FrozenMessages } from "../../../store/segments/frozen-messages.js";
import type { MessageStore } from "../../../store/segments/message-store.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import type { ConsumerConfig } from "../../machine/config.js";
import type { FeedPosition } from "../mirrors/positions.js";
import type { MachineState } from "../../machine/state.js";
import { type ConsumerPosition, positionOf } from "./position.js";

/** How far the stream has copied each of its sources, or what it mirrors. */
export type Feeds = readonly (readonly [feed: string, FeedPosition])[];

/** An id of the duplicate window, whose message may be gone. It has a character for each byte. */
export type RecentId = readonly [sequence: number, timeMs: number, id: string];

export interface PlacedConsumer {
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly position: ConsumerPosition;
}

/** A stream's contents as of one entry of its log. `messages` has to be released. */
export interface Capture {
  readonly messages: FrozenMessages;
  readonly feeds: Feeds;
  /** Oldest first. */
  readonly ids: Iterable<RecentId>;
  readonly lastId: string;
  /** All but those that live only on the leader. */
  readonly consumers: readonly PlacedConsumer[];
}

export function capture(state: MachineState, payloads: MessageStore): Capture {
  const consumers = Array.from(state.consumers.replicated(), (consumer) => ({
    config: consumer.config,
    created: consumer.created,
    position: positionOf(consumer),
  }));
  const ids = new ByteWriter();
  state.duplicates.copyTo({
    append: (bytes, start, end, sequence, timeMs) =>
      void ids
        .count(sequence)
        .count(Math.max(0, timeMs + state.messages.clockSteps.offsetMs))
        .bytes(bytes, start, end),
  });
  return {
    consumers,
    feeds: state.positions.all(),
    ids: idsIn(ids.view()),
    lastId: state.lastId.view().toString("latin1"),
    messages: payloads.snapshot(),
  };
}

function* idsIn(bytes: Buffer): Generator<RecentId> {
  for (const reader = new ByteReader(bytes); !reader.done;)
    yield [reader.count(), reader.count(), reader.bytes().toString("latin1")];
}
