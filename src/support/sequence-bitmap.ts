import { assert } from "./assert.js";

/**
 * Which of the sequences from `base` through `end` are there. It takes a bit for each, and no memory at all while
 * they have no hole, as in a stream that loses only its oldest messages.
 */
export class SequenceBitmap {
  count = 0;
  /** Both are 0 while it is empty. */
  first = 0;
  last = 0;
  /** Goes up with every change. */
  version = 0;
  #bits: Int32Array | undefined = undefined;

  constructor(
    readonly base: number,
    readonly end: number,
  ) {}

  get memoryBytes(): number {
    return this.#bits?.byteLength ?? 0;
  }

  has(sequence: number): boolean {
    if (sequence < this.first || sequence > this.last || this.count === 0) return false;
    const offset = sequence - this.base;
    return this.#bits === undefined || (this.#bits[offset >>> 5]! & (1 << offset)) !== 0;
  }

  /** They must lie above all that it has. */
  append(first: number, last: number): void {
    assert(first > this.last && first >= this.base && last <= this.end, "sequences are appended in order");
    if (this.count === 0) this.first = first;
    else if (first > this.last + 1) this.#expand();
    if (this.#bits !== undefined) this.#set(this.#bits, first, last);
    this.last = last;
    this.count += last - first + 1;
    this.version++;
  }

  /** The sequence must be there. */
  delete(sequence: number): void {
    if (this.count === 1) return this.clear();
    if (sequence !== this.first && sequence !== this.last) this.#expand();
    const offset = sequence - this.base;
    if (this.#bits !== undefined) this.#bits[offset >>> 5]! &= ~(1 << offset);
    if (sequence === this.first) this.first = this.next(sequence + 1);
    else if (sequence === this.last) this.last = this.previous(sequence - 1);
    this.count--;
    this.version++;
  }

  clear(): void {
    this.count = this.first = this.last = 0;
    this.#bits = undefined;
    this.version++;
  }

  /** The first at or after `from`; 0 if there is none. */
  next(from: number): number {
    if (from > this.last) return 0;
    const start = Math.max(from, this.first);
    return this.#bits === undefined ? start : this.#seek(this.#bits, start, 0);
  }

  /** The last at or before `from`; 0 if there is none. */
  previous(from: number): number {
    if (from < this.first) return 0;
    const bits = this.#bits;
    const start = Math.min(from, this.last);
    if (bits === undefined) return start;
    let at = (start - this.base) >>> 5;
    let word = bits[at]! & (-1 >>> (31 - ((start - this.base) & 31)));
    while (word === 0) word = bits[--at]!;
    return this.base + 32 * at + 31 - Math.clz32(word);
  }

  countFrom(from: number): number {
    if (from <= this.first) return this.count;
    let count = 0;
    this.forEachRange(from, this.last, (first, last) => (count += last - first + 1));
    return count;
  }

  forEachRange(from: number, through: number, visit: (first: number, last: number) => void): void {
    for (let first = this.next(from); first !== 0 && first <= through;) {
      const last = this.#bits === undefined ? this.last : this.#seek(this.#bits, first, -1) - 1;
      visit(first, Math.min(last, through));
      first = this.next(last + 1);
    }
  }

  /** The first set bit from that sequence on, or with -1 for `flip` the first clear one. There must be one. */
  #seek(bits: Int32Array, from: number, flip: 0 | -1): number {
    let at = (from - this.base) >>> 5;
    let word = (bits[at]! ^ flip) & (-1 << (from - this.base));
    while (word === 0) word = bits[++at]! ^ flip;
    return this.base + 32 * at + 31 - Math.clz32(word & -word);
  }

  #expand(): void {
    // The bit after the end is never set, which stops every search for a clear one.
    this.#bits ??= this.#set(new Int32Array(((this.end + 1 - this.base) >>> 5) + 1), this.first, this.last);
  }

  #set(bits: Int32Array, first: number, last: number): Int32Array {
    const [low, high] = [first - this.base, last - this.base];
    for (let at = low >>> 5; at <= high >>> 5; at++) {
      const fromLow = at === low >>> 5 ? -1 << low : -1;
      bits[at]! |= at === high >>> 5 ? fromLow & (-1 >>> (31 - (high & 31))) : fromLow;
    }
    return bits;
  }
}

/** Up to this many sequences for each that is there, a bit for each takes no more memory than the list. */
const SPAN_PER_SEQUENCE_MAX = 64;

/** In place. They must all differ. Where they lie close, it takes a fraction of the time of comparing them. */
export function sortSequences(sequences: Float64Array): Float64Array {
  const { length } = sequences;
  let [low, high] = [Infinity, 0];
  for (let at = 0; at < length; at++) {
    low = Math.min(low, sequences[at]!);
    high = Math.max(high, sequences[at]!);
  }
  if (length === 0 || high - low >= Math.min(SPAN_PER_SEQUENCE_MAX * length, 2 ** 32))
    return sequences.sort();
  const bits = new Int32Array(((high - low) >>> 5) + 1);
  for (let at = 0; at < length; at++) bits[(sequences[at]! - low) >>> 5]! |= 1 << (sequences[at]! - low);
  for (let at = 0, count = 0; at < bits.length; at++)
    for (let word = bits[at]!; word !== 0; word &= word - 1)
      sequences[count++] = low + 32 * at + 31 - Math.clz32(word & -word);
  return sequences;
}
