import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { type Range, RangeWriter, readRanges } from "../../support/ranges.js";
import type { AppendFile } from "../append-file.js";
import { type Extent, FRAME_HEADER_BYTES, readFrame } from "../frames.js";
import type { StoreTuning } from "../tuning.js";
import type { Block, BlockCache } from "./block.js";
import type { LiveMessages } from "./live-messages.js";
import { recordsIn } from "./packer.js";
import { BLOCK_FRAME, PACKED_FRAME, encodeIndex } from "./segment-index.js";

export const SEGMENT_KEY_PREFIX = "segment/";

const BLOCK_TAG = Buffer.from([BLOCK_FRAME]);
const PACKED_TAG = Buffer.from([PACKED_FRAME]);

/** An index frame, and the blocks it covers. */
export interface IndexPart extends Extent {
  readonly firstBlock: number;
  readonly blockBytes: number;
}

/** What a checkpoint holds for a segment. */
export interface SegmentRecord {
  readonly length: number;
  readonly savedBytes: number;
  readonly damaged: boolean;
  readonly index: readonly Extent[];
  readonly live: readonly Range[];
}

/** A file of blocks with ascending sequences, and the index frames that describe them. */
export class Segment {
  readonly blocks: Block[] = [];
  readonly index: IndexPart[] = [];
  liveBytes = 0;
  /** By compression. */
  savedBytes = 0;
  /** The first sequence in the file, whether or not it is the segment's own. */
  lowest = 0;
  /** It is being rewritten, and must not grow. */
  sealed = false;
  /** Messages below this are not its own, though a file fetched from another replica may hold copies of them. */
  floor = 0;
  /** It is to be rewritten without its removed messages, however few they are. */
  sweeping = false;
  /** Since the last checkpoint was frozen. */
  changed = false;
  /** The bytes of records, as written, in the blocks that have been summed so far. */
  #writtenBytes = 0;
  #summedBlocks = 0;

  constructor(readonly file: AppendFile) {}

  get key(): string {
    return SEGMENT_KEY_PREFIX + this.file.salt.toString("hex");
  }

  get first(): number {
    return Math.max(this.floor, this.blocks[0]!.first);
  }

  get last(): number {
    return this.blocks.at(-1)!.last;
  }

  /** The length that the file would have uncompressed, which is what `liveBytes` compares with. */
  get size(): number {
    return this.file.length + this.savedBytes;
  }

  /** Whether rewriting it would give back at least twice what it would write. */
  get thin(): boolean {
    return this.liveBytes * 3 < this.size;
  }

  /** Whether the file may hold the bytes of any message that is gone. */
  get hasRemoved(): boolean {
    return this.file.damaged || this.removedBytes > 0;
  }

  /** What the messages that are gone take in it, uncompressed. */
  get removedBytes(): number {
    for (; this.#summedBlocks < this.blocks.length; this.#summedBlocks++)
      this.#writtenBytes +=
        this.blocks[this.#summedBlocks]!.extent!.length - FRAME_HEADER_BYTES - BLOCK_TAG.length;
    return this.#writtenBytes + this.savedBytes - this.liveBytes;
  }

  /** Takes blocks that are in memory. They stay there at least until they are written. */
  append(blocks: readonly Block[], live: LiveMessages, cache: BlockCache, tuning: StoreTuning): void {
    const start = this.file.length;
    let firstBlock = this.blocks.length;
    for (const block of blocks) {
      const records = block.records!;
      const { packed } = block;
      const body = packed === undefined ? [BLOCK_TAG, records] : [PACKED_TAG, packed];
      block.extent = this.file.append(body, () => cache.add(block, records));
      block.packed = undefined;
      this.savedBytes += records.length - (packed ?? records).length;
      this.lowest ||= block.first;
      this.blocks.push(block);
      this.liveBytes += block.liveBytes;
    }

    // A slow stream adds a little at every checkpoint. Covering small parts again with the new one keeps
    // their number, and so the reads at a start, logarithmic.
    let blockBytes = this.file.length - start;
    for (let part = this.index.at(-1); part !== undefined; part = this.index.at(-1)) {
      if (part.blockBytes > 2 * blockBytes || part.blockBytes + blockBytes > tuning.unwrittenBytes) break;
      firstBlock = part.firstBlock;
      blockBytes += part.blockBytes;
      this.index.pop();
    }
    const extent = this.file.append(encodeIndex(this.blocks.slice(firstBlock), live));
    this.index.push({ ...extent, firstBlock, blockBytes });
    this.changed = true;
  }

  /** The records of each block, from the disk; undefined where they are damaged. Neighbours share a read. */
  async read(blocks: readonly Block[]): Promise<Map<Block, Buffer | undefined>> {
    const runs: { position: number; length: number; blocks: Block[] }[] = [];
    for (const block of blocks.toSorted((a, b) => a.first - b.first)) {
      const { position, length } = block.extent!;
      const run = runs.at(-1);
      if (run !== undefined && run.position + run.length === position) {
        run.length += length;
        run.blocks.push(block);
      } else runs.push({ position, length, blocks: [block] });
    }

    const contents = await this.file.read(runs);
    const records = new Map<Block, Buffer | undefined>();
    for (const [index, run] of runs.entries()) {
      for (const block of run.blocks) {
        const body = readFrame(this.file.salt, contents[index]!, block.extent!.position - run.position);
        const found = body && recordsIn(body, this.file);
        records.set(block, found instanceof Promise ? await found : found);
      }
    }
    return records;
  }

  encodeRecord(live: LiveMessages): Buffer {
    const { length, damaged } = this.file;
    const ranges = new RangeWriter();
    live.forEachRange(this.first, this.last, (first, last) => ranges.add(first, last));
    return encodeRecordOf({ length, savedBytes: this.savedBytes, damaged, index: this.index }, ranges);
  }
}

export function encodeSegmentRecord(record: SegmentRecord): Buffer {
  return encodeRecordOf(record, RangeWriter.of(record.live));
}

function encodeRecordOf(record: Omit<SegmentRecord, "live">, live: RangeWriter): Buffer {
  const writer = new ByteWriter().count(record.length).count(record.savedBytes).byte(Number(record.damaged));
  writer.count(record.index.length);
  for (const { position, length } of record.index) writer.count(position).count(length);
  live.writeTo(writer);
  return writer.view();
}

export function decodeSegmentRecord(bytes: Buffer): SegmentRecord {
  const reader = new ByteReader(bytes);
  const length = reader.count();
  const savedBytes = reader.count();
  const damaged = reader.byte() === 1;
  const index = Array.from({ length: reader.count() }, () => ({
    position: reader.count(),
    length: reader.count(),
  }));
  return { length, savedBytes, damaged, index, live: readRanges(reader) };
}
