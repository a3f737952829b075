// The commands of a stream's log. Their numbers and layouts are part of the store's format.
import type { OutboxSource } from "../../replica/outbox.js";
import { messageEnd, readRow, Row, writeMessage } from "../../store/segments/record.js";
import { type ByteReader, type ByteWriter, readChoice } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import type { Range } from "../../support/ranges.js";
import type { Refusal } from "../../support/refusal.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { RestoreStep } from "../features/backup/machine.js";
import { BATCH_MODES, type BatchesCommand, type BatchesOutcome } from "../features/batches/machine.js";
import type { CounterReading } from "../features/counters/machine.js";
import type { LetterProgress } from "../features/dead-letters/machine.js";
import type { ExpireCommand } from "../features/expiry/machine.js";
import type { MigrationCommand } from "../features/migration/machine.js";
import type { CopyCommand, SkipCommand } from "../features/mirrors/machine.js";
import type { Advance } from "../features/schedules/machine.js";
import type { ConsumerConfig, StreamConfig } from "./config.js";
import type { Ack, Grant, GrantLimits, Unsent } from "./consumer/consumer.js";
import type { PutOptions } from "./consumer/lifecycle.js";
import type { ReceiveCommand } from "./outbox.js";
import type { PublishOutcome } from "./publish.js";
import type { PurgeRequest, RemovalCommand } from "./removals.js";
import type { SetClockCommand } from "./time.js";

/** Commands that come by the million or hold messages have a layout each. The rest are JSON. */
export const PUBLISH = 1;
const DELIVER = 2;
const ACKNOWLEDGE = 3;
const JSON_COMMAND = 4;
const RECEIVE = 5;
const RESTORE_MESSAGES = 6;
/** From format 2. It has the layout of `RECEIVE`. */
const RECEIVE_PROMISED = 7;
/** A second byte says which of `FEATURE_KINDS` it is. */
const FEATURE = 16;
const COPY = 32;

const FEATURE_KINDS = ["batches", "expire", "plan", "fire", "skipLost"] as const;
const ACK_KINDS = ["ack", "nak", "progress", "term"] as const;

/** The kinds and field names of these are in the log as they stand. */
type JsonCommand =
  | SkipCommand
  | Exclude<RestoreStep, { kind: "restoreMessages" }>
  | MigrationCommand
  | SetClockCommand
  | RemovalCommand
  | { readonly kind: "forgetSources"; readonly sources: readonly OutboxSource[] }
  | { readonly kind: "rewind"; readonly consumer: number }
  | { readonly kind: "handBack"; readonly consumer: number; readonly unsent: readonly Unsent[] }
  | { readonly kind: "post"; readonly consumer: number; readonly posting: LetterProgress }
  | { readonly kind: "configure"; readonly version: number; readonly config: StreamConfig }
  | { readonly kind: "purge"; readonly request: PurgeRequest }
  | { readonly kind: "deleteMessage"; readonly sequence: number; readonly erase?: true | undefined }
  | { readonly kind: "lose"; readonly range: Range }
  | ({
      readonly kind: "putConsumer";
      readonly consumer: number;
      readonly config: ConsumerConfig;
    } & PutOptions)
  | { readonly kind: "resetConsumer"; readonly consumer: number; readonly sequence: number }
  | { readonly kind: "deleteConsumer"; readonly consumer: number }
  /** Lets time pass, for the stream and for these consumers' leases. */
  | { readonly kind: "tick"; readonly consumers: readonly number[] };

type FeatureCommand<Message> =
  | BatchesCommand<Message>
  | ExpireCommand
  | ({ readonly kind: "plan" } & Advance)
  | ({ readonly kind: "fire"; readonly message: Message } & Advance)
  /** Sequences through this one may have been acknowledged before a crash, and not stored. */
  | { readonly kind: "skipLost"; readonly through: number };

/** A leader gives its messages as `Content`, and they are read from the log as rows. */
export type StreamCommand<Message = Row> =
  | { readonly kind: "publish"; readonly message: Message }
  | { readonly kind: "deliver"; readonly consumer: number; readonly limits: GrantLimits }
  | { readonly kind: "acknowledge"; readonly consumer: number; readonly ack: Ack }
  | Extract<RestoreStep, { kind: "restoreMessages" }>
  | ReceiveCommand<Message>
  | CopyCommand<Message>
  | FeatureCommand<Message>
  | JsonCommand;

interface Outcomes {
  publish: PublishOutcome;
  batches: BatchesOutcome;
  deliver: Grant;
  /** How many messages it removed; undefined if it goes on in slices. */
  purge: number | undefined;
  /** The same, for a purge that it ends. */
  removeSlice: number | undefined;
  /** Whether there was one to delete. */
  deleteMessage: boolean;
  deleteConsumer: boolean;
  /** Where the consumer starts. */
  resetConsumer: number;
}

/** What a command of this kind is answered with. Any command is refused if its leader is lost. */
export type OutcomeOf<Kind extends StreamCommand["kind"] = StreamCommand["kind"]> =
  (Kind extends keyof Outcomes ? Outcomes[Kind] : undefined) | Refusal;

/** The most sequences that the command's messages can take. */
export function sequencesOf(command: StreamCommand<unknown>): number {
  if (command.kind === "batches")
    return command.batches.reduce((sum, { messages }) => sum + messages.length, 0);
  return Number(command.kind === "expire" ? command.marks !== undefined : "message" in command);
}

export function writeStreamCommand(writer: ByteWriter, command: StreamCommand<Content>): void {
  switch (command.kind) {
    case "publish":
      return writeMessage(writer.byte(PUBLISH), command.message);
    case "deliver": {
      const { messages, bytes, softBytes } = command.limits;
      writer.byte(DELIVER).count(command.consumer).float(messages).float(bytes).float(softBytes);
      return;
    }
    case "acknowledge": {
      const { ack } = command;
      writer.byte(ACKNOWLEDGE).count(command.consumer).byte(ACK_KINDS.indexOf(ack.kind)).count(ack.sequence);
      if (ack.kind === "nak") writer.float(ack.delayMs).count(ack.deliveryCount ?? 0);
      if (ack.kind === "term") writer.text(ack.reason);
      return;
    }
    case "restoreMessages":
      return void writer.byte(RESTORE_MESSAGES).bytes(command.records);
    case "receive":
      return writeReceive(writer, command);
    case "copy":
      return writeCopy(writer, command);
    case "batches":
    case "expire":
    case "plan":
    case "fire":
    case "skipLost":
      return writeFeature(writer, command);
    default:
      writer.byte(JSON_COMMAND).bytes(encodeJson(command satisfies JsonCommand));
  }
}

// Applying is synchronous, so one of these serves every stream.
const reusedPublish = { kind: "publish", message: new Row() } as const;

/** The row of a command that has just one holds until the next command is read. */
export function readStreamCommand(reader: ByteReader): StreamCommand {
  const tag = reader.byte();
  switch (tag) {
    case PUBLISH:
      readRow(reader, reusedPublish.message);
      return reusedPublish;
    case DELIVER:
      return {
        kind: "deliver",
        consumer: reader.count(),
        limits: { messages: reader.float(), bytes: reader.float(), softBytes: reader.float() },
      };
    case ACKNOWLEDGE:
      return { kind: "acknowledge", consumer: reader.count(), ack: readAck(reader) };
    case JSON_COMMAND:
      return decodeJson<JsonCommand>(reader.bytes());
    case RECEIVE:
    case RECEIVE_PROMISED:
      return readReceive(reader, tag === RECEIVE_PROMISED);
    case RESTORE_MESSAGES:
      return { kind: "restoreMessages", records: reader.bytes() };
    case FEATURE:
      return readFeature(reader);
    case COPY:
      return readCopy(reader);
    default:
      throw new Error(`unknown stream command with tag ${tag}`);
  }
}

/** Moves to the next command that is no plain publish. False if there is none. */
export function skipPublishes(reader: ByteReader): boolean {
  const { buffer } = reader;
  let { at } = reader;
  while (at < buffer.length && buffer[at] === PUBLISH) at = messageEnd(buffer, at + 1);
  reader.at = at;
  return !reader.done;
}

function readAck(reader: ByteReader): Ack {
  const kind = readChoice(reader, ACK_KINDS, "kind of ack");
  const sequence = reader.count();
  if (kind === "nak") return { kind, sequence, delayMs: reader.float(), deliveryCount: reader.count() };
  return kind === "term" ? { kind, sequence, reason: reader.text() } : { kind, sequence };
}

function writeReceive(writer: ByteWriter, command: ReceiveCommand<Content>): void {
  const { isPromised, source, version, after, position, message } = command;
  writer.byte(isPromised ? RECEIVE_PROMISED : RECEIVE);
  writer.count(source.group).count(source.part).count(version).count(after).count(position);
  writeMessage(writer, message);
}

function readReceive(reader: ByteReader, isPromised: boolean): ReceiveCommand {
  return {
    kind: "receive",
    isPromised,
    source: { group: reader.count(), part: reader.count() },
    version: reader.count(),
    after: reader.count(),
    position: reader.count(),
    message: readRow(reader, reusedPublish.message),
  };
}

function writeCopy(writer: ByteWriter, command: CopyCommand<Content>): void {
  const { originKey, version, keepsStamp, isOnlyCopy, position, readings, message } = command;
  writer.byte(COPY).text(originKey).count(version).byte(Number(keepsStamp)).byte(Number(isOnlyCopy));
  writer.count(position.turn).float(position.originCreatedMs);
  writer.count(position.sequence).count(position.seconds).count(position.nanoseconds);
  writer.byte(Number(readings !== undefined));
  if (readings !== undefined) writer.bytes(encodeJson(readings));
  writeMessage(writer, message);
}

function readCopy(reader: ByteReader): CopyCommand {
  return {
    kind: "copy",
    originKey: reader.text(),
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
    readings: reader.byte() === 1 ? decodeJson<CounterReading[]>(reader.bytes()) : undefined,
    message: readRow(reader, reusedPublish.message),
  };
}

function writeFeature(writer: ByteWriter, command: FeatureCommand<Content>): void {
  writer.byte(FEATURE).byte(FEATURE_KINDS.indexOf(command.kind));
  switch (command.kind) {
    case "batches":
      writer.bytes(encodeJson(command.readings)).count(command.batches.length);
      for (const { mode, messages } of command.batches) {
        writer.byte(BATCH_MODES.indexOf(mode)).count(messages.length);
        for (const message of messages) writeMessage(writer, message);
      }
      break;
    case "expire":
      writer.count(command.sequence).text(command.marks ?? "");
      break;
    case "plan":
    case "fire":
      writer.count(command.schedule).float(command.dueMs).float(command.nextMs);
      if (command.kind === "fire") writeMessage(writer, command.message);
      break;
    case "skipLost":
      writer.count(command.through);
  }
}

function readFeature(reader: ByteReader): FeatureCommand<Row> {
  const kind = readChoice(reader, FEATURE_KINDS, "feature command");
  switch (kind) {
    case "batches": {
      const readings = decodeJson<CounterReading[]>(reader.bytes());
      const batches = Array.from({ length: reader.count() }, () => ({
        mode: readChoice(reader, BATCH_MODES, "batch mode"),
        messages: Array.from({ length: reader.count() }, () => readRow(reader)),
      }));
      return { kind, readings, batches };
    }
    case "expire": {
      const [sequence, marks] = [reader.count(), reader.text()];
      return marks === "" ? { kind, sequence } : { kind, sequence, marks };
    }
    case "plan":
    case "fire": {
      const step = { schedule: reader.count(), dueMs: reader.float(), nextMs: reader.float() };
      return kind === "plan" ? { kind, ...step } : { kind, ...step, message: readRow(reader) };
    }
    case "skipLost":
      return { kind, through: reader.count() };
  }
}
