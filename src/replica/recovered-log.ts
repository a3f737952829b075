import type { Entry } from "../raft/raft.js";
import type { JournalRecovery, RecoveredEntry } from "../store/journal/recovery.js";
import type { GroupStore } from "./group-store.js";

/** What the journal holds for one group, after the group's checkpoint. */
export interface RecoveredLog {
  readonly entries: readonly RecoveredEntry[];
  /** How many of them follow the checkpoint with nothing missing. */
  readonly intactCount: number;
  /** Entries may be missing after the last, with no trace. */
  readonly openEnded: boolean;
  /** Only because the stores that might hold them are gone. Nothing here is damaged. */
  readonly orphaned?: boolean;
}

export function recoveredLog(recovery: JournalRecovery, store: GroupStore): RecoveredLog {
  const { id, firstBatch } = store;
  const baseIndex = store.base?.index ?? 0;
  const all = (recovery.entries.get(id) ?? []).filter((entry) => entry.batch >= firstBatch);
  const entries = all.filter((entry) => entry.index > baseIndex);
  const firstGap = entries.findIndex((entry, at) => entry.lost || entry.index !== baseIndex + at + 1);
  return {
    entries,
    intactCount: firstGap < 0 ? entries.length : firstGap,
    openEnded: (all.at(-1)?.batch ?? firstBatch) < recovery.blindBefore,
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
