import type { FrozenMessages } from "../../../store/segments/frozen-messages.js";
import type { MessageStore } from "../../../store/segments/message-store.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import type { MachineState } from "../../machine/state.js";
import { type Feeds, type PlacedConsumer, positionOf, type RecentId } from "./machine.js";

/** A stream's contents as of one entry of its log. `messages` has to be released. */
export interface BackupContents {
  readonly messages: FrozenMessages;
  readonly feeds: Feeds;
  /** Oldest first. */
  readonly ids: Iterable<RecentId>;
  readonly lastId: string;
  /** All but those that live only on the leader. */
  readonly consumers: readonly PlacedConsumer[];
}

export function capture(state: MachineState, payloads: MessageStore): BackupContents {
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
