import type { Clock } from "../platform/clock.js";
import type { LogEntry } from "../store/journal/batch.js";
import type { Journal, Log, LogWriter } from "../store/journal/journal.js";

/** With this much waiting for the journal, entries wait for their sync like any others. It bounds what a crash costs. */
const UNSYNCED_BYTES_MAX = 8 * 1024 * 1024;

/** Batches as the journal does, and calls everything saved at once. */
export class VolatileLog implements Log {
  readonly #clock: Clock;
  #scheduled = false;
  #last: LogEntry | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  protected get mayPass(): boolean {
    return true;
  }

  wake(writer: LogWriter): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.#clock.defer(() => {
      writer.collect();
      const last = this.#last;
      this.#scheduled = false;
      this.#last = undefined;
      if (last !== undefined && this.mayPass) writer.onSaved(last.index, last.term);
    });
  }

  append(writer: LogWriter, entries: readonly LogEntry[]): void {
    this.#last = entries.at(-1);
    this.wake(writer);
  }
}

/**
 * The log of a group that has chosen speed over safety: commands go to the journal as usual, and are called saved
 * before they are. Only a group's sole replica may do that, since Raft's promises to others must be kept.
 */
export class EagerLog extends VolatileLog {
  readonly #journal: Journal;
  readonly #isAlone: () => boolean;
  /** A change of members must not be undone by a crash, so nothing passes one until it is synced. */
  #unsyncedChanges = 0;

  constructor(journal: Journal, clock: Clock, isAlone: () => boolean) {
    super(clock);
    this.#journal = journal;
    this.#isAlone = isAlone;
  }

  protected override get mayPass(): boolean {
    return this.#unsyncedChanges === 0 && this.#journal.queuedBytes < UNSYNCED_BYTES_MAX && this.#isAlone();
  }

  override append(writer: LogWriter, entries: readonly LogEntry[]): void {
    this.#journal.append(writer, entries);
    if (entries.some(({ kind }) => kind !== "command")) {
      this.#unsyncedChanges++;
      void this.#journal.flushed().then(() => this.#unsyncedChanges--);
    }
    super.append(writer, entries);
  }
}
