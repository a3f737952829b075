import type { MaybePromise } from "../support/maybe.js";
import { Watchers } from "../support/watchers.js";
import type { Clock, Timer } from "./clock.js";

/** The timers, waits and background work of one owner, which all end when it stops. */
export class TaskScope {
  readonly stopped = new Watchers();
  /** Nothing new is begun. */
  stopping = false;
  readonly #onFailure: (error: unknown) => void;
  readonly #timers = new Set<{ readonly timer: Timer; readonly onStop: (() => void) | undefined }>();
  readonly #tasks = new Set<Promise<void>>();

  constructor(
    readonly clock: Clock,
    onFailure: (error: unknown) => void,
  ) {
    this.#onFailure = onFailure;
  }

  /** Runs work that nobody awaits. Its failure is the owner's, and `idle` waits for it. */
  spawn(work: Promise<unknown>): void {
    const task = work.then(() => {}, this.#onFailure).finally(() => this.#tasks.delete(task));
    this.#tasks.add(task);
  }

  /** A timer that ends with the scope, which then calls `onStop` instead. */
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

  /** False if the scope stops first. */
  sleep(delayMs: number): Promise<boolean> {
    return new Promise((resolve) => {
      const wake = (): void => resolve(!this.stopping);
      this.after(delayMs, wake, wake);
    });
  }

  /** What the work gives, or undefined if it takes too long or the scope stops first. */
  within<T>(timeoutMs: number, work: MaybePromise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve(undefined);
      const timer = this.after(timeoutMs, giveUp, giveUp);
      Promise.resolve(work)
        .finally(() => timer.cancel())
        .then(resolve, reject);
    });
  }

  /** Whether the condition, which is checked now and after each event, comes to hold in time and before a stop. */
  async until(events: Pick<Watchers, "add">, holds: () => boolean, timeoutMs = Infinity): Promise<boolean> {
    if (holds()) return true;
    let unsubscribe!: () => void;
    const held = new Promise<true>((resolve) => (unsubscribe = events.add(() => holds() && resolve(true))));
    const outcome = await this.within(timeoutMs, held);
    unsubscribe();
    return outcome ?? false;
  }

  stop(): void {
    this.stopping = true;
    this.#endTimers();
    this.stopped.notify();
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
