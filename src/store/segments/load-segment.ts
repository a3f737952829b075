import { type Range, appendRange } from "../../support/ranges.js";
import { SequenceBitmap } from "../../support/sequence-bitmap.js";
import { forEachLimited } from "../../support/serial.js";
import { AppendFile } from "../append-file.js";
import type { NamedFile } from "../checkpoint-files.js";
import type { StoreContext } from "../context.js";
import type { GroupFiles } from "../group-files.js";
import { RowPace } from "../row-pace.js";
import { Block, covering } from "./block.js";
import { ColdRange, type PagedMessages, type RangeOwner } from "./cold-range.js";
import { IndexFrame } from "./index-frame.js";
import { type LiveMessages, type Row, forEachRecord } from "./record.js";
import { Segment, type SegmentRecord, decodeSegmentRecord, recordsIn } from "./segment.js";

/** Takes a message, its block, and its subject's id or 0. Gives that id, or 0 if it is still unknown. */
type Visit = (row: Row, block: Block, subjectId: number) => number;

/** Each takes several trips to the disk, which would otherwise set the pace. */
const SEGMENTS_READ_TOGETHER = 4;

/**
 * Fills the index from a checkpoint's segments. Gives them in order, and the messages that they have lost. Of a cold one
 * it checks only the header and the length. If that one is damaged, it is loaded as if it had never been cold.
 */
export async function loadSegments(
  files: GroupFiles,
  records: ReadonlyMap<string, Buffer>,
  live: PagedMessages,
  owner: RangeOwner,
): Promise<{ segments: Segment[]; lost: Range[] }> {
  const saved = files
    .saved("segment", records)
    .map(({ file, record }) => ({ segment: new Segment(file), bytes: record, first: firstLiveOf(record) }))
    .sort((a, b) => a.first - b.first);
  const lost: Range[] = [];
  for (let from = 0; from < saved.length; from += SEGMENTS_READ_TOGETHER) {
    const batch = saved
      .slice(from, from + SEGMENTS_READ_TOGETHER)
      .map(({ segment, bytes }) => ({ segment, record: decodeSegmentRecord(bytes) }));
    const indexes = new Map<Segment, Buffer[] | undefined>();
    await forEachLimited(
      batch,
      batch.length,
      async ({ segment, record }) => void indexes.set(segment, await readIndex(segment, record)),
    );
    for (const { segment, record } of batch) {
      if (record.cold !== undefined && !segment.file.damaged)
        live.attach(await loadCold(segment, record, owner));
      else
        for (const [first, last] of await loadSegment(segment, record, indexes.get(segment), live))
          appendRange(lost, first, last);
    }
  }
  return { segments: saved.map(({ segment }) => segment), lost };
}

/** The ranges of all segments together may not fit in memory as objects, so each record is decoded again in its turn. */
function firstLiveOf(record: Buffer): number {
  return decodeSegmentRecord(record).live[0]?.[0] ?? 0;
}

async function loadCold(segment: Segment, record: SegmentRecord, owner: RangeOwner): Promise<ColdRange> {
  const { layout, liveCount, liveBytes } = record.cold!;
  const live = new SequenceBitmap(record.live[0]![0], layout.lasts.at(-1)!);
  for (const [first, last] of record.live) live.append(first, last);
  const range = (segment.cold = new ColdRange(segment.file, record.index, layout, live, owner));
  segment.sealed = true;
  segment.savedBytes = record.savedBytes;
  segment.lowest = layout.lowest;
  segment.floor = live.base;
  segment.changed = live.count !== liveCount;
  if (!segment.changed) segment.liveBytes = liveBytes;
  for (let place = 0; segment.changed && place < record.index.length; place++) {
    const frame = await range.readFrame(place);
    frame.forEachRow((row) => live.has(row.sequence) && (segment.liveBytes += row.recordBytes));
  }
  return range;
}

/** Checks the file, and gives the bodies of its index frames; undefined if they cannot be relied on. */
async function readIndex({ file }: Segment, record: SegmentRecord): Promise<Buffer[] | undefined> {
  file.damaged ||= record.damaged;
  await file.verify();
  if (file.damaged || record.cold !== undefined) return undefined;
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
  const pace = new RowPace(file.context);
  for (const [part, body] of bodies.entries()) {
    // Other streams are served meanwhile.
    if (part > 0) await pace.rest(segment.index[part - 1]!.rowCount);
    const firstBlock = blocks.length;
    const frame = new IndexFrame(body);
    const ids = live.findSubjects(body, frame.bounds);
    frame.forEachRow((row, subject, block) => (ids[subject] = visit(row, block, ids[subject]!)));
    for (const block of frame.blocks) blocks.push(block);
    const blockBytes = frame.blocks.reduce((sum, block) => sum + block.extent!.length, 0);
    segment.index.push({ ...record.index[part]!, firstBlock, blockBytes, rowCount: frame.rowCountMax });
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
