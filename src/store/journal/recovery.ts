// Reads the journal back and says what, if anything, is missing from it. One batch is written at a time, so a
// whole batch vouches for all before it.
//
//   What is found                                    What it means             What is done
//   1 whole batches, then anything but a batch       a stop, or a torn write   carry on after the last
//   2 one batch missing before a whole one           damage of known extent    its entries are marked lost
//   3 more than one missing before a whole one       damage of unknown extent  any group may have lost entries
//   4 the file being written is cut, wiped or gone   damage of unknown extent  any group may have lost its tail
//     or two broken batches end it
//   5 a spare is damaged, or a file's header,        nothing is lost           the files are replaced
//     or any file after a clean stop
import { firstIndexWhere } from "../../support/search.js";
import type { StoreContext } from "../context.js";
import { FILE_HEADER_BYTES, SALT_BYTES, checkFileHeader, scanFrames } from "../frames.js";
import { type Batch, type Listing, type LogEntry, decodeBatch, listingsOf } from "./batch.js";
import type { JournalFile, JournalFileList, JournalPosition } from "./file-list.js";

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
  readonly damagedFiles: readonly JournalFile[];
  /** The last whole batch, and where it lies. */
  readonly last: { readonly batch: Batch; readonly position: JournalPosition } | undefined;
  readonly bytes: number;
}

export async function recoverJournal(context: StoreContext, list: JournalFileList): Promise<JournalRecovery> {
  const { files, start, empty } = list.record;
  const entries = new Map<number, RecoveredEntry[]>();
  const damaged = new Set<JournalFile>();
  let last: JournalRecovery["last"];
  let blindBefore = 0;
  let total = 0;
  // The file in which the next batch is expected, and whether it ends before that batch could show.
  let expectedFile = files[0];
  let tailIsCut = false;

  for (const [index, file] of files.entries()) {
    const path = list.pathOf(file);
    const bytes = await context.platform.disk.readWholeOrEmpty(path);
    const headerIsWhole = checkFileHeader("journal", bytes, path);
    if (!headerIsWhole || bytes.length < file.size) damaged.add(file);
    const salt = Buffer.from(file.salt, "hex");
    let end = index === 0 ? start.offset : FILE_HEADER_BYTES;

    for (const frame of empty ? [] : scanFrames(salt, bytes, end)) {
      const batch = decodeBatch(frame.body);
      const missing = batch.number - (last === undefined ? start.batch : last.batch.number + 1);
      if (missing > 0) {
        damaged.add(expectedFile ?? file);
        if (missing > 1) blindBefore = batch.number - 1;
        for (const listing of listingsOf(batch.vouchesFor))
          add(entries, listing, undefined, batch.number - 1);
      }
      listingsOf(batch.directory).forEach((listing, at) =>
        add(entries, listing, batch.data[at], batch.number),
      );
      last = { batch, position: { file: file.id, offset: frame.offset, batch: batch.number } };
      expectedFile = batch.closesFile ? files[index + 1] : file;
      total += frame.end - frame.offset;
      end = frame.end;
    }
    if (expectedFile === file) {
      const next = bytes.subarray(end, end + SALT_BYTES);
      tailIsCut = bytes.length < file.size && (next.length < SALT_BYTES || next.equals(salt));
      // Overwritten from its first byte, a file keeps its size and would pass for one that was never used.
      tailIsCut ||= !headerIsWhole && !bytes.includes(salt);
      // Even a torn batch shows that the one before it had been synced, and so was not torn itself.
      if (!empty && bytes.includes(salt, end + 1)) {
        damaged.add(file);
        tailIsCut = true;
      }
    }
  }
  if (tailIsCut && !empty) blindBefore = Infinity;
  return { entries, blindBefore, damagedFiles: [...damaged], last, bytes: total };
}

function add(
  logs: Map<number, RecoveredEntry[]>,
  listing: Listing,
  data: Buffer | undefined,
  batch: number,
): void {
  const { group, index, term, kind } = listing;
  const entry = { index, term, kind, data: data ?? Buffer.alloc(0), lost: data === undefined, batch };
  const log = logs.get(group) ?? [];
  logs.set(group, log);
  addEntry(log, entry);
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
