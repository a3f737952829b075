// Reads the journal back and says what, if anything, is missing from it. One batch is written at a time, so a
// whole batch vouches for all before it.
//
//   What is found                                    What it means             What is done
//   1 whole batches, then none, or one with a        a stop, or a torn write   carry on after the last
//     sector as it was before
//   2 one batch missing before a whole one           damage of known extent    its entries are marked lost
//   3 more than one missing before a whole one       damage of unknown extent  any group may have lost entries
//   4 the last batch is broken and was not torn,     damage of unknown extent  any group may have lost its tail
//     or its file is cut, wiped, gone or unlisted
//   5 damage where there is no batch, or to any      nothing is lost           the files are replaced
//     file after a clean stop
//
// A disk that takes back a synced write, leaving a sector as it was before, makes row 4 look like row 1. So every
// replica starts in doubt of its tail (`raft/doubt.ts`).
import { firstIndexWhere } from "../../support/search.js";
import type { StoreContext } from "../context.js";
import { FILE_HEADER_BYTES } from "../frames.js";
import { readFormat1Journal } from "../upgrade/journal.js";
import { type Batch, type Listing, type LogEntry, decodeBatch, listingsOf } from "./batch.js";
import type { JournalFile, JournalFileList, JournalPosition } from "./file-list.js";
import { SECTOR_BYTES, SectorReader } from "./sectors.js";

export interface RecoveredEntry extends LogEntry {
  /** It was in a damaged batch: its place in the log is known, but its data is not. */
  readonly lost: boolean;
  readonly batch: number;
}

export interface JournalRecovery {
  /** By group, in order of index. After damage of unknown extent there may be holes. */
  readonly entries: Map<number, RecoveredEntry[]>;
  /** Batches before this number may be missing with no trace of what they held; 0 if none is. */
  readonly blindBefore: number;
  /** Row 4, in a file that has its header and its length. A disk that tears a sector in two leaves the same. */
  readonly lastBatchIsBroken: boolean;
  readonly damagedFiles: readonly JournalFile[];
  /** The files are damaged, or of format 1. The journal starts in new ones, so checkpoints must cover them first. */
  readonly replacesFiles: boolean;
  /** The last whole batch, and where it lies. */
  readonly last: { readonly batch: Batch; readonly position: JournalPosition } | undefined;
  readonly bytes: number;
}

/** What to read of a journal that is being written. */
interface JournalExtract {
  readonly groups: ReadonlySet<number>;
  /** Every batch before this one has been synced. */
  readonly before: number;
}

export async function recoverJournal(
  context: StoreContext,
  list: JournalFileList,
  extract?: JournalExtract,
): Promise<JournalRecovery> {
  const { files, start } = list.record;
  const { isSurelyEmpty } = list;
  const entries = new Map<number, RecoveredEntry[]>();
  const damaged = new Set<JournalFile>();
  let last: JournalRecovery["last"];
  let blindBefore = 0;
  let total = 0;
  // The file in which the next batch is expected, and whether that batch may have been synced.
  let expectedFile = files[0];
  let tailIsLost = false;
  let lastBatchIsBroken = false;
  const nextBatch = (): number => (last === undefined ? start.batch : last.batch.number + 1);
  const isExtracted = (): boolean => extract !== undefined && nextBatch() >= extract.before;
  const take = ({ group, index, term, kind }: Listing, bytes: Buffer | undefined, batch: number): void => {
    if (extract?.groups.has(group) === false) return;
    // In an extract, a view would keep its whole file in memory.
    const data = bytes === undefined ? Buffer.alloc(0) : extract === undefined ? bytes : Buffer.from(bytes);
    const log = entries.get(group) ?? [];
    entries.set(group, log);
    addEntry(log, { index, term, kind, data, lost: bytes === undefined, batch });
  };

  for (const [index, file] of files.entries()) {
    if (isExtracted()) break;
    const path = list.pathOf(file);
    const bytes = await context.platform.disk.readWholeOrEmpty(path);
    const salt = Buffer.from(file.salt, "hex");
    const isFormat1 = file.format === undefined;
    const contents = isFormat1
      ? readFormat1Journal(bytes, salt, file.size, path)
      : new SectorReader(bytes, salt, file.size, path);
    if (contents.isDamaged) damaged.add(file);
    if (isSurelyEmpty) continue;
    let end = index === 0 ? start.offset : isFormat1 ? FILE_HEADER_BYTES : SECTOR_BYTES;

    for (const frame of contents.frames(end)) {
      const batch = decodeBatch(frame.body);
      const missing = batch.number - nextBatch();
      // A misplaced sector can hold all of an earlier batch, which must not pass for the one that it replaced.
      if (missing < 0) continue;
      if (missing > 0) {
        damaged.add(expectedFile ?? file);
        if (missing > 1) blindBefore = batch.number - 1;
        for (const listing of listingsOf(batch.vouchesFor)) take(listing, undefined, batch.number - 1);
      }
      listingsOf(batch.directory).forEach((listing, at) => take(listing, batch.data[at], batch.number));
      last = { batch, position: { file: file.id, offset: frame.offset, batch: batch.number } };
      expectedFile = batch.closesFile ? files[index + 1] : file;
      total += frame.end - frame.offset;
      end = frame.end;
      if (isExtracted()) break;
    }
    // A file is closed only once the next is listed, so if none is, damage has undone the save that listed it.
    const nextIsUnlisted = expectedFile === undefined;
    if (expectedFile !== file && !nextIsUnlisted) continue;
    tailIsLost = nextIsUnlisted || contents.mayHaveLostBatchAt(end);
    lastBatchIsBroken = tailIsLost && contents.keepsShape && !nextIsUnlisted;
    if (tailIsLost) damaged.add(file);
  }
  if (extract !== undefined) tailIsLost = !isExtracted();
  return {
    entries,
    blindBefore: tailIsLost ? Infinity : blindBefore,
    lastBatchIsBroken,
    damagedFiles: [...damaged],
    replacesFiles: damaged.size > 0 || files.some((file) => file.format === undefined),
    last,
    bytes: total,
  };
}

/** As in Raft, an entry that conflicts with the log replaces its place and everything after it. */
export function addEntry(log: RecoveredEntry[], entry: RecoveredEntry): void {
  const { index, term, batch } = entry;
  const at = firstIndexWhere(log.length, (place) => log[place]!.index >= index);
  const held = log[at];
  // The same entry again was carried forward from an older file, and conflicts with nothing.
  if (held?.index === index && held.term === term) log[at] = { ...(held.lost ? entry : held), batch };
  else log.splice(at, log.length, entry);
}
