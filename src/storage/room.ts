import type { Timer } from "../platform/clock.js";
import { isDiskFull } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import { Serial } from "../support/serial.js";
import { isShortage } from "./errors.js";
import { readOr, writeWhole, zeroParts } from "./files.js";
import type { Layout } from "./layout.js";
import type { StoreTuning } from "./tuning.js";

const MEASURE_EVERY_MS = 1000;
const RETRY_MS = 250;

/**
 * Keeps a full disk from becoming an outage. Publishes are refused while there is still a margin, so acks,
 * purges and deletes can be stored. If something else takes the margin, the ballast file is given up, which
 * lets the checkpoint through that frees real room.
 */
export class Room {
  /** Bytes that were accepted and still have to be written to a segment. */
  owedBytes = 0;
  /** Called when publishes begin to be refused. */
  onFull: () => void = () => {};
  /** Called as the store is written to. */
  onActivity: () => void = () => {};

  #freeBytes: number;
  #admittedBytes = 0;
  #measuredAtMs: number;
  #measuring = false;
  #full = false;
  #hasBallast = false;
  #recheck: Timer | undefined;
  #closed = false;
  readonly #work = new Serial();
  readonly #sleepers = new Set<() => void>();

  constructor(
    private readonly platform: Platform,
    private readonly logger: Logger,
    private readonly layout: Layout,
    private readonly tuning: StoreTuning,
    freeBytes: number,
    private readonly halt: (error: unknown) => void,
  ) {
    this.#freeBytes = freeBytes;
    this.#measuredAtMs = platform.clock.monotonicMs();
  }

  get full(): boolean {
    return this.#full;
  }

  /** As last measured. */
  get freeBytes(): number {
    return this.#freeBytes;
  }

  /** Room beyond the margin, as last measured and less what has been promised since. */
  get spareBytes(): number {
    // A message is written twice: to the journal, and then to a segment.
    return this.#freeBytes - this.owedBytes - 2 * this.#admittedBytes - this.tuning.marginBytes;
  }

  /** Whether a message of this size may be accepted. */
  admit(bytes: number): boolean {
    const spareBytes = this.spareBytes;
    if (2 * bytes > spareBytes) {
      this.#measure();
      if (spareBytes < this.tuning.marginBytes) this.#becomeFull();
      return false;
    }
    this.#admittedBytes += bytes;
    if (8 * this.#admittedBytes > spareBytes) this.#measure();
    return true;
  }

  /** Called as the store is written to, so that an idle one needs no timer to keep its measure fresh. */
  noteActivity(): void {
    this.onActivity();
    if (this.platform.clock.monotonicMs() - this.#measuredAtMs >= MEASURE_EVERY_MS) this.#measure();
  }

  /** Lays the ballast if it is not there, and measures again. */
  refresh(): void {
    this.#measure();
  }

  /** Resolves once a measure that began after this call has ended. */
  measured(): Promise<void> {
    return this.#closed ? Promise.resolve() : this.#work.run(() => this.#measureNow());
  }

  /** To be told of every write that failed for want of room. */
  async noteShortage(error: unknown): Promise<void> {
    if (!isDiskFull(error)) return;
    this.#freeBytes = 0;
    this.#becomeFull();
    await this.#work.run(async () => {
      this.#hasBallast = false;
      await this.platform.disk.remove(this.layout.ballast);
    });
  }

  /** Tries until the shortage is over, or the store closes. */
  async persist<T>(attempt: () => Promise<T>): Promise<T> {
    for (let attempts = 1; ; attempts++) {
      try {
        return await attempt();
      } catch (error) {
        if (!isShortage(error) || (this.#closed && attempts > 1)) throw error;
        await this.noteShortage(error);
        if (attempts > 1 && !this.#closed) await this.#sleep();
      }
    }
  }

  /** From here on nothing waits for room. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#recheck?.cancel();
    for (const wake of this.#sleepers) wake();
    await this.#work.idle();
  }

  #sleep(): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = this.platform.clock.after(RETRY_MS, wake);
      this.#sleepers.add(wake);
    });
  }

  #becomeFull(): void {
    if (this.#full) return;
    this.#full = true;
    this.logger.warn(
      `The disk under ${this.layout.root} is full. Publishes are refused until there is room; ` +
        "reads, acks, purges and deletes still work",
    );
    this.onFull();
    this.#measure();
  }

  #measure(): void {
    if (this.#measuring || this.#closed) return;
    this.#measuring = true;
    this.#work.run(() => this.#measureNow()).catch(this.halt);
  }

  async #measureNow(): Promise<void> {
    const admittedBytes = this.#admittedBytes;
    this.#freeBytes = await this.platform.disk.freeBytes(this.layout.root);
    this.#admittedBytes -= admittedBytes;
    this.#measuredAtMs = this.platform.clock.monotonicMs();
    if (!this.#hasBallast && !this.#closed && this.spareBytes > 0) await this.#layBallast();
    this.#measuring = false;

    // Well past the point of refusal, so that the log does not flap at the edge.
    if (this.#full && this.spareBytes > this.tuning.marginBytes / 4) {
      this.#full = false;
      this.logger.info(`The disk under ${this.layout.root} has room again`);
    }
    this.#recheck?.cancel();
    // A low measure must not grow stale, or the first publishes after room was made would be refused on it.
    if (this.#closed || (!this.#full && this.spareBytes >= this.tuning.marginBytes)) return;
    this.#recheck = this.platform.clock.after(this.#full ? RETRY_MS : MEASURE_EVERY_MS, () =>
      this.#measure(),
    );
  }

  async #layBallast(): Promise<void> {
    const { disk } = this.platform;
    const { ballastBytes } = this.tuning;
    try {
      if ((await readOr(disk, this.layout.ballast, 0, (file) => file.size())) < ballastBytes) {
        await writeWhole(disk, this.layout.ballast, zeroParts(ballastBytes));
        this.#freeBytes -= ballastBytes;
      }
      this.#hasBallast = true;
    } catch (error) {
      if (!isShortage(error)) throw error;
    }
  }
}
