import type { Range } from "../../support/ranges.js";
import { unlessUnreadable } from "../errors.js";
import type { StoreTuning } from "../tuning.js";
import type { Block } from "./block.js";
import { type LiveMessages, forEachRecord } from "./record.js";
import type { Segment } from "./segment.js";
import { Tail } from "./tail.js";

/** Bounds the time that one compaction holds up a checkpoint. */
const SOURCES_MAX = 8;
/** Where room is wanted, a segment is rewritten for one part in this many. */
const SQUEEZED_PARTS = 8;
/** A cold segment may take a bit for each sequence between its ends, so those that are joined span no more than this. */
const COLD_SPAN_MAX = 2 ** 24;

export function deservesCompaction(segment: Segment, tuning: StoreTuning): boolean {
  const { file, size, liveBytes } = segment;
  return file.damaged || segment.sweeping || (segment.thin && size - liveBytes >= tuning.reclaimBytesMin);
}

/** Where room is wanted, it is worth far more writing than it is otherwise. */
export function deservesSqueezing(segment: Segment, tuning: StoreTuning): boolean {
  return segment.removedBytes >= Math.max(segment.size / SQUEEZED_PARTS, tuning.reclaimBytesMin);
}

/**
 * Neighbouring segments to rewrite as one, of at most `bytesMax`. Small neighbours join in, so that a stream
 * of scattered survivors does not end as a file for each.
 */
export function chooseRun(segments: readonly Segment[], tuning: StoreTuning, bytesMax: number): Segment[] {
  const at = segments.findIndex(
    (segment) =>
      segment.liveBytes > 0 &&
      segment.liveBytes <= bytesMax &&
      deservesCompaction(segment, tuning) &&
      isReadable(segment),
  );
  if (at < 0) return [];
  let [start, end, bytes] = [at, at + 1, segments[at]!.liveBytes];
  // No more than one thin segment can hold, since all that is gathered is in memory at once.
  const joinedMax = Math.min(bytesMax, tuning.segmentBytes / 3);
  const joins = (neighbour: Segment | undefined): boolean => {
    if (neighbour === undefined || end - start === SOURCES_MAX || !isReadable(neighbour)) return false;
    if ((neighbour.cold === undefined) !== (segments[at]!.cold === undefined)) return false;
    const span =
      Math.max(neighbour.last, segments[end - 1]!.last) - Math.min(neighbour.first, segments[start]!.first);
    if (neighbour.cold !== undefined && span > COLD_SPAN_MAX) return false;
    const isSmall = neighbour.size * 4 < tuning.segmentBytes;
    if (!(neighbour.thin || isSmall) || bytes + neighbour.liveBytes > joinedMax) return false;
    bytes += neighbour.liveBytes;
    return true;
  };
  while (joins(segments[start - 1])) start--;
  while (joins(segments[end])) end++;
  return segments.slice(start, end);
}

export function isReadable({ file }: Segment): boolean {
  return !file.context.faults.has(file.path);
}

/** The run's live messages in new blocks, read a slice at a time. Undefined if some are damaged. */
export async function gatherLive(
  run: readonly Segment[],
  live: LiveMessages,
  tuning: StoreTuning,
  read: (segment: Segment, blocks: readonly Block[]) => Promise<(Buffer | undefined)[]>,
): Promise<Block[] | undefined> {
  const gathered = new Tail(live, tuning.blockBytes);
  for (const segment of run) {
    const all = await segment.allBlocks().catch(unlessUnreadable);
    if (all === undefined) return undefined;
    for (let from = 0; from < all.length; from += tuning.blocksPerRead) {
      const blocks = all.slice(from, from + tuning.blocksPerRead).filter((block) => segment.holdsLive(block));
      for (const records of await read(segment, blocks)) {
        if (records === undefined) return undefined;
        forEachRecord(
          records,
          (row) => row.sequence >= segment.first && live.has(row.sequence) && gathered.append(row),
        );
      }
    }
  }
  return gathered.take();
}

/** Counts again what is live, since messages went on being removed while the run was read. */
export function stillLive(blocks: readonly Block[], live: LiveMessages): Block[] {
  for (const block of blocks) {
    block.liveBytes = 0;
    forEachRecord(block.records!, (row) => live.has(row.sequence) && (block.liveBytes += row.recordBytes));
  }
  return blocks.filter((block) => block.liveBytes > 0);
}

/** Whether the file may still hold the bytes of a message in these ranges that is gone. */
export async function holdsRemoved(
  segment: Segment,
  ranges: readonly Range[],
  live: LiveMessages,
): Promise<boolean> {
  // What is damaged may be anything, and lie outside the blocks that are whole.
  if (segment.file.damaged) return true;
  if (!segment.hasRemoved) return false;
  const near = ranges.filter(([first, last]) => last >= segment.lowest && first <= segment.last);
  if (near.length === 0) return false;
  const all = await segment.allBlocks().catch(unlessUnreadable);
  if (all === undefined) return true;
  const blocks = all.filter((block, at) => {
    const after = all[at - 1]?.last ?? 0;
    return near.some(([first, last]) => last > after && first <= block.last);
  });
  if (blocks.length > segment.file.context.tuning.blocksPerRead) return true;
  const isErased = (sequence: number): boolean =>
    !live.has(sequence) && near.some(([first, last]) => first <= sequence && sequence <= last);
  const held = blocks.flatMap((block) => block.records ?? []);
  const cold = blocks.filter((block) => block.records === undefined);
  // A block that cannot be read may hold it too.
  const loaded =
    cold.length === 0
      ? []
      : await segment.read(cold).then(
          (read) => read.values(),
          () => [undefined],
        );
  let holds = false;
  for (const records of [...held, ...loaded]) {
    if (records === undefined) return true;
    forEachRecord(records, (row) => (holds ||= isErased(row.sequence)));
  }
  return holds;
}
