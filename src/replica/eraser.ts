// Rids this node's files of messages that must not stay on disk.
//
// An erased message is waited for. Its stream's segments are rewritten without it by a checkpoint, the journal is
// released and wiped, and only then is the work recorded as done. After a crash it is all done again.
//
// What a memory stream has purged, and what a replica that is gone has left in the journal, is swept in the same
// way but at the node's own pace. Nothing records that work: a member of a cluster does it after every start.
import { isTransient } from "../store/errors.js";
import { JournalWiper } from "../store/journal/wiping.js";
import type { AnyGroup } from "./group.js";
import { forEachLimited, Serial } from "../support/serial.js";
import type { SlotHost } from "./slot.js";

const RETRY_MS = 250;
const POLL_MS = 5;
const CONCURRENT_REWRITES = 2;

/** Purges that come together share a sweep. */
const SWEEP_DELAY_MS = 500;
const BETWEEN_SWEEPS_MS = 2000;
/** Sweeps rest for this many times as long as they took, unless that is longer than the most. */
const REST_FACTOR = 4;
const REST_MS_MAX = 60_000;
/** However often a stream is purged, its sweeps write no faster than this. Nor does the wiping of the journal. */
const SWEPT_BYTES_PER_MS = 4096;

/** A replica whose files may hold messages that must not stay on disk. */
export interface Erasable {
  readonly group: AnyGroup;
  /** How many erasures it has applied. */
  readonly erasureCount: number;
  /** Its files may hold messages that it has purged. */
  readonly owesSweep: boolean;
  /** Takes a checkpoint, and gives how many of the erased messages are then in none of its files. */
  expunge(): Promise<number>;
  /** Rewrites its files without any message that is gone, and gives the bytes written. */
  sweep(): Promise<number>;
}

export class Eraser {
  readonly #host: SlotHost;
  readonly #replicaOf: (id: number) => Erasable | undefined;
  readonly #due = new Set<number>();
  readonly #dueSweep = new Set<number>();
  /** When each replica may next be swept, by the monotonic clock. */
  readonly #nextSweepMs = new WeakMap<Erasable, number>();
  readonly #wiper: JournalWiper;
  readonly #wipes = new Serial();
  #running = false;
  #sweeping = false;
  #owesWipe = false;
  #restUntilMs = 0;

  constructor(host: SlotHost, replicaOf: (id: number) => Erasable | undefined) {
    this.#host = host;
    this.#replicaOf = replicaOf;
    this.#wiper = new JournalWiper(host.store.context, host.store.journal);
  }

  /** The replica has started, or has applied an erasure or a purge. */
  note(id: number): void {
    if (this.#replicaOf(id)?.owesSweep === true) {
      this.#dueSweep.add(id);
      this.sweepJournal();
    }
    if (!this.#isOwed(id)) return;
    this.#due.add(id);
    if (!this.#running) this.#host.spawn(this.#run());
  }

  /** Before long, the journal's files will hold nothing that has been applied by now. */
  sweepJournal(): void {
    this.#owesWipe = true;
    if (!this.#sweeping) this.#host.spawn(this.#runSweeps());
  }

  /**
   * Whether, in that time, this node's files are rid of the stream's first `count` erased messages. Having no replica
   * is not enough: one that is yet to be made will be sent them, and one that has gone leaves them until a sweep.
   */
  async whenErased(id: number, count: number, timeoutMs: number, isGone: () => boolean): Promise<boolean> {
    const deadlineMs = this.#host.clock.monotonicMs() + timeoutMs;
    const isErased = (): boolean => {
      const replica = this.#replicaOf(id);
      if (replica !== undefined) return replica.group.store.erasedCount >= count;
      return isGone() && !this.#due.has(id) && !this.#sweeping;
    };
    while (!isErased()) {
      if (this.#host.clock.monotonicMs() >= deadlineMs || !(await this.#host.sleep(POLL_MS))) return false;
    }
    return true;
  }

  #isOwed(id: number): boolean {
    const replica = this.#replicaOf(id);
    if (replica === undefined || replica.group.quarantineCause !== undefined) return false;
    return replica.erasureCount > replica.group.store.erasedCount;
  }

  async #run(): Promise<void> {
    this.#running = true;
    // Begun apart from whatever called, which may be a group in the middle of a step.
    for (let pauseMs = 0; this.#due.size > 0 && (await this.#host.sleep(pauseMs));) {
      pauseMs = (await this.#attempt(() => this.#pass())) ? 0 : RETRY_MS;
      for (const id of this.#due) {
        if (this.#isOwed(id)) continue;
        this.#due.delete(id);
        if (this.#replicaOf(id) === undefined) this.sweepJournal();
      }
    }
    this.#running = false;
  }

  /** All the streams share one wiping of the journal. False if it got nowhere. */
  async #pass(): Promise<boolean> {
    const rewritten = new Map<Erasable, number>();
    await forEachLimited(this.#due, CONCURRENT_REWRITES, async (id) => {
      const replica = this.#replicaOf(id);
      if (replica === undefined || replica.group.stopped) return;
      const count = await replica.expunge();
      if (count > replica.group.store.erasedCount) rewritten.set(replica, count);
    });
    if (rewritten.size === 0 || !(await this.#wipe())) return false;
    await this.#syncRemovals();
    // One that was replaced meanwhile may have been given files that still hold them.
    const standing = [...rewritten].filter(([{ group }]) => !group.stopped);
    await Promise.all(standing.map(([{ group }, count]) => group.store.saveErasedCount(count)));
    return true;
  }

  async #runSweeps(): Promise<void> {
    const { clock, checkpointer } = this.#host;
    this.#sweeping = true;
    while (this.#owesWipe || this.#dueSweep.size > 0) {
      if (!(await this.#host.sleep(Math.max(SWEEP_DELAY_MS, this.#restUntilMs - clock.monotonicMs())))) break;
      const beganMs = clock.monotonicMs();
      await forEachLimited(this.#dueSweep, CONCURRENT_REWRITES, (id) => this.#sweep(id));
      const carriedBytes = this.#owesWipe ? checkpointer.unappliedBytes : 0;
      if (this.#owesWipe) {
        this.#owesWipe = false;
        if (!(await this.#attempt(() => this.#wipe()))) this.#owesWipe = true;
      }
      await this.#attempt(() => this.#syncRemovals());
      const endMs = clock.monotonicMs();
      const restMs = Math.min(REST_MS_MAX, REST_FACTOR * (endMs - beganMs));
      this.#restUntilMs = endMs + Math.max(BETWEEN_SWEEPS_MS, restMs, carriedBytes / SWEPT_BYTES_PER_MS);
    }
    this.#sweeping = false;
  }

  async #sweep(id: number): Promise<void> {
    const { clock } = this.#host;
    const replica = this.#replicaOf(id);
    // One that takes its place is noted as it starts.
    if (replica === undefined || replica.group.stopped) return void this.#dueSweep.delete(id);
    if (clock.monotonicMs() < (this.#nextSweepMs.get(replica) ?? 0) || !replica.group.sound) return;
    const bytes = await replica.sweep().catch((error: unknown) => replica.group.quarantine(error));
    this.#nextSweepMs.set(replica, clock.monotonicMs() + (bytes ?? 0) / SWEPT_BYTES_PER_MS);
    if (this.#replicaOf(id)?.owesSweep !== true) this.#dueSweep.delete(id);
  }

  /** Or a power cut could bring the old files back, until the next start. */
  async #syncRemovals(): Promise<boolean> {
    const { platform, layout } = this.#host.store.context;
    await platform.disk.syncFolder(layout.streams);
    return true;
  }

  #wipe(): Promise<boolean> {
    return this.#wipes.run(() => this.#wiper.wipe(() => this.#host.checkpointer.releaseJournal()));
  }

  /** False if the work says so, or has to be tried again. */
  async #attempt(work: () => Promise<boolean>): Promise<boolean> {
    try {
      return await work();
    } catch (error) {
      if (!isTransient(error)) throw error;
      await this.#host.store.context.space.noteFailure(error);
      return false;
    }
  }
}
