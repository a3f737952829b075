import { type Range, appendRange } from "../../support/ranges.js";
import { readFrame, scanFrames } from "../format.js";
import { Block, covering } from "./block.js";
import type { LiveMessages } from "./live-messages.js";
import { recordsIn } from "./packer.js";
import { forEachRecord } from "./record.js";
import { type Visit, decodeIndex } from "./segment-index.js";
import type { Segment, SegmentRecord } from "./segment.js";

/** Checks the file, and gives the bodies of its index frames; undefined if they cannot be relied on. */
export async function readIndex({ file }: Segment, record: SegmentRecord): Promise<Buffer[] | undefined> {
  file.damaged = record.damaged;
  await file.verify();
  if (file.damaged) return undefined;
  const bodies = (await file.read(record.index)).map((bytes) => readFrame(file.salt, bytes, 0));
  return bodies.every((body) => body !== undefined) ? bodies : undefined;
}

/** Adds the segment's messages to the index. Gives those that the checkpoint names and the file has lost. */
export async function loadSegment(
  segment: Segment,
  record: SegmentRecord,
  index: readonly Buffer[] | undefined,
  live: LiveMessages,
): Promise<Range[]> {
  const lost: Range[] = [];
  const expected = record.live.values();
  let range = expected.next().value;
  let next = range?.[0] ?? Infinity;

  const passTo = (sequence: number): void => {
    while (range !== undefined && next < sequence) {
      if (next <= range[1]) appendRange(lost, next, Math.min(range[1], sequence - 1));
      if (sequence <= range[1]) next = sequence;
      else {
        range = expected.next().value;
        next = range?.[0] ?? Infinity;
      }
    }
  };
  const visit: Visit = (row, block, subjectId) => {
    passTo(row.sequence);
    if (row.sequence !== next || next > range![1]) return subjectId;
    next++;
    block.liveBytes += row.recordBytes;
    segment.liveBytes += row.recordBytes;
    return live.add(row, subjectId);
  };

  segment.savedBytes = record.savedBytes;
  if (index === undefined) await readBlocks(segment, visit);
  else await takeIndex(segment, record, index, live, visit);
  passTo(Infinity);
  segment.lowest = segment.blocks[0]?.first ?? 0;
  segment.floor = record.live[0]?.[0] ?? 0;
  const straddling = covering(segment.blocks, segment.floor);
  if (straddling !== undefined) straddling.first = segment.floor;
  return lost;
}

async function takeIndex(
  segment: Segment,
  record: SegmentRecord,
  bodies: readonly Buffer[],
  live: LiveMessages,
  visit: Visit,
): Promise<void> {
  const { file, blocks } = segment;
  for (const [part, body] of bodies.entries()) {
    // Other streams are served meanwhile, and the reading of the next segment goes on.
    if (part > 0) await new Promise<void>((resolve) => file.context.platform.clock.defer(resolve));
    const firstBlock = blocks.length;
    decodeIndex(body, blocks, live, visit);
    const blockBytes = blocks.slice(firstBlock).reduce((sum, block) => sum + block.extent!.length, 0);
    segment.index.push({ ...record.index[part]!, firstBlock, blockBytes });
  }
}

/** Without its index, every block that is whole still says what it holds. */
async function readBlocks(segment: Segment, visit: Visit): Promise<void> {
  const { file, blocks } = segment;
  file.damaged = segment.changed = true;
  const [bytes] = await file.read([{ position: 0, length: file.length }]);
  for (const { offset, end, body } of scanFrames(file.salt, bytes!)) {
    const records = await recordsIn(body, file.context.platform.compression);
    if (records === undefined) continue;
    const block = new Block(records.readDoubleLE(0), 0);
    block.extent = { position: offset, length: end - offset };
    blocks.push(block);
    forEachRecord(records, (row) => {
      block.last = row.sequence;
      visit(row, block, 0);
    });
  }
}
