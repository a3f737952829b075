import { Queue } from "./queue.js";

/** Runs a bounded number of tasks at a time, and starts them in the order they came. */
export class Limiter {
  #free: number;
  readonly #waiting = new Queue<() => void>();

  constructor(free: number) {
    this.#free = free;
  }

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((admit) => this.#waiting.push(admit));
    try {
      return await task();
    } finally {
      const admit = this.#waiting.shift();
      if (admit === undefined) this.#free++;
      else admit();
    }
  }
}
