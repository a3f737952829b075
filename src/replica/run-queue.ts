import type { Clock } from "../platform/clock.js";
import { Queue } from "../support/queue.js";

export interface Runnable {
  /** Must not throw. */
  run(): void;
}

const SETTLED = Promise.resolve();

/**
 * The groups of a node that have entries to apply or news of their leadership. They run one at a time, as soon as the
 * stack is empty, so no effect runs inside the journal's completion, a step of Raft or another effect.
 *
 * Thousands of groups may begin or cease to lead together. Those that have not run within `turnMs` wait for the next
 * turn, so that the node goes on hearing its peers, and they it.
 */
export class RunQueue {
  readonly #due = new Queue<Runnable>();
  readonly #clock: Clock;
  readonly #turnMs: number;
  #isDraining = false;

  constructor(clock: Clock, turnMs: number) {
    this.#clock = clock;
    this.#turnMs = turnMs;
  }

  push(group: Runnable): void {
    this.#due.push(group);
    if (this.#isDraining) return;
    this.#isDraining = true;
    void SETTLED.then(this.#drain);
  }

  readonly #drain = (): void => {
    const clock = this.#clock;
    // The time counts from the second group, so that a lone one, as in most commits, needs no look at the clock.
    let endMs: number | undefined;
    for (let group; (group = this.#due.shift()) !== undefined;) {
      group.run();
      if (this.#due.length === 0) break;
      const nowMs = clock.monotonicMs();
      if (nowMs >= (endMs ??= nowMs + this.#turnMs)) return clock.defer(this.#drain);
    }
    this.#isDraining = false;
  };
}
