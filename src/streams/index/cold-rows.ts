import type { ColdRange } from "../../store/segments/cold-range.js";
import { Miss } from "../../store/segments/index-cache.js";
import type { SubjectChoice } from "../../store/segments/postings.js";
import type { Row } from "../../store/segments/record.js";
import { assert } from "../../support/assert.js";
import { hashBytes } from "../../support/hash.js";
import { firstIndexWhere } from "../../support/search.js";
import type { SubjectTable } from "./subject-table.js";

/** No segment has so many frames of postings that more subjects than this would leave any unread. */
const HASHED_SUBJECTS_MAX = 4096;
/** A page that has had this many of its subjects looked up is being walked, and all of them together cost far less. */
const LOOKUPS_ALONE_MAX = 16;

/** Some subjects, as a search of cold ranges needs them. */
export interface Subjects extends Pick<SubjectChoice, "key" | "has"> {
  /** Of those that have messages. It is asked only when nothing that is cached gives the answer. */
  ids(): readonly number[];
}

/** The messages whose rows are on disk. Which of them exist is known without a read, and so is each subject's count. */
export class ColdRows {
  /** The newest of them; 0 if there is none. */
  last = 0;
  memoryBytes = 0;
  /** Ascending, and none is empty. */
  #ranges: ColdRange[] = [];
  #recent: ColdRange | undefined = undefined;
  readonly #subjects: SubjectTable;

  constructor(subjects: SubjectTable) {
    this.#subjects = subjects;
  }

  get isEmpty(): boolean {
    return this.last === 0;
  }

  rehearse(query: () => unknown): Promise<void> | undefined {
    return this.#ranges[0]?.cache.rehearse(query);
  }

  /** As the index's. Each message after the first counts for the rows since the one before it, and at most for those of a page. */
  reach(): (sequence: number) => boolean {
    const cache = this.#ranges[0]?.cache;
    if (cache === undefined) return () => true;
    let [rowsLeft, previous] = [cache.walkRowsMax, 0];
    return (sequence) => {
      if (sequence > this.last) return true;
      const fits = rowsLeft > 0;
      if (previous !== 0) rowsLeft -= Math.min(cache.pageRows, sequence - previous);
      previous = sequence;
      return fits;
    };
  }

  has(sequence: number): boolean {
    return sequence <= this.last && this.#rangeFrom(sequence)?.live.has(sequence) === true;
  }

  next(from: number): number {
    return from > this.last ? 0 : (this.#rangeFrom(from)?.live.next(from) ?? 0);
  }

  previous(from: number): number {
    if (from >= this.last) return this.last;
    const at = this.#placeFrom(from);
    return this.#ranges[at]?.live.previous(from) || (this.#ranges[at - 1]?.live.last ?? 0);
  }

  countFrom(from: number): number {
    return this.rangesOver(from, Infinity).reduce((sum, { live }) => sum + live.countFrom(from), 0);
  }

  rangesOver(first: number, last: number): ColdRange[] {
    const ranges = this.#ranges;
    const end = firstIndexWhere(ranges.length, (at) => ranges[at]!.live.first > last);
    return ranges.slice(this.#placeFrom(first), end);
  }

  /** Fills the row; false if there is no such message. */
  describe(sequence: number, row: Row): boolean {
    if (!this.has(sequence)) return false;
    this.#recent!.pageOf(sequence).read(sequence, row);
    return true;
  }

  /** As `describe`, and gives the subject's id, or 0. In a large table, finding that is most of the cost. */
  read(sequence: number, row: Row): number {
    if (!this.has(sequence)) return 0;
    const { names } = this.#subjects;
    const page = this.#recent!.pageOf(sequence);
    const { frame, subjectIds } = page;
    const subject = page.read(sequence, row);
    // An id holds for as long as the page has a message of that subject, and no other is read from it.
    if (subjectIds[subject] === 0 && ++page.lookupCount === LOOKUPS_ALONE_MAX)
      subjectIds.set(names.findAll(frame.body, frame.bounds));
    return (subjectIds[subject] ||= names.find(row.bytes, row.subjectStart, row.subjectEnd));
  }

  /** The subject must have cold messages. */
  firstOn(id: number): number {
    const subjects = this.#subjects;
    const first = this.nextOn(id, 1);
    assert(first !== 0, "a subject that counts cold messages has them");
    subjects.setCold(id, subjects.coldCount(id), first, subjects.coldHigh(id));
    return first;
  }

  /** The subject must have cold messages. */
  lastOn(id: number): number {
    const subjects = this.#subjects;
    let last = subjects.coldHigh(id);
    if (this.has(last)) return last;
    const choice = this.#select(this.#only(id), [id]);
    const isFound = this.#search(this.rangesOver(subjects.coldLow(id), last).reverse(), (range) => {
      last = range.matches(choice).findLast((each) => range.live.has(each)) ?? 0;
      return last !== 0;
    });
    assert(isFound, "a subject that counts cold messages has them");
    subjects.setCold(id, subjects.coldCount(id), subjects.coldLow(id), last);
    return last;
  }

  /** The subject's first cold message at or after `from`; 0 if it has none. */
  nextOn(id: number, from: number): number {
    return this.#knownNextOn(id, from) ?? this.nextAmong(this.#only(id), from);
  }

  /** Whether the range of this message has had its postings searched for the subjects, and that is still cached. */
  knowsMatches(among: Subjects, sequence: number): boolean {
    return this.#rangeFrom(sequence)?.knownMatches(among) !== undefined;
  }

  /** The first cold message of these subjects at or after `from`; 0 if there is none. */
  nextAmong(among: Subjects, from: number): number {
    if (from > this.last) return 0;
    const nearest = this.#rangeFrom(from)!;
    const known = nearest.knownMatches(among);
    let found = known === undefined ? 0 : firstLive(known, from, nearest);
    if (found !== 0) return found;

    const subjects = this.#subjects;
    const ids = among.ids();
    let [best, low, high] = [Infinity, Infinity, 0];
    for (const id of ids) {
      const next = this.#knownNextOn(id, from);
      if (next !== undefined) best = Math.min(best, next || Infinity);
      else [low, high] = [Math.min(low, subjects.coldLow(id)), Math.max(high, subjects.coldHigh(id))];
    }
    const choice = this.#select(among, ids);
    this.#search(
      this.rangesOver(Math.max(from, low), Math.min(high, best)),
      (range) => (found = firstLive(range.matches(choice), from, range)) !== 0,
    );
    return found !== 0 && found < best ? found : best === Infinity ? 0 : best;
  }

  /** How many cold messages these subjects have from that sequence on. */
  countAmong(among: Subjects, from: number): number {
    if (from > this.last) return 0;
    const subjects = this.#subjects;
    const ids = among.ids();
    let [total, known, low, high, isSplit] = [0, 0, Infinity, 0, false];
    for (const id of ids) {
      const count = subjects.coldCount(id);
      if (count === 0) continue;
      total += count;
      low = Math.min(low, subjects.coldLow(id));
      high = Math.max(high, subjects.coldHigh(id));
      if (subjects.coldLow(id) >= from) known += count;
      else isSplit ||= subjects.coldHigh(id) >= from;
    }
    const [before, after] = [this.rangesOver(low, from - 1), this.rangesOver(from, high)];
    if (!isSplit) return known;

    const choice = this.#select(among, ids);
    const countIn = (ranges: readonly ColdRange[], first: number, last: number): number => {
      let count = 0;
      this.#search(ranges, (range) => {
        const { live } = range;
        if (live.first >= first && live.last <= last) count += range.tally(choice);
        else
          for (const at of range.matches(choice)) count += Number(at >= first && at <= last && live.has(at));
        return false;
      });
      return count;
    };
    return before.length < after.length
      ? total - countIn(before, 1, from - 1)
      : countIn(after, from, Infinity);
  }

  attach(range: ColdRange): void {
    this.#ranges.splice(this.#placeFrom(range.live.first), 0, range);
    this.memoryBytes += range.memoryBytes;
    this.last = Math.max(this.last, range.live.last);
  }

  /** Takes `count` messages of one subject, from this sequence on. They lie above all that the range has. */
  add(range: ColdRange, sequence: number, id: number, count: number): void {
    const last = sequence + count - 1;
    const { live } = range;
    const bytesBefore = live.memoryBytes;
    live.append(sequence, last);
    if (live.count === count) this.attach(range);
    else this.memoryBytes += live.memoryBytes - bytesBefore;
    if (last > this.last) this.last = last;
    this.#count(id, sequence, last);
  }

  /** The message must exist. */
  remove(sequence: number, id: number): void {
    const subjects = this.#subjects;
    const range = this.#rangeFrom(sequence)!;
    const { live } = range;
    subjects.setCold(id, subjects.coldCount(id) - 1, subjects.coldLow(id), subjects.coldHigh(id));
    if (live.count === 1) return this.#detach(range);
    const bytesBefore = live.memoryBytes;
    live.delete(sequence);
    this.memoryBytes += live.memoryBytes - bytesBefore;
    if (sequence === this.last) this.last = live.last;
  }

  replace(others: readonly ColdRange[], range: ColdRange): void {
    for (const other of others.filter(({ live }) => live.count > 0)) {
      other.live.forEachRange(1, Infinity, (first, last) => range.live.append(first, last));
      this.#detach(other);
    }
    if (range.live.count > 0) this.attach(range);
  }

  /** Nothing more may be asked of it. */
  clear(): void {
    for (const range of this.#ranges) {
      range.live.clear();
      range.dropCached();
    }
  }

  /** Reads all of a range that has been attached, counts its messages for their subjects, and visits each. */
  async countSubjects(range: ColdRange, visit: (row: Row) => void): Promise<void> {
    for (let place = 0; place < range.indexFrames.length; place++) {
      const frame = await range.readFrame(place);
      const ids = this.#subjects.names.findAll(frame.body, frame.bounds);
      frame.forEachRow((row, subject) => {
        if (!range.live.has(row.sequence)) return;
        ids[subject] ||= this.#subjects.intern(row.bytes, row.subjectStart, row.subjectEnd);
        this.#count(ids[subject], row.sequence);
        visit(row);
      });
    }
  }

  #count(id: number, first: number, last = first): void {
    const subjects = this.#subjects;
    const count = subjects.coldCount(id);
    const low = count === 0 ? first : Math.min(first, subjects.coldLow(id));
    const high = count === 0 ? last : Math.max(last, subjects.coldHigh(id));
    subjects.setCold(id, count + last - first + 1, low, high);
  }

  #detach(range: ColdRange): void {
    const ranges = this.#ranges;
    ranges.splice(this.#placeFrom(range.live.first), 1);
    this.memoryBytes -= range.memoryBytes;
    this.last = ranges.at(-1)?.live.last ?? 0;
    this.#recent = undefined;
    range.live.clear();
    range.dropCached();
  }

  /** The place of the first range that does not end before the sequence. */
  #placeFrom(sequence: number): number {
    const ranges = this.#ranges;
    return firstIndexWhere(ranges.length, (at) => ranges[at]!.live.last >= sequence);
  }

  #rangeFrom(sequence: number): ColdRange | undefined {
    const live = this.#recent?.live;
    if (live !== undefined && sequence >= live.first && sequence <= live.last) return this.#recent;
    return (this.#recent = this.#ranges[this.#placeFrom(sequence)]);
  }

  /** As `nextOn`; undefined if the subject's count and bounds do not settle it. */
  #knownNextOn(id: number, from: number): number | undefined {
    const subjects = this.#subjects;
    const count = subjects.coldCount(id);
    if (count === 0) return 0;
    const [low, high] = [subjects.coldLow(id), subjects.coldHigh(id)];
    if (high < from) return 0;
    const hasLow = this.has(low);
    if (hasLow && low >= from) return low;
    const leftCount = count - Number(hasLow);
    if (leftCount === 0) return 0;
    return leftCount === 1 && this.has(high) ? high : undefined;
  }

  #only(id: number): Subjects {
    const name = this.#subjects.decode(id, "latin1");
    return {
      key: `=${name}`,
      has: (bytes, start, end) =>
        end - start === name.length && bytes.toString("latin1", start, end) === name,
      ids: () => [id],
    };
  }

  #select({ key, has }: Subjects, ids: readonly number[]): SubjectChoice {
    const { names } = this.#subjects;
    const hashOf = (id: number): number =>
      hashBytes(names.bytesOf(id), names.startOf(id), names.startOf(id) + names.lengthOf(id));
    return { key, has, hashes: ids.length > HASHED_SUBJECTS_MAX ? undefined : ids.map(hashOf) };
  }

  /**
   * Asks each range until one gives true. A rehearsal that misses in one has the rest read as well, or it would begin
   * again for each of thousands.
   */
  #search(ranges: readonly ColdRange[], ask: (range: ColdRange) => boolean): boolean {
    let at = 0;
    try {
      while (at < ranges.length && !ask(ranges[at]!)) at++;
      return at < ranges.length;
    } catch (error) {
      if (!(error instanceof Miss)) throw error;
      throw new Miss(error.key, async () => {
        let isFound = false;
        for (; at < ranges.length && !isFound; at++) {
          const range = ranges[at]!;
          await range.cache.rehearse(() => (isFound = range.live.count > 0 && ask(range)));
        }
      });
    }
  }
}

function firstLive(sequences: Float64Array, from: number, { live }: ColdRange): number {
  const start = Math.max(from, live.first);
  let at = firstIndexWhere(sequences.length, (place) => sequences[place]! >= start);
  while (at < sequences.length && !live.has(sequences[at]!)) at++;
  return sequences[at] ?? 0;
}
