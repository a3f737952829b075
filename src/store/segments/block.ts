import { type Allocation, type Budget, Shortage } from "../../platform/budget.js";
import { ByteWriter } from "../../support/bytes.js";
import type { Extent } from "../frames.js";
import type { StoreTuning } from "../tuning.js";
import { type LiveMessages, Row, forEachRecord } from "./record.js";
import type { StoredMessage } from "./stored-message.js";

/** What a `Block` takes in memory, without its records. */
export const BLOCK_OBJECT_BYTES = 192;
/** A get reads about this much of a block. Reading from the block's start would add about 2 µs to it. */
const LANDMARK_BYTES = 512;

/** Records of consecutive messages, some of which may since have been removed. */
export class Block {
  liveBytes = 0;
  /** Undefined while they are only on disk. */
  records: Buffer | undefined;
  /** The records compressed, from then until they are given a place. */
  packed: Buffer | undefined;
  /** Where its frame lies in its segment, once it has one. */
  extent: Extent | undefined;
  /** The message after the last that was found is usually the next to be asked for, and its record begins here. */
  #nextSequence = 0;
  #nextOffset = 0;
  /** The sequences and offsets, in turn, of records about `LANDMARK_BYTES` apart. Searches note them as they pass. */
  #landmarks: number[] | undefined = undefined;

  constructor(
    public first: number,
    public last: number,
  ) {}

  find(records: Buffer, sequence: number, row: Row, likelySubject?: string): StoredMessage | undefined {
    const resumes = sequence === this.#nextSequence && this.#nextOffset < records.length;
    if (resumes) row.readRecord(records, this.#nextOffset);
    if (resumes ? row.sequence !== sequence : !this.#search(records, sequence, row)) return undefined;
    this.#nextSequence = sequence + 1;
    this.#nextOffset = row.end;
    return row.toMessage(likelySubject);
  }

  /** Lets go of records that are on disk too. */
  evict(): void {
    this.records = this.#landmarks = undefined;
  }

  /** Copies what is live to new bytes. Only for a block that has no place on disk yet. */
  shrink(records: Buffer, live: LiveMessages): void {
    const writer = new ByteWriter(this.liveBytes);
    forEachRecord(records, (row) => live.has(row.sequence) && row.writeRecord(writer));
    this.records = writer.view();
    this.packed = undefined;
    this.#nextSequence = this.#nextOffset = 0;
    this.#landmarks = undefined;
  }

  /** Reads the record into the row, if it is there. */
  #search(records: Buffer, sequence: number, row: Row): boolean {
    const landmarks = this.#landmarks ?? [0, 0];
    // They are counted with the records, so a block that is only on disk keeps none.
    if (this.extent === undefined || this.records !== undefined) this.#landmarks = landmarks;
    let low = 0;
    for (let high = landmarks.length >>> 1; high - low > 1;) {
      const middle = (low + high) >>> 1;
      if (landmarks[2 * middle]! <= sequence) low = middle;
      else high = middle;
    }
    for (let at = landmarks[2 * low + 1]!; at < records.length; at = row.end) {
      row.readRecord(records, at);
      if (at >= landmarks[landmarks.length - 1]! + LANDMARK_BYTES) landmarks.push(row.sequence, at);
      if (row.sequence >= sequence) return row.sequence === sequence;
    }
    return false;
  }
}

/** The one, of ascending runs of sequences, that holds `sequence`. */
export function covering<T extends { readonly first: number; readonly last: number }>(
  runs: readonly T[],
  sequence: number,
): T | undefined {
  // This and the search of landmarks are spelt out, since their callbacks took a twenty-fifth of a get's time.
  let low = 0;
  for (let high = runs.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (runs[middle]!.last < sequence) low = middle + 1;
    else high = middle;
  }
  const run = runs[low];
  return run !== undefined && run.first <= sequence ? run : undefined;
}

/** What a cached block takes beyond its records: the buffer's objects, its landmarks, and its place in the cache. */
const CACHED_OVERHEAD_BYTES = 1664;

/** Holds blocks that have no place in a file yet. */
export interface UnwrittenBlocks {
  /** Begins to write them. */
  writeBehind(): void;
}

/** The blocks of all groups that are in memory though they need not be: those on disk too, and those yet to be written. */
export class BlockCache {
  readonly #budget: Budget;
  /** Oldest first. */
  readonly #sizes = new Map<Block, number>();
  readonly #owners = new Set<UnwrittenBlocks>();
  readonly #cached: Allocation;
  readonly #unwritten: Allocation;

  constructor(
    readonly tuning: StoreTuning,
    budget: Budget,
  ) {
    this.#budget = budget;
    this.#cached = budget.allocation("cache");
    this.#unwritten = budget.allocation("unwritten");
    budget.watch(() => this.#trim());
  }

  /** The block must be on disk. */
  add(block: Block, records: Buffer): void {
    this.drop(block);
    if (block.liveBytes === 0) return;
    const bytes = records.length + CACHED_OVERHEAD_BYTES;
    block.records = records;
    this.#sizes.set(block, bytes);
    this.#cached.draw(bytes);
    this.#trim();
  }

  drop(block: Block): void {
    this.#cached.release(this.#sizes.get(block) ?? 0);
    this.#sizes.delete(block);
    block.evict();
  }

  countUnwritten(owner: UnwrittenBlocks, bytesBefore: number, bytes: number): void {
    this.#unwritten.draw(bytes - bytesBefore);
    if (bytes === 0) this.#owners.delete(owner);
    else if (bytesBefore === 0) this.#owners.add(owner);
  }

  /** Only between log entries, since it may write any group's blocks. */
  limitUnwritten(): void {
    const bytesMax = this.tuning.unwrittenTotalBytes / (this.#isShort ? 4 : 1);
    if (this.#unwritten.bytes <= bytesMax) return;
    for (const owner of this.#owners) if (this.#unwritten.bytes > bytesMax) owner.writeBehind();
  }

  get #isShort(): boolean {
    return this.#budget.shortage >= Shortage.DropCaches;
  }

  #trim(): void {
    const bytesMax = this.#isShort ? 0 : this.tuning.cacheBytes;
    for (const oldest of this.#sizes.keys()) {
      if (this.#cached.bytes <= bytesMax) break;
      this.drop(oldest);
    }
  }
}
