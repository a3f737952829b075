import { assert } from "./assert.js";
import { putText } from "./put.js";

/** Up to these lengths, copying by bytes and then by words is faster than a call into the runtime. */
const BYTE_COPY_MAX = 16;
const WORD_COPY_MAX = 256;
export const UTF8_BYTES_PER_UNIT_MAX = 3;

export function wordsOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Making a view costs more than a small copy, and one source serves many messages in a row. */
let viewedSource: Buffer = Buffer.alloc(0);
let viewedSourceWords = wordsOf(viewedSource);
/** What was last copied from without a view. */
let unviewedSource = viewedSource;

/** A view of bytes that are being read. */
export function wordsFor(source: Buffer): DataView {
  if (source !== viewedSource) viewedSourceWords = wordsOf((viewedSource = source));
  return viewedSourceWords;
}

/** Whether to copy so many bytes by words. A source is given a view only when it is copied from twice in a row. */
function copiesByWords(source: Buffer, length: number): boolean {
  if (length <= BYTE_COPY_MAX || length > WORD_COPY_MAX) return false;
  if (source === viewedSource || source === unviewedSource) return true;
  unviewedSource = source;
  return false;
}

/** For at least 16 bytes. */
function copyWords(from: DataView, start: number, end: number, target: DataView, at: number): void {
  const last = end - start - 16;
  for (let offset = 0; offset < last; offset += 16) copy16(from, start + offset, target, at + offset);
  // The last step overlaps the one before it, rather than run past the end.
  copy16(from, start + last, target, at + last);
}

/** The target must have room. */
export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): void {
  if (end - start > BYTE_COPY_MAX) source.copy(target, at, start, end);
  else for (let index = 0; index < end - start; index++) target[at + index] = source[start + index]!;
}

function copy16(source: DataView, from: number, target: DataView, to: number): void {
  target.setInt32(to, source.getInt32(from, true), true);
  target.setInt32(to + 4, source.getInt32(from + 4, true), true);
  target.setInt32(to + 8, source.getInt32(from + 8, true), true);
  target.setInt32(to + 12, source.getInt32(from + 12, true), true);
}

/** A copy to keep, since a view or a pooled buffer would keep far more alive. */
export function unshared(bytes: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  bytes.copy(copy);
  return copy;
}

/** Builds bytes in a buffer that grows. Bytes once written are never moved from under a view of them. */
export class ByteWriter {
  buffer: Buffer;
  length = 0;
  #words: DataView | undefined;

  /** Begins with this much room, or in this buffer. */
  constructor(room: number | Buffer = 256) {
    this.buffer = typeof room === "number" ? Buffer.allocUnsafe(room) : room;
  }

  /** A view of `buffer`, for fixed-size numbers. */
  get words(): DataView {
    return (this.#words ??= wordsOf(this.buffer));
  }

  /** Makes room for `bytes` more. `buffer` may be another one afterwards. */
  reserve(bytes: number): void {
    if (this.length + bytes <= this.buffer.length) return;
    const grown = Buffer.allocUnsafe(Math.max(this.buffer.length * 2, this.length + bytes));
    this.buffer.copy(grown, 0, 0, this.length);
    this.buffer = grown;
    this.#words = undefined;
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
    if (copiesByWords(source, end - start)) copyWords(wordsFor(source), start, end, this.words, this.length);
    else copyBytes(source, start, end, this.buffer, this.length);
    this.length += end - start;
    return this;
  }

  /** What another writer holds. */
  append(other: ByteWriter): this {
    const { length } = other;
    if (length <= BYTE_COPY_MAX || length > WORD_COPY_MAX) return this.raw(other.buffer, 0, length);
    this.reserve(length);
    copyWords(other.words, 0, length, this.words, this.length);
    this.length += length;
    return this;
  }

  /** Text as UTF-8, without its length. */
  utf8(value: string): this {
    this.reserve(value.length * UTF8_BYTES_PER_UNIT_MAX);
    this.length = putText(this.buffer, this.length, value);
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
    const first = this.buffer[this.at];
    if (first === undefined || first >= 128) return this.#longCount();
    this.at++;
    return first;
  }

  #longCount(): number {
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

/** Reads a byte that stands for one of the choices. It throws on one that only a later release knows. */
export function readChoice<Choice>(reader: ByteReader, choices: readonly Choice[], what: string): Choice {
  const tag = reader.byte();
  const choice = choices[tag];
  if (choice === undefined) throw new Error(`unknown ${what} with tag ${tag}`);
  return choice;
}
