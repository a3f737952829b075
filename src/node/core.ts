import { Checkpointer } from "../replica/checkpointer.js";
import { GroupStore } from "../replica/group-store.js";
import type { GroupSetup } from "../replica/group.js";
import { LogMemory } from "../replica/log-memory.js";
import { Ticker } from "../replica/ticker.js";
import { NO_PEERS, type Peers } from "../replica/peers.js";
import { Quarantines } from "../replica/quarantines.js";
import type { Mesh } from "../mesh/mesh.js";
import { RunQueue } from "../replica/run-queue.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Store } from "../store/store.js";
import type { Hosted, Slot } from "../replica/slot.js";

/** What every part of one node shares. */
export class NodeCore {
  /** Every group that has a replica here, the catalog included. */
  readonly slots = new Map<number, Slot<Hosted>>();
  readonly checkpointer: Checkpointer;
  readonly quarantines: Quarantines;
  readonly ticker: Ticker;
  readonly logMemory: LogMemory;
  readonly clock: Clock;
  /** Set before any group is made. */
  peers: Peers = NO_PEERS;
  /** Nothing new is begun. */
  stopping = false;

  readonly #runQueue = new RunQueue();
  #format = 1;
  readonly #formatWatchers = new Set<() => void>();
  readonly #timers = new Set<{ readonly timer: Timer; readonly onStop: (() => void) | undefined }>();
  readonly #tasks = new Set<Promise<void>>();

  constructor(
    readonly self: string,
    readonly store: Store,
    mesh?: Mesh,
  ) {
    this.quarantines = new Quarantines(self, mesh);
    this.clock = store.context.platform.clock;
    this.checkpointer = new Checkpointer(store);
    this.ticker = new Ticker(this.clock);
    this.logMemory = new LogMemory(store.context.tuning, store.context.platform.budget);
  }

  /** The latest store format that every replica of every group can apply. It never goes back. */
  get format(): number {
    return this.#format;
  }

  raiseFormat(format: number): void {
    if (format <= this.#format) return;
    this.#format = format;
    for (const watcher of this.#formatWatchers) watcher();
  }

  watchFormat(callback: () => void): () => void {
    this.#formatWatchers.add(callback);
    return () => void this.#formatWatchers.delete(callback);
  }

  groupSetup(id: number, volatile: boolean, title?: string): GroupSetup {
    const { self, peers, ticker, logMemory, checkpointer, quarantines } = this;
    return {
      self,
      peers,
      ticker,
      logMemory,
      checkpointer,
      quarantines,
      title,
      runQueue: this.#runQueue,
      store: new GroupStore(this.store, id, volatile),
    };
  }

  /** Runs work that nobody awaits. Its failure is the node's, and a stop waits for it. */
  spawn(work: Promise<unknown>): void {
    const task = work.then(() => {}, this.store.context.halt).finally(() => this.#tasks.delete(task));
    this.#tasks.add(task);
  }

  /** A timer that ends with the node, which then calls `onStop` instead. */
  after(delayMs: number, callback: () => void, onStop?: () => void): Timer {
    const cancel = (): void => {
      held.timer.cancel();
      this.#timers.delete(held);
    };
    const fire = (): void => {
      cancel();
      callback();
    };
    const held = { timer: this.clock.after(delayMs, fire), onStop };
    this.#timers.add(held);
    if (this.stopping) this.#endTimers();
    return { cancel };
  }

  /** False if the node stops first. */
  sleep(delayMs: number): Promise<boolean> {
    return new Promise((resolve) =>
      this.after(
        delayMs,
        () => resolve(true),
        () => resolve(false),
      ),
    );
  }

  /** What the work gives, or undefined if it takes too long or the node stops first. */
  within<T>(timeoutMs: number, work: T | Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve(undefined);
      const timer = this.after(timeoutMs, giveUp, giveUp);
      Promise.resolve(work)
        .finally(() => timer.cancel())
        .then(resolve, reject);
    });
  }

  /** Every group stops, and no timer fires. */
  stop(): void {
    this.stopping = true;
    for (const { current } of this.slots.values()) current.group.stop();
    this.ticker.stop();
    this.logMemory.stop();
    this.#endTimers();
  }

  async idle(): Promise<void> {
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
  }

  #endTimers(): void {
    const timers = [...this.#timers];
    this.#timers.clear();
    for (const { timer, onStop } of timers) {
      timer.cancel();
      onStop?.();
    }
  }
}
