import { nextTurn } from "../../platform/clock.js";
import { type Range, appendRange } from "../../support/ranges.js";
import { forEachLimited } from "../../support/serial.js";
import { AppendFile } from "../append-file.js";
import type { NamedFile } from "../checkpoint-files.js";
import type { StoreContext } from "../context.js";
import type { GroupFiles } from "../group-files.js";
import { Block, covering } from "./block.js";
import { type LiveMessages, forEachRecord } from "./record.js";
import {
  Segment,
  type SegmentRecord,
  type Visit,
  decodeIndex,
  decodeSegmentRecord,
  recordsIn,
} from "./segment.js";

/** Each takes several trips to the disk, which would otherwise set the pace. */
const SEGMENTS_READ_TOGETHER = 4;

/** Fills the index from a checkpoint's segments. Gives them in order, and the messages that they have lost. */
export async function loadSegments(
  files: GroupFiles,
  records: ReadonlyMap<string, Buffer>,
  live: LiveMessages,
): Promise<{ segments: Segment[]; lost: Range[] }> {
  const saved = files
    .saved("segment", records)
    .map(({ file, record }) => ({ segment: new Segment(file), record: decodeSegmentRecord(record) }))
    .sort((a, b) => (a.record.live[0]?.[0] ?? 0) - (b.record.live[0]?.[0] ?? 0));
  const lost: Range[] = [];
  for (let from = 0; from < saved.length; from += SEGMENTS_READ_TOGETHER) {
    const batch = saved.slice(from, from + SEGMENTS_READ_TOGETHER);
    const indexes = new Map<Segment, Buffer[] | undefined>();
    await forEachLimited(
      batch,
      batch.length,
      async ({ segment, record }) => void indexes.set(segment, await readIndex(segment, record)),
    );
    for (const { segment, record } of batch)
      for (const [first, last] of await loadSegment(segment, record, indexes.get(segment), live))
        appendRange(lost, first, last);
  }
  return { segments: saved.map(({ segment }) => segment), lost };
}

/** Checks the file, and gives the bodies of its index frames; undefined if they cannot be relied on. */
async function readIndex({ file }: Segment, record: SegmentRecord): Promise<Buffer[] | undefined> {
  file.damaged = record.damaged;
  await file.verify();
  if (file.damaged) return undefined;
  const whole = await file.read(record.index);
  const bodies = record.index.map((extent) => whole.get(extent));
  return bodies.every((body) => body !== undefined) ? bodies : undefined;
}

/** Adds the segment's messages to `live`, if given. Gives those that the checkpoint names and the file has lost. */
async function loadSegment(
  segment: Segment,
  record: SegmentRecord,
  index: readonly Buffer[] | undefined,
  live: LiveMessages | undefined,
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
    return live?.add(row, subjectId) ?? 0;
  };

  segment.savedBytes = record.savedBytes;
  if (index === undefined || live === undefined) await readBlocks(segment, visit);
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
    // Other streams are served meanwhile.
    if (part > 0) await nextTurn(file.context.platform.clock);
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
  for (const { offset, end, body } of await file.scan()) {
    const records = await recordsIn(body, file);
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

/** The messages that the checkpoint says are in the segment, and that no whole block of it holds. */
export function lostFrom(context: StoreContext, group: number, file: NamedFile): Promise<Range[]> {
  const segment = new Segment(new AppendFile(context, group, "segment", file.salt, file.length));
  return loadSegment(segment, decodeSegmentRecord(file.record), undefined, undefined);
}
