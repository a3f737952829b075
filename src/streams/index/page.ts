import { firstIndexWhere } from "../../support/search.js";

export const PAGE_SEQUENCES = 4096;
const PAGE_OVERHEAD_BYTES = 320;

// The columns of a row.
/** 0 once the message is removed. */
export const SUBJECT = 0;
/** The sequence's offset in the page, in the low half; the length of the headers in the high half. */
export const OFFSET_AND_HEADER = 1;
export const PAYLOAD = 2;
export const SECONDS = 3;
export const NANOSECONDS = 4;
/** How far back, and how far on, the neighbouring messages of the same subject are. */
export const PREVIOUS = 5;
export const NEXT = 6;
export const STRIDE = 7;

/** The index rows of one run of sequences, in order. Positions count in words, so they are multiples of STRIDE. */
export class Page {
  rows: Uint32Array;
  end = 0;
  liveCount = 0;

  constructor(
    readonly base: number,
    capacity: number,
    /** What all of the index's pages take. */
    private readonly total: { bytes: number },
  ) {
    this.rows = new Uint32Array(capacity * STRIDE);
    total.bytes += PAGE_OVERHEAD_BYTES + this.rows.byteLength;
  }

  /** The index no longer has it. */
  free(): void {
    this.total.bytes -= PAGE_OVERHEAD_BYTES + this.rows.byteLength;
  }

  sequenceAt(position: number): number {
    return this.base + (this.rows[position + OFFSET_AND_HEADER]! & 0xffff);
  }

  /** The position of the first row at or after `sequence`, or `end`. */
  seek(sequence: number): number {
    // Right whenever the page has no gaps before that row, which is nearly always.
    const guess = Math.max(0, sequence - this.sequenceAt(0)) * STRIDE;
    if (guess === 0 || (guess < this.end && this.sequenceAt(guess) === sequence)) return guess;
    return firstIndexWhere(this.end / STRIDE, (row) => this.sequenceAt(row * STRIDE) >= sequence) * STRIDE;
  }

  /** Gives the position of a new row. */
  push(): number {
    if (this.end === this.rows.length) {
      const rows = new Uint32Array(Math.min(4 * this.end, PAGE_SEQUENCES * STRIDE));
      rows.set(this.rows);
      this.#replace(rows);
    }
    this.liveCount++;
    this.end += STRIDE;
    return this.end - STRIDE;
  }

  /** Drops removed rows once they are most of it, so that a few old survivors do not each keep a whole page. */
  shrinkIfThin(): void {
    if (this.liveCount * STRIDE * 4 > this.rows.length) return;
    const rows = new Uint32Array(this.liveCount * STRIDE);
    let end = 0;
    for (let position = 0; position < this.end; position += STRIDE) {
      if (this.rows[position + SUBJECT] === 0) continue;
      for (let column = 0; column < STRIDE; column++) rows[end++] = this.rows[position + column]!;
    }
    this.#replace(rows);
    this.end = end;
  }

  #replace(rows: Uint32Array): void {
    this.total.bytes += rows.byteLength - this.rows.byteLength;
    this.rows = rows;
  }
}
