import type { Clock, Timer } from "../platform/clock.js";
import { Queue } from "../support/queue.js";

/** The clock of a group's leader. A throw in one of its callbacks is the group's fault, and would otherwise end the process. */
export class GroupClock implements Clock {
  readonly #clock: Clock;
  readonly #guard: (callback: () => void) => void;
  /** Deliveries defer work with every batch, so they share one callback and need no closure each. */
  readonly #deferred = new Queue<() => void>();
  readonly #runDeferred = (): void => this.#guard(this.#deferred.shift()!);

  constructor(clock: Clock, guard: (callback: () => void) => void) {
    this.#clock = clock;
    this.#guard = guard;
  }

  nowMs(): number {
    return this.#clock.nowMs();
  }

  monotonicMs(): number {
    return this.#clock.monotonicMs();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.#clock.after(delayMs, () => this.#guard(callback));
  }

  defer(callback: () => void): void {
    this.#deferred.push(callback);
    this.#clock.defer(this.#runDeferred);
  }
}
