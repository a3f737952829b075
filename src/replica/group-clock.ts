import type { Clock, Timer } from "../platform/clock.js";
import { Queue } from "../support/queue.js";

interface Guarding {
  guard(call: () => void): void;
  guarded(call: () => void): () => void;
}

/**
 * The clock of a group's leader. A throw in one of its callbacks is the group's fault, and would otherwise end the process.
 * A quarantined group's timers do not ring, since the fault may have kept one that repeats from being cancelled.
 */
export class GroupClock implements Clock {
  readonly #clock: Clock;
  readonly #group: Guarding;
  /** Deliveries defer work with every batch, so they share one callback and need no closure each. */
  readonly #deferred = new Queue<() => void>();
  readonly #runDeferred = (): void => this.#group.guard(this.#deferred.shift()!);

  constructor(clock: Clock, group: Guarding) {
    this.#clock = clock;
    this.#group = group;
  }

  nowMs(): number {
    return this.#clock.nowMs();
  }

  monotonicMs(): number {
    return this.#clock.monotonicMs();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.#clock.after(delayMs, this.#group.guarded(callback));
  }

  defer(callback: () => void): void {
    this.#deferred.push(callback);
    this.#clock.defer(this.#runDeferred);
  }
}
