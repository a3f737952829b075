// A message as it lies in a log entry:   subject length (2), header length (2), payload length (4), then all three.
// A block puts a stamp before each:      sequence (8), seconds (4), nanoseconds (4).
import type { ByteWriter } from "../../support/bytes.js";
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

  /** Reads a message that has no stamp. */
  readMessage(bytes: Buffer, at: number): void {
    this.bytes = bytes;
    this.subjectBytes = bytes.readUInt16LE(at);
    this.headerBytes = bytes.readUInt16LE(at + 2);
    this.payloadBytes = bytes.readUInt32LE(at + 4);
    this.subjectStart = at + LENGTHS_BYTES;
  }

  readRecord(bytes: Buffer, at: number): void {
    this.sequence = bytes.readDoubleLE(at);
    this.seconds = bytes.readUInt32LE(at + 8);
    this.nanoseconds = bytes.readUInt32LE(at + 12);
    this.readMessage(bytes, at + STAMP_BYTES);
  }

  /** For a row that was read from a whole message. */
  writeRecord(writer: ByteWriter): void {
    const at = writer.skip(STAMP_BYTES);
    writer.buffer.writeDoubleLE(this.sequence, at);
    writer.buffer.writeUInt32LE(this.seconds, at + 8);
    writer.buffer.writeUInt32LE(this.nanoseconds, at + 12);
    writer.raw(this.bytes, this.subjectStart - LENGTHS_BYTES, this.end);
  }

  toMessage(): StoredMessage {
    const { sequence, seconds, nanoseconds, bytes, subjectEnd: start, end, headerBytes } = this;
    const subject = bytes.toString("utf8", this.subjectStart, start);
    return { sequence, seconds, nanoseconds, subject, bytes, start, end, headerBytes };
  }
}

export function writeMessage(
  writer: ByteWriter,
  subject: Buffer,
  message: {
    readonly bytes: Buffer;
    readonly start: number;
    readonly end: number;
    readonly headerBytes: number;
  },
): void {
  const { bytes, start, end, headerBytes } = message;
  writer.reserve(LENGTHS_BYTES + subject.length + end - start);
  const at = writer.skip(LENGTHS_BYTES);
  writer.buffer.writeUInt16LE(subject.length, at);
  writer.buffer.writeUInt16LE(headerBytes, at + 2);
  writer.buffer.writeUInt32LE(end - start - headerBytes, at + 4);
  writer.raw(subject).raw(bytes, start, end);
}

/** Visits each record of a block in turn. */
export function forEachRecord(records: Buffer, visit: (row: Row) => void): void {
  const row = new Row();
  for (let at = 0; at < records.length; at = row.end) {
    row.readRecord(records, at);
    visit(row);
  }
}
