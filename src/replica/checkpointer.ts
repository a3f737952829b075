import type { Timer } from "../platform/clock.js";
import { isTransient } from "../store/errors.js";
import { type JournalRecovery, recoverJournal } from "../store/journal/recovery.js";
import type { Store } from "../store/store.js";
import { Serial, forEachLimited } from "../support/serial.js";

const RETRY_MS = 250;
/** How often a lull is looked for within the longest that a change waits for its checkpoint. */
const QUIET_CHECKS = 12;
/** Publishers are held back while the journal is this many checkpoints' worth ahead of the segments. */
const BEHIND_FACTOR = 4;

export interface Checkpointed {
  readonly id: number;
  readonly needsCheckpoint: boolean;
  /** The journal holds entries of it that no checkpoint can cover yet. */
  readonly hasUnapplied: boolean;
  readonly unappliedBytes: number;
  /** Appends those entries to the journal again. */
  carryForward(): void;
  checkpoint(): Promise<void>;
  /** It is quarantined, so no checkpoint will cover its entries, and some before this batch are only in the journal. */
  lacksTail(batch: number): boolean;
  /** Saves as its tail what was read from the journal's batches before this one. */
  saveTail(recovery: JournalRecovery, batch: number): Promise<void>;
}

/**
 * Decides when groups are checkpointed, and frees the journal behind them. Its timers are the node's, and are
 * set only by a change: an idle store has none.
 */
export class Checkpointer {
  readonly #store: Store;
  readonly #groups = new Set<Checkpointed>();
  readonly #withGarbage = new Set<Checkpointed>();
  readonly #timers = new Map<string, Timer>();
  readonly #work = new Serial();
  #waiting: (() => void)[] = [];
  #releasedBytes = 0;
  /** Of the entries that the last round could not free. They are in the journal, but are not its growth. */
  #heldBytes = 0;
  #roundIsDue = false;
  #closed = false;

  constructor(store: Store) {
    this.#store = store;
    store.journal.grown.add(() => this.#onJournalGrowth());
  }

  /** Only once every group has been added: a round frees the journal behind the groups that it knows. */
  start(): void {
    const { space } = this.#store.context;
    const makeRoom = (): void => this.#soon("round", 0, () => this.#startRound(1));
    space.filled.add(makeRoom);
    if (space.full) makeRoom();
  }

  /** Segments are not keeping up with the journal. On a full disk publishers are refused instead. */
  get behind(): boolean {
    return this.#grownBytes > BEHIND_FACTOR * this.#roundBytes && !this.#store.context.space.full;
  }

  /** What freeing the journal now would have to write again. */
  get unappliedBytes(): number {
    let bytes = 0;
    for (const group of this.#groups) if (group.hasUnapplied) bytes += group.unappliedBytes;
    return bytes;
  }

  /** Calls back when the checkpoints under way have ended, however they did. */
  afterRound(callback: () => void): void {
    this.#waiting.push(callback);
    this.#startRound(this.#sparesUnderLoad);
  }

  add(group: Checkpointed): void {
    this.#groups.add(group);
  }

  remove(group: Checkpointed): void {
    this.#groups.delete(group);
    this.#withGarbage.delete(group);
  }

  noteApplied(group: Checkpointed, hasGarbage: boolean): void {
    if (!this.#groups.has(group)) return;
    const { reclaimDelayMs } = this.#store.context.tuning;
    if (!this.#timers.has("age")) this.#checkpointWhenQuiet(QUIET_CHECKS);
    if (!hasGarbage) return;
    this.#withGarbage.add(group);
    this.#soon("garbage", reclaimDelayMs, () => this.#attempt(() => this.#reclaim()));
  }

  /** Runs between rounds, so that none frees the journal while a group is out of its sight. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.#work.run(work);
  }

  /** Frees all of the journal that has been written so far. It gives false, or rejects, if that has to wait. */
  releaseJournal(): Promise<boolean> {
    return this.#work.run(async () => !this.#closed && this.#round(1, true));
  }

  /** Sets no more timers, and waits for what is under way. */
  async stop(): Promise<void> {
    this.#closed = true;
    for (const timer of this.#timers.values()) timer.cancel();
    await this.#work.idle();
  }

  /** The last round of a clean stop, after the journal's last write. It leaves nothing to replay if it can. */
  async finish(): Promise<void> {
    const { journal } = this.#store;
    try {
      await this.#checkpoint(this.#groups);
      if ([...this.#groups].some((group) => group.hasUnapplied)) return;
      await this.#saveTails(journal.position.batch);
      await journal.release(journal.position, 1, true);
      await journal.trim();
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
  }

  /** What a round would free. */
  get #grownBytes(): number {
    return this.#store.journal.writtenBytes - this.#releasedBytes - this.#heldBytes;
  }

  /** The growth that starts a round. */
  get #roundBytes(): number {
    return Math.max(this.#store.context.tuning.checkpointJournalBytes, this.#heldBytes);
  }

  /** Reusing a file costs nothing, and a new one has to be written full of zeros. */
  get #sparesUnderLoad(): number {
    const { checkpointJournalBytes, journalFileBytes } = this.#store.context.tuning;
    return Math.ceil((2 * checkpointJournalBytes) / journalFileBytes);
  }

  #onJournalGrowth(): void {
    if (this.#grownBytes >= this.#roundBytes || this.#store.journal.outOfFiles)
      this.#startRound(this.#sparesUnderLoad);
    this.#shrinkWhenQuiet();
  }

  /** Work that is owed is done as soon as there is a lull, so that a node which has gone idle stays idle. */
  #checkpointWhenQuiet(checksLeft: number): void {
    const { journal, context } = this.#store;
    const { savedCount } = journal;
    this.#soon("age", context.tuning.checkpointDelayMs / QUIET_CHECKS, () => {
      // A round that is under way may have frozen the group before the change.
      if (this.#roundIsDue || (checksLeft > 1 && journal.savedCount !== savedCount))
        this.#checkpointWhenQuiet(checksLeft - 1);
      else this.#startRound(1);
    });
  }

  /** After a burst, the journal goes back to the file being written and one spare. */
  #shrinkWhenQuiet(): void {
    const { journal, context } = this.#store;
    const { journalFileBytes, reclaimDelayMs } = context.tuning;
    if (this.#timers.has("quiet") || this.#grownBytes < this.#heldBytes) return;
    if (
      journal.files.record.files.reduce((sum, file) => sum + file.size, 0) <=
      3 * journalFileBytes + this.#heldBytes
    )
      return;
    const writtenBytes = journal.writtenBytes;
    this.#soon("quiet", reclaimDelayMs, () => {
      if (journal.writtenBytes - writtenBytes > journalFileBytes / 16) return this.#shrinkWhenQuiet();
      this.#attempt(() => this.#round(1).then(() => journal.trim()));
    });
  }

  #startRound(spares: number): void {
    if (this.#roundIsDue) return;
    this.#roundIsDue = true;
    this.#attempt(async () => {
      try {
        await this.#round(spares);
      } finally {
        for (const callback of this.#waiting.splice(0)) callback();
      }
      this.#roundIsDue = false;
      this.#shrinkWhenQuiet();
      // A journal that is out of files writes nothing, and so would never ask again.
      if (this.#store.journal.outOfFiles) this.#soon("round", RETRY_MS, () => this.#startRound(spares));
    });
  }

  /**
   * Checkpoints every group, so that the journal up to now is needed no more. Entries that cannot be applied yet
   * have to be written again first, so unless `mustFree`, the journal is left alone until that frees more than it writes.
   * It is always left alone if there is no room for them. Gives whether it was freed.
   */
  async #round(spares: number, mustFree = false): Promise<boolean> {
    const { journal } = this.#store;
    const { position, writtenBytes } = journal;
    this.#timers.get("age")?.cancel();
    this.#timers.delete("age");
    this.#heldBytes = this.unappliedBytes;
    if ((!mustFree && this.#grownBytes < this.#heldBytes) || !this.#hasRoomFor(this.#heldBytes)) {
      await this.#checkpoint(this.#groups);
      return false;
    }
    const carrying = [...this.#groups].filter((group) => group.hasUnapplied);
    for (const group of carrying) group.carryForward();
    const carried = carrying.length > 0 ? journal.flushed() : undefined;
    await this.#checkpoint(this.#groups);
    await carried;
    await this.#saveTails(position.batch);
    if (this.#closed) return false;
    await journal.release(position, spares);
    this.#releasedBytes = writtenBytes;
    return true;
  }

  /** A quarantined group's memory cannot be trusted, so its log is read back from the journal. */
  async #saveTails(batch: number): Promise<void> {
    const { context, journal } = this.#store;
    const lacking = [...this.#groups].filter((group) => group.lacksTail(batch));
    if (lacking.length === 0) return;
    const groups = new Set(lacking.map(({ id }) => id));
    const recovery = await recoverJournal(context, journal.files, { groups, before: batch });
    for (const group of lacking) await group.saveTail(recovery, batch);
  }

  /** Entries written again on a full disk would take the last room from acks and purges, or wait for ever. */
  #hasRoomFor(bytes: number): boolean {
    const { journal, context } = this.#store;
    return bytes <= journal.unusedBytes + (context.space.full ? 0 : context.space.freeBytes / 2);
  }

  async #reclaim(): Promise<void> {
    const groups = [...this.#withGarbage];
    this.#withGarbage.clear();
    await this.#checkpoint(groups);
  }

  #checkpoint(groups: Iterable<Checkpointed>): Promise<void> {
    const needy = [...groups].filter((group) => group.needsCheckpoint);
    return forEachLimited(needy, this.#store.context.tuning.concurrentCheckpoints, async (group) => {
      if (this.#groups.has(group)) await group.checkpoint();
    });
  }

  /** Work that finds no room is followed by a round, again and again until one gets through. */
  #attempt(work: () => Promise<void>): void {
    const { space, halt } = this.#store.context;
    const attempt = async (): Promise<void> => {
      try {
        if (!this.#closed) await work();
      } catch (error) {
        if (!isTransient(error)) throw error;
        await space.noteFailure(error);
        this.#roundIsDue = true;
        this.#soon("retry", RETRY_MS, () => {
          this.#roundIsDue = false;
          this.#startRound(1);
        });
      }
    };
    this.#work.run(attempt).catch(halt);
  }

  /** Does nothing if the timer of that name is set already. */
  #soon(name: string, delayMs: number, callback: () => void): void {
    if (this.#closed || this.#timers.has(name)) return;
    const fire = (): void => {
      this.#timers.delete(name);
      callback();
    };
    this.#timers.set(name, this.#store.context.platform.clock.after(delayMs, fire));
  }
}
