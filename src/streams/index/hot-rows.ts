import { Row } from "../../store/segments/record.js";
import { assert } from "../../support/assert.js";
import { firstIndexWhere } from "../../support/search.js";
import type { SubjectTable } from "./subject-table.js";

const FIRST_PAGE_ROWS = 4;
/** A link too long for its column. The neighbour is then found by scanning. */
const FAR = 0xffffffff;

/** The messages whose rows are in memory: 28 bytes each, in typed arrays. Each is linked to the others of its subject. */
export class HotRows {
  count = 0;
  #pages: Page[] = [];
  readonly #pagesTotal = { bytes: 0 };
  /** Where `#locate` last found a message. */
  #page: Page | undefined;
  #position = 0;
  readonly #subjects: SubjectTable;

  constructor(subjects: SubjectTable) {
    this.#subjects = subjects;
  }

  get memoryBytes(): number {
    return this.#pagesTotal.bytes;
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

  /** Sequences only go up. */
  add(row: Row, id: number): void {
    const { sequence } = row;
    const subjects = this.#subjects;
    const count = subjects.hotCount(id);
    const previous = count === 0 ? 0 : subjects.hotLast(id);
    if (count > 0) this.#link(previous, NEXT, sequence);
    subjects.setHot(id, count + 1, count === 0 ? sequence : subjects.hotFirst(id), sequence);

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
    this.count++;
  }

  /** How many messages from this one on, through `last` at most, have consecutive sequences, one subject and one page. */
  runLength(sequence: number, last: number): number {
    const page = this.#existing(sequence);
    const countMax = Math.min(last + 1, page.base + PAGE_SEQUENCES) - sequence;
    let count = 1;
    for (let at = this.#position; count < countMax && page.rows[at + NEXT] === 1; at += STRIDE) count++;
    return count;
  }

  /** Removes a message, or with `count` a run that begins with it. */
  remove(sequence: number, id: number, count = 1): void {
    const subjects = this.#subjects;
    const page = this.#existing(sequence);
    const { rows } = page;
    const at = this.#position;
    const lastAt = at + (count - 1) * STRIDE;
    const previous = this.#before(sequence, rows[at + PREVIOUS]!);
    const next = this.#after(sequence + count - 1, rows[lastAt + NEXT]!);
    if (previous !== 0) this.#link(previous, NEXT, next);
    if (next !== 0) this.#link(next, PREVIOUS, previous);
    const first = previous === 0 ? next : subjects.hotFirst(id);
    subjects.setHot(id, subjects.hotCount(id) - count, first, next === 0 ? previous : subjects.hotLast(id));

    for (let each = at; each <= lastAt; each += STRIDE) rows[each + SUBJECT] = 0;
    this.count -= count;
    if ((page.liveCount -= count) === 0) {
      page.free();
      this.#pages.splice(this.#pageIndexFrom(sequence), 1);
      this.#page = undefined;
    } else if (page !== this.#pages.at(-1)) page.shrinkIfThin();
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
    return this.#after(sequence, this.#existing(sequence).rows[this.#position + NEXT]!);
  }

  previousOfSubject(sequence: number): number {
    return this.#before(sequence, this.#existing(sequence).rows[this.#position + PREVIOUS]!);
  }

  /**
   * The subject's first message at or after `from`; 0 if it has none before `below`. It comes at the answer from three
   * sides at once, since any one of them may be a long way off.
   */
  nextOn(id: number, from: number, below = Infinity): number {
    let low = this.#subjects.hotFirst(id);
    let high = this.#subjects.hotLast(id);
    if (high < from) return 0;
    if (this.subjectOf(from - 1) === id) low = this.nextOfSubject(from - 1);
    for (let scanned = this.next(from); low < from; scanned = this.next(scanned + 1)) {
      if (scanned >= below) return 0;
      const before = this.previousOfSubject(high);
      if (this.subjectOf(scanned) === id) low = scanned;
      else low = before < from ? high : this.nextOfSubject(low);
      high = before;
    }
    return low < below ? low : 0;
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
    let lastId = 0;
    for (const page of this.#pagesIn(first, last)) {
      for (let at = page.seek(first); at < page.end && page.sequenceAt(at) <= last; at += STRIDE)
        if (page.rows[at + SUBJECT] !== 0) visit(row, (lastId = this.#fill(page, at, row, lastId)));
    }
  }

  #pagesIn(first: number, last: number): Page[] {
    return this.#pages.slice(this.#pageIndexFrom(first), this.#pageIndexFrom(last) + 1);
  }

  /** The row may have a subject already, whose id is `knownId`. */
  #fill(page: Page, at: number, row: Row, knownId = 0): number {
    const { rows } = page;
    const id = rows[at + SUBJECT]!;
    row.sequence = page.sequenceAt(at);
    row.seconds = rows[at + SECONDS]!;
    row.nanoseconds = rows[at + NANOSECONDS]!;
    if (id !== knownId) {
      const { names } = this.#subjects;
      row.bytes = names.bytesOf(id);
      row.subjectStart = names.startOf(id);
      row.subjectBytes = names.lengthOf(id);
    }
    row.headerBytes = rows[at + OFFSET_AND_HEADER]! >>> 16;
    row.payloadBytes = rows[at + PAYLOAD]!;
    return id;
  }

  /** Follows a message's link. */
  #after(sequence: number, step: number): number {
    if (step !== FAR) return step === 0 ? 0 : sequence + step;
    const id = this.subjectOf(sequence);
    let found = this.next(sequence + FAR);
    while (this.subjectOf(found) !== id) found = this.next(found + 1);
    return found;
  }

  #before(sequence: number, step: number): number {
    if (step !== FAR) return step === 0 ? 0 : sequence - step;
    const id = this.subjectOf(sequence);
    let found = this.previous(sequence - FAR);
    while (this.subjectOf(found) !== id) found = this.previous(found - 1);
    return found;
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
