import { HEADER_BYTES, NO_BYTES } from "./wire.js";

export interface RecordSink {
  /** Throws to refuse the record before any of it is kept. */
  begin(tag: number, length: number): void;
  /** The next bytes of the record, as a view of the input. An empty record has one empty piece. */
  piece(tag: number, bytes: Buffer, last: boolean): void;
}

/** Finds records, each a header and a body, in bytes that arrive cut anywhere. */
export class Splitter {
  private tag = 0;
  private headerBytes = 0;
  private remainingBytes = 0;

  constructor(private readonly sink: RecordSink) {}

  push(bytes: Buffer): void {
    let at = 0;
    while (at < bytes.length) {
      if (this.headerBytes < HEADER_BYTES) {
        this.readHeaderByte(bytes[at++]!);
        if (this.headerBytes < HEADER_BYTES) continue;
        this.sink.begin(this.tag, this.remainingBytes);
        if (at === bytes.length && this.remainingBytes > 0) return;
      }
      const piece = bytes.subarray(at, at + this.remainingBytes);
      at += piece.length;
      this.remainingBytes -= piece.length;
      if (this.remainingBytes === 0) this.headerBytes = 0;
      this.sink.piece(this.tag, piece, this.remainingBytes === 0);
    }
  }

  private readHeaderByte(byte: number): void {
    if (this.headerBytes === 0) this.tag = byte;
    else this.remainingBytes += byte * 256 ** (this.headerBytes - 1);
    this.headerBytes++;
  }
}

/** Puts a record's pieces together. One that came whole is not copied, and any other is copied once. */
export class Assembler implements RecordSink {
  private body = NO_BYTES;
  private length = 0;
  private filledBytes = 0;

  constructor(
    private readonly bytesMax: number,
    private readonly onRecord: (tag: number, body: Buffer) => void,
  ) {}

  begin(_tag: number, length: number): void {
    if (length > this.bytesMax) throw new Error(`${length} bytes are over the limit of ${this.bytesMax}`);
    this.length = length;
    this.filledBytes = 0;
  }

  piece(tag: number, bytes: Buffer, last: boolean): void {
    if (this.filledBytes === 0) {
      if (last) return this.onRecord(tag, bytes);
      this.body = Buffer.allocUnsafe(this.length);
    }
    this.filledBytes += bytes.copy(this.body, this.filledBytes);
    if (!last) return;
    const { body } = this;
    this.body = NO_BYTES;
    this.onRecord(tag, body);
  }
}
