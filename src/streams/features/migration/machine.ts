// The machine's part in `holdfast migrate`. A stream that is held for it is an exact copy of one elsewhere: it takes
// no publishes, copies or schedules, and nothing leaves it by age, limit, roll-up or lack of interest.
import type { Row } from "../../../store/segments/record.js";
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";
import { applyReset } from "../../machine/consumer/lifecycle.js";
import type { Directives } from "../../machine/directives.js";
import type { Stamp } from "../../machine/messages.js";
import { addMessage } from "../../machine/publish.js";
import type { MachineState } from "../../machine/state.js";
import { rememberOriginalId } from "../backup/machine.js";

/** The origin key whose position says how much of a stream a migration has made. */
export const MIGRATION_KEY = "migration";
/** In a position's `originCreatedMs`: it was taken on another server, and only its sequence is known. */
export const MIGRATED = 0;

export type MigrationCommand =
  | { readonly kind: "placeFeed"; readonly feed: string; readonly sequence: number }
  | {
      readonly kind: "placeConsumer";
      readonly consumer: number;
      /** The sequence of the next message that the consumer is to deliver. */
      readonly sequence: number;
      readonly deliveries: number;
    };

export function storeMigrated(state: MachineState, row: Row, directives: Directives, stamp: Stamp): void {
  state.messages.stampAs(row, stamp);
  rememberOriginalId(state, row, directives);
  addMessage(state, row, directives);
}

export function placeOrigin(
  { positions, messages, config }: MachineState,
  originKey: string,
  sequence: number,
): void {
  const turn = (positions.get(originKey)?.turn ?? 0) + 1;
  positions.move(originKey, { turn, originCreatedMs: MIGRATED, ...messages.lastStamp, sequence }, config);
}

export function placeConsumer(
  state: MachineState,
  consumer: ConsumerState,
  sequence: number,
  deliveries: number,
): void {
  applyReset(state, consumer, sequence);
  consumer.consumerSequence = deliveries;
  consumer.raiseFloor();
}
