import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { type ForEachRange, type Range, readRanges, writeRanges } from "../../support/ranges.js";
import type { AppendFile } from "../append-file.js";
import { type Extent, FRAME_HEADER_BYTES } from "../frames.js";
import { Block, type BlockCache } from "./block.js";
import { type LiveMessages, Row } from "./record.js";

/** The first byte of a frame in a segment. */
const BLOCK_FRAME = 1;
const INDEX_FRAME = 2;
/** A block, compressed. */
export const PACKED_FRAME = 3;
const BLOCK_TAG = Buffer.from([BLOCK_FRAME]);
const PACKED_TAG = Buffer.from([PACKED_FRAME]);

/** An index frame, and the blocks it covers. */
interface IndexPart extends Extent {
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
  append(blocks: readonly Block[], live: LiveMessages, cache: BlockCache): void {
    const { tuning } = this.file.context;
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

  encodeRecord(live: LiveMessages): Buffer {
    const { length, damaged } = this.file;
    const record = { length, savedBytes: this.savedBytes, damaged, index: this.index };
    return encodeRecordOf(record, (visit) => live.forEachRange(this.first, this.last, visit));
  }
}

export function encodeSegmentRecord(record: SegmentRecord): Buffer {
  return encodeRecordOf(record, (visit) => record.live.forEach(([first, last]) => visit(first, last)));
}

function encodeRecordOf(record: Omit<SegmentRecord, "live">, live: ForEachRange): Buffer {
  const writer = new ByteWriter().count(record.length).count(record.savedBytes).byte(Number(record.damaged));
  writer.count(record.index.length);
  for (const { position, length } of record.index) writer.count(position).count(length);
  writeRanges(writer, live);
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

/** The records in a frame of a segment; undefined if it is not a block's. */
export function recordsIn(body: Buffer, { context, path }: AppendFile): Buffer | Promise<Buffer> | undefined {
  // The frame's checksum is right, so a failure to inflate it is the machine's and not damage.
  if (body[0] === PACKED_FRAME)
    return context.faults.attempt(path, () => context.platform.compression.inflate(body.subarray(1)));
  return body[0] === BLOCK_FRAME ? body.subarray(1) : undefined;
}

// An index frame describes a run of a segment's blocks and the messages that were live in them when it was
// written, so that a start reads no payloads. It lists the blocks, then each subject once, then the messages.

/** Takes a message, its block, and its subject's id or 0. Gives that id, or 0 if it is still unknown. */
export type Visit = (row: Row, block: Block, subjectId: number) => number;

function encodeIndex(blocks: readonly Block[], live: LiveMessages): Buffer[] {
  const head = new ByteWriter().byte(INDEX_FRAME).count(blocks.length);
  for (const { first, last, extent } of blocks) {
    head.count(first).count(last - first);
    head.count(extent!.position).count(extent!.length);
  }

  const [subjects, messages] = [new ByteWriter(), new ByteWriter(1024 * blocks.length)];
  const numbers = new Map<number, number>();
  let [sequence, seconds, nanoseconds, lastId, number] = [0, 0, 0, 0, 0];
  live.describe(blocks[0]!.first, blocks.at(-1)!.last, (row, subjectId) => {
    if (subjectId !== lastId) number = numbers.get((lastId = subjectId)) ?? numbers.size;
    if (number === numbers.size) {
      numbers.set(subjectId, number);
      subjects.bytes(row.bytes, row.subjectStart, row.subjectEnd);
    }
    // Time goes back only in messages from another server. An odd step says that it has, and 0 that only the
    // nanoseconds have moved on.
    const goesBack = (row.seconds - seconds || row.nanoseconds - nanoseconds) < 0;
    const step = 2 * Math.abs(row.seconds - seconds) + Number(goesBack);
    messages.count(row.sequence - sequence).count(step);
    messages.count(step === 0 ? row.nanoseconds - nanoseconds : row.nanoseconds);
    ({ sequence, seconds, nanoseconds } = row);
    messages.count(number).count(row.headerBytes).count(row.payloadBytes);
  });
  return [head.count(numbers.size).view(), subjects.view(), messages.view()];
}

/** Adds the frame's blocks to `blocks`, and visits each of its messages. */
export function decodeIndex(body: Buffer, blocks: Block[], live: LiveMessages, visit: Visit): void {
  const reader = new ByteReader(body, 1);
  let at = blocks.length;
  for (let left = reader.count(); left > 0; left--) {
    const first = reader.count();
    const block = new Block(first, first + reader.count());
    block.extent = { position: reader.count(), length: reader.count() };
    blocks.push(block);
  }

  const bounds = new Uint32Array(2 * reader.count());
  for (let bound = 0; bound < bounds.length; bound += 2) {
    bounds[bound] = reader.skip(reader.count());
    bounds[bound + 1] = reader.at;
  }
  const subjectIds = live.findSubjects(body, bounds);

  const row = new Row();
  row.bytes = body;
  while (!reader.done) {
    row.sequence += reader.count();
    const step = reader.count();
    row.seconds += step % 2 === 0 ? step / 2 : (1 - step) / 2;
    row.nanoseconds = (step === 0 ? row.nanoseconds : 0) + reader.count();
    const subject = reader.count();
    row.subjectStart = bounds[2 * subject]!;
    row.subjectBytes = bounds[2 * subject + 1]! - row.subjectStart;
    row.headerBytes = reader.count();
    row.payloadBytes = reader.count();
    while (blocks[at]!.last < row.sequence) at++;
    subjectIds[subject] = visit(row, blocks[at]!, subjectIds[subject]!);
  }
}
