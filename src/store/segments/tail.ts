import { ByteWriter } from "../../support/bytes.js";
import { Block, covering } from "./block.js";
import type { LiveMessages } from "./live-messages.js";
import type { Row } from "./record.js";

/** A quiet stream's block starts this small, and doubles. */
const FIRST_CAPACITY_BYTES = 256;

/** Blocks that are only in memory: a stream's newest, or all that a memory stream has. */
export class Tail {
  liveBytes = 0;

  /** Of the blocks' records, those of removed messages included. */
  #recordBytes = 0;
  #blocks: Block[] = [];
  #open: { readonly block: Block; readonly writer: ByteWriter } | undefined;
  #emptied = 0;
  readonly #thinned = new Set<Block>();

  constructor(
    private readonly live: LiveMessages,
    private readonly blockBytes: number,
  ) {}

  append(row: Row): void {
    const { recordBytes } = row;
    let open = this.#open;
    if (open === undefined || open.writer.length + recordBytes > this.blockBytes) {
      // Large messages are usually all of a size, and this many of them fill the buffer exactly.
      const fullCapacity = recordBytes * Math.max(1, Math.floor(this.blockBytes / recordBytes));
      const capacity = recordBytes * 8 > this.blockBytes ? fullCapacity : this.blockBytes;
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

  /** A block's buffer is seldom quite full, and has objects of its own. */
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
    block.shrink(block.records!, this.live);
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
