import { Queue } from "../support/queue.js";

export interface Runnable {
  /** Must not throw. */
  run(): void;
}

const SETTLED = Promise.resolve();

/**
 * The groups of a node that have entries to apply or news of their leadership. They run one at a time, as soon as the
 * stack is empty, so no effect runs inside the journal's completion, a step of Raft or another effect.
 */
export class RunQueue {
  readonly #due = new Queue<Runnable>();
  #isDraining = false;

  push(group: Runnable): void {
    this.#due.push(group);
    if (this.#isDraining) return;
    this.#isDraining = true;
    void SETTLED.then(this.#drain);
  }

  readonly #drain = (): void => {
    for (let group; (group = this.#due.shift()) !== undefined;) group.run();
    this.#isDraining = false;
  };
}
