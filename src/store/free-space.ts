import type { Timer } from "../platform/clock.js";
import { isDiskFull } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import { Serial } from "../support/serial.js";
import { Watchers } from "../support/watchers.js";
import { FileAccessError, isTransient, unlessTransient } from "./errors.js";
import type { DiskFaults } from "./faults.js";
import { type StoreDisk, writeWhole, zeroParts } from "./files.js";
import type { Layout } from "./layout.js";
import type { StoreTuning } from "./tuning.js";

const MEASURE_EVERY_MS = 1000;
const RETRY_MS = 250;
const SHORT_MARGINS = 4;

/** The part of a store's context that is there before its free space is known. */
export interface DiskContext {
  readonly platform: Platform & { readonly disk: StoreDisk };
  readonly logger: Logger;
  readonly layout: Layout;
  readonly tuning: StoreTuning;
  readonly faults: DiskFaults;
  /**
   * Stops the server. A failed sync ends here and is never retried: the kernel may have marked the unwritten
   * pages clean, and a second sync would then vouch for bytes that never reached the disk.
   */
  readonly halt: (error: unknown) => void;
}

/**
 * Keeps a full disk from becoming an outage. Publishes are refused while there is still a margin, so acks,
 * purges and deletes can be stored. If something else takes the margin, the ballast file is given up, which
 * lets the checkpoint through that frees real room.
 */
export class FreeSpace {
  /** Bytes that were accepted and still have to be written to a segment. */
  owedBytes = 0;
  /** Told when publishes begin to be refused. */
  readonly filled = new Watchers();
  /** Told as the store is written to. */
  readonly activity = new Watchers();
  /** A publish of this size has found no space on the disk, or under the store's limit. */
  readonly refused = new Watchers<[bytes: number]>();

  readonly #context: DiskContext;
  #freeBytes: number;
  #admittedBytes = 0;
  #measuredAtMs: number;
  #measuring = false;
  #full = false;
  #hasBallast = false;
  #recheck: Timer | undefined;
  #closed = false;
  readonly #work = new Serial();

  constructor(context: DiskContext, freeBytes: number) {
    this.#context = context;
    this.#freeBytes = freeBytes;
    this.#measuredAtMs = this.#context.platform.clock.monotonicMs();
  }

  get full(): boolean {
    return this.#full;
  }

  /** Publishes are refused, or could be before room that has been given up is reclaimed in the usual time. */
  get isShort(): boolean {
    return this.#full || this.spareBytes < SHORT_MARGINS * this.#context.tuning.marginBytes;
  }

  /** As last measured. */
  get freeBytes(): number {
    return this.#freeBytes;
  }

  /** Room beyond the margin, as last measured and less what has been promised since. */
  get spareBytes(): number {
    // A message is written twice: to the journal, and then to a segment.
    return this.#freeBytes - this.owedBytes - 2 * this.#admittedBytes - this.#context.tuning.marginBytes;
  }

  /** Whether a message of this size may be accepted. */
  admit(bytes: number): boolean {
    const spareBytes = this.spareBytes;
    if (2 * bytes > spareBytes) {
      this.refresh();
      if (spareBytes < this.#context.tuning.marginBytes) this.#becomeFull();
      return false;
    }
    this.#admittedBytes += bytes;
    if (8 * this.#admittedBytes > spareBytes) this.refresh();
    return true;
  }

  /** Called as the store is written to, so that an idle one needs no timer to keep its measure fresh. */
  noteActivity(): void {
    this.activity.notify();
    if (this.#context.platform.clock.monotonicMs() - this.#measuredAtMs >= MEASURE_EVERY_MS) this.refresh();
  }

  /** Lays the ballast if it is not there, and measures again. */
  refresh(): void {
    if (this.#measuring || this.#closed) return;
    this.#measuring = true;
    this.#work.run(() => this.#measureNow()).catch(this.#context.halt);
  }

  /** Files have been removed from the folder. If room is short, it is counted by the time this resolves. */
  async noteRemoval(folder: string): Promise<void> {
    if (!this.isShort) return this.refresh();
    // Some file systems give a removed file's room back only once its removal is durable.
    await this.#context.platform.disk.syncFolder(folder).catch(unlessTransient);
    await this.measured();
  }

  /** Resolves once a measure that began after this call has ended. */
  measured(): Promise<void> {
    return this.#closed ? Promise.resolve() : this.#work.run(() => this.#measureNow());
  }

  /** To be told of every transient failure of work that will be tried again. */
  async noteFailure(error: unknown): Promise<void> {
    if (!isDiskFull(error)) return this.#context.faults.note(error);
    this.#freeBytes = 0;
    this.#becomeFull();
    await this.#work.run(async () => {
      this.#hasBallast = false;
      await this.#context.platform.disk.remove(this.#context.layout.ballast);
    });
  }

  /** Tries until the trouble is over, or the store closes. A start waits for room, but not for a file. */
  async persist<T>(attempt: () => Promise<T>): Promise<T> {
    const { faults } = this.#context;
    for (let attempts = 1; ; attempts++) {
      try {
        return await attempt();
      } catch (error) {
        if (!isTransient(error) || (this.#closed && attempts > 1)) throw error;
        if (error instanceof FileAccessError && !faults.serving) throw error;
        await this.noteFailure(error);
        if (attempts > 1) await faults.sleep(RETRY_MS);
      }
    }
  }

  /** From here on nothing waits for room, or for a file. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#recheck?.cancel();
    await this.#context.faults.close();
    await this.#work.idle();
  }

  #becomeFull(): void {
    if (this.#full) return;
    this.#full = true;
    this.#context.logger.warn(
      `The disk under ${this.#context.layout.root} is full. Publishes are refused until there is room; ` +
        "reads, acks, purges and deletes still work",
    );
    this.filled.notify();
    this.refresh();
  }

  async #measureNow(): Promise<void> {
    const { faults, layout, logger, platform, tuning } = this.#context;
    const admittedBytes = this.#admittedBytes;
    try {
      this.#freeBytes = await platform.disk.freeBytes(layout.root);
      this.#admittedBytes -= admittedBytes;
    } catch (error) {
      // The last measure stands, less all that has been admitted since.
      unlessTransient(error);
      faults.note(error);
    }
    this.#measuredAtMs = platform.clock.monotonicMs();
    if (!this.#hasBallast && !this.#closed && this.spareBytes > 0) await this.#layBallast();
    this.#measuring = false;

    // Well past the point of refusal, so that the log does not flap at the edge.
    if (this.#full && this.spareBytes > tuning.marginBytes / 4) {
      this.#full = false;
      logger.info(`The disk under ${layout.root} has room again`);
    }
    this.#recheck?.cancel();
    // A low measure must not grow stale, or the first publishes after room was made would be refused on it.
    if (this.#closed || (!this.#full && this.spareBytes >= tuning.marginBytes)) return;
    this.#recheck = platform.clock.after(this.#full ? RETRY_MS : MEASURE_EVERY_MS, () => this.refresh());
  }

  async #layBallast(): Promise<void> {
    const { disk } = this.#context.platform;
    const { ballastBytes } = this.#context.tuning;
    try {
      if ((await disk.readOr(this.#context.layout.ballast, 0, (file) => file.size())) < ballastBytes) {
        await writeWhole(disk, this.#context.layout.ballast, zeroParts(ballastBytes));
        this.#freeBytes -= ballastBytes;
      }
      this.#hasBallast = true;
    } catch (error) {
      unlessTransient(error);
    }
  }
}
