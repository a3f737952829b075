// Stores copies of messages that another stream has, here or on another server. The origin has judged them
// already, so their expectations are not checked again, and only this stream's limits can refuse one.
import type { Row } from "../../../store/segments/record.js";
import { Refusal } from "../../../support/refusal.js";
import { isHeld } from "../../machine/config.js";
import type { Directives } from "../../machine/directives.js";
import type { Stamp } from "../../machine/messages.js";
import { checkLimits, checkRollup, storeMessage } from "../../machine/publish.js";
import { SEALED } from "../../machine/refusals.js";
import type { MachineState } from "../../machine/state.js";
import { type CounterReading, isCurrent } from "../counters/machine.js";
import { MIGRATION_KEY, storeMigrated } from "../migration/machine.js";
import type { OriginPosition } from "./state.js";

/** The copies were cut short by an earlier refusal or a change of configuration. Go on from the stored position. */
export const SUPERSEDED = new Refusal(503, 10077, "the copy is out of turn");
const SEQUENCE_USED = new Refusal(503, 10077, "the copy's sequence has been used");

export interface CopyCommand<Message = Row> {
  readonly kind: "copy";
  readonly originKey: string;
  /** The version of the stream's configuration, which decided what is copied. */
  readonly version: number;
  readonly keepsStamp: boolean;
  readonly isOnlyCopy: boolean;
  readonly position: OriginPosition;
  /** On the first of some copies into counters: what their totals were worked out from. */
  readonly readings: readonly CounterReading[] | undefined;
  readonly message: Message;
}

/** Moves the stream's end past sequences whose messages the origin no longer has. */
export type SkipCommand = Stamp & { readonly kind: "skip" };

/** Gives why it was refused, if it was. One that repeats a message's id only moves the position. */
export function takeCopy(
  state: MachineState,
  command: CopyCommand,
  directives: Directives,
): Refusal | undefined {
  const { originKey, position, message: row, keepsStamp } = command;
  const { positions, config, messages, duplicates } = state;
  if (command.version < state.version || position.turn !== (positions.get(originKey)?.turn ?? 0) + 1)
    return SUPERSEDED;
  if (command.readings?.some((reading) => !isCurrent(state, reading))) return SUPERSEDED;
  if (config.sealed) return SEALED;
  if (keepsStamp && position.sequence <= messages.lastSequence) return SEQUENCE_USED;
  // A copy that was under way as the stream was held, or let go.
  if (isHeld(config) !== (originKey === MIGRATION_KEY)) return SUPERSEDED;
  const { hasId, idStart, idEnd } = directives;
  if (!keepsStamp && hasId && duplicates.find(row.bytes, idStart, idEnd) !== 0) {
    positions.move(originKey, position, config);
    return undefined;
  }
  const refusal = originKey === MIGRATION_KEY ? undefined : checkLimits(state, row, directives.others);
  if (refusal === undefined) storeCopy(state, command, directives);
  return refusal;
}

/** Stores a copy that has passed every check. */
export function storeCopy(state: MachineState, command: CopyCommand, directives: Directives): void {
  const { originKey, position, message: row, keepsStamp } = command;
  const { others } = directives;
  // Where roll-ups are not permitted the header is only text, since refusing it would stop the mirror for good.
  if (others !== undefined && checkRollup(state, others) !== undefined) others.delete("Nats-Rollup");
  state.positions.move(originKey, position, state.config);
  if (originKey === MIGRATION_KEY) storeMigrated(state, row, directives, position);
  else storeMessage(state, row, directives, keepsStamp ? position : undefined);
}
