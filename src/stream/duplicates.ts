import type { IdSink } from "../storage/id-log.js";
import { ByteTable, OWN_FIRST_NUMBER, OWN_SECOND_NUMBER, OWN_WORD } from "./index/byte-table.js";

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

  constructor(private readonly seed: number) {
    this.#table = new ByteTable(seed);
  }

  get size(): number {
    return this.#table.size;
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
    return this.#table.records.number(this.#table.find(bytes, start, end), SEQUENCE);
  }

  append(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): void {
    const sizeBefore = this.size;
    const id = this.#table.intern(bytes, start, end);
    // Only the salvage of a damaged log stores an id twice. The first message keeps it.
    if (this.size === sizeBefore) return;
    const { records } = this.#table;
    records.setNumber(id, SEQUENCE, sequence);
    records.setNumber(id, TIME_MS, timeMs);
    if (sizeBefore === 0) this.#oldest = id;
    else records.setWord(this.#newest, NEXT, id);
    this.#newest = id;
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

  expireThrough(timeMs: number): void {
    if (this.size === 0) return;
    if (this.newestTimeMs <= timeMs && this.#table.idLimit > IDLE_IDS_MAX) {
      this.#table = new ByteTable(this.seed);
      this.#oldest = this.#newest = 0;
    }
    while (this.size > 0 && this.oldestTimeMs <= timeMs) {
      this.#table.release(this.#oldest);
      this.#oldest = this.#table.records.word(this.#oldest, NEXT);
    }
  }
}
