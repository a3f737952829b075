import type { JournalRecovery, RecoveredEntry } from "../storage/journal/recovery.js";

/** What the journal holds for one group, after the group's checkpoint. */
export interface RecoveredLog {
  readonly entries: readonly RecoveredEntry[];
  /** How many of them follow the checkpoint with nothing missing. */
  readonly intactCount: number;
  /** Entries may be missing after the last, with no trace. */
  readonly openEnded: boolean;
}

export function recoveredLog(recovery: JournalRecovery, group: number, baseIndex: number): RecoveredLog {
  const all = recovery.entries.get(group) ?? [];
  const entries = all.filter((entry) => entry.index > baseIndex);
  const firstGap = entries.findIndex((entry, at) => entry.lost || entry.index !== baseIndex + at + 1);
  return {
    entries,
    intactCount: firstGap < 0 ? entries.length : firstGap,
    openEnded: (all.at(-1)?.batch ?? 0) < recovery.blindBefore,
  };
}

export function isWhole(log: RecoveredLog): boolean {
  return log.intactCount === log.entries.length && !log.openEnded;
}
