import { type LiveMessages, Row } from "../../store/segments/record.js";
import { assert } from "../../support/assert.js";
import type { Range } from "../../support/ranges.js";
import { firstIndexWhere } from "../../support/search.js";
import { NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { SubjectTable } from "./subject-table.js";

const FIRST_PAGE_ROWS = 4;
/** A link too long for its column. The neighbour is then found by scanning. */
const FAR = 0xffffffff;
/** An emptied table with more ids than this is dropped, so that a burst does not hold its memory for good. */
const IDLE_SUBJECT_IDS_MAX = 4096;

/** A message that is stamped earlier than the one before it. Either of them may since have been removed. */
export interface Descent {
  readonly sequence: number;
  /** The two stamps, in nanoseconds. */
  readonly from: bigint;
  readonly to: bigint;
}

/** Which messages exist, and all that is known of them but their bytes: 28 bytes each, in typed arrays. */
export class MessageIndex implements LiveMessages {
  subjects: SubjectTable;
  count = 0;
  /** The oldest message; 0 if there is none. */
  first = 0;
  /** Subjects, headers and payloads together. */
  contentBytes = 0;
  countWithHeaders = 0;

  /** Ascending. A replica that has loaded a checkpoint knows only those of its messages, so no command may use them. */
  readonly descents: Descent[] = [];
  #lastSeconds = 0;
  #lastNanoseconds = 0;
  #pages: Page[] = [];
  readonly #pagesTotal = { bytes: 0 };
  /** Where `#locate` last found a message. */
  #page: Page | undefined;
  #position = 0;
  readonly #seed: number;

  constructor(seed: number) {
    this.#seed = seed;
    this.subjects = new SubjectTable(seed);
  }

  get memoryBytes(): number {
    return this.#pagesTotal.bytes + this.subjects.names.memoryBytes;
  }

  has(sequence: number): boolean {
    return this.#locate(sequence) !== undefined;
  }

  /** 0 if there is no such message. */
  subjectOf(sequence: number): number {
    return this.#locate(sequence)?.rows[this.#position + SUBJECT] ?? 0;
  }

  /** Fills the row and gives the subject's id; 0 if there is no such message. */
  read(sequence: number, row: Row): number {
    const page = this.#locate(sequence);
    return page === undefined ? 0 : this.#fill(page, this.#position, row);
  }

  findSubjects(bytes: Buffer, bounds: Uint32Array): Uint32Array {
    return this.subjects.names.findAll(bytes, bounds);
  }

  /** Gives the subject's id, which it takes if that is known. */
  add(row: Row, subjectId = 0): number {
    const { sequence } = row;
    const { subjects } = this;
    const id = subjectId || subjects.names.intern(row.bytes, row.subjectStart, row.subjectEnd);
    const count = subjects.count(id);
    const previous = count === 0 ? 0 : subjects.last(id);
    if (count > 0) this.#link(previous, NEXT, sequence);
    subjects.update(id, count + 1, count === 0 ? sequence : subjects.first(id), sequence);

    const page = this.#pageForNew(sequence);
    const at = page.push();
    const { rows } = page;
    rows[at + SUBJECT] = id;
    rows[at + OFFSET_AND_HEADER] = (sequence - page.base) | (row.headerBytes << 16);
    rows[at + PAYLOAD] = row.payloadBytes;
    rows[at + SECONDS] = row.seconds;
    rows[at + NANOSECONDS] = row.nanoseconds;
    rows[at + PREVIOUS] = distance(sequence, previous);
    rows[at + NEXT] = 0;
    if ((row.seconds - this.#lastSeconds || row.nanoseconds - this.#lastNanoseconds) < 0)
      this.#noteDescent(row);
    this.#lastSeconds = row.seconds;
    this.#lastNanoseconds = row.nanoseconds;
    if (this.count === 0) this.first = sequence;
    this.#totals(row, 1);
    return id;
  }

  /** The row is what `read` gave for the message. */
  remove(row: Row, id: number): void {
    const { sequence } = row;
    const { subjects } = this;
    const previous = this.previousOfSubject(sequence);
    const next = this.nextOfSubject(sequence);
    if (previous !== 0) this.#link(previous, NEXT, next);
    if (next !== 0) this.#link(next, PREVIOUS, previous);
    const first = previous === 0 ? next : subjects.first(id);
    subjects.update(id, subjects.count(id) - 1, first, next === 0 ? previous : subjects.last(id));

    const page = this.#existing(sequence);
    page.rows[this.#position + SUBJECT] = 0;
    this.#totals(row, -1);
    if (--page.liveCount === 0) {
      page.free();
      this.#pages.splice(this.#pageIndexFrom(sequence), 1);
      this.#page = undefined;
    } else if (page !== this.#pages.at(-1)) page.shrinkIfThin();
    if (sequence === this.first) this.first = this.next(sequence + 1);
    if (this.count === 0 && subjects.names.idLimit > IDLE_SUBJECT_IDS_MAX) this.clear();
  }

  clear(): void {
    this.subjects = new SubjectTable(this.#seed);
    this.#pages = [];
    this.#pagesTotal.bytes = 0;
    this.#page = undefined;
    this.count = this.first = this.contentBytes = this.countWithHeaders = 0;
  }

  /** The first message at or after `from`; 0 if there is none. */
  next(from: number): number {
    if (this.has(from)) return from;
    for (let index = this.#pageIndexFrom(from); index < this.#pages.length; index++) {
      const page = this.#pages[index]!;
      for (let at = page.seek(from); at < page.end; at += STRIDE)
        if (page.rows[at + SUBJECT] !== 0) return page.sequenceAt(at);
    }
    return 0;
  }

  /** The last message at or before `from`; 0 if there is none. */
  previous(from: number): number {
    for (let index = Math.min(this.#pageIndexFrom(from), this.#pages.length - 1); index >= 0; index--) {
      const page = this.#pages[index]!;
      for (let at = page.seek(from + 1) - STRIDE; at >= 0; at -= STRIDE)
        if (page.rows[at + SUBJECT] !== 0) return page.sequenceAt(at);
    }
    return 0;
  }

  /** The message after this one, which exists, on its subject; 0 if there is none. */
  nextOfSubject(sequence: number): number {
    const step = this.#existing(sequence).rows[this.#position + NEXT]!;
    if (step !== FAR) return step === 0 ? 0 : sequence + step;
    const id = this.subjectOf(sequence);
    let found = this.next(sequence + FAR);
    while (this.subjectOf(found) !== id) found = this.next(found + 1);
    return found;
  }

  previousOfSubject(sequence: number): number {
    const step = this.#existing(sequence).rows[this.#position + PREVIOUS]!;
    if (step !== FAR) return step === 0 ? 0 : sequence - step;
    const id = this.subjectOf(sequence);
    let found = this.previous(sequence - FAR);
    while (this.subjectOf(found) !== id) found = this.previous(found - 1);
    return found;
  }

  countFrom(from: number): number {
    let count = 0;
    for (const page of this.#pages.slice(this.#pageIndexFrom(from))) {
      if (page.base >= from) count += page.liveCount;
      else
        for (let at = page.seek(from); at < page.end; at += STRIDE)
          count += Number(page.rows[at + SUBJECT] !== 0);
    }
    return count;
  }

  rangesIn(first: number, last: number): Range[] {
    const ranges: Range[] = [];
    this.forEachRange(first, last, (from, through) => ranges.push([from, through]));
    return ranges;
  }

  forEachRange(first: number, last: number, visit: (first: number, last: number) => void): void {
    let from = 0;
    let next = 0;
    const beginAt = (sequence: number): void => {
      if (next !== 0) visit(from, next - 1);
      from = sequence;
    };
    for (const page of this.#pagesIn(first, last)) {
      const { rows, end } = page;
      const isFull = page.liveCount === PAGE_SEQUENCES;
      for (let at = page.seek(first); at < end; at += STRIDE) {
        if (rows[at + SUBJECT] === 0) continue;
        const sequence = page.sequenceAt(at);
        if (sequence > last) break;
        if (sequence !== next) beginAt(sequence);
        next = isFull ? Math.min(last + 1, page.base + PAGE_SEQUENCES) : sequence + 1;
        if (isFull) break;
      }
    }
    beginAt(0);
  }

  describe(first: number, last: number, visit: (row: Row, subjectId: number) => void): void {
    const row = new Row();
    for (const page of this.#pagesIn(first, last)) {
      for (let at = page.seek(first); at < page.end && page.sequenceAt(at) <= last; at += STRIDE)
        if (page.rows[at + SUBJECT] !== 0) visit(row, this.#fill(page, at, row));
    }
  }

  #pagesIn(first: number, last: number): Page[] {
    return this.#pages.slice(this.#pageIndexFrom(first), this.#pageIndexFrom(last) + 1);
  }

  #fill(page: Page, at: number, row: Row): number {
    const { rows } = page;
    const { names } = this.subjects;
    const id = rows[at + SUBJECT]!;
    row.sequence = page.sequenceAt(at);
    row.seconds = rows[at + SECONDS]!;
    row.nanoseconds = rows[at + NANOSECONDS]!;
    row.bytes = names.bytesOf(id);
    row.subjectStart = names.startOf(id);
    row.subjectBytes = names.lengthOf(id);
    row.headerBytes = rows[at + OFFSET_AND_HEADER]! >>> 16;
    row.payloadBytes = rows[at + PAYLOAD]!;
    return id;
  }

  #noteDescent(row: Row): void {
    const { descents } = this;
    const oldest = this.first || row.sequence;
    descents.splice(
      0,
      firstIndexWhere(descents.length, (at) => descents[at]!.sequence > oldest),
    );
    const from = BigInt(this.#lastSeconds) * NANOSECONDS_PER_SECOND + BigInt(this.#lastNanoseconds);
    const to = BigInt(row.seconds) * NANOSECONDS_PER_SECOND + BigInt(row.nanoseconds);
    descents.push({ sequence: row.sequence, from, to });
  }

  #totals(row: Row, sign: number): void {
    this.count += sign;
    this.contentBytes += sign * (row.subjectBytes + row.headerBytes + row.payloadBytes);
    if (row.headerBytes > 0) this.countWithHeaders += sign;
  }

  #link(sequence: number, column: typeof NEXT | typeof PREVIOUS, neighbour: number): void {
    this.#existing(sequence).rows[this.#position + column] = distance(sequence, neighbour);
  }

  #pageForNew(sequence: number): Page {
    const last = this.#pages.at(-1);
    if (last !== undefined && sequence < last.base + PAGE_SEQUENCES) return last;
    const capacity = last?.liveCount === PAGE_SEQUENCES ? PAGE_SEQUENCES : FIRST_PAGE_ROWS;
    const page = new Page(sequence - (sequence % PAGE_SEQUENCES), capacity, this.#pagesTotal);
    last?.shrinkIfThin();
    this.#pages.push(page);
    return page;
  }

  /** The index of the first page that does not end before `sequence`. */
  #pageIndexFrom(sequence: number): number {
    const pages = this.#pages;
    const guess = Math.floor((sequence - (pages[0]?.base ?? 0)) / PAGE_SEQUENCES);
    if (guess <= 0) return 0;
    if (guess < pages.length && pages[guess]!.base <= sequence) return guess;
    return firstIndexWhere(pages.length, (index) => pages[index]!.base + PAGE_SEQUENCES > sequence);
  }

  /** The page of a message that exists, with `#position` set to its row. */
  #locate(sequence: number): Page | undefined {
    let page = this.#page;
    if (page === undefined || sequence < page.base || sequence >= page.base + PAGE_SEQUENCES) {
      page = this.#page = this.#pages[this.#pageIndexFrom(sequence)];
      if (page === undefined) return undefined;
    }
    const at = (this.#position = page.seek(sequence));
    return at < page.end && page.sequenceAt(at) === sequence && page.rows[at + SUBJECT] !== 0
      ? page
      : undefined;
  }

  #existing(sequence: number): Page {
    const page = this.#locate(sequence);
    assert(page !== undefined, "a subject's chain names only messages that exist");
    return page;
  }
}

function distance(sequence: number, neighbour: number): number {
  return neighbour === 0 ? 0 : Math.min(FAR, Math.abs(neighbour - sequence));
}

export const PAGE_SEQUENCES = 4096;
const PAGE_OVERHEAD_BYTES = 320;

// The columns of a row.
/** 0 once the message is removed. */
const SUBJECT = 0;
/** The sequence's offset in the page, in the low half; the length of the headers in the high half. */
const OFFSET_AND_HEADER = 1;
const PAYLOAD = 2;
const SECONDS = 3;
const NANOSECONDS = 4;
/** How far back, and how far on, the neighbouring messages of the same subject are. */
const PREVIOUS = 5;
const NEXT = 6;
const STRIDE = 7;

/** The index rows of one run of sequences, in order. Positions count in words, so they are multiples of STRIDE. */
class Page {
  rows: Uint32Array;
  end = 0;
  liveCount = 0;
  /** What all of the index's pages take. */
  readonly #total: { bytes: number };

  constructor(
    readonly base: number,
    capacity: number,
    total: { bytes: number },
  ) {
    this.#total = total;
    this.rows = new Uint32Array(capacity * STRIDE);
    total.bytes += PAGE_OVERHEAD_BYTES + this.rows.byteLength;
  }

  /** The index no longer has it. */
  free(): void {
    this.#total.bytes -= PAGE_OVERHEAD_BYTES + this.rows.byteLength;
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
    this.#total.bytes += rows.byteLength - this.rows.byteLength;
    this.rows = rows;
  }
}
