import type { File } from "../../platform/disk.js";
import { TaskScope } from "../../platform/task-scope.js";
import { assert } from "../../support/assert.js";
import { Queue } from "../../support/queue.js";
import { Watchers } from "../../support/watchers.js";
import type { StoreContext } from "../context.js";
import { unlessTransient } from "../errors.js";
import {
  BATCH_OVERHEAD_BYTES,
  type Batch,
  type GroupEntry,
  type LogEntry,
  directoryOf,
  encodeBatch,
} from "./batch.js";
import type { JournalFile, JournalFileList, JournalPosition } from "./file-list.js";
import type { JournalRecovery } from "./recovery.js";
import { SECTOR_BYTES, SECTOR_PAYLOAD_BYTES, SectorWriter } from "./sectors.js";

/** After this long with nothing to write, an empty batch vouches for the last one. */
const VOUCH_DELAY_MS = 50;
/** The longest that commands which nobody waits for are kept from an idle journal. */
const UNHURRIED_DELAY_MS = 2;
const SPARE_RETRY_MS = 250;
/** A batch begins before the last is applied once it has one part in this many of `batchCommands`. */
const EARLY_SHARE = 6;
/** For the two empty batches that may have to end a file: one to vouch, and one to close it. */
const CLOSING_SECTORS = 2;
const SETTLED = Promise.resolve();
const NOTHING = Buffer.alloc(0);

/** A group, as its log sees it. */
export interface LogWriter {
  readonly id: number;
  /** A batch is about to begin: append what has been gathered since the last one. */
  collect(): void;
  /** This entry, and all that the group appended before it, are synced. */
  onSaved(index: number, term: number): void;
}

export interface Log {
  /** Asks for a call of `collect`. Asking twice may bring two. */
  wake(writer: LogWriter): void;
  /** As `wake`, for commands that nobody waits for. They may wait a moment to share another's sync. */
  wakeSoon?(writer: LogWriter): void;
  /** Some writer has gathered one more command. */
  noteCommand?(): void;
  append(writer: LogWriter, entries: readonly LogEntry[]): void;
}

interface OpenFile {
  readonly listed: JournalFile;
  readonly salt: Buffer;
  readonly handle: File;
}

interface Queued extends GroupEntry {
  readonly writer: LogWriter;
}

const NO_ENTRIES: readonly Queued[] = [];

/**
 * The one log that every group on the node appends to. While one batch is being synced the next one fills, so
 * the cost of a sync is shared by all who wait for it, and no command that is awaited waits for a timer.
 */
export class Journal implements Log {
  /** Told after each batch of entries, and when the journal is out of files. */
  readonly grown = new Watchers();
  /** Told when the groups have appended all that goes into a batch, before it is written. */
  readonly collected = new Watchers();
  /** Told once a batch of entries is synced, before any group hears of it. */
  readonly synced = new Watchers();
  /** Bytes written since the store was opened, those that recovery found included. */
  writtenBytes = 0;
  queuedBytes = 0;
  /** Entries that have been synced since the store was opened. */
  savedCount = 0;

  readonly #context: StoreContext;
  readonly #timers: TaskScope;
  readonly #sectors: SectorWriter;
  #current: OpenFile | undefined;
  #offset = 0;
  #nextBatch = 1;
  #unvouched: Buffer = NOTHING;
  #queue: Queued[] = [];
  /** The entries of the batch that is being synced. */
  #saving = NO_ENTRIES;
  /** The write that is under way. */
  #writing: { readonly batch: Batch; readonly bytes: number; readonly beganMs: number } | undefined;
  readonly #waking = new Queue<LogWriter>();
  #appended = 0;
  #flushes: { readonly through: number; readonly resolve: () => void }[] = [];
  #busy = true;
  /** A batch is to begin at the end of this turn. */
  #isDue = false;
  #gathered = 0;
  #step: Promise<void> = Promise.resolve();
  #awaitsQuiet = false;
  #awaitsCompany = false;
  #interlude: { readonly work: () => Promise<void>; readonly cancel: () => void } | undefined;
  #addingSpare = false;
  #outOfFiles = false;

  constructor(
    context: StoreContext,
    readonly files: JournalFileList,
  ) {
    this.#context = context;
    this.#timers = new TaskScope(context.platform.clock, context.halt);
    this.#sectors = new SectorWriter(context.platform.budget.allocation("batches"));
  }

  /** Where the batch after the last synced one begins. */
  get position(): JournalPosition {
    return { file: this.#file.listed.id, offset: this.#offset, batch: this.#nextBatch };
  }

  get nextBatch(): number {
    return this.#nextBatch;
  }

  /** Nothing can be written until a checkpoint frees a file or the disk has room. */
  get outOfFiles(): boolean {
    return this.#outOfFiles;
  }

  /** About how much more its files can take. */
  get unusedBytes(): number {
    if (this.#outOfFiles) return 0;
    const { id, size } = this.#file.listed;
    return this.files.after(id).reduce((sum, file) => sum + file.size, Math.max(0, size - this.#offset));
  }

  /** Whether nothing is waiting to be written. */
  get drained(): boolean {
    return this.savedCount === this.#appended && this.#waking.length === 0;
  }

  /**
   * Carries on where recovery ended. If the files are to be replaced, checkpoints must by now cover all that
   * they held, apart from `carried`.
   */
  async start(recovery: JournalRecovery, carried: readonly GroupEntry[]): Promise<void> {
    const { files, start } = this.files.record;
    const { last, damagedFiles } = recovery;
    if (files.length === 0 || recovery.replacesFiles) {
      // Far enough on that no number is used twice, however many batches went missing.
      this.#nextBatch = files.length === 0 ? 1 : (last?.batch.number ?? start.batch) + 2 ** 32;
      await this.files.restart(this.#nextBatch, damagedFiles, async (file) => {
        await this.#open(file, SECTOR_BYTES);
        if (carried.length > 0) await this.#write(this.#batchOf(carried));
        return this.#file.listed;
      });
    } else {
      const { file, offset, batch } = last?.position ?? start;
      const listed = files.find(({ id }) => id === file)!;
      await this.#open(listed, offset, batch);
      this.writtenBytes = recovery.bytes;
      await this.files.reopen();
      // After a kill or a failed sync the last batch reads back whole and may yet not be on the disk.
      if (last !== undefined) await this.#write(last.batch);
      if (last?.batch.closesFile === true) await this.#openNext();
    }
    this.#sectors.release();
    this.#busy = false;
    this.#keepSpare();
    this.#proceed();
  }

  wake(writer: LogWriter): void {
    this.#waking.push(writer);
    this.#proceed();
  }

  wakeSoon(writer: LogWriter): void {
    this.#waking.push(writer);
    if (this.#busy || this.#awaitsCompany) return;
    this.#awaitsCompany = true;
    this.#timers.after(UNHURRIED_DELAY_MS, () => {
      this.#awaitsCompany = false;
      this.#proceed();
    });
  }

  noteCommand(): void {
    // With this much gathered, the sync is better overlapped with reading the rest than put off until after it.
    if (++this.#gathered % this.#context.tuning.batchCommands === 0) void SETTLED.then(this.#begin);
  }

  append(writer: LogWriter, entries: readonly LogEntry[]): void {
    for (const entry of entries) {
      this.#queue.push({ group: writer.id, entry, writer });
      this.queuedBytes += entry.data.length;
    }
    this.#appended += entries.length;
    if (this.#busy) return;
    this.#proceed();
    // A follower's entries come many to a read. Its write must not wait while it applies those that the read commits.
    void SETTLED.then(this.#begin);
  }

  /** Resolves once everything appended so far is synced, or the journal has stopped. */
  flushed(): Promise<void> {
    if (this.savedCount === this.#appended || this.#timers.stopping) return Promise.resolve();
    return new Promise((resolve) => this.#flushes.push({ through: this.#appended, resolve }));
  }

  /** Frees the journal before `position`, keeping up to `spares` files for reuse. */
  async release(position: JournalPosition, spares: number, empty = false): Promise<void> {
    await this.files.release(position, () => this.#file.listed.id, spares, empty);
    this.#onFilesChanged();
  }

  /** Gives back the files that only a burst needed. */
  trim(): Promise<void> {
    return this.files.trim(() => this.#file.listed.id);
  }

  /** Runs `work` while no batch is being written. False if the journal stops first. One call at a time. */
  betweenBatches(work: () => Promise<void>): Promise<boolean> {
    return new Promise((resolve, reject) => {
      if (this.#timers.stopping) return resolve(false);
      this.#interlude = {
        work: () => work().then(() => resolve(true), reject),
        cancel: () => resolve(false),
      };
      this.#proceed();
    });
  }

  /** Writes nothing more, and tells no group of a write that is under way. */
  async stop(): Promise<void> {
    this.#timers.stop();
    this.#interlude?.cancel();
    for (const { resolve } of this.#flushes.splice(0)) resolve();
    await this.#step;
  }

  async close(): Promise<void> {
    await this.stop();
    this.#sectors.release();
    await this.files.idle();
    await this.#current?.handle.close();
  }

  get #file(): OpenFile {
    assert(this.#current !== undefined, "the journal has been started");
    return this.#current;
  }

  get #hasSpare(): boolean {
    return this.files.after(this.#file.listed.id).length > 0;
  }

  #proceed(): void {
    if (this.#busy || this.#timers.stopping) return;
    if (this.#interlude !== undefined) {
      const { work } = this.#interlude;
      this.#interlude = undefined;
      return this.#run(work);
    }
    if (this.drained) {
      if (this.#unvouched.length > 0) this.#vouchWhenQuiet(this.#nextBatch);
      return;
    }
    this.#busy = true;
    // Deferred, so that everything read from the network in this turn shares the batch.
    this.#isDue = true;
    this.#context.platform.clock.defer(this.#begin);
  }

  // A batch goes from `#begin` to `#onSynced` by plain calls. Async functions would double the promises of a commit.

  readonly #begin = (): void => {
    if (!this.#isDue || this.#timers.stopping) return;
    this.#isDue = false;
    try {
      if (!this.#writeQueued()) this.#rest();
    } catch (error) {
      this.#context.halt(error);
    }
  };

  /** False if there is nothing to write, or no file for it. */
  #writeQueued(): boolean {
    this.#gathered = 0;
    for (let left = this.#waking.length; left > 0; left--) this.#waking.shift()!.collect();
    if (this.#queue.length === 0) return false;
    this.collected.notify();
    const count = this.#countThatFits();
    if (count > 0) this.#step = this.#save(count);
    else if (this.#hasSpare) this.#step = this.#saveInNextFile().catch(this.#context.halt);
    else this.#waitForFile();
    return !this.#outOfFiles;
  }

  #save(count: number): Promise<void> {
    const entries = (this.#saving = this.#queue.splice(0, count));
    return this.#beginWrite(this.#batchOf(entries)).then(this.#onSynced, this.#context.halt);
  }

  async #saveInNextFile(): Promise<void> {
    await this.#write({ ...this.#batchOf([]), closesFile: true });
    await this.#openNext();
    // An entry larger than a whole file makes the file grow.
    await this.#save(Math.max(1, this.#countThatFits()));
  }

  readonly #onSynced = (): void => {
    const saved = this.#saving;
    this.#saving = NO_ENTRIES;
    try {
      this.#endWrite();
      if (this.#timers.stopping) return;
      // Applying a batch takes about as long as syncing the next, so under load the two are overlapped.
      const overlaps =
        this.#interlude === undefined &&
        (this.#queue.length > 0 || this.#gathered * EARLY_SHARE >= this.#context.tuning.batchCommands);
      const isWriting = overlaps && this.#writeQueued();
      this.#announce(saved);
      if (!isWriting) this.#rest();
    } catch (error) {
      this.#context.halt(error);
    }
  };

  readonly #rest = (): void => {
    this.#busy = this.#outOfFiles;
    this.#proceed();
  };

  #run(step: () => Promise<void>): void {
    this.#busy = true;
    this.#step = step().then(this.#rest, this.#context.halt);
  }

  /** One timer serves a whole busy spell, rather than one being set and cancelled for each batch. */
  #vouchWhenQuiet(batch: number): void {
    if (this.#awaitsQuiet) return;
    this.#awaitsQuiet = true;
    this.#timers.after(VOUCH_DELAY_MS, () => {
      this.#awaitsQuiet = false;
      if (this.#busy) return;
      if (this.#nextBatch === batch) this.#run(() => this.#vouch());
      else this.#proceed();
    });
  }

  async #vouch(): Promise<void> {
    await this.#write(this.#batchOf([]));
    this.#sectors.release();
  }

  #announce(entries: readonly Queued[]): void {
    for (const { entry } of entries) this.queuedBytes -= entry.data.length;
    this.savedCount += entries.length;
    this.synced.notify();
    if (entries.length === 1) reportSaved(entries[0]!);
    else
      for (const newest of new Map(entries.map((each) => [each.writer, each])).values()) reportSaved(newest);
    while (this.#flushes.length > 0 && this.#flushes[0]!.through <= this.savedCount)
      this.#flushes.shift()!.resolve();
    this.#context.space.noteActivity();
    this.grown.notify();
  }

  #countThatFits(): number {
    const listingBytesMax = 32;
    const sectors = (this.#file.listed.size - this.#offset) / SECTOR_BYTES - CLOSING_SECTORS;
    let freeBytes = sectors * SECTOR_PAYLOAD_BYTES - 2 * BATCH_OVERHEAD_BYTES - this.#unvouched.length;
    let count = 0;
    for (const { entry } of this.#queue) {
      freeBytes -= entry.data.length + 2 * listingBytesMax;
      if (freeBytes < 0) break;
      count++;
    }
    return count;
  }

  #batchOf(entries: readonly GroupEntry[]): Batch {
    return {
      number: this.#nextBatch,
      closesFile: false,
      vouchesFor: this.#unvouched,
      directory: directoryOf(entries),
      data: entries.map(({ entry }) => entry.data),
    };
  }

  async #write(batch: Batch): Promise<void> {
    await this.#beginWrite(batch);
    this.#endWrite();
  }

  #beginWrite(batch: Batch): Promise<void> {
    const { listed, handle, salt } = this.#file;
    const bytes = this.#sectors.lay(salt, encodeBatch(batch), this.#offset);
    const { platform, space } = this.#context;
    const write = (): Promise<void> => handle.writeThrough(this.#offset, [bytes]);
    const beginWrite = (): Promise<void> => {
      this.#writing = { batch, bytes: bytes.length, beganMs: platform.clock.monotonicMs() };
      return space.persist(write);
    };
    const end = this.#offset + bytes.length;
    return end <= listed.size ? beginWrite() : this.#grow(end).then(beginWrite);
  }

  async #grow(end: number): Promise<void> {
    const file = this.#file;
    const size = end + CLOSING_SECTORS * SECTOR_BYTES;
    this.#current = {
      ...file,
      listed: await this.#context.space.persist(() => this.files.grow(file.listed, size)),
    };
  }

  #endWrite(): void {
    const { batch, bytes, beganMs } = this.#writing!;
    const { platform, meters } = this.#context;
    this.#writing = undefined;
    meters.sync.record(platform.clock.monotonicMs() - beganMs);
    this.writtenBytes += bytes;
    // The position stays before a batch that closes its file until the next file is open, so that a release
    // in between cannot move the start past the only sign that the journal goes on there.
    if (batch.closesFile) return;
    this.#offset += bytes;
    this.#nextBatch++;
    this.#unvouched = batch.directory;
  }

  async #openNext(): Promise<void> {
    const [next] = this.files.after(this.#file.listed.id);
    assert(next !== undefined, "a file is closed only once the next is listed");
    const { handle } = this.#file;
    const batch = this.#nextBatch + 1;
    await this.#open(next, SECTOR_BYTES, batch);
    this.#unvouched = NOTHING;
    await handle.close();
    this.#keepSpare();
  }

  async #open(listed: JournalFile, offset: number, batch = this.#nextBatch): Promise<void> {
    const { platform, space } = this.#context;
    const handle = await space.persist(() => platform.disk.open(this.files.pathOf(listed)));
    this.#current = { listed, salt: Buffer.from(listed.salt, "hex"), handle };
    this.#offset = offset;
    this.#nextBatch = batch;
  }

  #waitForFile(): void {
    this.#outOfFiles = true;
    this.#keepSpare();
    this.grown.notify();
  }

  #onFilesChanged(): void {
    if (!this.#outOfFiles || !this.#hasSpare) return;
    this.#outOfFiles = this.#busy = false;
    this.#proceed();
  }

  #keepSpare(): void {
    if (!this.#addingSpare) this.#addSpare().catch(this.#context.halt);
  }

  async #addSpare(): Promise<void> {
    this.#addingSpare = true;
    while (!this.#timers.stopping && !this.#hasSpare) {
      try {
        await this.files.addSpare();
        this.#onFilesChanged();
      } catch (error) {
        unlessTransient(error);
        await this.#context.space.noteFailure(error);
        await this.#timers.sleep(SPARE_RETRY_MS);
      }
    }
    this.#addingSpare = false;
  }
}

function reportSaved({ writer, entry }: Queued): void {
  writer.onSaved(entry.index, entry.term);
}
