import { Row } from "../../store/segments/record.js";
import {
  isLiteralSubject,
  isSubjectSubset,
  isValidSubject,
  type Spelling,
  subjectMatches,
} from "../../subject/syntax.js";
import { sortSequences } from "../../support/sequence-bitmap.js";
import type { Subjects } from "./cold-rows.js";
import type { MessageIndex } from "./message-index.js";
import { undecoded } from "./subject-table.js";
import type { Candidates } from "./token-index.js";

/** Following one subject's chain to a place in its middle costs about as much as looking at this many rows. */
const ROWS_PER_CHAIN = 64;
/** A filter that takes one of so many cold messages needs no postings. */
const COLD_ROWS_SCANNED = 64;
const ROW = new Row();
/** The replacement character, or half of a surrogate pair, which is encoded as that. */
const NEEDS_DECODING = /[\ufffd\p{Cs}]/u;

/**
 * The messages of a stream that match any of some subjects. A question is answered either by scanning messages or
 * from the matching subjects, whichever is bounded by less.
 */
export class Filter {
  readonly matchesAll: boolean;
  readonly isLiteral: boolean;
  /** A store of format 1 may have subjects that are not UTF-8. They are read as U+FFFD, which their bytes are not. */
  readonly #needsDecoding: boolean;
  /** With each byte as a character. Made on first use, since most literal filters need none. */
  #undecoded: readonly string[] | undefined = undefined;
  #among: Subjects | undefined = undefined;
  /** The shape of the stream's subjects when it was last compared, and whether the filter takes all of that. */
  #shape = "";
  #takesShape = false;
  readonly #index: MessageIndex;

  /** No subjects means all. */
  constructor(
    index: MessageIndex,
    readonly subjects: readonly string[],
  ) {
    this.#index = index;
    this.matchesAll = subjects.length === 0 || subjects.includes(">");
    this.#needsDecoding = subjects.some((each) => NEEDS_DECODING.test(each));
    this.isLiteral = !this.matchesAll && !this.#needsDecoding && subjects.every(isLiteralSubject);
  }

  static of(index: MessageIndex, subject: string | undefined): Filter {
    return new Filter(index, subject === undefined || subject === "" ? [] : [subject]);
  }

  /** As `last`, with no filter made for a literal subject, as each get of a key has. One that is not valid matches nothing. */
  static lastOn(index: MessageIndex, subject: string): number {
    if (isLiteralSubject(subject) && !NEEDS_DECODING.test(subject))
      return index.subjects.last(index.subjects.find(subject));
    return isValidSubject(subject) ? new Filter(index, [subject]).last() : 0;
  }

  /** The ids of the matching subjects, in no particular order. */
  subjectIds(): number[] {
    const ids: number[] = [];
    this.#forEachSubject((id) => ids.push(id));
    return ids;
  }

  /** Visits the matching subjects, in no particular order, until `visit` gives true. It must not remove messages. */
  someSubject(visit: (id: number) => boolean): boolean {
    const takesAll = this.#takesAll;
    const sources = this.#candidates();
    const seen = sources.length > 1 ? new Set<number>() : undefined;
    return sources.some((candidates) =>
      candidates.some((id) => {
        if (seen?.has(id) === true || !(takesAll || this.isLiteral || this.#matches(id))) return false;
        seen?.add(id);
        return visit(id);
      }),
    );
  }

  /** The first match at or after `from`; 0 if there is none. */
  next(from: number): number {
    const index = this.#index;
    if (this.#takesAll) return index.next(from);
    const cold = from > index.cold.last ? 0 : this.#nextCold(from);
    return this.#nextHot(from, cold || Infinity) || cold;
  }

  /** The last match; 0 if there is none. */
  last(): number {
    const index = this.#index;
    let at = index.previous(Number.MAX_SAFE_INTEGER);
    if (this.#takesAll) return at;
    for (let left = this.isLiteral ? 0 : this.candidateCount(); left > 0 && at > index.cold.last; left--) {
      if (this.includes(at)) return at;
      at = index.hot.previous(at - 1);
    }
    let last = 0;
    this.#forEachSubject((id) => (last = Math.max(last, index.subjects.last(id))));
    return last;
  }

  countFrom(from: number): number {
    const index = this.#index;
    if (this.#takesAll) return index.countFrom(from);
    if (from > index.first) return this.#countHot(from) + index.cold.countAmong(this.#coldSubjects, from);
    let count = 0;
    this.#forEachSubject((id) => (count += index.subjects.count(id)));
    return count;
  }

  /** The last message of each matching subject, ascending. */
  lastOfEachSubject(): Float64Array {
    const { subjects } = this.#index;
    const lasts = new Float64Array(Math.min(this.candidateCount(), subjects.size));
    let count = 0;
    this.#forEachSubject((id) => (lasts[count++] = subjects.last(id)));
    return sortSequences(count === lasts.length ? lasts : lasts.slice(0, count));
  }

  includes(sequence: number): boolean {
    const index = this.#index;
    if (this.#takesAll) return index.has(sequence);
    const id = index.hot.subjectOf(sequence);
    if (id !== 0) return this.#matches(id);
    return (
      index.readRow(sequence, ROW) && this.#coldSubjects.has(ROW.bytes, ROW.subjectStart, ROW.subjectEnd)
    );
  }

  takesId(id: number): boolean {
    return this.#takesAll || this.#matches(id);
  }

  /** How many subjects `subjectIds` would look at. */
  candidateCount(): number {
    return this.#candidates().reduce((sum, { count }) => sum + count, 0);
  }

  /** Whatever counts, delivers or removes a consumer's messages decides by this, so that the three cannot disagree. */
  takes(subject: string): boolean {
    for (const filter of this.subjects) if (subjectMatches(filter, subject)) return true;
    return this.matchesAll;
  }

  /** Whether it takes every subject that the stream has now, as `orders.>` often does. */
  get #takesAll(): boolean {
    if (this.matchesAll || this.#needsDecoding) return this.matchesAll;
    const { shape } = this.#index.subjects;
    if (shape !== this.#shape && !this.isLiteral) {
      this.#shape = shape;
      this.#takesShape = shape !== "" && this.#spellings.some((filter) => isSubjectSubset(shape, filter));
    }
    return this.#takesShape;
  }

  get #spellings(): readonly string[] {
    return (this.#undecoded ??= this.subjects.map((each) => Buffer.from(each).toString("latin1")));
  }

  get #coldSubjects(): Subjects {
    return (this.#among ??= {
      key: ` ${this.subjects.join(" ")}`,
      has: (bytes, start, end) =>
        this.#needsDecoding
          ? this.takes(bytes.toString("utf8", start, end))
          : this.#takesSpelling(undecoded(bytes, start, end)),
      ids: () => this.subjectIds(),
    });
  }

  #matches(id: number): boolean {
    const table = this.#index.subjects;
    return this.#needsDecoding ? this.takes(table.text(id)) : this.#takesSpelling(table.spell(id));
  }

  /** Decoding costs more than matching, and well-formed text is equal exactly where its bytes are. */
  #takesSpelling(subject: Spelling): boolean {
    for (const filter of this.#spellings) if (subjectMatches(filter, subject)) return true;
    return false;
  }

  /** Together they have every matching subject. */
  #candidates(): Candidates[] {
    const table = this.#index.subjects;
    const { names } = table;
    const every: Candidates = {
      count: table.size,
      some: (visit) => {
        for (let id = 1; id < names.idLimit; id++) if (names.has(id) && visit(id)) return true;
        return false;
      },
    };
    if (this.matchesAll || this.#needsDecoding) return [every];
    const sources: Candidates[] = [];
    for (const [at, subject] of this.subjects.entries()) {
      const id = this.isLiteral || isLiteralSubject(subject) ? table.find(subject) : undefined;
      if (id === 0) continue;
      const source: Candidates | undefined =
        id === undefined
          ? table.tokens?.candidatesFor(this.#spellings[at]!)
          : { count: 1, some: (visit) => visit(id) };
      if (source === undefined) return [every];
      sources.push(source);
    }
    return sources;
  }

  #nextCold(from: number): number {
    const { cold } = this.#index;
    let at = cold.next(from);
    const isScanned = !this.isLiteral && !cold.knowsMatches(this.#coldSubjects, at);
    for (let left = isScanned ? COLD_ROWS_SCANNED : 0; left > 0 && at !== 0; left--, at = cold.next(at + 1))
      if (this.includes(at)) return at;
    return at === 0 ? 0 : cold.nextAmong(this.#coldSubjects, at);
  }

  #nextHot(from: number, below: number): number {
    const { hot, subjects } = this.#index;
    let at = hot.next(from);
    if (at === 0 || at >= below) return 0;
    if (this.#matches(hot.subjectOf(at))) return at;
    /** Gives false once `at` is a match or there is none. */
    const passes = (rows: number): boolean => {
      for (let left = rows; left > 0; left--) {
        at = hot.next(at + 1);
        if (at >= below) at = 0;
        if (at === 0 || this.#matches(hot.subjectOf(at))) return false;
      }
      return true;
    };
    if (!this.isLiteral && !passes(this.candidateCount())) return at;

    let best = below;
    const straddling: number[] = [];
    this.#forEachSubject((id) => {
      if (subjects.hotFirst(id) >= at) best = Math.min(best, subjects.hotFirst(id));
      else if (subjects.hotLast(id) >= at) straddling.push(id);
    });
    if (straddling.length > 1 && !passes(ROWS_PER_CHAIN * straddling.length)) return at;
    // A single subject is usually asked for from just after its last match, where its chain leads straight on.
    for (const id of straddling) best = hot.nextOn(id, straddling.length > 1 ? at : from, best) || best;
    return best === below ? 0 : best;
  }

  #forEachSubject(visit: (id: number) => void): void {
    this.someSubject((id) => {
      visit(id);
      return false;
    });
  }

  #countHot(from: number): number {
    const { hot, subjects } = this.#index;
    const rows = hot.countFrom(from);
    let count = 0;
    if (rows === 0 || (!this.isLiteral && rows < this.candidateCount())) {
      for (let at = hot.next(from); at !== 0; at = hot.next(at + 1))
        count += Number(this.#matches(hot.subjectOf(at)));
      return count;
    }
    this.#forEachSubject((id) => {
      if (subjects.hotFirst(id) >= from) count += subjects.hotCount(id);
      else for (let at = subjects.hotLast(id); at >= from; at = hot.previousOfSubject(at)) count++;
    });
    return count;
  }
}
