// The commands of a stream's log. Their numbers and layouts are part of the store's format.
import { readRow, type Row, writeMessage } from "../../store/segments/record.js";
import { type ByteReader, type ByteWriter, readChoice } from "../../support/bytes.js";
import type { Range } from "../../support/ranges.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { RestoreStep } from "../features/backup/machine.js";
import { type FeatureCommand, readFeature } from "../features/commands.js";
import type { Posting } from "../features/dead-letters/machine.js";
import type { Placement } from "../features/migration/machine.js";
import { type CopyCommand, readCopy, type SkipCommand } from "../features/mirrors/machine.js";
import type { ConsumerConfig, StreamConfig } from "./config.js";
import type { Ack, Budget, Unsent } from "./consumer/consumer.js";
import type { PutOptions } from "./consumer/lifecycle.js";
import type { CarryCommand, Parcel } from "./outbox.js";
import type { PurgeRequest } from "./retention.js";
import type { Source } from "./state.js";
import type { SetClockCommand } from "./time.js";

/** Those that come by the million have a layout each. The rest are JSON. */
export const PUBLISH = 1;
const DELIVER = 2;
const ACKNOWLEDGE = 3;
const OTHER = 4;
const CARRY = 5;
const RESTORE_MESSAGES = 6;
/** From format 2. It has the layout of `CARRY`. */
const CARRY_PROMISED = 7;
export const FEATURE = 16;
export const COPY = 32;

const ACK_KINDS = ["ack", "nak", "progress", "term"] as const;

export type Command =
  | { readonly kind: "publish"; readonly row: Row }
  | CarryCommand
  | CopyCommand
  | SkipCommand
  | { readonly kind: "feature"; readonly feature: FeatureCommand }
  | RestoreStep
  | Placement
  | { readonly kind: "forgetSources"; readonly sources: readonly Source[] }
  | { readonly kind: "deliver"; readonly consumer: number; readonly budget: Budget }
  | { readonly kind: "acknowledge"; readonly consumer: number; readonly ack: Ack }
  | { readonly kind: "rewind"; readonly consumer: number }
  | { readonly kind: "handBack"; readonly consumer: number; readonly unsent: readonly Unsent[] }
  | { readonly kind: "post"; readonly consumer: number; readonly posting: Posting }
  | { readonly kind: "configure"; readonly version: number; readonly config: StreamConfig }
  | { readonly kind: "purge"; readonly request: PurgeRequest }
  | { readonly kind: "deleteMessage"; readonly sequence: number; readonly erase?: true | undefined }
  | { readonly kind: "lose"; readonly range: Range }
  | SetClockCommand
  | ({
      readonly kind: "putConsumer";
      readonly consumer: number;
      readonly config: ConsumerConfig;
    } & PutOptions)
  | { readonly kind: "resetConsumer"; readonly consumer: number; readonly sequence: number }
  | { readonly kind: "deleteConsumer"; readonly consumer: number }
  /** Lets time pass, for the stream and for these consumers' leases. */
  | { readonly kind: "tick"; readonly consumers: readonly number[] };

export type PublishCommand = Extract<Command, { kind: "publish" }>;

/** Those that hold no message. */
export type PlainCommand = Exclude<
  Command,
  { kind: "feature" } | PublishCommand | CarryCommand | CopyCommand
>;

export function writeCarry(
  writer: ByteWriter,
  { source, version, after }: Pick<CarryCommand, "source" | "version" | "after">,
  parcel: Parcel,
): void {
  writer
    .byte(parcel.isPromised === true ? CARRY_PROMISED : CARRY)
    .count(source.group)
    .count(source.part)
    .count(version)
    .count(after)
    .count(parcel.position);
  writeMessage(writer, parcel);
}

export function writeCommand(writer: ByteWriter, command: PlainCommand): void {
  if (command.kind === "deliver") {
    const { messages, bytes, softBytes } = command.budget;
    writer.byte(DELIVER).count(command.consumer).float(messages).float(bytes).float(softBytes);
  } else if (command.kind === "acknowledge") {
    const { ack } = command;
    writer.byte(ACKNOWLEDGE).count(command.consumer).byte(ACK_KINDS.indexOf(ack.kind)).count(ack.sequence);
    if (ack.kind === "nak") writer.float(ack.delayMs).count(ack.deliveryCount ?? 0);
    if (ack.kind === "term") writer.text(ack.reason);
  } else if (command.kind === "restoreMessages") writer.byte(RESTORE_MESSAGES).bytes(command.records);
  else writer.byte(OTHER).bytes(encodeJson(command));
}

/** A message is read into `reused`, and holds until the next is. */
export function readCommand(reader: ByteReader, reused: PublishCommand): Command {
  const code = reader.byte();
  if (code === PUBLISH) {
    readRow(reader, reused.row);
    return reused;
  }
  if (code === CARRY || code === CARRY_PROMISED) return readCarry(reader, reused.row, code !== CARRY);
  if (code === RESTORE_MESSAGES) return { kind: "restoreMessages", records: reader.bytes() };
  if (code === FEATURE) return { kind: "feature", feature: readFeature(reader) };
  if (code === COPY) return readCopy(reader, () => readRow(reader, reused.row));
  if (code === OTHER) return decodeJson<Command>(reader.bytes());
  if (code !== ACKNOWLEDGE && code !== DELIVER) throw new Error(`unknown stream command with tag ${code}`);
  const consumer = reader.count();
  if (code === ACKNOWLEDGE) return { kind: "acknowledge", consumer, ack: readAck(reader) };
  return {
    kind: "deliver",
    consumer,
    budget: { messages: reader.float(), bytes: reader.float(), softBytes: reader.float() },
  };
}

function readCarry(reader: ByteReader, row: Row, isPromised: boolean): CarryCommand {
  return {
    kind: "carry",
    isPromised,
    source: { group: reader.count(), part: reader.count() },
    version: reader.count(),
    after: reader.count(),
    position: reader.count(),
    row: readRow(reader, row),
  };
}

function readAck(reader: ByteReader): Ack {
  const kind = readChoice(reader, ACK_KINDS, "kind of ack");
  const sequence = reader.count();
  if (kind === "nak") return { kind, sequence, delayMs: reader.float(), deliveryCount: reader.count() };
  return kind === "term" ? { kind, sequence, reason: reader.text() } : { kind, sequence };
}
