// The commands of a stream's log. Their numbers and layouts are part of the store's format.
import type { Row } from "../storage/segments/record.js";
import type { ByteReader, ByteWriter } from "../support/bytes.js";
import type { Range } from "../support/ranges.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import type { ConsumerConfig, StreamConfig } from "./config.js";
import type { Ack, Budget, PurgeRequest } from "./stream.js";

/** The three that come by the million have a layout each. The rest are JSON. */
export const PUBLISH = 1;
const DELIVER = 2;
const ACKNOWLEDGE = 3;
const OTHER = 4;

const ACK_KINDS = ["ack", "nak", "progress", "term"] as const;

export type Command =
  | { readonly kind: "publish"; readonly row: Row }
  | { readonly kind: "deliver"; readonly consumer: number; readonly budget: Budget }
  | { readonly kind: "acknowledge"; readonly consumer: number; readonly ack: Ack }
  | { readonly kind: "configure"; readonly version: number; readonly config: StreamConfig }
  | { readonly kind: "purge"; readonly request: PurgeRequest }
  | { readonly kind: "deleteMessage"; readonly sequence: number }
  | { readonly kind: "lose"; readonly range: Range }
  | { readonly kind: "putConsumer"; readonly consumer: number; readonly config: ConsumerConfig }
  | { readonly kind: "deleteConsumer"; readonly consumer: number }
  /** Lets time pass, for the stream and for these consumers' leases. */
  | { readonly kind: "tick"; readonly consumers: readonly number[] };

export type PublishCommand = Extract<Command, { kind: "publish" }>;

export function writeCommand(writer: ByteWriter, command: Exclude<Command, PublishCommand>): void {
  if (command.kind === "deliver") {
    const { messages, bytes, softBytes } = command.budget;
    writer.byte(DELIVER).count(command.consumer).float(messages).float(bytes).float(softBytes);
  } else if (command.kind === "acknowledge") {
    const { ack } = command;
    writer.byte(ACKNOWLEDGE).count(command.consumer).byte(ACK_KINDS.indexOf(ack.kind)).count(ack.sequence);
    if (ack.kind === "nak") writer.float(ack.delayMs);
    if (ack.kind === "term") writer.text(ack.reason);
  } else writer.byte(OTHER).bytes(encodeJson(command));
}

/** A publish is read into `reused`, and holds until the next is. */
export function readCommand(reader: ByteReader, reused: PublishCommand): Command {
  const code = reader.byte();
  if (code === PUBLISH) {
    reused.row.readMessage(reader.buffer, reader.at);
    reader.skip(reused.row.end - reader.at);
    return reused;
  }
  if (code === OTHER) return decodeJson<Command>(reader.bytes());
  const consumer = reader.count();
  if (code === ACKNOWLEDGE) return { kind: "acknowledge", consumer, ack: readAck(reader) };
  return {
    kind: "deliver",
    consumer,
    budget: { messages: reader.float(), bytes: reader.float(), softBytes: reader.float() },
  };
}

function readAck(reader: ByteReader): Ack {
  const kind = ACK_KINDS[reader.byte()]!;
  const sequence = reader.count();
  if (kind === "nak") return { kind, sequence, delayMs: reader.float() };
  return kind === "term" ? { kind, sequence, reason: reader.text() } : { kind, sequence };
}
