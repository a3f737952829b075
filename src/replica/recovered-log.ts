import type { Entry } from "../raft/raft.js";
import { type JournalRecovery, type RecoveredEntry, addEntry } from "../store/journal/recovery.js";
import type { GroupStore } from "./group-store.js";

/** What the journal and the group's tail hold for it, after the group's checkpoint. */
export interface RecoveredLog {
  readonly entries: readonly RecoveredEntry[];
  /** How many of them follow the checkpoint with nothing missing. */
  readonly intactCount: number;
  /** Entries may be missing after the last, with no trace. */
  readonly openEnded: boolean;
  /** See `JournalRecovery`. */
  readonly lastBatchIsBroken?: boolean;
  /** Only because the stores that might hold them are gone. Nothing here is damaged. */
  readonly orphaned?: boolean;
}

export async function recoveredLog(recovery: JournalRecovery, store: GroupStore): Promise<RecoveredLog> {
  const { id, base } = store;
  const baseIndex = base?.index ?? 0;
  const tail = store.hasTail ? await store.store.tails.read(id) : undefined;
  // The tail stands for all that the journal had of the group, through the batch of its last entry.
  const firstBatch = Math.max(store.firstBatch, (tail?.entries.at(-1)?.batch ?? 0) + 1);
  const journalled = (recovery.entries.get(id) ?? []).filter((entry) => entry.batch >= firstBatch);
  // An entry that conflicts with the checkpoint was replaced, with all after it, in a part of the journal that is gone.
  const isReplaced = tail?.entries.some(({ index, term }) => index === baseIndex && term !== base?.term);
  const all = tail === undefined || isReplaced === true ? journalled : [...tail.entries];
  if (all !== journalled) for (const entry of journalled) addEntry(all, entry);
  const entries = all.filter((entry) => entry.index > baseIndex);
  const firstGap = entries.findIndex((entry, at) => entry.lost || entry.index !== baseIndex + at + 1);
  return {
    entries,
    intactCount: firstGap < 0 ? entries.length : firstGap,
    lastBatchIsBroken: recovery.lastBatchIsBroken,
    openEnded:
      (journalled.at(-1)?.batch ?? firstBatch) < recovery.blindBefore ||
      (journalled.length === 0 && tail?.openEnded === true),
  };
}

/** A log that is known to be whole. */
export function wholeLog(entries: readonly Entry[]): RecoveredLog {
  return {
    entries: entries.map((entry) => ({ ...entry, lost: false, batch: 0 })),
    intactCount: entries.length,
    openEnded: false,
  };
}

/** The log of a replica that goes on without the stores that may have had more of it. */
export function orphanedLog(log: RecoveredLog): RecoveredLog {
  return { ...log, openEnded: true, orphaned: isWhole(log) };
}

export function isWhole(log: RecoveredLog): boolean {
  return log.intactCount === log.entries.length && !log.openEnded;
}
