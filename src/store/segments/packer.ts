// Compression. A block is compressed before it is given its place in a file, and each frame says whether it is,
// so a segment may hold both kinds and the setting may change at any time.
import type { Compression } from "../../platform/compression.js";
import type { AppendFile } from "../append-file.js";
import type { StoreContext } from "../context.js";
import type { Block } from "./block.js";
import { BLOCK_FRAME, PACKED_FRAME } from "./segment-index.js";
import type { Tail } from "./tail.js";

/** The tail may grow to this many times its usual size before the stream waits for its compression. */
const BACKLOG_FACTOR = 2;

/** The records in a frame of a segment; undefined if it is not a block's. */
export function recordsIn(body: Buffer, { context, path }: AppendFile): Buffer | Promise<Buffer> | undefined {
  // The frame's checksum is right, so a failure to inflate it is the machine's and not damage.
  if (body[0] === PACKED_FRAME)
    return context.faults.attempt(path, () => context.platform.compression.inflate(body.subarray(1)));
  return body[0] === BLOCK_FRAME ? body.subarray(1) : undefined;
}

/** A block is left as it is if it would not shrink, if memory runs out, or if it changes or is written meanwhile. */
export async function pack(blocks: readonly Block[], compression: Compression): Promise<void> {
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
  #packing: Promise<void> | undefined;
  #draining = false;

  constructor(
    private readonly context: StoreContext,
    private readonly tail: Tail,
    /** The blocks through this sequence are ready to be written. */
    private readonly onPacked: (through: number) => void,
  ) {}

  /** What the stream should wait for before it takes more messages, which would otherwise be written as they are. */
  get backlog(): Promise<void> | undefined {
    if (this.#packing === undefined) return undefined;
    const { tuning, platform } = this.context;
    if (!this.#draining && this.tail.liveBytes < BACKLOG_FACTOR * tuning.unwrittenBytes) return undefined;
    // Deferred, so that a checkpoint which waits for the same work is frozen first.
    return this.#packing.then(() => new Promise((resolve) => platform.clock.defer(resolve)));
  }

  start(): void {
    if (this.#packing !== undefined) return;
    const blocks = this.tail.closeBlocks();
    const through = blocks.at(-1)?.last;
    if (through === undefined) return;
    this.#packing = pack(blocks, this.context.platform.compression)
      .then(() => {
        this.#packing = undefined;
        this.onPacked(through);
      })
      .catch(this.context.halt);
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
