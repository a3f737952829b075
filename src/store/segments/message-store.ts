import { nextTurn } from "../../platform/clock.js";
import { assert } from "../../support/assert.js";
import type { Range } from "../../support/ranges.js";
import type { AppendFile } from "../append-file.js";
import { FileAccessError } from "../errors.js";
import type { GroupFiles, RecordChanges } from "../group-files.js";
import type { StoreTuning } from "../tuning.js";
import { type Block, type BlockCache, type UnwrittenBlocks, covering } from "./block.js";
import {
  chooseRun,
  deservesCompaction,
  deservesSqueezing,
  gatherLive,
  holdsRemoved,
  stillLive,
} from "./compaction.js";
import { type FrozenBlock, FrozenMessages } from "./frozen-messages.js";
import { loadSegments } from "./load-segment.js";
import { type LiveMessages, Row } from "./record.js";
import { Segment } from "./segment.js";
import type { StoredMessage } from "./stored-message.js";
import { Packer, Tail, packBlocks } from "./tail.js";

const COMPACTIONS_PER_CHECKPOINT = 4;
const REREAD_MS = 500;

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
  readonly index: LiveMessages;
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
  #segments: Segment[] = [];
  /** Replaced by a compaction, or wholly unreadable. The next checkpoint drops them. */
  readonly #obsolete: Segment[] = [];
  readonly #live: LiveMessages;
  readonly #tuning: StoreTuning;
  readonly #tail: Tail;
  readonly #packer: Packer | undefined;
  readonly #row = new Row();
  #recent: Place | undefined;
  #owedBytes = 0;
  #emptied: Block[] = [];

  constructor(owner: MessageOwner, files: GroupFiles | undefined, cache: BlockCache) {
    this.#owner = owner;
    this.#files = files;
    this.#cache = cache;
    this.#live = owner.index;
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

  /** What to wait for before adding more messages, if anything. */
  get backlog(): Promise<void> | undefined {
    return this.#packer?.backlog;
  }

  /** Fills the index from a checkpoint's segments. Gives the messages that they have lost, and the damaged files. */
  protected async loadSegments(
    records: ReadonlyMap<string, Buffer>,
  ): Promise<{ lost: Range[]; damaged: string[] }> {
    if (this.#files === undefined) return { lost: [], damaged: [] };
    const { segments, lost } = await loadSegments(this.#files, records, this.#live);
    for (const segment of segments) {
      (segment.blocks.length > 0 ? this.#segments : this.#obsolete).push(segment);
      this.#noteGarbage(segment);
    }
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
    assert(place !== undefined, "every message is in a block");
    const { block, segment } = place;
    if (segment === undefined) return this.#tail.release(block, recordBytes);
    block.liveBytes -= recordBytes;
    segment.liveBytes -= recordBytes;
    segment.changed = true;
    if (block.liveBytes === 0) this.#emptied.push(block);
    if (!this.#hasGarbage) this.#noteGarbage(segment);
  }

  removeAll(): void {
    this.#tail.releaseAll();
    for (const segment of this.#segments) {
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
    const messages: (StoredMessage | undefined)[] = [];
    const cold = new Map<Segment, Map<Block, number[]>>();
    let place: Place | undefined;
    let records: Buffer | undefined;
    for (const sequence of sequences) {
      if (place === undefined || sequence < place.block.first || sequence > place.block.last) {
        place = this.#locate(sequence);
        records = place === undefined ? undefined : this.#tail.recordsOf(place.block);
      }
      if (place?.segment !== undefined && records === undefined) {
        const blocks = cold.get(place.segment) ?? new Map<Block, number[]>();
        const slots = blocks.get(place.block) ?? [];
        cold.set(place.segment, blocks.set(place.block, slots));
        slots.push(messages.length);
      }
      messages.push(records === undefined ? undefined : place?.block.find(records, sequence, this.#row));
    }
    if (cold.size === 0) return messages;

    const reading = { sequences, messages, onUnreadable };
    const reads = [...cold].map(([segment, slots]) => this.#readInto(reading, segment, slots));
    return Promise.all(reads).then(() => messages);
  }

  /** The messages as they are now. No file is removed until it is released. */
  snapshot(): FrozenMessages {
    const blocks: FrozenBlock[] = [];
    const add = (block: Block, segment: Segment | undefined): void => {
      if (block.liveBytes === 0) return;
      const { first } = block;
      const records = this.#tail.recordsOf(block);
      blocks.push(records === undefined ? { segment: segment!, block, first } : { records, first });
    };
    for (const segment of this.#segments) for (const block of segment.blocks) add(block, segment);
    for (const block of this.#tail.blocks) add(block, undefined);
    const live = this.#live.rangesIn(1, Number.MAX_SAFE_INTEGER);
    const read = this.#readCold.bind(this);
    return new FrozenMessages({ blocks, live, read }, this.#files?.pin() ?? (() => {}));
  }

  /** Has the compactions from here on take back all the room that is worth having on a full disk. */
  squeeze(): void {
    for (const segment of this.#segments)
      if (deservesSqueezing(segment, this.#tuning)) segment.sweeping = this.#hasGarbage = true;
  }

  /** Rewrites thin and damaged segments, and readies the tail. The old files go with the next checkpoint. */
  async compact(): Promise<void> {
    if (this.#files?.context.space.full === true) this.squeeze();
    for (let round = 0; round < COMPACTIONS_PER_CHECKPOINT && this.#files !== undefined; round++) {
      const run = chooseRun(this.#segments, this.#tuning, this.#files.rewriteBytesMax);
      if (run.length === 0 || !(await this.#rewrite(run))) break;
    }
    if (this.#owner.compresses?.()) await this.#packer?.drain();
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
      this.#files!.retire(segment.file);
    }
    this.#hasGarbage = false;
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
    for (const segment of this.#segments) for (const block of segment.blocks) this.#cache.drop(block);
  }

  /** Messages that exist were found damaged. */
  protected abstract onDamage(range: Range, path: string): void;

  #locate(sequence: number): Place | undefined {
    const recent = this.#recent;
    if (recent !== undefined && sequence >= recent.block.first && sequence <= recent.block.last)
      return recent;
    const segment = covering(this.#segments, sequence);
    const block = segment === undefined ? this.#tail.find(sequence) : covering(segment.blocks, sequence);
    return block === undefined ? undefined : (this.#recent = { block, segment });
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
    segment.append(blocks, this.#live, this.#cache);
    return segment.file;
  }

  #newSegment(): Segment {
    assert(this.#files !== undefined, "a memory stream has no segments");
    return new Segment(this.#files.create("segment"));
  }

  /** False if some of it cannot be read, or is damaged and has first to be recorded as a loss. */
  async #rewrite(run: readonly Segment[]): Promise<boolean> {
    const { space } = this.#files!.context;
    // Counted from now, or every stream that rewrites meanwhile would plan on the same room.
    const bytes = run.reduce((sum, { liveBytes, file }) => sum + Math.min(liveBytes, file.length), 0);
    space.owedBytes += bytes;
    try {
      const gathered = await this.#gather(run);
      if (gathered !== undefined) this.#replace(run, stillLive(gathered, this.#live));
      return gathered !== undefined;
    } finally {
      space.owedBytes -= bytes;
    }
  }

  async #gather(run: readonly Segment[]): Promise<Block[] | undefined> {
    run.at(-1)!.sealed = true;
    const gathered = await gatherLive(run, this.#live, this.#tuning, async (segment, blocks) => {
      // Blocks that are all cached need no read, which would otherwise be where others get a turn.
      await nextTurn(segment.file.context.platform.clock);
      const held = blocks.map((block) => block.records);
      const loaded = await this.#readCold(
        segment,
        blocks.filter((block) => block.records === undefined),
      ).catch((error: unknown) => {
        if (!(error instanceof FileAccessError)) throw error;
      });
      return blocks.map((block, index) => held[index] ?? loaded?.get(block));
    });
    if (gathered !== undefined && this.#owner.compresses?.())
      await packBlocks(gathered, this.#files!.context.platform.compression);
    return gathered;
  }

  #replace(run: readonly Segment[], blocks: readonly Block[]): void {
    const replacement = blocks.length === 0 ? [] : [this.#newSegment()];
    replacement[0]?.append(blocks, this.#live, this.#cache);
    this.#segments.splice(this.#segments.indexOf(run[0]!), run.length, ...replacement);
    this.#obsolete.push(...run);
    this.#recent = undefined;
    for (const block of run.flatMap((segment) => segment.blocks)) {
      block.liveBytes = 0;
      this.#cache.drop(block);
    }
  }

  /** `slots` says, for each block, which of the reading's messages are in it. */
  async #readInto(reading: Reading, segment: Segment, slots: Map<Block, number[]>): Promise<void> {
    const { sequences, messages } = reading;
    const files = this.#files!;
    // A delivery that needs no ack removes its message, and has to be sent it all the same.
    const isOwed = [...slots.values()].some((held) => held.some((slot) => !this.#live.has(sequences[slot]!)));
    const release = files.pin(segment.file);
    try {
      while (slots.size > 0) {
        try {
          for (const [block, loaded] of await this.#readCold(segment, [...slots.keys()])) {
            if (loaded === undefined) continue;
            this.#cache.add(block, loaded);
            for (const slot of slots.get(block)!)
              messages[slot] = block.find(loaded, sequences[slot]!, this.#row);
          }
          return;
        } catch (error) {
          if (!(error instanceof FileAccessError)) throw error;
          reading.onUnreadable?.(error);
        }
        if (!(await files.context.faults.sleep(REREAD_MS)) || files.closed) return;
        if (!isOwed) await this.#dropMoved(reading, slots);
      }
    } finally {
      release();
    }
  }

  /** Stops waiting for blocks whose messages have been removed, or rewritten elsewhere. */
  async #dropMoved(
    { sequences, messages, onUnreadable }: Reading,
    slots: Map<Block, number[]>,
  ): Promise<void> {
    for (const [block, held] of slots) {
      const wanted = held.filter((slot) => this.#live.has(sequences[slot]!));
      if (wanted.length > 0 && block.liveBytes > 0) continue;
      slots.delete(block);
      const found = await this.read(
        wanted.map((slot) => sequences[slot]!),
        onUnreadable,
      );
      for (const [at, slot] of wanted.entries()) messages[slot] = found[at];
    }
  }

  /** Undefined for each block that is damaged. It rejects if one cannot be read. */
  async #readCold(segment: Segment, blocks: readonly Block[]): Promise<Map<Block, Buffer | undefined>> {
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
    for (const block of blocks) loaded.set(block, (await this.#readCold(segment, [block])).get(block));
    return loaded;
  }

  #watch(segment: Segment, block: Block, error: FileAccessError): void {
    const files = this.#files!;
    const what = `${error.path}, where it holds messages ${block.first} to ${block.last} of ${this.#owner.title},`;
    files.context.faults.watch(error, what, async () => {
      if (block.liveBytes > 0 && !files.closed) await segment.read([block]);
    });
  }

  #noteDamage(segment: Segment, block: Block): void {
    if (block.liveBytes === 0 || this.#files!.closed) return;
    segment.file.damaged = segment.changed = this.#hasGarbage = true;
    this.onDamage([block.first, block.last], segment.file.path);
  }
}
