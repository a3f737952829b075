import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { type ForEachRange, type Range, RangesDraft, readRanges, writeRanges } from "../../support/ranges.js";
import type { AppendFile } from "../append-file.js";
import { type Extent, FRAME_HEADER_BYTES } from "../frames.js";
import type { StoreTuning } from "../tuning.js";
import { type Block, type BlockCache, covering } from "./block.js";
import { type ColdLayout, type ColdRange, readColdLayout, writeColdLayout } from "./cold-range.js";
import { encodeIndexFrame, type ForEachRow } from "./index-frame.js";
import { LENGTHS_BYTES, type LiveMessages, STAMP_BYTES } from "./record.js";

/** The first byte of a frame in a segment. An index frame has 2, and a frame of postings 4. */
const BLOCK_FRAME = 1;
/** A block, compressed. */
export const PACKED_FRAME = 3;
const BLOCK_TAG = Buffer.from([BLOCK_FRAME]);
const PACKED_TAG = Buffer.from([PACKED_FRAME]);

/** An index frame, and the blocks it covers. */
interface IndexPart extends Extent {
  readonly firstBlock: number;
  readonly blockBytes: number;
  /** About how many messages it describes. */
  readonly rowCount: number;
}

/** What a checkpoint holds for a segment. */
export interface SegmentRecord {
  readonly length: number;
  readonly savedBytes: number;
  readonly damaged: boolean;
  readonly index: readonly Extent[];
  readonly live: readonly Range[];
  /** From format 2. Catch-up may take messages out of `live`, and `liveBytes` is right only while it has `liveCount`. */
  readonly cold?: { readonly layout: ColdLayout; readonly liveCount: number; readonly liveBytes: number };
}

/** A file of blocks with ascending sequences, and the index frames that describe them. */
export class Segment {
  /** Both are empty once it is cold. */
  blocks: Block[] = [];
  index: IndexPart[] = [];
  cold: ColdRange | undefined = undefined;
  /** It was found too sparse to become cold, or damaged. */
  staysHot = false;
  /** A compaction has put its messages in another. */
  isReplaced = false;
  liveBytes = 0;
  /** By compression. */
  savedBytes = 0;
  /** The first sequence in the file, whether or not it is the segment's own. */
  lowest = 0;
  /** It is being rewritten, or has postings, and must not grow. */
  sealed = false;
  /** Messages below this are not its own, though a file fetched from another replica may hold copies of them. */
  floor = 0;
  /** It is to be rewritten without its removed messages, however few they are. */
  sweeping = false;
  /** Since the last checkpoint was frozen. */
  changed = false;
  /** Its live ranges, from just before a checkpoint until that is frozen. It has to hear of each removal. */
  draft: RangesDraft | undefined = undefined;
  /** The bytes of records, as written, in the blocks that have been summed so far. */
  #writtenBytes = 0;
  #summedBlocks = 0;

  constructor(readonly file: AppendFile) {}

  get first(): number {
    return Math.max(this.floor, this.lowest);
  }

  get last(): number {
    return this.cold === undefined ? this.blocks.at(-1)!.last : this.cold.live.end;
  }

  /** The length that the file would have uncompressed and without postings, which is what `liveBytes` compares with. */
  get size(): number {
    return (this.cold?.layout.postings[0] ?? this.file.length) + this.savedBytes;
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
    return this.writtenBytes + this.savedBytes - this.liveBytes;
  }

  /** The bytes of records in its blocks, as written. */
  get writtenBytes(): number {
    for (; this.#summedBlocks < this.blocks.length; this.#summedBlocks++)
      this.#writtenBytes +=
        this.blocks[this.#summedBlocks]!.extent!.length - FRAME_HEADER_BYTES - BLOCK_TAG.length;
    return this.cold?.layout.writtenBytes ?? this.#writtenBytes;
  }

  /** Whether any message that exists is to be read from this block of it. */
  holdsLive({ first, last, liveBytes }: Block): boolean {
    if (this.cold === undefined) return liveBytes > 0;
    const next = this.cold.live.next(first);
    return next !== 0 && next <= last;
  }

  /** The block of one of its messages. A cold segment knows that only while the page of its index is in memory. */
  knownBlockOf(sequence: number): Block | undefined {
    return this.cold === undefined ? covering(this.blocks, sequence) : this.cold.knownBlockOf(sequence);
  }

  /** Caches records that have been read, unless nothing could find their block again. */
  keep(block: Block, records: Buffer, cache: BlockCache): void {
    if (this.knownBlockOf(block.last) === block) cache.add(block, records);
  }

  dropCached(cache: BlockCache): void {
    for (const block of this.blocks) cache.drop(block);
    this.cold?.dropCached();
  }

  /** In order. It rejects if the index of a cold segment cannot be read. */
  async allBlocks(): Promise<readonly Block[]> {
    const { cold } = this;
    if (cold === undefined) return this.blocks;
    const blocks: Block[] = [];
    for (const place of cold.indexFrames.keys()) blocks.push(...(await cold.readFrame(place)).blocks);
    return blocks;
  }

  /** Takes blocks that are in memory. They stay there at least until they are written. */
  append(blocks: readonly Block[], live: LiveMessages, cache: Pick<BlockCache, "add">): void {
    const { tuning } = this.file.context;
    for (const run of inFrames(blocks, tuning)) {
      let firstBlock = this.blocks.length;
      let rowCount = run.reduce((sum, block) => sum + rowsIn(block), 0);
      let blockBytes = this.#appendBlocks(run, cache);
      // A slow stream adds a little at every checkpoint. Covering small parts again with the new one keeps
      // their number, and so the reads at a start, logarithmic.
      for (let part = this.index.at(-1); part !== undefined; part = this.index.at(-1)) {
        if (part.blockBytes > 2 * blockBytes || part.blockBytes + blockBytes > tuning.unwrittenBytes) break;
        if (part.rowCount + rowCount > tuning.indexFrameRows) break;
        firstBlock = part.firstBlock;
        rowCount += part.rowCount;
        blockBytes += part.blockBytes;
        this.index.pop();
      }
      const { first } = this.blocks[firstBlock]!;
      this.#appendIndex({ firstBlock, blockBytes, rowCount }, (visit) =>
        live.describe(first, this.last, visit),
      );
    }
  }

  /** As `append`, for one frame's worth of blocks whose rows are not in memory. */
  appendDescribed(blocks: readonly Block[], cache: BlockCache, forEachRow: ForEachRow): void {
    const firstBlock = this.blocks.length;
    this.#appendIndex(
      { firstBlock, blockBytes: this.#appendBlocks(blocks, cache), rowCount: Infinity },
      forEachRow,
    );
  }

  /** The range has all of its messages. */
  becomeCold(range: ColdRange, cache: BlockCache): void {
    this.dropCached(cache);
    this.cold = range;
    this.sealed = true;
    this.blocks = [];
    this.index = [];
  }

  /** The records of each block, from the disk; undefined where they are damaged. */
  async read(blocks: readonly Block[]): Promise<Map<Block, Buffer | undefined>> {
    const bodies = await this.file.read(blocks.map((block) => block.extent!));
    const records = new Map<Block, Buffer | undefined>();
    for (const block of blocks) {
      const body = bodies.get(block.extent!);
      const found = body && recordsIn(body, this.file);
      records.set(block, found instanceof Promise ? await found : found);
    }
    return records;
  }

  /** Does most of the work of the next `encodeRecord`. */
  draftRecord(live: LiveMessages): void {
    const { rangesPerDraftPart } = this.file.context.tuning;
    this.draft = new RangesDraft(rangesOf(live, this.first, this.last), rangesPerDraftPart);
  }

  encodeRecord(live: LiveMessages): Buffer {
    const { cold: range, savedBytes, liveBytes } = this;
    const { length, damaged } = this.file;
    const cold = range && { layout: range.layout, liveCount: range.live.count, liveBytes };
    const record = { length, savedBytes, damaged, index: range?.indexFrames ?? this.index, cold };
    const { draft } = this;
    this.draft = undefined;
    return encodeRecordOf(record, (writer) => {
      if (draft === undefined) writeRanges(writer, rangesOf(live, this.first, this.last));
      else draft.write(writer, (first, last) => rangesOf(live, first, last));
    });
  }

  /** Gives the bytes that they take in the file. */
  #appendBlocks(blocks: readonly Block[], cache: Pick<BlockCache, "add">): number {
    const start = this.file.length;
    this.draft = undefined;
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
    return this.file.length - start;
  }

  #appendIndex(part: Omit<IndexPart, keyof Extent>, forEachRow: ForEachRow): void {
    const extent = this.file.append(encodeIndexFrame(this.blocks.slice(part.firstBlock), forEachRow));
    this.index.push({ ...extent, ...part });
    this.changed = true;
  }
}

/** Splits blocks that are in memory into runs, each for one index frame, since a cold frame is read whole. */
export function* inFrames(blocks: readonly Block[], tuning: StoreTuning): Generator<Block[]> {
  for (let at = 0; at < blocks.length;) {
    const first = at;
    for (let rows = 0; at < blocks.length && rows < tuning.indexFrameRows; at++) rows += rowsIn(blocks[at]!);
    yield blocks.slice(first, at);
  }
}

/** At most, for a block that is in memory. */
function rowsIn({ first, last, liveBytes }: Block): number {
  return Math.min(last - first + 1, Math.ceil(liveBytes / (STAMP_BYTES + LENGTHS_BYTES)));
}

export function encodeSegmentRecord(record: SegmentRecord): Buffer {
  return encodeRecordOf(record, (writer) =>
    writeRanges(writer, (visit) => record.live.forEach(([first, last]) => visit(first, last))),
  );
}

function rangesOf(live: LiveMessages, first: number, last: number): ForEachRange {
  return (visit) => live.forEachRange(first, last, visit);
}

function encodeRecordOf(
  record: Omit<SegmentRecord, "live">,
  writeLive: (writer: ByteWriter) => void,
): Buffer {
  const writer = new ByteWriter().count(record.length).count(record.savedBytes).byte(Number(record.damaged));
  writer.count(record.index.length);
  for (const { position, length } of record.index) writer.count(position).count(length);
  writeLive(writer);
  const { cold } = record;
  if (cold !== undefined) writeColdLayout(writer.count(cold.liveCount).count(cold.liveBytes), cold.layout);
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
  const live = readRanges(reader);
  const cold = reader.done
    ? undefined
    : { liveCount: reader.count(), liveBytes: reader.count(), layout: readColdLayout(reader) };
  return { length, savedBytes, damaged, index, live, cold };
}

/** The records in a frame of a segment; undefined if it is not a block's. */
export function recordsIn(body: Buffer, { context, path }: AppendFile): Buffer | Promise<Buffer> | undefined {
  // The frame's checksum is right, so a failure to inflate it is the machine's and not damage.
  if (body[0] === PACKED_FRAME)
    return context.faults.attempt(path, () => context.platform.compression.inflate(body.subarray(1)));
  return body[0] === BLOCK_FRAME ? body.subarray(1) : undefined;
}
