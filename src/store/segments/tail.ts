import type { Compression } from "../../platform/compression.js";
import { ByteWriter } from "../../support/bytes.js";
import type { StoreContext } from "../context.js";
import { Block, covering } from "./block.js";
import type { LiveMessages, Row } from "./record.js";

/** A quiet stream's block starts this small, and doubles. */
const FIRST_CAPACITY_BYTES = 256;

/** Blocks that are only in memory: a stream's newest, or all that a memory stream has. */
export class Tail {
  liveBytes = 0;

  readonly #live: LiveMessages;
  readonly #blockBytes: number;
  /** Of the blocks' records, those of removed messages included. */
  #recordBytes = 0;
  #blocks: Block[] = [];
  #open: { readonly block: Block; readonly writer: ByteWriter } | undefined;
  #emptied = 0;
  readonly #thinned = new Set<Block>();

  constructor(live: LiveMessages, blockBytes: number) {
    this.#live = live;
    this.#blockBytes = blockBytes;
  }

  append(row: Row): void {
    const { recordBytes } = row;
    let open = this.#open;
    if (open === undefined || open.writer.length + recordBytes > this.#blockBytes) {
      // Large messages are usually all of a size, and this many of them fill the buffer exactly.
      const fullCapacity = recordBytes * Math.max(1, Math.floor(this.#blockBytes / recordBytes));
      const capacity = recordBytes * 8 > this.#blockBytes ? fullCapacity : this.#blockBytes;
      const writer = new ByteWriter(
        open === undefined ? Math.max(recordBytes, FIRST_CAPACITY_BYTES) : capacity,
      );
      this.#close();
      open = this.#open = { block: new Block(row.sequence, row.sequence), writer };
      this.#blocks.push(open.block);
    }
    row.writeRecord(open.writer);
    open.block.last = row.sequence;
    open.block.liveBytes += recordBytes;
    this.liveBytes += recordBytes;
    this.#recordBytes += recordBytes;
  }

  /** A block's buffer is seldom quite full, and it has objects and landmarks of its own. */
  get memoryBytes(): number {
    return Math.ceil(this.#recordBytes * 1.1);
  }

  get blocks(): readonly Block[] {
    return this.#blocks;
  }

  find(sequence: number): Block | undefined {
    return covering(this.#blocks, sequence);
  }

  recordsOf(block: Block): Buffer | undefined {
    return block === this.#open?.block ? this.#open.writer.view() : block.records;
  }

  /** A message of the block is gone. Its bytes stay readable until `reclaim`. */
  release(block: Block, recordBytes: number): void {
    block.liveBytes -= recordBytes;
    this.liveBytes -= recordBytes;
    this.#noteIfThin(block);
  }

  releaseAll(): void {
    for (const block of this.#blocks) if (block.liveBytes > 0) this.release(block, block.liveBytes);
  }

  reclaim(): void {
    if (this.#open?.block.liveBytes === 0) this.#close();
    if (this.#thinned.size === 0) return;
    for (const block of this.#thinned) {
      if (block.liveBytes > 0) this.#shrink(block);
      else {
        this.#recordBytes -= block.records!.length;
        block.records = undefined;
        this.#emptied++;
      }
    }
    this.#thinned.clear();
    if (this.#emptied * 2 <= this.#blocks.length) return;
    this.#blocks = this.#blocks.filter((block) => block.liveBytes > 0);
    this.#emptied = 0;
  }

  /** Gives the blocks that still hold a message. Later messages go in others. */
  closeBlocks(): Block[] {
    this.#close();
    this.reclaim();
    return this.#blocks.filter((block) => block.liveBytes > 0);
  }

  /** Hands over the blocks that still hold a message: all, or those that were closed when `through` was the last. */
  take(through = Infinity): Block[] {
    if (through === Infinity) this.#close();
    this.reclaim();
    const held = this.#blocks.filter((block) => block.liveBytes > 0);
    const taken = held.filter((block) => block.last <= through);
    this.#blocks = held.slice(taken.length);
    this.#emptied = 0;
    for (const block of taken) {
      this.liveBytes -= block.liveBytes;
      this.#recordBytes -= block.records!.length;
    }
    return taken;
  }

  /** Drops the bytes of every message that is gone. */
  shrinkAll(): void {
    for (const block of this.closeBlocks()) if (block.liveBytes < block.records!.length) this.#shrink(block);
  }

  #shrink(block: Block): void {
    this.#recordBytes -= block.records!.length - block.liveBytes;
    block.shrink(block.records!, this.#live);
  }

  #close(): void {
    if (this.#open === undefined) return;
    const { block, writer } = this.#open;
    this.#open = undefined;
    block.records = writer.view();
    this.#noteIfThin(block);
  }

  #noteIfThin(block: Block): void {
    if (block.records !== undefined && block.liveBytes * 3 < block.records.length) this.#thinned.add(block);
  }
}

// Compression. A block is compressed before it is given its place in a file, and each frame says whether it is,
// so a segment may hold both kinds and the setting may change at any time.

/** The tail may grow to this many times its usual size before the stream waits for its compression. */
const BACKLOG_FACTOR = 2;

/** A block is left as it is if it would not shrink, if memory runs out, or if it changes or is written meanwhile. */
export async function packBlocks(blocks: readonly Block[], compression: Compression): Promise<void> {
  for (const block of blocks) {
    const { records } = block;
    if (records === undefined || block.packed !== undefined || block.extent !== undefined) continue;
    const packed = await compression.deflate(records).catch(() => records);
    if (block.records === records && block.extent === undefined && packed.length < records.length)
      block.packed = packed;
  }
}

/** Compresses a stream's tail in the background, ahead of its being written. */
export class Packer {
  readonly #context: StoreContext;
  readonly #tail: Tail;
  readonly #onPacked: (through: number) => void;
  #packing: Promise<void> | undefined;
  #draining = false;

  constructor(
    context: StoreContext,
    tail: Tail,
    /** The blocks through this sequence are ready to be written. */
    onPacked: (through: number) => void,
  ) {
    this.#context = context;
    this.#tail = tail;
    this.#onPacked = onPacked;
  }

  /** What the stream should wait for before it takes more messages, which would otherwise be written as they are. */
  get backlog(): Promise<void> | undefined {
    if (this.#packing === undefined) return undefined;
    const { tuning, platform } = this.#context;
    if (!this.#draining && this.#tail.liveBytes < BACKLOG_FACTOR * tuning.unwrittenBytes) return undefined;
    // Deferred, so that a checkpoint which waits for the same work is frozen first.
    return this.#packing.then(() => new Promise((resolve) => platform.clock.defer(resolve)));
  }

  start(): void {
    if (this.#packing !== undefined) return;
    const blocks = this.#tail.closeBlocks();
    const through = blocks.at(-1)?.last;
    if (through === undefined) return;
    this.#packing = packBlocks(blocks, this.#context.platform.compression)
      .then(() => {
        this.#packing = undefined;
        this.#onPacked(through);
      })
      .catch(this.#context.halt);
  }

  /** Resolves once the whole tail is compressed. */
  async drain(): Promise<void> {
    this.#draining = true;
    await this.#packing;
    this.start();
    await this.#packing;
    this.#draining = false;
  }
}
