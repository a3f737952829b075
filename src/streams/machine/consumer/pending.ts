import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { firstIndexWhere } from "../../../support/search.js";
import { PagedTable } from "../paged-table.js";

// The columns of a row.
const SEQUENCE = 0;
const CONSUMER_SEQUENCE = 1;
const DEADLINE = 2;
const DELIVERIES = 3;
const STATE = 4;
/** The deliveries that count against `max_deliver`. */
const CHARGES = 5;
/** 1 while a lease stands for a wait before the next delivery, and not for a client at work. */
const DELAYED = 6;
const STRIDE = 7;

/** Delivered, and not to be delivered again before its deadline. */
export const LEASED = 0;
/** To be delivered again. */
export const DUE = 1;
/** Out of deliveries. It awaits no ack, but retention still counts it as unacknowledged. */
export const EXHAUSTED = 2;
/** The row is waiting to be dropped. */
export const SETTLED = 3;
type PendingState = typeof LEASED | typeof DUE | typeof EXHAUSTED | typeof SETTLED;

export const NONE = -1;
const NO_ROWS = new Float64Array(0);
const KEPT_WORDS_MAX = 1024 * STRIDE;

/**
 * A consumer's delivered and unacknowledged messages, in order of sequence. A row's position holds until the
 * next `add`.
 */
export class Pending extends PagedTable {
  /** No lease ends before this. It may be earlier than any does. */
  deadlineBoundMs = Infinity;
  redeliveredCount = 0;
  delayedCount = 0;

  #rows = NO_ROWS;
  #start = 0;
  #end = 0;
  readonly #counts = [0, 0, 0, 0];
  /** No row before these is due, awaits an ack, or is delayed. */
  #dueFrom = 0;
  #awaitedFrom = 0;
  #delayedFrom = 0;

  get awaitedCount(): number {
    return this.#counts[LEASED]! + this.#counts[DUE]!;
  }

  get memoryBytes(): number {
    return this.#rows.byteLength;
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

  /** The consumer sequence of the message's first delivery. */
  consumerSequence(row: number): number {
    return this.#rows[row + CONSUMER_SEQUENCE]!;
  }

  deadlineMs(row: number): number {
    return this.#rows[row + DEADLINE]!;
  }

  deliveries(row: number): number {
    return this.#rows[row + DELIVERIES]!;
  }

  charges(row: number): number {
    return this.#rows[row + CHARGES]!;
  }

  isDelayed(row: number): boolean {
    return this.#rows[row + DELAYED] === 1;
  }

  isAwaited(row: number): boolean {
    return this.state(row) <= DUE;
  }

  state(row: number): number {
    return this.#rows[row + STATE]!;
  }

  find(sequence: number): number {
    if (this.#start === this.#end || sequence < this.sequence(this.#start)) return NONE;
    let row = this.#start + (sequence - this.sequence(this.#start)) * STRIDE;
    if (row >= this.#end || this.sequence(row) !== sequence) row = this.#seek(sequence);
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

  firstDelayed(): number {
    if (this.delayedCount === 0) return NONE;
    while (!this.isDelayed(this.#delayedFrom)) this.#delayedFrom += STRIDE;
    return this.#delayedFrom;
  }

  /** `visit` may change or settle any row. */
  forEach(visit: (row: number) => void): void {
    for (let row = this.#start; row < this.#end; row += STRIDE) if (this.state(row) !== SETTLED) visit(row);
  }

  /** The message must not be here already. */
  add(sequence: number, consumerSequence: number, deliveries: number, deadlineMs: number): number {
    if (this.#end === this.#rows.length) this.#repack();
    const row = this.#makeRoom(sequence);
    this.#rows[row + SEQUENCE] = sequence;
    this.#rows[row + CONSUMER_SEQUENCE] = consumerSequence;
    this.#rows[row + DELIVERIES] = deliveries;
    this.#rows[row + CHARGES] = deliveries;
    this.#rows[row + DELAYED] = 0;
    this.#rows[row + STATE] = LEASED;
    this.#counts[LEASED]!++;
    if (deliveries > 1) this.redeliveredCount++;
    this.lease(row, deadlineMs);
    return row;
  }

  /** Gives the new count of charges. */
  countDelivery(row: number): number {
    this.touch(this.sequence(row));
    if (this.deliveries(row) === 1) this.redeliveredCount++;
    this.#rows[row + DELIVERIES]!++;
    return ++this.#rows[row + CHARGES]!;
  }

  /** The last delivery reached nobody. */
  uncountDelivery(row: number): void {
    this.touch(this.sequence(row));
    if (--this.#rows[row + DELIVERIES]! === 1) this.redeliveredCount--;
  }

  /** The last delivery is not to count against `max_deliver`. */
  refund(row: number): void {
    this.touch(this.sequence(row));
    if (this.charges(row) > 0) this.#rows[row + CHARGES]!--;
  }

  setCharges(row: number, charges: number): void {
    this.touch(this.sequence(row));
    this.#rows[row + CHARGES] = charges;
  }

  lease(row: number, deadlineMs: number): void {
    this.moveDeadline(row, deadlineMs);
    if (this.state(row) !== LEASED || this.isDelayed(row)) this.setState(row, LEASED);
  }

  delay(row: number, deadlineMs: number): void {
    this.lease(row, deadlineMs);
    this.#rows[row + DELAYED] = 1;
    this.#delayedFrom = ++this.delayedCount === 1 ? row : Math.min(this.#delayedFrom, row);
  }

  moveDeadline(row: number, deadlineMs: number): void {
    this.touch(this.sequence(row));
    this.#rows[row + DEADLINE] = deadlineMs;
    this.deadlineBoundMs = Math.min(this.deadlineBoundMs, deadlineMs);
  }

  setState(row: number, state: PendingState): void {
    this.touch(this.sequence(row));
    this.#counts[this.state(row)]!--;
    this.#counts[state]!++;
    this.#rows[row + STATE] = state;
    this.delayedCount -= this.#rows[row + DELAYED]!;
    this.#rows[row + DELAYED] = 0;
    if (this.#counts[LEASED] === 0) this.deadlineBoundMs = Infinity;
    if (state === DUE) this.#dueFrom = this.dueCount === 1 ? row : Math.min(this.#dueFrom, row);
    if (state !== SETTLED) return;
    if (this.deliveries(row) > 1) this.redeliveredCount--;
    while (this.#start < this.#end && this.state(this.#start) === SETTLED) this.#start += STRIDE;
    if (this.#start < this.#end) return;
    this.#start = this.#end = this.#dueFrom = this.#awaitedFrom = this.#delayedFrom = 0;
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

  protected sequencesFrom(first: number, limit: number): number[] {
    const sequences: number[] = [];
    for (let row = this.#seek(first); row < this.#end && sequences.length < limit; row += STRIDE)
      if (this.state(row) !== SETTLED) sequences.push(this.sequence(row));
    return sequences;
  }

  protected encodeRows(writer: ByteWriter, sequences: readonly number[]): void {
    writer.count(sequences.length);
    let [row, previous] = [this.#seek(sequences[0] ?? 0), 0];
    for (const sequence of sequences) {
      while (this.sequence(row) < sequence) row += STRIDE;
      writer.count(sequence - previous).count(this.consumerSequence(row));
      writer.count(this.deliveries(row)).float(this.deadlineMs(row)).byte(this.state(row));
      writer.count(this.charges(row)).byte(Number(this.isDelayed(row)));
      previous = sequence;
    }
  }

  protected decodeRows(reader: ByteReader): void {
    let sequence = 0;
    for (let left = reader.count(); left > 0; left--) {
      sequence += reader.count();
      const row = this.add(sequence, reader.count(), reader.count(), reader.float());
      const state = reader.byte();
      this.#rows[row + CHARGES] = reader.count();
      if (reader.byte() === 1) this.delay(row, this.deadlineMs(row));
      if (state === DUE || state === EXHAUSTED) this.setState(row, state);
    }
  }

  /** The first row at or after `sequence`, or the end. */
  #seek(sequence: number): number {
    const reached = (index: number): boolean => this.sequence(this.#start + index * STRIDE) >= sequence;
    return this.#start + firstIndexWhere((this.#end - this.#start) / STRIDE, reached) * STRIDE;
  }

  /** Gives the row for a message. It is the last, except in subject order or for one that was handed back. */
  #makeRoom(sequence: number): number {
    const end = this.#end;
    if (this.#start === end || this.sequence(end - STRIDE) < sequence) {
      this.#end += STRIDE;
      return end;
    }
    const row = this.#seek(sequence);
    if (this.sequence(row) !== sequence) {
      this.#rows.copyWithin(row + STRIDE, row, end);
      this.#end += STRIDE;
    }
    this.#awaitedFrom = Math.min(this.#awaitedFrom, row);
    return row;
  }

  #repack(): void {
    const rows = new Float64Array(Math.max(8, 2 * this.size) * STRIDE);
    let end = 0;
    this.forEach((row) => {
      for (let column = 0; column < STRIDE; column++) rows[end++] = this.#rows[row + column]!;
    });
    this.#rows = rows;
    this.#end = end;
    this.#start = this.#dueFrom = this.#awaitedFrom = this.#delayedFrom = 0;
  }
}
