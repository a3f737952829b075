import type { Clock } from "../platform/clock.js";
import type { LogEntry } from "../store/journal/batch.js";
import type { Log, LogWriter } from "../store/journal/journal.js";
import type { Store } from "../store/store.js";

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
  readonly #store: Store;
  readonly #isAlone: () => boolean;
  /** A change of members must not be undone by a crash, so nothing passes one until it is synced. */
  #unsyncedChanges = 0;

  constructor(store: Store, isAlone: () => boolean) {
    super(store.context.platform.clock);
    this.#store = store;
    this.#isAlone = isAlone;
  }

  protected override get mayPass(): boolean {
    const { journal, context } = this.#store;
    return (
      this.#unsyncedChanges === 0 && journal.queuedBytes < context.tuning.unsyncedBytesMax && this.#isAlone()
    );
  }

  override append(writer: LogWriter, entries: readonly LogEntry[]): void {
    this.#store.journal.append(writer, entries);
    if (entries.some(({ kind }) => kind !== "command")) {
      this.#unsyncedChanges++;
      void this.#store.journal.flushed().then(() => this.#unsyncedChanges--);
    }
    super.append(writer, entries);
  }
}
