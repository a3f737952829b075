// The index answers at once, so what it lacks of a cold range it reads there and then, and the whole node waits. Whoever
// can tell what it is about to ask therefore rehearses it first: a rehearsal stops at each thing that is missing, has
// it read in the background, and begins again.
import { type Allocation, type Budget, Shortage } from "../../platform/budget.js";
import type { StoreTuning } from "../tuning.js";

/** An entry's own objects and those of its value. */
const ENTRY_OVERHEAD_BYTES = 384;
/** Without any cache, each message would cost the read of a page. */
const SHARE_IN_SHORTAGE = 1 / 4;
/** A decoded row takes up to about 64 bytes, so one walk has about an eighth of the cache. */
const CACHE_BYTES_PER_WALKED_ROW = 512;

/** Ends one try of a rehearsal. */
export class Miss extends Error {
  constructor(
    /** The same whenever the same thing is missing. */
    readonly key: string,
    readonly load: () => Promise<void>,
  ) {
    super("a rehearsal needs what is not in memory");
  }
}

export interface Cached<Value> {
  readonly value: Value;
  readonly bytes: number;
  /** Takes it out of its owner's keeping. */
  readonly drop: () => void;
}

/** What all of a node's cold ranges have read. What was used least recently goes first. */
export class IndexCache {
  isRehearsing = false;
  /** For bytes that are being read. */
  readonly reading: Allocation;
  readonly #entries = new Set<Cached<unknown>>();
  readonly #held: Allocation;
  readonly #tuning: StoreTuning;
  readonly #budget: Budget;

  constructor(tuning: StoreTuning, budget: Budget) {
    this.#tuning = tuning;
    this.#budget = budget;
    this.#held = budget.allocation("cache");
    this.reading = budget.allocation("cache");
    budget.watch(() => this.#trim());
  }

  /** About the most rows on a page. */
  get pageRows(): number {
    return this.#tuning.indexFrameRows;
  }

  /** How many rows the pages may have that one reader needs at once. */
  get walkRowsMax(): number {
    return this.#tuning.indexCacheBytes / CACHE_BYTES_PER_WALKED_ROW;
  }

  add(entry: Cached<unknown>): void {
    this.#entries.add(entry);
    this.#held.draw(entry.bytes + ENTRY_OVERHEAD_BYTES);
    this.#trim();
  }

  touch(entry: Cached<unknown>): void {
    this.#entries.delete(entry);
    this.#entries.add(entry);
  }

  remove(entry: Cached<unknown>): void {
    if (!this.#entries.delete(entry)) return;
    this.#held.release(entry.bytes + ENTRY_OVERHEAD_BYTES);
    entry.drop();
  }

  /**
   * Reads what the query needs, which must change nothing, as it may run many times. Undefined if all is in memory. It
   * gives up if the cache cannot hold that much, and rejects if the disk will not give some of it.
   */
  rehearse(query: () => unknown): Promise<void> | undefined {
    const miss = this.#attempt(query);
    return miss && this.#supply(query, miss);
  }

  async #supply(query: () => unknown, first: Miss): Promise<void> {
    const loaded = new Set<string>();
    for (let miss: Miss | undefined = first; miss && !loaded.has(miss.key); miss = this.#attempt(query)) {
      loaded.add(miss.key);
      await miss.load();
    }
  }

  #attempt(query: () => unknown): Miss | undefined {
    const { isRehearsing } = this;
    this.isRehearsing = true;
    try {
      query();
      return undefined;
    } catch (error) {
      if (error instanceof Miss) return error;
      throw error;
    } finally {
      this.isRehearsing = isRehearsing;
    }
  }

  #trim(): void {
    const isShort = this.#budget.shortage >= Shortage.DropCaches;
    const bytesMax = this.#tuning.indexCacheBytes * (isShort ? SHARE_IN_SHORTAGE : 1);
    for (const oldest of this.#entries) {
      if (this.#held.bytes <= bytesMax || this.#entries.size === 1) break;
      this.remove(oldest);
    }
  }
}
