import { isLiteralSubject, subjectMatches } from "../../subject/syntax.js";
import type { MessageIndex } from "./message-index.js";

const SCAN_ROWS_MIN = 4096;

/**
 * The messages of a stream that match any of some subjects. A question is answered either by scanning
 * messages or by following the chains of the matching subjects, whichever is bounded by less.
 */
export class Filter {
  readonly matchesAll: boolean;
  readonly isLiteral: boolean;
  /** A store of format 1 may have subjects that are not UTF-8. They are read as U+FFFD, which their bytes are not. */
  readonly #needsDecoding: boolean;
  /** With each byte as a character. Made on first use, since most literal filters need none. */
  #undecoded: readonly string[] | undefined = undefined;
  readonly #index: MessageIndex;

  /** No subjects means all. */
  constructor(
    index: MessageIndex,
    readonly subjects: readonly string[],
  ) {
    this.#index = index;
    this.matchesAll = subjects.length === 0 || subjects.includes(">");
    this.#needsDecoding = subjects.some((each) => each.includes("\ufffd") || !each.isWellFormed());
    this.isLiteral = !this.matchesAll && !this.#needsDecoding && subjects.every(isLiteralSubject);
  }

  static of(index: MessageIndex, subject: string | undefined): Filter {
    return new Filter(index, subject === undefined || subject === "" ? [] : [subject]);
  }

  /** The ids of the matching subjects, in no particular order. */
  subjectIds(): number[] {
    const table = this.#index.subjects;
    if (this.isLiteral)
      return [...new Set(this.subjects.map((subject) => table.find(subject)))].filter((id) => id !== 0);
    return this.matchesAll ? table.ids() : table.ids((id) => this.#matches(id));
  }

  /** The first match at or after `from`; 0 if there is none. */
  next(from: number): number {
    const index = this.#index;
    if (this.matchesAll) return index.next(from);
    let sequence = from;
    for (let left = this.isLiteral ? 0 : Math.max(SCAN_ROWS_MIN, index.subjects.size); left > 0; left--) {
      sequence = index.next(sequence);
      if (sequence === 0 || this.includes(sequence)) return sequence;
      sequence++;
    }
    let best = 0;
    for (const id of this.subjectIds()) {
      const found = this.#nextOn(id, sequence);
      if (found !== 0 && (best === 0 || found < best)) best = found;
    }
    return best;
  }

  /** Looks at up to `steps` messages from `from` and before `below`. Gives the first match, or 0, and where it stopped. */
  sliceFrom(from: number, below: number, steps: number): { first: number; end: number } {
    let first = 0;
    let at = this.candidateFrom(from);
    for (let left = steps; left > 0 && at !== 0 && at < below; left--, at = this.candidateFrom(at + 1))
      if (first === 0 && this.includes(at)) first = at;
    return { first, end: at === 0 ? below : Math.min(at, below) };
  }

  /** A message at or after `from` with no match before it, found at little cost; 0 if there is none. */
  candidateFrom(from: number): number {
    return this.isLiteral ? this.next(from) : this.#index.next(from);
  }

  /** The last match; 0 if there is none. */
  last(): number {
    const index = this.#index;
    const newest = index.previous(Number.MAX_SAFE_INTEGER);
    if (newest === 0 || this.includes(newest)) return newest;
    return this.subjectIds().reduce((best, id) => Math.max(best, index.subjects.last(id)), 0);
  }

  countFrom(from: number): number {
    const index = this.#index;
    const candidates = index.countFrom(from);
    if (this.matchesAll || candidates === 0) return candidates;
    let count = 0;
    if (!this.isLiteral && candidates < index.subjects.size) {
      for (let at = index.next(from); at !== 0; at = index.next(at + 1)) count += Number(this.includes(at));
      return count;
    }
    for (const id of this.subjectIds()) {
      if (index.subjects.first(id) >= from) count += index.subjects.count(id);
      else for (let at = index.subjects.last(id); at >= from; at = index.previousOfSubject(at)) count++;
    }
    return count;
  }

  /** The last message of each matching subject, ascending. */
  lastOfEachSubject(): Float64Array {
    return Float64Array.from(this.subjectIds(), (id) => this.#index.subjects.last(id)).sort();
  }

  includes(sequence: number): boolean {
    const id = this.#index.subjectOf(sequence);
    return id !== 0 && (this.matchesAll || this.#matches(id));
  }

  /** Whatever counts, delivers or removes a consumer's messages decides by this, so that the three cannot disagree. */
  takes(subject: string): boolean {
    for (const filter of this.subjects) if (subjectMatches(filter, subject)) return true;
    return this.matchesAll;
  }

  #matches(id: number): boolean {
    const table = this.#index.subjects;
    if (this.#needsDecoding) return this.takes(table.text(id));
    // Decoding costs more than matching, and well-formed text is equal exactly where its bytes are.
    const subject = table.undecoded(id);
    this.#undecoded ??= this.subjects.map((each) => Buffer.from(each).toString("latin1"));
    for (const filter of this.#undecoded) if (subjectMatches(filter, subject)) return true;
    return false;
  }

  /** Comes at the answer from three sides at once, since any one of them may be a long way off. */
  #nextOn(id: number, from: number): number {
    const index = this.#index;
    let low = index.subjects.first(id);
    let high = index.subjects.last(id);
    if (high < from) return 0;
    if (index.subjectOf(from - 1) === id) return index.nextOfSubject(from - 1);
    for (let scanned = index.next(from); low < from; scanned = index.next(scanned + 1)) {
      if (index.subjectOf(scanned) === id) return scanned;
      const before = index.previousOfSubject(high);
      if (before < from) return high;
      high = before;
      low = index.nextOfSubject(low);
    }
    return low;
  }
}
