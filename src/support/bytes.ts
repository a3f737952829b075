import { assert } from "./assert.js";

/** Below this, a loop beats the call into Node.js that `Buffer.copy` makes. */
const LOOP_COPY_BYTES_MAX = 48;

export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): void {
  if (end - start > LOOP_COPY_BYTES_MAX) source.copy(target, at, start, end);
  else for (let from = start, to = at; from < end; from++, to++) target[to] = source[from]!;
}

/** Builds bytes in a buffer that grows. Bytes once written are never moved from under a view of them. */
export class ByteWriter {
  buffer: Buffer;
  length = 0;

  constructor(capacity = 256) {
    this.buffer = Buffer.allocUnsafe(capacity);
  }

  /** Makes room for `bytes` more. `buffer` may be another one afterwards. */
  reserve(bytes: number): void {
    if (this.length + bytes <= this.buffer.length) return;
    const grown = Buffer.allocUnsafe(Math.max(this.buffer.length * 2, this.length + bytes));
    this.buffer.copy(grown, 0, 0, this.length);
    this.buffer = grown;
  }

  /** Leaves room to be filled in later, and gives its offset. */
  skip(bytes: number): number {
    this.reserve(bytes);
    this.length += bytes;
    return this.length - bytes;
  }

  byte(value: number): this {
    this.reserve(1);
    this.buffer[this.length++] = value;
    return this;
  }

  /** A whole number from 0 to 2^53, seven bits to a byte. */
  count(value: number): this {
    this.reserve(8);
    let rest = value;
    for (; rest > 0x7fffffff; rest = Math.floor(rest / 128)) this.buffer[this.length++] = (rest % 128) | 128;
    for (; rest > 127; rest >>>= 7) this.buffer[this.length++] = rest | 128;
    this.buffer[this.length++] = rest;
    return this;
  }

  float(value: number): this {
    this.reserve(8);
    this.length = this.buffer.writeDoubleLE(value, this.length);
    return this;
  }

  raw(source: Buffer, start = 0, end = source.length): this {
    this.reserve(end - start);
    copyBytes(source, start, end, this.buffer, this.length);
    this.length += end - start;
    return this;
  }

  /** Bytes after their length. */
  bytes(source: Buffer, start = 0, end = source.length): this {
    return this.count(end - start).raw(source, start, end);
  }

  text(value: string): this {
    return this.bytes(Buffer.from(value));
  }

  view(): Buffer {
    return this.buffer.subarray(0, this.length);
  }
}

/** Reads what a `ByteWriter` wrote. Its input has passed a checksum, so running off the end is a bug. */
export class ByteReader {
  constructor(
    readonly buffer: Buffer,
    public at = 0,
  ) {}

  get done(): boolean {
    return this.at >= this.buffer.length;
  }

  /** Passes over bytes, and gives the offset of the first. */
  skip(bytes: number): number {
    this.at += bytes;
    assert(this.at <= this.buffer.length, "a record ends within its bytes");
    return this.at - bytes;
  }

  byte(): number {
    return this.buffer[this.skip(1)]!;
  }

  count(): number {
    let value = 0;
    for (let unit = 1; ; unit *= 128) {
      const byte = this.byte();
      value += (byte & 127) * unit;
      if (byte < 128) return value;
    }
  }

  float(): number {
    return this.buffer.readDoubleLE(this.skip(8));
  }

  raw(length: number): Buffer {
    return this.buffer.subarray(this.skip(length), this.at);
  }

  bytes(): Buffer {
    return this.raw(this.count());
  }

  text(): string {
    return this.bytes().toString();
  }
}
