import type { IdSink } from "../storage/id-log.js";
import { ByteTable, grown } from "./index/byte-table.js";

const IDLE_IDS_MAX = 4096;

/** The message ids of the duplicate window, in the order they were stored. */
export class Duplicates implements IdSink {
  #table: ByteTable;
  /** Three to an id: its message's sequence, its time, and the id stored after it. */
  #figures = new Float64Array(3 * 4);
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
    return this.size === 0 ? Infinity : this.#figures[3 * this.#oldest]!;
  }

  get newestSequence(): number {
    return this.#figures[3 * this.#newest]!;
  }

  get newestTimeMs(): number {
    return this.#figures[3 * this.#newest + 1]!;
  }

  /** The sequence of the message that had this id; 0 if none did. */
  find(bytes: Buffer, start: number, end: number): number {
    return this.#figures[3 * this.#table.find(bytes, start, end)]!;
  }

  append(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): void {
    const sizeBefore = this.size;
    const id = this.#table.intern(bytes, start, end);
    // Only the salvage of a damaged log stores an id twice. The first message keeps it.
    if (this.size === sizeBefore) return;
    if (3 * id >= this.#figures.length)
      this.#figures = grown(this.#figures, new Float64Array(2 * this.#figures.length));
    this.#figures[3 * id] = sequence;
    this.#figures[3 * id + 1] = timeMs;
    if (sizeBefore === 0) this.#oldest = id;
    else this.#figures[3 * this.#newest + 2] = id;
    this.#newest = id;
  }

  /** Oldest first. */
  copyTo(sink: IdSink): void {
    const table = this.#table;
    for (let id = this.#oldest, left = this.size; left > 0; id = this.#figures[3 * id + 2]!, left--) {
      const start = table.startOf(id);
      sink.append(
        table.arena,
        start,
        start + table.lengthOf(id),
        this.#figures[3 * id]!,
        this.#figures[3 * id + 1]!,
      );
    }
  }

  expireThrough(timeMs: number): void {
    if (this.size === 0) return;
    if (this.newestTimeMs <= timeMs && this.#table.idLimit > IDLE_IDS_MAX) {
      this.#table = new ByteTable(this.seed);
      this.#figures = new Float64Array(3 * 4);
      this.#oldest = this.#newest = 0;
    }
    while (this.size > 0 && this.#figures[3 * this.#oldest + 1]! <= timeMs) {
      this.#table.release(this.#oldest);
      this.#oldest = this.#figures[3 * this.#oldest + 2]!;
    }
  }
}
