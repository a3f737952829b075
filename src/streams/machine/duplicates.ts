import { createHash } from "node:crypto";
import type { IdSink } from "../../store/id-log.js";
import { ByteTable, OWN_FIRST_NUMBER, OWN_SECOND_NUMBER, OWN_WORD } from "../../support/byte-table.js";

/** The id stored after this one. */
const NEXT = OWN_WORD;
const SEQUENCE = OWN_FIRST_NUMBER;
const TIME_MS = OWN_SECOND_NUMBER;

const IDLE_IDS_MAX = 4096;

/** The message ids of the duplicate window, in the order they were stored. */
export class Duplicates implements IdSink {
  #table: ByteTable;
  #oldest = 0;
  #newest = 0;
  /** The highest sequence whose id is concealed; 0 once that has expired. */
  #concealedThrough = 0;
  readonly #seed: number;

  constructor(seed: number) {
    this.#seed = seed;
    this.#table = new ByteTable(seed);
  }

  get size(): number {
    return this.#table.size;
  }

  get memoryBytes(): number {
    return this.#table.memoryBytes;
  }

  /** Whether it holds much memory for ids that have expired, which only its own new ids can use. */
  get isMostlyFree(): boolean {
    return this.#table.idLimit > Math.max(IDLE_IDS_MAX, 2 * this.size);
  }

  /** Infinity when the window is empty. */
  get oldestSequence(): number {
    return this.size === 0 ? Infinity : this.#table.records.number(this.#oldest, SEQUENCE);
  }

  get oldestTimeMs(): number {
    return this.#table.records.number(this.#oldest, TIME_MS);
  }

  get newestSequence(): number {
    return this.#table.records.number(this.#newest, SEQUENCE);
  }

  get newestTimeMs(): number {
    return this.#table.records.number(this.#newest, TIME_MS);
  }

  /** The sequence of the message that had this id; 0 if none did. */
  find(bytes: Buffer, start: number, end: number): number {
    let id = this.#table.find(bytes, start, end);
    if (id === 0 && this.#concealedThrough !== 0) {
      const digest = concealed(bytes.subarray(start, end));
      id = this.#table.find(digest, 0, digest.length);
    }
    return this.#table.records.number(id, SEQUENCE);
  }

  append(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): void {
    const id = this.#add(bytes, start, end, sequence, timeMs);
    if (id === 0) return;
    if (this.size === 1) this.#oldest = id;
    else this.#table.records.setWord(this.#newest, NEXT, id);
    this.#newest = id;
  }

  /** Puts digests in the place of these ids. No answer of `find` changes, so each replica does it in its own time. */
  conceal(isChosen: (sequence: number) => boolean, through: number): void {
    const table = this.#table;
    const { records } = table;
    for (let before = 0, id = this.#oldest, left = this.size; left > 0; left--) {
      const [sequence, next] = [records.number(id, SEQUENCE), records.word(id, NEXT)];
      if (sequence > through) return;
      const start = table.startOf(id);
      const digest =
        isChosen(sequence) && concealed(table.bytesOf(id).subarray(start, start + table.lengthOf(id)));
      const standIn = digest ? this.#add(digest, 0, digest.length, sequence, records.number(id, TIME_MS)) : 0;
      if (standIn !== 0) {
        records.setWord(standIn, NEXT, next);
        if (before === 0) this.#oldest = standIn;
        else records.setWord(before, NEXT, standIn);
        if (id === this.#newest) this.#newest = standIn;
        table.release(id);
      }
      before = standIn || id;
      id = next;
    }
  }

  /** Oldest first. */
  copyTo(sink: IdSink): void {
    const table = this.#table;
    const { records } = table;
    for (let id = this.#oldest, left = this.size; left > 0; id = records.word(id, NEXT), left--) {
      const start = table.startOf(id);
      const end = start + table.lengthOf(id);
      sink.append(table.bytesOf(id), start, end, records.number(id, SEQUENCE), records.number(id, TIME_MS));
    }
  }

  /** The ids of sequences `below` this are known to be as old, whatever their own times say. */
  expireThrough(timeMs: number, below = 0): void {
    if (this.size === 0) return;
    if (this.newestTimeMs <= timeMs && this.#table.idLimit > IDLE_IDS_MAX) {
      this.#table = new ByteTable(this.#seed);
      this.#oldest = this.#newest = 0;
    }
    while (this.size > 0 && (this.oldestTimeMs <= timeMs || this.oldestSequence < below)) {
      this.#table.release(this.#oldest);
      this.#oldest = this.#table.records.word(this.#oldest, NEXT);
    }
    if (this.#concealedThrough < this.oldestSequence) this.#concealedThrough = 0;
  }

  /** Gives 0 for an id that it has. Only the salvage of a damaged log stores one twice, and the first message keeps it. */
  #add(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): number {
    const sizeBefore = this.size;
    const id = this.#table.intern(bytes, start, end);
    if (this.size === sizeBefore) return 0;
    const { records } = this.#table;
    records.setNumber(id, SEQUENCE, sequence);
    records.setNumber(id, TIME_MS, timeMs);
    if (isConcealed(bytes, start)) this.#concealedThrough = Math.max(this.#concealedThrough, sequence);
    return id;
  }
}

// The digest that stands for a message id where the id itself must not be kept: that of an erased message, whose
// repeats have still to be recognised, and any id in a checkpoint, which is never wiped.

/** No header's value can hold a line feed. */
const MARK = 10;

export function isConcealed(bytes: Buffer, start = 0): boolean {
  return bytes[start] === MARK;
}

/** An id that is empty, or concealed already, stays as it is. */
export function concealed(id: Buffer): Buffer {
  if (id.length === 0 || isConcealed(id)) return id;
  return Buffer.concat([Buffer.of(MARK), createHash("sha256").update(id).digest().subarray(0, 16)]);
}
