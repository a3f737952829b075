// A stream's archive, as docs/backup.md lays it out: a header, recent ids, the messages, the consumers, and an end.
import { isUtf8 } from "node:buffer";
import { crc32 } from "node:zlib";
import { z } from "zod";
import {
  forEachRecord,
  isStorableSubject,
  LENGTHS_BYTES,
  Row,
  STAMP_BYTES,
  writeStamped,
} from "../../../store/segments/record.js";
import { STREAM_TUNING } from "../../../config/stream-tuning.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { ByteWriter } from "../../../support/bytes.js";
import { crc32c } from "../../../support/crc32c.js";
import { parseJson } from "../../../support/json.js";
import { Queue } from "../../../support/queue.js";
import { stringify } from "../../api/json.js";
import { type PlacedConsumer, type RecentId, STANDINGS } from "./machine.js";

const ARCHIVE_MAGIC = Buffer.from("HOLDFSTA");
const ARCHIVE_VERSION = 1;
/** The magic, and the version (4). */
const PREAMBLE_BYTES = 12;
/** The kind (1), and the length of the body (4). */
const RECORD_HEADER_BYTES = 5;
/** Holds the largest message that a server can be set to take, or a consumer with a million awaiting acks. */
const RECORD_BYTES_MAX = 65 * 1024 * 1024;

const HEADER = 1;
const IDS = 2;
const MESSAGES = 3;
const CONSUMER = 4;
const END = 5;

/** Its message says what is wrong with the archive, to whoever is restoring it. */
export class ArchiveError extends Error {
  override readonly name = "ArchiveError";
}

/** Leaves as many sequences again before they stop being exact in a `number`. */
const SEQUENCE_MAX = 1.5 * 2 ** 52;

const ORIGINS_MAX = 65_536;

const whole = z.int().min(0);
const sequence = whole.max(SEQUENCE_MAX);
const nanoseconds = z
  .string()
  .regex(/^\d{1,19}$/)
  .transform(BigInt)
  .refine((time) => time < 2n ** 32n * 1_000_000_000n);

const id = z.string().max(0xffff);

const originPosition = z.object({
  turn: sequence,
  originCreatedMs: z.number(),
  sequence,
  seconds: whole.max(2 ** 32 - 1),
  nanoseconds: whole.max(999_999_999),
});

const headerSchema = z.object({
  /** As the API shows it. A restore takes the configuration in its request instead. */
  config: z.looseObject({}),
  firstSequence: sequence,
  lastSequence: sequence,
  /** In nanoseconds since 1970, of the last message stored even if it is gone; 0 if there was none. */
  lastTime: nanoseconds,
  /** By default, that of the last message in the archive. */
  lastId: id.optional(),
  feeds: z
    .array(z.tuple([z.string(), originPosition]))
    .max(ORIGINS_MAX)
    .optional(),
});

export type ArchiveHeader = Omit<z.output<typeof headerSchema>, "config"> & { readonly config: object };

const idsSchema = z.array(z.tuple([sequence.min(1), whole, id.min(1)]));

const placementSchema = z.object({
  created: nanoseconds,
  position: z.object({
    consumerSequence: sequence,
    streamSequence: sequence,
    unacknowledged: z
      .array(z.tuple([sequence, sequence.min(1), sequence, sequence, whole, z.enum(STANDINGS)]))
      .refine((rows) => isAscending(rows.map(([first]) => first))),
    ackFloor: z.object({ consumerSequence: sequence, streamSequence: sequence }).optional(),
    choice: z.object({ through: whole, sequences: z.array(sequence).refine(isAscending) }).optional(),
    lanes: z
      .object({ highestDelivered: sequence, backlogs: z.array(z.tuple([z.string(), sequence.min(1)])) })
      .optional(),
    letters: z.array(z.tuple([sequence, sequence, z.enum(["terminated", "max_deliver"])])).optional(),
  }),
});

function isAscending(values: readonly number[]): boolean {
  return values.every((value, at) => at === 0 || value > values[at - 1]!);
}

/** Makes an archive in memory, a piece at a time: give it messages in order, then consumers, then `end`. */
export class ArchiveWriter {
  readonly #runBytes: number;
  #output: Buffer[] = [ENVELOPE_START];
  #run = new ByteWriter();
  #checksum = 0;

  constructor(header: ArchiveHeader, runBytes = STREAM_TUNING.archiveRunBytes) {
    this.#runBytes = runBytes;
    this.#write(Buffer.concat([ARCHIVE_MAGIC, wordOf(ARCHIVE_VERSION)]));
    this.#record(HEADER, Buffer.from(stringify({ ...header, lastTime: `${header.lastTime}` })));
  }

  /** Before any message. Only ids whose messages are not in the archive need to be given. */
  ids(ids: readonly RecentId[]): void {
    this.#record(IDS, Buffer.from(JSON.stringify(ids)));
  }

  message(message: StoredMessage): void {
    writeStamped(this.#run, message);
    if (this.#run.length >= this.#runBytes) this.#endRun();
  }

  /** Adds a message that is laid out in a block already. */
  row(row: Row): void {
    row.writeRecord(this.#run);
    if (this.#run.length >= this.#runBytes) this.#endRun();
  }

  /** The configuration is as the API shows it, with its name. */
  consumer({ config, created, position }: Omit<PlacedConsumer, "config"> & { config: object }): void {
    this.#endRun();
    const placement = JSON.stringify({ created: `${created}`, position });
    this.#record(CONSUMER, Buffer.from(`${stringify(config)}\n${placement}`));
  }

  end(): void {
    this.#endRun();
    this.#record(END, wordOf(this.#checksum));
  }

  /** The bytes made since the last call. */
  take(): Buffer {
    return Buffer.concat(this.#output.splice(0));
  }

  #endRun(): void {
    if (this.#run.length > 0) this.#record(MESSAGES, this.#run.view());
    this.#run.length = 0;
  }

  #record(kind: number, body: Buffer): void {
    if (body.length > RECORD_BYTES_MAX)
      throw new ArchiveError(`a message or a consumer takes over ${RECORD_BYTES_MAX} bytes`);
    this.#write(Buffer.concat([Buffer.of(kind), wordOf(body.length), body]));
  }

  #write(bytes: Buffer): void {
    this.#checksum = crc32(bytes, this.#checksum);
    this.#output.push(...wrap(bytes));
  }
}

function wordOf(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

export type ArchivePart =
  | { readonly kind: "header"; readonly header: ArchiveHeader }
  | { readonly kind: "ids"; readonly ids: readonly RecentId[] }
  | { readonly kind: "messages"; readonly records: Buffer }
  /** The configuration is JSON that has yet to be checked. */
  | ({ readonly kind: "consumer"; readonly config: Buffer } & Omit<PlacedConsumer, "config">);

/** These would break the line of the protocol that delivers the message. */
const NOT_IN_A_SUBJECT = [" ", "\t", "\r", "\n"].map((character) => character.charCodeAt(0));

/** Takes an archive in pieces of any size. It trusts nothing, and throws an `ArchiveError` at the first fault. */
export class ArchiveReader {
  readonly #unwrapper = new Unwrapper();
  readonly #input = new ByteQueue();
  #hasPreamble = false;
  #recordHeader: Buffer | undefined;
  #checksum = 0;
  #lastKind = 0;
  #sequence = 0;
  #lastSequence = 0;

  /** Gives the parts that these bytes complete. The bytes must not change afterwards. */
  *push(bytes: Buffer): Generator<ArchivePart> {
    const input = this.#input;
    for (const data of this.#unwrapper.push(bytes)) input.add(data);
    if (!this.#hasPreamble && !this.#readPreamble()) return;
    while ((this.#recordHeader ??= input.take(RECORD_HEADER_BYTES)) !== undefined) {
      const header = this.#recordHeader;
      if (header.readUInt32LE(1) > RECORD_BYTES_MAX) throw invalid("a record is too large");
      const body = input.take(header.readUInt32LE(1));
      if (body === undefined) return;
      if (body.length === 0) throw invalid("a record is empty");
      this.#recordHeader = undefined;
      const part = this.#read(header[0]!, body);
      this.#checksum = crc32(body, crc32(header, this.#checksum));
      if (part !== undefined) yield part;
    }
  }

  /** To be called once there are no more bytes. It throws unless the archive is whole. */
  finish(): void {
    if (this.#lastKind !== END) throw new ArchiveError("the archive is cut short: its end is missing");
    if (this.#input.length > 0 || this.#recordHeader !== undefined || !this.#unwrapper.isBetweenFrames)
      throw invalid("something follows its end");
  }

  #readPreamble(): boolean {
    const preamble = this.#input.take(PREAMBLE_BYTES);
    if (preamble === undefined) return false;
    if (!preamble.subarray(0, ARCHIVE_MAGIC.length).equals(ARCHIVE_MAGIC))
      throw new ArchiveError("this is not a Holdfast backup");
    const version = preamble.readUInt32LE(ARCHIVE_MAGIC.length);
    if (version > ARCHIVE_VERSION) {
      throw new ArchiveError(
        `the archive has version ${version}, and this release of Holdfast reads up to version ${ARCHIVE_VERSION}`,
      );
    }
    this.#checksum = crc32(preamble);
    return (this.#hasPreamble = true);
  }

  #read(kind: number, body: Buffer): ArchivePart | undefined {
    const before = this.#lastKind;
    if ((kind === HEADER) !== (before === 0) || kind < before || before === END)
      throw invalid("its records are out of order");
    this.#lastKind = kind;
    switch (kind) {
      case HEADER: {
        const header = parse(headerSchema, body, "its header");
        this.#lastSequence = header.lastSequence;
        return { kind: "header", header };
      }
      case IDS: {
        const ids = parse(idsSchema, body, "its message ids");
        if (ids.some(([sequence]) => sequence > this.#lastSequence))
          throw invalid("an id is past its last sequence");
        return { kind: "ids", ids };
      }
      case MESSAGES:
        return { kind: "messages", records: this.#checkedMessages(body) };
      case CONSUMER: {
        const lineEnd = body.indexOf("\n");
        const placement = parse(placementSchema, body.subarray(lineEnd + 1), "a consumer's position");
        return { kind: "consumer", config: body.subarray(0, Math.max(0, lineEnd)), ...placement };
      }
      case END:
        if (body.length === 4 && body.readUInt32LE() === this.#checksum) return undefined;
        throw new ArchiveError("the archive is damaged: a part of it is missing or out of place");
      default:
        throw invalid(`it has a record of unknown kind ${kind}`);
    }
  }

  #checkedMessages(records: Buffer): Buffer {
    const row = new Row();
    let isText = true;
    for (let at = 0; at < records.length; at = row.end) {
      if (at + STAMP_BYTES + LENGTHS_BYTES > records.length) throw invalid("a message is cut short");
      row.readRecord(records, at);
      const { sequence } = row;
      if (row.end > records.length) throw invalid("a message is cut short");
      if (!Number.isInteger(sequence) || sequence <= this.#sequence || sequence > this.#lastSequence)
        throw invalid(`sequence ${sequence} is out of order`);
      if (!isWellFormed(row)) throw invalid(`message ${sequence} has a bad subject or time`);
      this.#sequence = sequence;
      isText &&= isUtf8(records.subarray(row.subjectStart, row.subjectEnd));
    }
    return isText ? records : withTextSubjects(records);
  }
}

/** Bytes of a subject that are not UTF-8 become U+FFFD, which is how a client would be sent them. */
function withTextSubjects(records: Buffer): Buffer {
  const writer = new ByteWriter(records.length);
  forEachRecord(records, (row) => {
    const message = row.toMessage();
    if (!isStorableSubject(message.subject)) throw invalid(`message ${row.sequence} has a bad subject`);
    writeStamped(writer, message);
  });
  return writer.view();
}

function isWellFormed({ bytes, subjectStart, subjectEnd, nanoseconds }: Row): boolean {
  for (let at = subjectStart; at < subjectEnd; at++)
    if (bytes[at]! <= 32 && NOT_IN_A_SUBJECT.includes(bytes[at]!)) return false;
  return subjectEnd > subjectStart && nanoseconds < 1e9;
}

function parse<Schema extends z.ZodType>(schema: Schema, json: Buffer, what: string): z.output<Schema> {
  try {
    return schema.parse(parseJson(json.toString()));
  } catch {
    throw invalid(`${what} cannot be read`);
  }
}

function invalid(why: string): ArchiveError {
  return new ArchiveError(`the archive is not valid: ${why}`);
}

// An archive travels in Snappy's framing format, uncompressed. The `nats` command reads a backup as an S2 stream
// while it arrives, to show progress, and gives up on anything else.

export const ENVELOPE_START = Buffer.from("\xff\x06\0\0sNaPpY", "latin1");
const S2_START = Buffer.from("\xff\x06\0\0S2sTwO", "latin1");
const UNCOMPRESSED = 1;
const DATA_BYTES_MAX = 65_536;
const CHECKSUM_BYTES = 4;
/** The kind (1), the length of the rest (3), and the checksum. */
const HEADER_BYTES = 8;

export function wrap(bytes: Buffer): Buffer[] {
  const parts: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += DATA_BYTES_MAX) {
    const data = bytes.subarray(at, at + DATA_BYTES_MAX);
    parts.push(headerOf(data), data);
  }
  return parts;
}

function headerOf(data: Buffer): Buffer {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  const sum = crc32c(data);
  header[0] = UNCOMPRESSED;
  header.writeUIntLE(CHECKSUM_BYTES + data.length, 1, 3);
  header.writeUInt32LE((((sum >>> 15) | (sum << 17)) + 0xa282ead8) >>> 0, 4);
  return header;
}

export class Unwrapper {
  readonly #input = new ByteQueue();
  #hasStarted = false;
  #header: Buffer | undefined;

  /** Whether the bytes so far end with a whole frame. */
  get isBetweenFrames(): boolean {
    return this.#header === undefined && this.#input.length === 0;
  }

  /** Gives the data of the frames that these bytes complete, each checked. */
  *push(bytes: Buffer): Generator<Buffer> {
    const input = this.#input;
    input.add(bytes);
    if (!this.#hasStarted && !this.#start()) return;
    while ((this.#header ??= input.take(HEADER_BYTES)) !== undefined) {
      const length = this.#header.readUIntLE(1, 3) - CHECKSUM_BYTES;
      if (this.#header[0] !== UNCOMPRESSED || length < 0 || length > DATA_BYTES_MAX) throw this.#damage();
      const data = input.take(length);
      if (data === undefined) return;
      if (!headerOf(data).equals(this.#header)) throw this.#damage();
      this.#header = undefined;
      yield data;
    }
  }

  #start(): boolean {
    const start = this.#input.take(ENVELOPE_START.length);
    if (start === undefined) return false;
    if (start.equals(S2_START)) {
      throw new ArchiveError(
        "this backup was made by nats-server, and Holdfast reads only its own. " +
          "Restore it to a nats-server, and migrate the stream from there",
      );
    }
    if (!start.equals(ENVELOPE_START)) throw new ArchiveError("this is not a Holdfast backup");
    return (this.#hasStarted = true);
  }

  #damage(): ArchiveError {
    return new ArchiveError(`the archive is damaged, in the 64 KB around byte ${this.#input.takenBytes}`);
  }
}

/** Bytes that come in pieces of one size and are wanted in pieces of another. Each is copied once at most. */
export class ByteQueue {
  length = 0;
  takenBytes = 0;
  readonly #pieces = new Queue<Buffer>();
  /** How much of the first piece has been taken. */
  #offset = 0;

  /** The bytes must not change afterwards. */
  add(bytes: Buffer): void {
    if (bytes.length > 0) this.#pieces.push(bytes);
    this.length += bytes.length;
  }

  /** Undefined until that many have come. */
  take(length: number): Buffer | undefined {
    if (length > this.length) return undefined;
    const parts: Buffer[] = [];
    for (let left = length; left > 0;) {
      const piece = this.#pieces.peek()!;
      const part = piece.subarray(this.#offset, this.#offset + left);
      parts.push(part);
      left -= part.length;
      this.#offset += part.length;
      if (this.#offset < piece.length) continue;
      this.#pieces.shift();
      this.#offset = 0;
    }
    this.length -= length;
    this.takenBytes += length;
    return parts.length === 1 ? parts[0] : Buffer.concat(parts);
  }
}
