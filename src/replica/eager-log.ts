import type { Clock } from "../platform/clock.js";
import type { LogEntry } from "../store/journal/batch.js";
import type { Journal, Log, LogWriter } from "../store/journal/journal.js";

/** With this much waiting for the journal, entries wait for their sync like any others. It bounds what a crash costs. */
const UNSYNCED_BYTES_MAX = 8 * 1024 * 1024;

/**
 * The log of a group that has chosen speed over safety: commands go to the journal as usual, and are called saved
 * before they are. Only a group's sole replica may do that, since Raft's promises to others must be kept.
 */
export class EagerLog implements Log {
  #scheduled = false;
  #last: LogEntry | undefined;
  /** A change of members must not be undone by a crash, so nothing passes one until it is synced. */
  #unsyncedChanges = 0;

  constructor(
    private readonly journal: Journal,
    private readonly clock: Clock,
    private readonly isAlone: () => boolean,
  ) {}

  wake(writer: LogWriter): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.clock.defer(() => {
      writer.collect();
      const last = this.#last;
      this.#scheduled = false;
      this.#last = undefined;
      const mayPass = this.#unsyncedChanges === 0 && this.journal.queuedBytes < UNSYNCED_BYTES_MAX;
      if (last !== undefined && mayPass && this.isAlone()) writer.onSaved(last.index, last.term);
    });
  }

  append(writer: LogWriter, entries: readonly LogEntry[]): void {
    this.journal.append(writer, entries);
    if (entries.some(({ kind }) => kind !== "command")) {
      this.#unsyncedChanges++;
      void this.journal.flushed().then(() => this.#unsyncedChanges--);
    }
    this.#last = entries.at(-1);
    this.wake(writer);
  }
}
