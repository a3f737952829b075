// A message as it lies in a log entry:   subject length (2), header length (2), payload length (4), then all three.
// A block puts a stamp before each:      sequence (8), seconds (4), nanoseconds (4).
import { type ByteReader, ByteWriter, UTF8_BYTES_PER_UNIT_MAX } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import type { Range } from "../../support/ranges.js";
import { spellsAscii } from "../../support/text-cache.js";
import type { StoredMessage } from "./stored-message.js";

export const LENGTHS_BYTES = 8;
export const STAMP_BYTES = 16;
export const SUBJECT_BYTES_MAX = 0xffff;
export const HEADER_BYTES_MAX = 0xffff;

/** One message, described. Whoever passes it on reuses it, so it holds only until the call returns. */
export class Row {
  sequence = 0;
  seconds = 0;
  nanoseconds = 0;
  /** Holds the subject at `subjectStart`. Where it holds the whole message, headers and payload follow. */
  bytes: Buffer = Buffer.alloc(0);
  subjectStart = 0;
  subjectBytes = 0;
  headerBytes = 0;
  payloadBytes = 0;

  get subjectEnd(): number {
    return this.subjectStart + this.subjectBytes;
  }

  get end(): number {
    return this.subjectEnd + this.headerBytes + this.payloadBytes;
  }

  /** Its size in a block. */
  get recordBytes(): number {
    return STAMP_BYTES + LENGTHS_BYTES + this.subjectBytes + this.headerBytes + this.payloadBytes;
  }

  copy(other: Row): void {
    this.sequence = other.sequence;
    this.seconds = other.seconds;
    this.nanoseconds = other.nanoseconds;
    this.bytes = other.bytes;
    this.subjectStart = other.subjectStart;
    this.subjectBytes = other.subjectBytes;
    this.headerBytes = other.headerBytes;
    this.payloadBytes = other.payloadBytes;
  }

  /** Reads a message that has no stamp. */
  readMessage(bytes: Buffer, at: number): void {
    this.bytes = bytes;
    this.subjectBytes = uint16At(bytes, at);
    this.headerBytes = uint16At(bytes, at + 2);
    this.payloadBytes = uint32At(bytes, at + 4);
    this.subjectStart = at + LENGTHS_BYTES;
  }

  readRecord(bytes: Buffer, at: number): void {
    this.sequence = bytes.readDoubleLE(at);
    this.seconds = uint32At(bytes, at + 8);
    this.nanoseconds = uint32At(bytes, at + 12);
    this.readMessage(bytes, at + STAMP_BYTES);
  }

  /** For a row that was read from a whole message. */
  writeRecord(writer: ByteWriter): void {
    writeStamp(writer, this);
    writer.raw(this.bytes, this.subjectStart - LENGTHS_BYTES, this.end);
  }

  toMessage(likelySubject = lastSubject): StoredMessage {
    const { sequence, seconds, nanoseconds, bytes, subjectEnd: start, end, headerBytes } = this;
    lastSubject = spellsAscii(bytes, this.subjectStart, start, likelySubject)
      ? likelySubject
      : subjectOf(this);
    return { sequence, seconds, nanoseconds, subject: lastSubject, bytes, start, end, headerBytes };
  }
}

/** Neighbours often share their subject. */
let lastSubject = "";

// Unlike a buffer's own methods these check no argument, and unlike a `DataView` they need nothing made for each buffer.

function uint16At(bytes: Buffer, at: number): number {
  return bytes[at]! | (bytes[at + 1]! << 8);
}

function uint32At(bytes: Buffer, at: number): number {
  return (uint16At(bytes, at) | (uint16At(bytes, at + 2) << 16)) >>> 0;
}

function putUint16(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
}

export function isStorableSubject(subject: string): boolean {
  return (
    subject.length * UTF8_BYTES_PER_UNIT_MAX <= SUBJECT_BYTES_MAX ||
    Buffer.byteLength(subject) <= SUBJECT_BYTES_MAX
  );
}

export function writeMessage(writer: ByteWriter, message: Content): void {
  const { subject, bytes, start, end, headerBytes } = message;
  const at = writer.skip(LENGTHS_BYTES);
  const subjectBytes = writer.utf8(subject).length - at - LENGTHS_BYTES;
  putLengths(writer.raw(bytes, start, end).buffer, at, subjectBytes, headerBytes, end - start - headerBytes);
}

export function putLengths(
  target: Buffer,
  at: number,
  subjectBytes: number,
  headerBytes: number,
  payloadBytes: number,
): void {
  putUint16(target, at, subjectBytes);
  putUint16(target, at + 2, headerBytes);
  putUint16(target, at + 4, payloadBytes);
  putUint16(target, at + 6, payloadBytes >>> 16);
}

function writeStamp(writer: ByteWriter, stamp: Pick<Row, "sequence" | "seconds" | "nanoseconds">): void {
  const at = writer.skip(STAMP_BYTES);
  const { words } = writer;
  words.setFloat64(at, stamp.sequence, true);
  words.setUint32(at + 8, stamp.seconds, true);
  words.setUint32(at + 12, stamp.nanoseconds, true);
}

/** As it lies in a block. */
export function writeStamped(writer: ByteWriter, message: StoredMessage): void {
  writeStamp(writer, message);
  writeMessage(writer, message);
}

/** Reads a message that has no stamp into the row, and moves past it. */
export function readRow(reader: ByteReader, row = new Row()): Row {
  row.readMessage(reader.buffer, reader.at);
  reader.skip(row.end - reader.at);
  return row;
}

/** Where a message that has no stamp ends. */
export function messageEnd(bytes: Buffer, at: number): number {
  return at + LENGTHS_BYTES + uint16At(bytes, at) + uint16At(bytes, at + 2) + uint32At(bytes, at + 4);
}

/** Visits each record of a block in turn. */
export function forEachRecord(records: Buffer, visit: (row: Row) => void): void {
  const row = new Row();
  for (let at = 0; at < records.length; at = row.end) {
    row.readRecord(records, at);
    visit(row);
  }
}

export function rowOf(content: Content): Row {
  const writer = new ByteWriter();
  writeMessage(writer, content);
  const row = new Row();
  row.readMessage(writer.view(), 0);
  return row;
}

export function subjectOf(row: Row): string {
  return row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
}

/** The index in memory, which alone knows which messages still exist. Segments are written from it. */
export interface LiveMessages {
  has(sequence: number): boolean;
  rangesIn(first: number, last: number): Range[];
  /** The same, without making them. A stream whose keys are often replaced has very many. */
  forEachRange(first: number, last: number, visit: (first: number, last: number) => void): void;
  /** Visits each message in the range, with a number that is the same for the same subject. */
  describe(first: number, last: number, visit: (row: Row, subjectId: number) => void): void;
  /** Those numbers, or 0 for a subject that has no messages. The subjects' starts and ends alternate in `bounds`. */
  findSubjects(bytes: Buffer, bounds: Uint32Array): Uint32Array;
  /** Sequences only go up. It takes the subject's number if that is known, and gives it. */
  add(row: Row, subjectId: number): number;
}
