import type { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";

// The columns of a row.
const SEQUENCE = 0;
const CONSUMER_SEQUENCE = 1;
const DEADLINE = 2;
const DELIVERIES = 3;
const STATE = 4;
const STRIDE = 5;

/** Delivered, and not to be delivered again before its deadline. */
export const LEASED = 0;
/** To be delivered again. */
export const DUE = 1;
/** Out of deliveries. It awaits no ack, but retention still counts it as unacknowledged. */
export const EXHAUSTED = 2;
/** The row is waiting to be dropped. */
export const SETTLED = 3;
export type PendingState = typeof LEASED | typeof DUE | typeof EXHAUSTED | typeof SETTLED;

export const NONE = -1;
const NO_ROWS = new Float64Array(0);
const KEPT_WORDS_MAX = 1024 * STRIDE;

/**
 * A consumer's delivered and unacknowledged messages, in order of sequence. A row's position holds until the
 * next `add`.
 */
export class Pending {
  /** No lease ends before this. It may be earlier than any does. */
  deadlineBoundMs = Infinity;
  redeliveredCount = 0;

  #rows = NO_ROWS;
  #start = 0;
  #end = 0;
  readonly #counts = [0, 0, 0, 0];
  /** No row before these is due, or awaits an ack. */
  #dueFrom = 0;
  #awaitedFrom = 0;

  get awaitedCount(): number {
    return this.#counts[LEASED]! + this.#counts[DUE]!;
  }

  get dueCount(): number {
    return this.#counts[DUE]!;
  }

  get size(): number {
    return this.awaitedCount + this.#counts[EXHAUSTED]!;
  }

  sequence(row: number): number {
    return this.#rows[row + SEQUENCE]!;
  }

  /** Of its first delivery. */
  consumerSequence(row: number): number {
    return this.#rows[row + CONSUMER_SEQUENCE]!;
  }

  deadlineMs(row: number): number {
    return this.#rows[row + DEADLINE]!;
  }

  deliveries(row: number): number {
    return this.#rows[row + DELIVERIES]!;
  }

  state(row: number): number {
    return this.#rows[row + STATE]!;
  }

  find(sequence: number): number {
    if (this.#start === this.#end || sequence < this.sequence(this.#start)) return NONE;
    let row = this.#start + (sequence - this.sequence(this.#start)) * STRIDE;
    if (row >= this.#end || this.sequence(row) !== sequence) {
      const reached = (index: number): boolean => this.sequence(this.#start + index * STRIDE) >= sequence;
      row = this.#start + firstIndexWhere((this.#end - this.#start) / STRIDE, reached) * STRIDE;
    }
    return row < this.#end && this.sequence(row) === sequence && this.state(row) !== SETTLED ? row : NONE;
  }

  first(): number {
    return this.#start < this.#end ? this.#start : NONE;
  }

  firstDue(): number {
    if (this.dueCount === 0) return NONE;
    while (this.state(this.#dueFrom) !== DUE) this.#dueFrom += STRIDE;
    return this.#dueFrom;
  }

  firstAwaited(): number {
    if (this.awaitedCount === 0) return NONE;
    while (this.state(this.#awaitedFrom) > DUE) this.#awaitedFrom += STRIDE;
    return this.#awaitedFrom;
  }

  /** `visit` may change or settle any row. */
  forEach(visit: (row: number) => void): void {
    for (let row = this.#start; row < this.#end; row += STRIDE) if (this.state(row) !== SETTLED) visit(row);
  }

  /** Sequences only go up. */
  add(sequence: number, consumerSequence: number, deliveries: number, deadlineMs: number): number {
    if (this.#end === this.#rows.length) this.#repack();
    const row = this.#end;
    this.#end += STRIDE;
    this.#rows[row + SEQUENCE] = sequence;
    this.#rows[row + CONSUMER_SEQUENCE] = consumerSequence;
    this.#rows[row + DELIVERIES] = deliveries;
    this.#rows[row + STATE] = LEASED;
    this.#counts[LEASED]!++;
    if (deliveries > 1) this.redeliveredCount++;
    this.lease(row, deadlineMs);
    return row;
  }

  /** Gives the new count. */
  countDelivery(row: number): number {
    if (this.deliveries(row) === 1) this.redeliveredCount++;
    return ++this.#rows[row + DELIVERIES]!;
  }

  lease(row: number, deadlineMs: number): void {
    this.#rows[row + DEADLINE] = deadlineMs;
    this.deadlineBoundMs = Math.min(this.deadlineBoundMs, deadlineMs);
    if (this.state(row) !== LEASED) this.setState(row, LEASED);
  }

  setState(row: number, state: PendingState): void {
    this.#counts[this.state(row)]!--;
    this.#counts[state]!++;
    this.#rows[row + STATE] = state;
    if (this.#counts[LEASED] === 0) this.deadlineBoundMs = Infinity;
    if (state === DUE) this.#dueFrom = this.dueCount === 1 ? row : Math.min(this.#dueFrom, row);
    if (state !== SETTLED) return;
    if (this.deliveries(row) > 1) this.redeliveredCount--;
    while (this.#start < this.#end && this.state(this.#start) === SETTLED) this.#start += STRIDE;
    if (this.#start < this.#end) return;
    this.#start = this.#end = this.#dueFrom = this.#awaitedFrom = 0;
    if (this.#rows.length > KEPT_WORDS_MAX) this.#rows = NO_ROWS;
  }

  /** Makes the bound exact. */
  tightenDeadline(): number {
    let earliest = Infinity;
    this.forEach((row) => {
      if (this.state(row) === LEASED) earliest = Math.min(earliest, this.deadlineMs(row));
    });
    return (this.deadlineBoundMs = earliest);
  }

  encode(writer: ByteWriter): void {
    writer.count(this.size);
    let [sequence, consumerSequence] = [0, 0];
    this.forEach((row) => {
      writer.count(this.sequence(row) - sequence).count(this.consumerSequence(row) - consumerSequence);
      writer.count(this.deliveries(row)).float(this.deadlineMs(row)).byte(this.state(row));
      sequence = this.sequence(row);
      consumerSequence = this.consumerSequence(row);
    });
  }

  decode(reader: ByteReader): void {
    let [sequence, consumerSequence] = [0, 0];
    for (let left = reader.count(); left > 0; left--) {
      sequence += reader.count();
      consumerSequence += reader.count();
      const row = this.add(sequence, consumerSequence, reader.count(), reader.float());
      const state = reader.byte();
      if (state === DUE || state === EXHAUSTED) this.setState(row, state);
    }
  }

  #repack(): void {
    const rows = new Float64Array(Math.max(8, 2 * this.size) * STRIDE);
    let end = 0;
    this.forEach((row) => {
      for (let column = 0; column < STRIDE; column++) rows[end++] = this.#rows[row + column]!;
    });
    this.#rows = rows;
    this.#end = end;
    this.#start = this.#dueFrom = this.#awaitedFrom = 0;
  }
}
