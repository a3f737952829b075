// How a segment becomes cold: it is given postings, and the index lets go of its rows. Each replica does this when it
// likes, since no answer depends on where a row is. All of it runs before a checkpoint is frozen, a slice to a turn.
import { nextTurn } from "../../platform/clock.js";
import { SequenceBitmap } from "../../support/sequence-bitmap.js";
import type { Block } from "./block.js";
import { ColdRange, type PagedMessages, type RangeOwner } from "./cold-range.js";
import { PostingsWriter } from "./postings.js";
import { forEachRecord } from "./record.js";
import { inFrames, type Segment } from "./segment.js";

/** Past this many sequences for each message, a bit for each sequence would save less than half of the rows' memory. */
const SPAN_PER_MESSAGE_MAX = 112;
/** A slice writes this many bytes of postings for each row that it might have looked at. */
const POSTED_BYTES_PER_ROW = 16;

/** False if its messages are too far apart for that to save memory. It rejects if the postings cannot be written. */
export async function coolSegment(
  segment: Segment,
  index: PagedMessages,
  owner: RangeOwner,
): Promise<boolean> {
  const { file, first, last } = segment;
  const { tuning, platform } = file.context;
  let count = 0;
  index.forEachRange(first, last, (from, through) => (count += through - from + 1));
  if (last - first >= SPAN_PER_MESSAGE_MAX * count) return false;
  const sliceSpan = Math.ceil((tuning.rowsPerTurn * (last - first + 1)) / count);
  const inSlices = async (step: (from: number, through: number) => void): Promise<void> => {
    for (let from = first; from <= last; from += sliceSpan) {
      step(from, Math.min(last, from + sliceSpan - 1));
      await nextTurn(platform.clock);
    }
  };

  // An earlier attempt's postings may still be waiting for room, and more must not pile up behind them.
  await file.write();
  const postings = new PostingsWriter(segment.lowest, platform.random.bytes(4).readInt32LE());
  await inSlices((from, through) => index.describe(from, through, (row) => postings.add(row)));
  const range = await writePostings(segment, postings, owner);
  await inSlices((from, through) => index.cool(range, from, through));
  segment.becomeCold(range, owner.blocks);
  return true;
}

/** Writes blocks that were gathered from cold segments to a new one. Its range has no messages yet. */
export async function writeColdSegment(
  segment: Segment,
  gathered: readonly Block[],
  owner: RangeOwner,
): Promise<ColdRange> {
  const { tuning, platform } = segment.file.context;
  const postings = new PostingsWriter(gathered[0]!.first, platform.random.bytes(4).readInt32LE());
  for (const run of inFrames(gathered, tuning)) {
    segment.appendDescribed(run, owner.blocks, (visit) => {
      for (const { records } of run) forEachRecord(records!, (row) => visit(row, postings.add(row)));
    });
    await nextTurn(platform.clock);
  }
  return writePostings(segment, postings, owner);
}

async function writePostings(
  segment: Segment,
  postings: PostingsWriter,
  owner: RangeOwner,
): Promise<ColdRange> {
  const { file, first, last, lowest, writtenBytes, blocks, index } = segment;
  const { tuning, platform } = file.context;
  const positions = [file.length];
  let restedAt = file.length;
  segment.sealed = segment.changed = true;
  for (const body of postings.frames(tuning.postingsFrameBytes)) {
    file.append([body]);
    positions.push(file.length);
    if (file.length - restedAt < POSTED_BYTES_PER_ROW * tuning.rowsPerTurn) continue;
    restedAt = file.length;
    await nextTurn(platform.clock);
  }
  // The range is read from the file, and never from what waits to be written.
  await file.write();
  const lasts = index.map((_, at) => blocks[(index[at + 1]?.firstBlock ?? blocks.length) - 1]!.last);
  const postedCount = postings.rowCount;
  const layout = { lowest, lasts, postings: Float64Array.from(positions), postedCount, writtenBytes };
  const frames = index.map(({ position, length }) => ({ position, length }));
  return new ColdRange(file, frames, layout, new SequenceBitmap(first, last), owner);
}
