// Stores copies of messages that another stream has, here or on another server. The origin has judged them
// already, so their expectations are not checked again, and only this stream's limits can refuse one.
import { type Row, writeMessage } from "../../../store/segments/record.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { Refusal } from "../../../support/refusal.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import { isHeld } from "../../machine/config.js";
import type { Directives } from "../../machine/directives.js";
import { checkLimits, checkRollup, store } from "../../machine/publish.js";
import { SEALED } from "../../machine/refusals.js";
import type { MachineState } from "../../machine/state.js";
import { isCurrent, type Reading } from "../counters/machine.js";
import { adopt, MIGRATION_FEED } from "../migration/machine.js";
import type { FeedPosition } from "./state.js";

/** The run was cut short by an earlier refusal or a change of configuration. Go on from the feed's position. */
export const SUPERSEDED = new Refusal(503, 10077, "the copy is out of turn");
export const SEQUENCE_USED = new Refusal(503, 10077, "the copy's sequence has been used");

/** Messages in their origin's order, each with the sequence and the time that it has there. */
export interface CopyRun {
  /** Names the position that they move. A feed has one run under way at a time. */
  readonly feed: string;
  readonly originCreatedMs: number;
  /** Whether they keep their sequences, gaps included, and their times. Otherwise they are given new ones. */
  readonly keepsStamps: boolean;
  /** The origin gives them up, so they could not be fetched again. */
  readonly isOnlyCopy?: boolean;
  readonly messages: readonly StoredMessage[];
}

export interface CopyCommand {
  readonly kind: "copy";
  readonly feed: string;
  /** Of the stream's configuration, which decided what is copied. */
  readonly version: number;
  readonly keepsStamp: boolean;
  readonly isOnlyCopy: boolean;
  readonly position: FeedPosition;
  /** On the first of a run into counters: what their totals were worked out from. */
  readonly readings: readonly Reading[] | undefined;
  readonly row: Row;
}

/** Moves the stream's end past sequences whose messages the origin no longer has. */
export interface SkipCommand {
  readonly kind: "skip";
  readonly sequence: number;
  readonly seconds: number;
  readonly nanoseconds: number;
}

export function writeCopy(
  writer: ByteWriter,
  run: CopyRun,
  { version, turn, readings }: Pick<CopyCommand, "version" | "readings"> & { readonly turn: number },
  message: StoredMessage,
): void {
  writer
    .text(run.feed)
    .count(version)
    .byte(Number(run.keepsStamps))
    .byte(Number(run.isOnlyCopy === true));
  writer.count(turn).float(run.originCreatedMs);
  writer.count(message.sequence).count(message.seconds).count(message.nanoseconds);
  writer.byte(Number(readings !== undefined));
  if (readings !== undefined) writer.bytes(encodeJson(readings));
  writeMessage(writer, message);
}

export function readCopy(reader: ByteReader, readRow: () => Row): CopyCommand {
  return {
    kind: "copy",
    feed: reader.text(),
    version: reader.count(),
    keepsStamp: reader.byte() === 1,
    isOnlyCopy: reader.byte() === 1,
    position: {
      turn: reader.count(),
      originCreatedMs: reader.float(),
      sequence: reader.count(),
      seconds: reader.count(),
      nanoseconds: reader.count(),
    },
    readings: reader.byte() === 1 ? decodeJson<Reading[]>(reader.bytes()) : undefined,
    row: readRow(),
  };
}

/** Gives the new sequence; or undefined if it repeats a message's id; or why it was refused. */
export function takeCopy(
  state: MachineState,
  command: CopyCommand,
  directives: Directives,
): number | Refusal | undefined {
  const { feed, position, row, keepsStamp } = command;
  const { positions, config, messages, duplicates } = state;
  if (command.version < state.version || position.turn !== (positions.get(feed)?.turn ?? 0) + 1)
    return SUPERSEDED;
  if (command.readings?.some((reading) => !isCurrent(state, reading))) return SUPERSEDED;
  if (config.sealed) return SEALED;
  if (keepsStamp && position.sequence <= messages.lastSequence) return SEQUENCE_USED;
  // A run that was under way as the stream was held, or let go.
  if (isHeld(config) !== (feed === MIGRATION_FEED)) return SUPERSEDED;
  if (feed === MIGRATION_FEED) return storeCopy(state, command, directives);
  const { hasId, idStart, idEnd } = directives;
  if (!keepsStamp && hasId && duplicates.find(row.bytes, idStart, idEnd) !== 0) {
    positions.move(feed, position, config);
    return undefined;
  }
  return checkLimits(state, row, directives.others) ?? storeCopy(state, command, directives);
}

/** Stores a copy that has passed every check, and gives its sequence. */
export function storeCopy(state: MachineState, command: CopyCommand, directives: Directives): number {
  const { feed, position, row, keepsStamp } = command;
  const { others } = directives;
  // Where roll-ups are not permitted the header is only text, since refusing it would stop the feed for good.
  if (others !== undefined && checkRollup(state, others) !== undefined) others.delete("Nats-Rollup");
  state.positions.move(feed, position, state.config);
  if (feed === MIGRATION_FEED) return adopt(state, row, directives, position);
  return store(state, row, directives, keepsStamp ? position : undefined);
}

export function skip({ messages }: MachineState, command: SkipCommand): void {
  if (command.sequence > messages.lastSequence) messages.endAt(command);
}
