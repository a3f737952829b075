import { nextTurn } from "../../platform/clock.js";
import { assert } from "../../support/assert.js";
import type { Range } from "../../support/ranges.js";
import type { AppendFile } from "../append-file.js";
import { watchFile } from "../checkpoint-files.js";
import { FileAccessError, type IndexReadError, unlessTransient, unlessUnreadable } from "../errors.js";
import type { GroupFiles, RecordChanges } from "../group-files.js";
import type { StoreTuning } from "../tuning.js";
import { BLOCK_OBJECT_BYTES, type Block, type BlockCache, type UnwrittenBlocks, covering } from "./block.js";
import type { PagedMessages, RangeOwner } from "./cold-range.js";
import {
  chooseRun,
  deservesCompaction,
  deservesSqueezing,
  gatherLive,
  holdsRemoved,
  isReadable,
  stillLive,
} from "./compaction.js";
import { coolSegment, writeColdSegment } from "./cooling.js";
import { type FrozenBlock, FrozenMessages } from "./frozen-messages.js";
import type { IndexCache } from "./index-cache.js";
import { loadSegments } from "./load-segment.js";
import { Row } from "./record.js";
import { inFrames, Segment } from "./segment.js";
import type { StoredMessage } from "./stored-message.js";
import { Packer, Tail, packBlocks } from "./tail.js";

const COMPACTIONS_PER_CHECKPOINT = 4;
/** A checkpoint follows about two segments' worth of messages, so this many also clear a backlog. */
const COOLINGS_PER_CHECKPOINT = 12;
/** The journal is not freed meanwhile, and publishers are held for it no longer than a second. */
const COOLING_MS_MAX = 400;
const REREAD_MS = 500;
const NO_CACHE: Pick<BlockCache, "add"> = { add: (block) => block.evict() };

/** Where messages' bytes are put. None of these does any I/O, so a state machine may make them. */
export interface PayloadWriter {
  append(row: Row): void;
  remove(sequence: number, recordBytes: number): void;
  removeAll(): void;
}

/** Hears each time that a read has failed and is about to wait. If it throws, the read ends with that. */
export type OnUnreadable = (error: FileAccessError) => void;

export const giveUp: OnUnreadable = (error) => {
  throw error;
};

/** The group whose messages they are. */
export interface MessageOwner {
  /** As in the middle of a sentence. */
  readonly title: string;
  readonly index: PagedMessages;
  /** How much of the index is to stay in memory. By default all of it does. */
  readonly hotBytesMax?: () => number;
  /** Whether what is written from now on is to be compressed. */
  readonly compresses?: () => boolean;
}

/** One call of `read`. */
interface Reading {
  readonly sequences: readonly number[];
  readonly messages: (StoredMessage | undefined)[];
  readonly onUnreadable: OnUnreadable | undefined;
}

interface Place {
  readonly block: Block;
  /** Undefined while the block is in the tail. */
  readonly segment: Segment | undefined;
}

/**
 * The bytes of a group's messages: the newest in memory, the rest in segment files. How they are laid out is
 * each replica's own affair. Without `files` they all stay in memory.
 */
export abstract class MessageStore implements PayloadWriter, UnwrittenBlocks {
  readonly #owner: MessageOwner;
  readonly #files: GroupFiles | undefined;
  readonly #cache: BlockCache;
  #hasGarbage = false;
  /** Blocks that nobody reads, such as a follower's, would only push others out of the cache, and outlive minor collections. */
  #isRead = false;
  #segments: Segment[] = [];
  /** Replaced by a compaction, or wholly unreadable. The next checkpoint drops them. */
  readonly #obsolete: Segment[] = [];
  readonly #live: PagedMessages;
  readonly #rangeOwner: RangeOwner;
  /** Of the segments that are not cold. */
  #hotBlockCount = 0;
  readonly #tuning: StoreTuning;
  readonly #tail: Tail;
  readonly #packer: Packer | undefined;
  readonly #row = new Row();
  #recent: Place | undefined;
  /** The segment that a compaction is filling. What it has so far must be counted as its sources are. */
  #filling: Segment | undefined;
  #owedBytes = 0;
  #emptied: Block[] = [];

  constructor(owner: MessageOwner, files: GroupFiles | undefined, cache: BlockCache, indexCache: IndexCache) {
    this.#owner = owner;
    this.#files = files;
    this.#cache = cache;
    this.#live = owner.index;
    this.#rangeOwner = {
      title: owner.title,
      cache: indexCache,
      blocks: cache,
      isClosed: () => files?.closed === true,
      onDamage: (error) => this.onIndexDamage(error),
    };
    const tuning = (this.#tuning = cache.tuning);
    this.#tail = new Tail(owner.index, tuning.blockBytes);
    this.#packer =
      files &&
      new Packer(files.context, this.#tail, (through) => {
        if (files.closed) return;
        this.#flush(through)?.writeBehind();
        this.#owe(this.#tail.liveBytes);
      });
  }

  /** Of the messages that are in no file. */
  get memoryBytes(): number {
    return this.#tail.memoryBytes;
  }

  /** What the objects take that say where its blocks are. */
  get blockBytes(): number {
    return BLOCK_OBJECT_BYTES * (this.#hotBlockCount + this.#tail.blocks.length);
  }

  /** What to wait for before adding more messages, if anything. */
  get backlog(): Promise<void> | undefined {
    return this.#packer?.backlog;
  }

  /** Fills the index from a checkpoint's segments. Gives the messages that they have lost, and the damaged files. */
  protected async loadSegments(
    records: ReadonlyMap<string, Buffer>,
  ): Promise<{ lost: Range[]; damaged: string[] }> {
    if (this.#files === undefined) return { lost: [], damaged: [] };
    const { segments, lost } = await loadSegments(this.#files, records, this.#live, this.#rangeOwner);
    for (const segment of segments) {
      (segment.cold !== undefined || segment.blocks.length > 0 ? this.#segments : this.#obsolete).push(
        segment,
      );
      this.#noteGarbage(segment);
    }
    this.#countBlocks();
    return { lost, damaged: segments.filter(({ file }) => file.damaged).map(({ file }) => file.path) };
  }

  /** A checkpoint would give back enough disk space to be worth it. */
  get hasGarbage(): boolean {
    if (this.#hasGarbage || this.#files?.context.space.full !== true) return this.#hasGarbage;
    return this.#segments.some((segment) => deservesSqueezing(segment, this.#tuning));
  }

  append(row: Row): void {
    this.#tail.append(row);
  }

  remove(sequence: number, recordBytes: number): void {
    const place = this.#locate(sequence);
    const segment = place === undefined ? covering(this.#segments, sequence) : place.segment;
    if (segment?.cold === undefined) {
      assert(place !== undefined, "every message is in a block");
      const { block } = place;
      if (segment === undefined) return this.#tail.release(block, recordBytes);
      block.liveBytes -= recordBytes;
      if (block.liveBytes === 0) this.#emptied.push(block);
    }
    segment.liveBytes -= recordBytes;
    segment.changed = true;
    segment.draft?.noteRemoved(sequence);
    const copy = this.#filling && covering(this.#filling.blocks, sequence);
    if (copy !== undefined) {
      copy.liveBytes -= recordBytes;
      this.#filling!.liveBytes -= recordBytes;
    }
    if (!this.#hasGarbage) this.#noteGarbage(segment);
  }

  removeAll(): void {
    this.#tail.releaseAll();
    for (const segment of this.#segments.concat(this.#filling ?? [])) {
      for (const block of segment.blocks) {
        block.liveBytes = 0;
        this.#emptied.push(block);
      }
      segment.liveBytes = 0;
      this.#noteGarbage(segment);
    }
  }

  /** Messages that were removed can be read until this is called, which is after each log entry. */
  settle(): void {
    this.#tail.reclaim();
    if (this.#emptied.length > 0) for (const block of this.#emptied.splice(0)) this.#cache.drop(block);
    if (this.#files === undefined) return;
    if (this.#tail.liveBytes >= this.#tuning.unwrittenBytes) this.writeBehind();
    else this.#owe(this.#tail.liveBytes);
    this.#cache.limitUnwritten();
  }

  writeBehind(): void {
    if (this.#files!.closed) return;
    if (this.#owner.compresses?.()) this.#packer!.start();
    else this.#flush()?.writeBehind();
    this.#owe(this.#tail.liveBytes);
  }

  /**
   * Each sequence must be of a message that exists, or 0. The answer is immediate unless the disk is needed. A message
   * that is damaged is left out. One that cannot be read is waited for, until it is removed or the store closes.
   */
  read(
    sequences: readonly number[],
    onUnreadable?: OnUnreadable,
  ): (StoredMessage | undefined)[] | Promise<(StoredMessage | undefined)[]> {
    this.#isRead = true;
    const messages: (StoredMessage | undefined)[] = [];
    let onDisk: Map<Segment, number[]> | undefined;
    let place: Place | undefined;
    let records: Buffer | undefined;
    for (const sequence of sequences) {
      if (place === undefined || sequence < place.block.first || sequence > place.block.last) {
        place = this.#locate(sequence);
        records = place === undefined ? undefined : this.#tail.recordsOf(place.block);
      }
      const segment =
        records === undefined ? (place?.segment ?? covering(this.#segments, sequence)) : undefined;
      if (segment !== undefined) {
        const slots = (onDisk ??= new Map<Segment, number[]>()).get(segment) ?? [];
        if (slots.push(messages.length) === 1) onDisk.set(segment, slots);
      }
      messages.push(records === undefined ? undefined : place?.block.find(records, sequence, this.#row));
    }
    if (onDisk === undefined) return messages;

    const reading = { sequences, messages, onUnreadable };
    const reads = [...onDisk].map(([segment, slots]) => this.#readInto(reading, segment, slots));
    return Promise.all(reads).then(() => messages);
  }

  /** As `read`, for one message. Undefined also if it is not in memory. */
  readHeld(sequence: number, likelySubject: string): StoredMessage | undefined {
    this.#isRead = true;
    const block = this.#locate(sequence)?.block;
    const records = block && this.#tail.recordsOf(block);
    return records && block.find(records, sequence, this.#row, likelySubject);
  }

  /** The messages as they are now. No file is removed until it is released. */
  snapshot(): FrozenMessages {
    const blocks: (FrozenBlock | Segment)[] = [];
    const add = (block: Block, segment: Segment | undefined): void => {
      if (block.liveBytes === 0) return;
      const { first } = block;
      const records = this.#tail.recordsOf(block);
      blocks.push(records === undefined ? { segment: segment!, block, first } : { records, first });
    };
    for (const segment of this.#segments) {
      if (segment.cold !== undefined && segment.liveBytes > 0) blocks.push(segment);
      for (const block of segment.blocks) add(block, segment);
    }
    for (const block of this.#tail.blocks) add(block, undefined);
    const live = this.#live.rangesIn(1, Number.MAX_SAFE_INTEGER);
    const read = this.#readBlocks.bind(this);
    return new FrozenMessages({ blocks, live, read }, this.#files?.pin() ?? (() => {}));
  }

  /** Has the compactions from here on take back all the room that is worth having on a full disk. */
  squeeze(): void {
    for (const segment of this.#segments)
      if (deservesSqueezing(segment, this.#tuning)) segment.sweeping = this.#hasGarbage = true;
  }

  /** Makes the oldest segments cold, while the index holds too much. Only before a checkpoint is frozen. */
  async cool(): Promise<void> {
    const clock = this.#files?.context.platform.clock;
    if (clock === undefined) return;
    const endMs = clock.monotonicMs() + COOLING_MS_MAX;
    for (let left = COOLINGS_PER_CHECKPOINT, segment; left > 0 && (segment = this.#nextToCool()); left--) {
      const cooling = coolSegment(segment, this.#live, this.#rangeOwner);
      const isCold = await cooling.catch((error: unknown) => {
        unlessTransient(error);
        if (error instanceof FileAccessError) watchFile(this.#files!.context, error);
      });
      if (isCold === undefined) return;
      segment.staysHot = !isCold;
      this.#recent = undefined;
      if (clock.monotonicMs() >= endMs) return;
    }
  }

  /** Rewrites thin and damaged segments, and readies the tail. The old files go with the next checkpoint. */
  async compact(): Promise<void> {
    if (this.#files?.context.space.full === true) this.squeeze();
    for (let round = 0; round < COMPACTIONS_PER_CHECKPOINT && this.#files !== undefined; round++) {
      const run = chooseRun(this.#segments, this.#tuning, this.#files.rewriteBytesMax);
      if (run.length === 0 || !(await this.#rewrite(run))) break;
    }
    await this.#draftRecords();
    if (this.#owner.compresses?.()) await this.#packer?.drain();
  }

  /** Messages that are replaced all over a long stream change every segment, and `freeze` has only one step. */
  async #draftRecords(): Promise<void> {
    let span = 0;
    for (const segment of this.#segments.slice(0, -1)) {
      if (!segment.changed || segment.liveBytes === 0 || !segment.hasRemoved) continue;
      segment.draftRecord(this.#live);
      if ((span += segment.last - segment.first) < this.#tuning.rowsPerTurn) continue;
      span = 0;
      await nextTurn(segment.file.context.platform.clock);
    }
  }

  /**
   * As `compact`, for whatever holds the bytes of removed messages in these ranges. False if some has to wait, for
   * room or for damage to be dealt with.
   */
  async expunge(ranges: readonly Range[]): Promise<boolean> {
    this.#tail.shrinkAll();
    for (const segment of this.#segments.slice()) {
      if (!(await holdsRemoved(segment, ranges, this.#live))) continue;
      const bytes = Math.min(segment.liveBytes, segment.file.length);
      if ((bytes > 0 && bytes > this.#files!.rewriteBytesMax) || !(await this.#rewrite([segment])))
        return false;
    }
    return true;
  }

  /** How many segments a sweep has left to rewrite. */
  get sweepingCount(): number {
    return this.#segments.filter((segment) => segment.sweeping).length;
  }

  /** Has the compactions from here on rewrite all that holds any removed message. Gives the bytes that they will write. */
  beginSweep(): number {
    this.#tail.shrinkAll();
    let bytes = 0;
    for (const segment of this.#segments) {
      segment.sweeping = segment.hasRemoved;
      if (segment.sweeping) bytes += segment.liveBytes;
    }
    return bytes;
  }

  /** Gives every message a place in a file, and describes the segments that have changed. */
  freeze(changes: RecordChanges): void {
    this.#flush();
    this.#owe(0);
    const emptied = this.#segments.filter((segment) => segment.liveBytes === 0);
    this.#segments = this.#segments.filter((segment) => segment.liveBytes > 0);
    for (const segment of [...emptied, ...this.#obsolete.splice(0)]) {
      changes.set(segment.file.key, undefined);
      segment.dropCached(this.#cache);
      this.#files!.retire(segment.file);
    }
    this.#recent = undefined;
    this.#hasGarbage = this.#nextToCool() !== undefined;
    for (const segment of this.#segments) {
      if (segment.changed) changes.set(segment.file.key, segment.encodeRecord(this.#live));
      segment.changed = false;
      this.#hasGarbage ||= deservesCompaction(segment, this.#tuning);
    }
  }

  /** The last act of a store that has no files: writes every message to these, a segment at a time. */
  async saveTo(files: GroupFiles, changes: RecordChanges): Promise<void> {
    const blocks = this.#tail.take();
    for (let at = 0; at < blocks.length;) {
      const first = at;
      for (let bytes = 0; at < blocks.length && bytes < this.#tuning.segmentBytes; at++)
        bytes += blocks[at]!.records!.length;
      const segment = new Segment(files.create("segment"));
      this.#segments.push(segment);
      if (this.#owner.compresses?.())
        await packBlocks(blocks.slice(first, at), files.context.platform.compression);
      segment.append(blocks.slice(first, at), this.#live, this.#cache);
      changes.set(segment.file.key, segment.encodeRecord(this.#live));
      await files.context.space.persist(() => segment.file.sync());
    }
    this.#recent = undefined;
  }

  close(): void {
    this.#owe(0);
    for (const segment of [...this.#segments, ...this.#obsolete]) segment.dropCached(this.#cache);
  }

  /** Messages that exist were found damaged. */
  protected abstract onDamage(range: Range, path: string): void;

  /** What a cold segment's index says of its messages is damaged. */
  protected abstract onIndexDamage(error: IndexReadError): void;

  /** Undefined also where that would take a read of a cold segment's index. */
  #locate(sequence: number): Place | undefined {
    const recent = this.#recent;
    if (recent !== undefined && sequence >= recent.block.first && sequence <= recent.block.last)
      return recent;
    const segment = covering(this.#segments, sequence);
    const block = segment === undefined ? this.#tail.find(sequence) : segment.knownBlockOf(sequence);
    return block === undefined ? undefined : (this.#recent = { block, segment });
  }

  #countBlocks(): void {
    this.#hotBlockCount = this.#segments.reduce((sum, { blocks }) => sum + blocks.length, 0);
  }

  /** The last segment may still grow, and one that is about to be rewritten or removed is not worth the work. */
  #nextToCool(): Segment | undefined {
    this.#countBlocks();
    const isOver = this.#live.hotBytes + this.blockBytes > (this.#owner.hotBytesMax?.() ?? Infinity);
    if (!isOver || this.#files === undefined || this.#files.context.space.isShort) return undefined;
    const last = this.#segments.at(-1);
    return this.#segments.find(
      (segment) =>
        segment.cold === undefined &&
        segment !== last &&
        segment.liveBytes > 0 &&
        !(segment.staysHot || deservesCompaction(segment, this.#tuning)) &&
        isReadable(segment),
    );
  }

  #noteGarbage(segment: Segment): void {
    // When room is short, even a small file is worth having back.
    const isWanted = segment.liveBytes === 0 && this.#files?.context.space.isShort === true;
    this.#hasGarbage ||= isWanted || deservesCompaction(segment, this.#tuning);
  }

  #owe(bytes: number): void {
    if (this.#files === undefined || bytes === this.#owedBytes) return;
    this.#files.context.space.owedBytes += bytes - this.#owedBytes;
    this.#cache.countUnwritten(this, this.#owedBytes, bytes);
    this.#owedBytes = bytes;
  }

  #flush(through?: number): AppendFile | undefined {
    this.#recent = undefined;
    const blocks = this.#tail.take(through);
    if (blocks.length === 0) return undefined;
    let segment = this.#segments.at(-1);
    const isSealed = (last: Segment): boolean =>
      last.sealed || last.size >= this.#tuning.segmentBytes || deservesCompaction(last, this.#tuning);
    if (segment === undefined || isSealed(segment)) this.#segments.push((segment = this.#newSegment()));
    segment.append(blocks, this.#live, this.#isRead ? this.#cache : NO_CACHE);
    this.#hotBlockCount += blocks.length;
    return segment.file;
  }

  #newSegment(): Segment {
    assert(this.#files !== undefined, "a memory stream has no segments");
    return new Segment(this.#files.create("segment"));
  }

  /** False if some of it cannot be read, or is damaged and has first to be recorded as a loss. */
  async #rewrite(run: readonly Segment[]): Promise<boolean> {
    const { platform, space } = this.#files!.context;
    // Counted from now, or every stream that rewrites meanwhile would plan on the same room.
    const bytes = run.reduce((sum, { liveBytes, file }) => sum + Math.min(liveBytes, file.length), 0);
    space.owedBytes += bytes;
    try {
      const gathered = await this.#gather(run);
      if (gathered === undefined) return false;
      if (run[0]!.cold !== undefined && gathered.length > 0) return await this.#rewriteCold(run, gathered);
      for (const frame of inFrames(gathered, this.#tuning)) {
        await nextTurn(platform.clock);
        const blocks = stillLive(frame, this.#live);
        if (blocks.length > 0) (this.#filling ??= this.#newSegment()).append(blocks, this.#live, this.#cache);
      }
      this.#replace(run, this.#filling);
      return true;
    } finally {
      this.#filling = undefined;
      space.owedBytes -= bytes;
    }
  }

  async #gather(run: readonly Segment[]): Promise<Block[] | undefined> {
    run.at(-1)!.sealed = true;
    const gathered = await gatherLive(run, this.#live, this.#tuning, async (segment, blocks) => {
      // Blocks that are all cached need no read, which would otherwise be where others get a turn.
      await nextTurn(segment.file.context.platform.clock);
      const held = blocks.map((block) => block.records);
      const loaded = await this.#readBlocks(
        segment,
        blocks.filter((block) => block.records === undefined),
      ).catch(unlessUnreadable);
      return blocks.map((block, index) => held[index] ?? loaded?.get(block));
    });
    if (gathered !== undefined && this.#owner.compresses?.())
      await packBlocks(gathered, this.#files!.context.platform.compression);
    return gathered;
  }

  async #rewriteCold(run: readonly Segment[], gathered: readonly Block[]): Promise<boolean> {
    const segment = this.#newSegment();
    const writing = writeColdSegment(segment, gathered, this.#rangeOwner);
    const range = await writing.catch(unlessTransient);
    if (range === undefined) {
      this.#obsolete.push(segment);
      return false;
    }
    this.#live.replace(
      run.map(({ cold }) => cold!),
      range,
    );
    segment.becomeCold(range, this.#cache);
    segment.liveBytes = run.reduce((sum, { liveBytes }) => sum + liveBytes, 0);
    this.#replace(run, segment);
    return true;
  }

  #replace(run: readonly Segment[], replacement: Segment | undefined): void {
    this.#segments.splice(this.#segments.indexOf(run[0]!), run.length, ...(replacement ? [replacement] : []));
    this.#obsolete.push(...run);
    this.#recent = undefined;
    for (const segment of run) {
      segment.isReplaced = true;
      for (const block of segment.blocks) block.liveBytes = 0;
      segment.dropCached(this.#cache);
    }
  }

  /** `slots` says which of the reading's messages are in the segment. */
  async #readInto(reading: Reading, segment: Segment, slots: readonly number[]): Promise<void> {
    const { sequences, messages, onUnreadable } = reading;
    const files = this.#files!;
    const sequencesAt = (some: readonly number[]): number[] => some.map((slot) => sequences[slot]!);
    // A delivery that needs no ack removes its message, and has to be sent it all the same.
    const isOwed = slots.some((slot) => !this.#live.has(sequences[slot]!));
    const release = files.pin(segment.file);
    try {
      for (let wanted = slots; wanted.length > 0;) {
        try {
          const hasMoved = wanted !== slots && segment.isReplaced && !isOwed;
          const found = await (hasMoved
            ? this.read(sequencesAt(wanted), onUnreadable)
            : this.#readFrom(segment, sequencesAt(wanted)));
          return wanted.forEach((slot, at) => (messages[slot] = found[at]));
        } catch (error) {
          if (!(error instanceof FileAccessError)) throw error;
          onUnreadable?.(error);
        }
        if (!(await files.context.faults.sleep(REREAD_MS)) || files.closed) return;
        if (!isOwed) wanted = wanted.filter((slot) => this.#live.has(sequences[slot]!));
      }
    } finally {
      release();
    }
  }

  async #readFrom(segment: Segment, sequences: readonly number[]): Promise<(StoredMessage | undefined)[]> {
    const around = segment.cold === undefined ? segment.blocks : await segment.cold.blocksAround(sequences);
    const wanted = new Set<Block>();
    let last: Block | undefined;
    const blocks = sequences.map((sequence) => {
      if (last !== undefined && sequence >= last.first && sequence <= last.last) return last;
      if ((last = covering(around, sequence)) !== undefined) wanted.add(last);
      return last;
    });
    const loaded = await this.#readBlocks(segment, [...wanted]);
    for (const [block, records] of loaded)
      if (records !== undefined) segment.keep(block, records, this.#cache);
    let records: Buffer | undefined;
    return blocks.map((block, at) => {
      if (at === 0 || block !== blocks[at - 1]) records = block && loaded.get(block);
      return records && block!.find(records, sequences[at]!, this.#row);
    });
  }

  /** Undefined for each block that is damaged. It rejects if one cannot be read. */
  async #readBlocks(segment: Segment, blocks: readonly Block[]): Promise<Map<Block, Buffer | undefined>> {
    if (blocks.length === 0) return new Map();
    try {
      const loaded = await segment.read(blocks);
      for (const [block, records] of loaded) if (records === undefined) this.#noteDamage(segment, block);
      return loaded;
    } catch (error) {
      if (!(error instanceof FileAccessError)) throw error;
      if (blocks.length > 1) return this.#readEach(segment, blocks);
      this.#watch(segment, blocks[0]!, error);
      throw error;
    }
  }

  /** Neighbours share a read, so only this can tell which of them is at fault. */
  async #readEach(segment: Segment, blocks: readonly Block[]): Promise<Map<Block, Buffer | undefined>> {
    const loaded = new Map<Block, Buffer | undefined>();
    for (const block of blocks) loaded.set(block, (await this.#readBlocks(segment, [block])).get(block));
    return loaded;
  }

  #watch(segment: Segment, block: Block, error: FileAccessError): void {
    const files = this.#files!;
    const what = `${error.path}, where it holds messages ${block.first} to ${block.last} of ${this.#owner.title},`;
    files.context.faults.watch(error, what, async () => {
      if (segment.holdsLive(block) && !files.closed) await segment.read([block]);
    });
  }

  #noteDamage(segment: Segment, block: Block): void {
    if (!segment.holdsLive(block) || this.#files!.closed) return;
    segment.file.damaged = segment.changed = this.#hasGarbage = true;
    this.onDamage([block.first, block.last], segment.file.path);
  }
}
