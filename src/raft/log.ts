import { assert } from "../support/assert.js";
import { decodeMembership } from "./codec.js";
import type { Base, Entry, Membership, Position } from "./types.js";

/** A log with no followers is compacted after each entry, which must not make two new arrays. */
const COMPACTED_SLOTS_MIN = 16;

interface Change {
  readonly index: number;
  readonly membership: Membership;
}

/** The entries after the base, in memory. Always `baseIndex <= savedIndex <= lastIndex`. */
export class RaftLog {
  baseIndex: number;
  savedIndex: number;
  #baseTerm: number;
  #baseMembership: Membership;
  /** Slots before `head` are compacted. They are emptied at once and removed in bulk. */
  #slots: (Entry | undefined)[] = [];
  #head = 0;
  /** For each slot, a running total of data bytes through it. */
  #totals: number[] = [];
  #baseTotal = 0;
  #changes: Change[] = [];

  constructor(base: Base, saved: readonly Entry[]) {
    this.baseIndex = base.index;
    this.#baseTerm = base.term;
    this.#baseMembership = base.membership;
    for (const entry of saved) this.push(entry);
    this.savedIndex = this.lastIndex;
  }

  get lastIndex(): number {
    return this.baseIndex + this.#slots.length - this.#head;
  }

  get last(): Position {
    return this.positionAt(this.lastIndex);
  }

  /** A membership is in force from the moment it is in the log, committed or not. */
  get membership(): Membership {
    return this.#changes.at(-1)?.membership ?? this.#baseMembership;
  }

  /** Where the membership in force was set, or the base if that is compacted. */
  get membershipIndex(): number {
    return this.#changes.at(-1)?.index ?? this.baseIndex;
  }

  membershipAt(index: number): Membership {
    assert(index >= this.baseIndex, "a membership is asked for at or after the base");
    return this.#changes.findLast((change) => change.index <= index)?.membership ?? this.#baseMembership;
  }

  entryAt(index: number): Entry {
    const entry = this.#slots[this.#slotOf(index)];
    assert(entry !== undefined, "the entry is in the log");
    return entry;
  }

  termAt(index: number): number | undefined {
    if (index < this.baseIndex || index > this.lastIndex) return undefined;
    return index === this.baseIndex ? this.#baseTerm : this.entryAt(index).term;
  }

  positionAt(index: number): Position {
    return { index, term: index === this.baseIndex ? this.#baseTerm : this.entryAt(index).term };
  }

  holds(position: Position): boolean {
    return this.termAt(position.index) === position.term;
  }

  /** The last index that could be shared with a log that holds `position`; below the base if none could. */
  lastPossibleMatch(position: Position): number {
    let low = this.baseIndex - 1;
    let high = Math.min(position.index, this.lastIndex);
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (this.positionAt(middle).term <= position.term) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  /** The data bytes held in entries after `afterIndex`, through `throughIndex`. */
  bytesBetween(afterIndex: number, throughIndex: number): number {
    return this.#totalAt(throughIndex) - this.#totalAt(afterIndex);
  }

  /** At least one entry if there is any, whatever its size. */
  entriesAfter(index: number, countMax = Infinity, bytesMax = Infinity): Entry[] {
    const entries: Entry[] = [];
    for (let next = index + 1; next <= this.lastIndex && entries.length < countMax; next++) {
      if (entries.length > 0 && this.bytesBetween(index, next) > bytesMax) break;
      entries.push(this.entryAt(next));
    }
    return entries;
  }

  push(entry: Entry): void {
    assert(entry.index === this.lastIndex + 1, "the log has no gaps");
    assert(entry.term >= (this.#slots.at(-1)?.term ?? this.#baseTerm), "terms in the log never fall");
    if (entry.kind === "membership") {
      this.#changes.push({ index: entry.index, membership: decodeMembership(entry.data) });
    }
    this.#totals.push(this.#totalAt(this.lastIndex) + entry.data.length);
    this.#slots.push(entry);
  }

  truncateFrom(index: number): void {
    assert(index > this.baseIndex && index <= this.lastIndex, "only held entries are truncated");
    this.#slots.length = this.#totals.length = this.#slotOf(index);
    this.#changes = this.#changes.filter((change) => change.index < index);
    this.savedIndex = Math.min(this.savedIndex, index - 1);
  }

  compact(throughIndex: number): void {
    if (throughIndex <= this.baseIndex) return;
    const head = this.#slotOf(throughIndex) + 1;
    this.#baseTerm = this.entryAt(throughIndex).term;
    this.#baseTotal = this.#totalAt(throughIndex);
    if (this.#changes.length > 0) {
      this.#baseMembership = this.membershipAt(throughIndex);
      this.#changes = this.#changes.filter((change) => change.index > throughIndex);
    }
    for (let slot = this.#head; slot < head; slot++) this.#slots[slot] = undefined;
    this.#head = head;
    this.baseIndex = throughIndex;
    this.savedIndex = Math.max(this.savedIndex, throughIndex);
    if (head < COMPACTED_SLOTS_MIN || head * 2 < this.#slots.length) return;
    this.#slots = this.#slots.slice(head);
    this.#totals = this.#totals.slice(head);
    this.#head = 0;
  }

  #slotOf(index: number): number {
    return this.#head + index - this.baseIndex - 1;
  }

  #totalAt(index: number): number {
    if (index <= this.baseIndex) return this.#baseTotal;
    const total = this.#totals[this.#slotOf(index)];
    assert(total !== undefined, "the entry is in the log");
    return total;
  }
}
