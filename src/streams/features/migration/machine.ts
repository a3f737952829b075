// The machine's part in `holdfast migrate`. A stream that is held for it is an exact copy of one elsewhere: it takes
// no publishes, feeds or schedules, and nothing leaves it by age, limit, roll-up or lack of interest.
import type { Row } from "../../../store/segments/record.js";
import { resetConsumer } from "../../machine/consumer/lifecycle.js";
import type { Directives } from "../../machine/directives.js";
import type { Stamp } from "../../machine/messages.js";
import { noteDeadlines, tellConsumers } from "../../machine/publish.js";
import type { MachineState } from "../../machine/state.js";
import { rememberId } from "../backup/machine.js";

/** The feed whose position says how much of a stream a migration has made. */
export const MIGRATION_FEED = "migration";
/** In a position's `originCreatedMs`: it was taken on another server, and only its sequence is known. */
export const MIGRATED = 0;

export type Placement =
  | { readonly kind: "placeFeed"; readonly feed: string; readonly sequence: number }
  | {
      readonly kind: "placeConsumer";
      readonly consumer: number;
      /** Of the next message that it is to deliver. */
      readonly sequence: number;
      readonly deliveries: number;
    };

export function adopt(state: MachineState, row: Row, directives: Directives, stamp: Stamp): number {
  state.messages.stampAs(row, stamp);
  rememberId(state, row, directives);
  const subjectId = state.messages.add(row);
  if (directives.others !== undefined) noteDeadlines(state, row, directives.others);
  tellConsumers(state, subjectId, stamp.sequence);
  return stamp.sequence;
}

export function place(state: MachineState, placement: Placement): void {
  const { positions, consumers, messages, config } = state;
  if (placement.kind === "placeFeed") {
    const { feed, sequence } = placement;
    const turn = (positions.get(feed)?.turn ?? 0) + 1;
    const time = { seconds: messages.lastSeconds, nanoseconds: messages.lastNanoseconds };
    return positions.move(feed, { turn, originCreatedMs: MIGRATED, sequence, ...time }, config);
  }
  const consumer = consumers.get(placement.consumer);
  if (consumer === undefined) return;
  resetConsumer(state, consumer, placement.sequence);
  consumer.consumerSequence = placement.deliveries;
  consumer.raiseFloor();
}
