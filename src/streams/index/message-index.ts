import type { ColdRange, PagedMessages } from "../../store/segments/cold-range.js";
import { Row } from "../../store/segments/record.js";
import { appendRange, type Range } from "../../support/ranges.js";
import { firstIndexWhere } from "../../support/search.js";
import { NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { ColdRows } from "./cold-rows.js";
import { HotRows } from "./hot-rows.js";
import { SubjectTable } from "./subject-table.js";

/** An emptied table with more ids than this is dropped, so that a burst does not hold its memory for good. */
const IDLE_SUBJECT_IDS_MAX = 4096;

/** A message that is stamped earlier than the one before it. Either of them may since have been removed. */
export interface Descent {
  readonly sequence: number;
  /** The two stamps, in nanoseconds. */
  readonly from: bigint;
  readonly to: bigint;
}

/** What a start cannot learn of cold messages without reading them. */
export interface Totals {
  readonly count: number;
  readonly contentBytes: number;
  readonly countWithHeaders: number;
  readonly lastSeconds: number;
  readonly lastNanoseconds: number;
  readonly descents: readonly Descent[];
}

/**
 * Which messages exist, and all that is known of them but their bytes. Each has its row either in memory or in a cold
 * range, and no answer depends on which. Cold ones are usually the oldest, but the two may lie in any order.
 */
export class MessageIndex implements PagedMessages {
  subjects!: SubjectTable;
  hot!: HotRows;
  cold!: ColdRows;
  count = 0;
  /** The oldest message; 0 if there is none. */
  first = 0;
  /** Subjects, headers and payloads together. */
  contentBytes = 0;
  countWithHeaders = 0;

  /** Ascending. A replica that has loaded a checkpoint knows only those of its messages, so no command may use them. */
  descents: Descent[] = [];
  #lastSeconds = 0;
  #lastNanoseconds = 0;
  /** The first message, if that is cold and has been read. Timers and monitoring ask for its age, and must not fail. */
  readonly #oldest = new Row();
  #oldestId = 0;
  readonly #seed: number;
  readonly #subjectsScannedMax: number;

  /** With more subjects than `subjectsScannedMax`, it spends memory on finding those that a wildcard matches. */
  constructor(seed: number, subjectsScannedMax = Infinity) {
    this.#seed = seed;
    this.#subjectsScannedMax = subjectsScannedMax;
    this.#begin();
  }

  get memoryBytes(): number {
    return this.hot.memoryBytes + this.cold.memoryBytes + this.subjects.memoryBytes;
  }

  get hotBytes(): number {
    return this.hot.memoryBytes;
  }

  get totals(): Totals {
    const { count, contentBytes, countWithHeaders, descents } = this;
    const stamp = { lastSeconds: this.#lastSeconds, lastNanoseconds: this.#lastNanoseconds };
    return { count, contentBytes, countWithHeaders, ...stamp, descents };
  }

  set totals(totals: Totals) {
    this.contentBytes = totals.contentBytes;
    this.countWithHeaders = totals.countWithHeaders;
    this.#lastSeconds = totals.lastSeconds;
    this.#lastNanoseconds = totals.lastNanoseconds;
    this.descents = [...totals.descents];
  }

  /**
   * Reads in the background what the query will need of cold ranges, so that it then holds nothing up. The query must
   * change nothing, and may not be run at all. Undefined if there is nothing to wait for.
   */
  prefetch(query: () => unknown): Promise<void> | undefined {
    return this.cold.rehearse(query);
  }

  /**
   * For a walk whose messages are all needed at once. The result is told each in turn, and gives false when the walk
   * should end before it, or its pages would push each other out of the cache.
   */
  reach(): (sequence: number) => boolean {
    return this.cold.reach();
  }

  has(sequence: number): boolean {
    return this.hot.has(sequence) || this.cold.has(sequence);
  }

  /** 0 if there is no such message. */
  subjectOf(sequence: number): number {
    return this.hot.subjectOf(sequence) || this.#readCold(sequence, SCRATCH);
  }

  /** Fills the row and gives the subject's id; 0 if there is no such message. */
  read(sequence: number, row: Row): number {
    return this.hot.read(sequence, row) || this.#readCold(sequence, row);
  }

  /** As `read`, for a caller that needs no id. False if there is no such message. */
  readRow(sequence: number, row: Row): boolean {
    if (this.hot.read(sequence, row) !== 0) return true;
    return sequence === this.first ? this.#readCold(sequence, row) !== 0 : this.cold.describe(sequence, row);
  }

  /** The first message, without a read. Undefined also while that is cold and a fault has kept it from being read. */
  knownOldest(): Readonly<Row> | undefined {
    if (this.hot.read(this.first, SCRATCH) !== 0) return SCRATCH;
    return this.first !== 0 && this.#oldest.sequence === this.first ? this.#oldest : undefined;
  }

  findSubjects(bytes: Buffer, bounds: Uint32Array): Uint32Array {
    return this.subjects.names.findAll(bytes, bounds);
  }

  /** Gives the subject's id, which it takes if that is known. */
  add(row: Row, subjectId = 0): number {
    const id = subjectId || this.subjects.intern(row.bytes, row.subjectStart, row.subjectEnd);
    this.hot.add(row, id);
    this.subjects.noteChange(id);
    this.#noteStamp(row);
    if (this.count++ === 0) this.first = row.sequence;
    this.#sum(row, 1);
    return id;
  }

  /** The row is what `read` gave for the message. */
  remove(row: Row, id: number): void {
    const { sequence } = row;
    const { subjects, hot, cold } = this;
    if (cold.has(sequence)) cold.remove(sequence, id);
    else hot.remove(sequence, id);
    subjects.noteChange(id);
    this.count--;
    this.#sum(row, -1);
    if (sequence === this.first) this.first = this.next(sequence + 1);
    if (this.count === 0 && subjects.names.idLimit > IDLE_SUBJECT_IDS_MAX) this.clear();
  }

  clear(): void {
    this.cold.clear();
    this.#begin();
    this.count = this.first = this.contentBytes = this.countWithHeaders = 0;
  }

  /** The first message at or after `from`; 0 if there is none. */
  next(from: number): number {
    const cold = this.cold.next(from);
    return cold === from && cold !== 0 ? cold : earlier(cold, this.hot.next(from));
  }

  /** The last message at or before `from`; 0 if there is none. */
  previous(from: number): number {
    return Math.max(this.hot.previous(from), this.cold.previous(from));
  }

  /** The message after this one, which exists, on its subject; 0 if there is none. */
  nextOfSubject(sequence: number): number {
    const { hot, cold } = this;
    if (sequence > cold.last) return hot.nextOfSubject(sequence);
    const id = this.subjectOf(sequence);
    const found = cold.nextOn(id, sequence + 1);
    return hot.nextOn(id, sequence + 1, found || Infinity) || found;
  }

  countFrom(from: number): number {
    return from <= this.first ? this.count : this.hot.countFrom(from) + this.cold.countFrom(from);
  }

  rangesIn(first: number, last: number): Range[] {
    const ranges: Range[] = [];
    this.forEachRange(first, last, (from, through) => appendRange(ranges, from, through));
    return ranges;
  }

  /** Two ranges may touch, but only at the end of a segment. */
  forEachRange(first: number, last: number, visit: (first: number, last: number) => void): void {
    let from = first;
    for (const { live } of this.cold.rangesOver(first, last)) {
      if (from < live.first) this.hot.forEachRange(from, Math.min(last, live.first - 1), visit);
      live.forEachRange(from, last, visit);
      from = live.last + 1;
    }
    if (from <= last) this.hot.forEachRange(from, last, visit);
  }

  describe(first: number, last: number, visit: (row: Row, subjectId: number) => void): void {
    this.hot.describe(first, last, visit);
  }

  attach(range: ColdRange): void {
    this.cold.attach(range);
    if (this.count === 0) this.first = range.live.first;
    this.count += range.live.count;
  }

  cool(range: ColdRange, first: number, last: number): void {
    const { hot, cold } = this;
    for (let at = hot.next(first), count; at !== 0 && at <= last; at = hot.next(at + count)) {
      const id = hot.subjectOf(at);
      if (at === this.first) this.#oldestId = hot.read(at, this.#oldest);
      count = hot.runLength(at, last);
      cold.add(range, at, id, count);
      hot.remove(at, id, count);
    }
  }

  replace(others: readonly ColdRange[], range: ColdRange): void {
    this.cold.replace(others, range);
  }

  /** Works out the totals, and the subjects of cold messages, by reading every row. Only for an index that is being loaded. */
  async recount(): Promise<void> {
    const { subjects, hot, cold } = this;
    const count = (each: Row): void => {
      this.#noteStamp(each);
      this.#sum(each, 1);
    };
    subjects.forgetCold();
    this.totals = { ...this.totals, ...NO_TOTALS };
    let from = this.first;
    for (const range of cold.rangesOver(1, Infinity)) {
      hot.describe(from, range.live.first - 1, count);
      await cold.countSubjects(range, count);
      from = range.live.last + 1;
    }
    hot.describe(from, Number.MAX_SAFE_INTEGER, count);
  }

  #readCold(sequence: number, row: Row): number {
    if (sequence !== this.first || sequence === 0) return this.cold.read(sequence, row);
    const oldest = this.#oldest;
    if (oldest.sequence !== sequence) {
      const id = (this.#oldestId = this.cold.read(sequence, oldest));
      // The page's copy of the subject would keep all of the page in memory.
      oldest.bytes = this.subjects.names.bytesOf(id);
      oldest.subjectStart = this.subjects.names.startOf(id);
    }
    row.copy(oldest);
    return this.#oldestId;
  }

  #begin(): void {
    this.#oldest.sequence = 0;
    const subjects = new SubjectTable(this.#seed, this.#subjectsScannedMax, () => this.cold);
    this.subjects = subjects;
    this.hot = new HotRows(subjects);
    this.cold = new ColdRows(subjects);
  }

  #noteStamp(row: Row): void {
    if ((row.seconds - this.#lastSeconds || row.nanoseconds - this.#lastNanoseconds) < 0)
      this.#noteDescent(row);
    this.#lastSeconds = row.seconds;
    this.#lastNanoseconds = row.nanoseconds;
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

  #sum(row: Row, sign: number): void {
    this.contentBytes += sign * (row.subjectBytes + row.headerBytes + row.payloadBytes);
    if (row.headerBytes > 0) this.countWithHeaders += sign;
  }
}

const SCRATCH = new Row();
const NO_TOTALS = { contentBytes: 0, countWithHeaders: 0, lastSeconds: 0, lastNanoseconds: 0, descents: [] };

/** Of two sequences, of which 0 is none. */
function earlier(one: number, other: number): number {
  return one === 0 || (other !== 0 && other < one) ? other : one;
}
