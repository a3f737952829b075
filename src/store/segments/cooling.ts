// How a segment becomes cold: it is given postings, and the index lets go of its rows. Each replica does this when it
// likes, since no answer depends on where a row is. All of it runs before a checkpoint is frozen, a slice to a turn.
import { nextTurn } from "../../platform/clock.js";
import { ByteTable } from "../../support/byte-table.js";
import { SequenceBitmap } from "../../support/sequence-bitmap.js";
import type { StoreContext } from "../context.js";
import { RowPace } from "../row-pace.js";
import type { Block } from "./block.js";
import { ColdRange, type PagedMessages, type RangeOwner } from "./cold-range.js";
import { IndexFrame } from "./index-frame.js";
import { PostingsWriter } from "./postings.js";
import { forEachRecord } from "./record.js";
import { inFrames, type Segment } from "./segment.js";

/** Past this many sequences for each message, a bit for each sequence would save less than half of the rows' memory. */
const SPAN_PER_MESSAGE_MAX = 112;
/** Writing a row's posting costs about a quarter of what listing it or letting go of it does. */
const POSTING_COST = 1 / 4;
/** Each read waits for a turn, so the frames within this many pages share one, with the blocks between them. */
const PAGES_PER_READ = 4;

/** False if it has to stay hot. It rejects if its file cannot be read or written now. */
export async function coolSegment(
  segment: Segment,
  index: PagedMessages,
  owner: RangeOwner,
): Promise<boolean> {
  const { file, first, last } = segment;
  const pace = new RowPace(file.context);
  const { tuning } = file.context;
  let count = 0;
  index.forEachRange(first, last, (from, through) => (count += through - from + 1));
  if (last - first >= SPAN_PER_MESSAGE_MAX * count) return false;

  const hasGaps = count <= last - first;
  const exists = (sequence: number): boolean => sequence >= first && (!hasGaps || index.has(sequence));
  const range = await writePostings(segment, exists, owner);
  if (range === undefined) return false;
  const sliceSpan = Math.ceil((tuning.rowsPerTurn * (last - first + 1)) / count);
  for (let from = first; from <= last; from += sliceSpan) {
    index.cool(range, from, Math.min(last, from + sliceSpan - 1));
    await pace.rest(tuning.rowsPerTurn);
  }
  segment.becomeCold(range, owner.blocks);
  return true;
}

/** Writes blocks that were gathered from cold segments to a new one. Its range has no messages yet. */
export async function writeColdSegment(
  segment: Segment,
  gathered: readonly Block[],
  owner: RangeOwner,
): Promise<ColdRange | undefined> {
  const { context } = segment.file;
  for (const run of inFrames(gathered, context.tuning)) {
    const names = new ByteTable(seedFrom(context));
    segment.appendDescribed(run, owner.blocks, (visit) => {
      for (const { records } of run)
        forEachRecord(records!, (row) =>
          visit(row, names.intern(row.bytes, row.subjectStart, row.subjectEnd)),
        );
    });
    await nextTurn(context.platform.clock);
  }
  return writePostings(segment, () => true, owner);
}

/**
 * It goes by the index frames as they are on disk, which shows that they are whole before anything depends on them. If
 * they are not, it marks the file as damaged and gives undefined.
 */
async function writePostings(
  segment: Segment,
  exists: (sequence: number) => boolean,
  owner: RangeOwner,
): Promise<ColdRange | undefined> {
  const { file, first, last, lowest, writtenBytes, blocks, index } = segment;
  const { tuning } = file.context;
  const pace = new RowPace(file.context);

  await file.write();
  const frames = index.map(({ position, length }) => ({ position, length }));
  const postings = new PostingsWriter(lowest, seedFrom(file.context));
  for (let from = 0; from < frames.length;) {
    const end = frames[from]!.position + PAGES_PER_READ * tuning.transferPageBytes;
    const extents = frames.slice(from).filter(({ position }) => position < end);
    from += extents.length;
    const bodies = await file.read(extents, Infinity);
    if (bodies.size < extents.length) {
      file.damaged = segment.changed = true;
      file.context.meters.noteDamage();
      file.context.logger.error(
        `The index in ${file.path} is damaged. It is written anew, and no message is lost for that`,
      );
      return undefined;
    }
    for (const extent of extents) {
      const frame = new IndexFrame(bodies.get(extent)!);
      postings.add(frame, exists);
      await pace.rest(frame.rowCountMax);
    }
  }

  const bodies = await postings.finish(tuning.postingsFrameBytes, (count) =>
    pace.rest(1 + POSTING_COST * count),
  );
  const positions = Float64Array.of(...bodies.map((body) => file.append([body]).position), file.length);
  segment.sealed = segment.changed = true;
  // The range is read from the file, and never from what waits to be written.
  await file.write();
  const lasts = index.map((_, at) => blocks[(index[at + 1]?.firstBlock ?? blocks.length) - 1]!.last);
  const layout = { lowest, lasts, postings: positions, postedCount: postings.rowCount, writtenBytes };
  return new ColdRange(file, frames, layout, new SequenceBitmap(first, last), owner);
}

function seedFrom({ platform }: StoreContext): number {
  return platform.random.bytes(4).readInt32LE();
}
