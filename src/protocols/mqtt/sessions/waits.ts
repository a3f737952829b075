import type { Clock } from "../../../platform/clock.js";

/** Waits that have a time limit, and that all end when their owner stops. */
export class Waits {
  readonly #ends = new Set<() => void>();
  #closed = false;

  constructor(private readonly clock: Clock) {}

  /** Gives undefined if the work takes too long, or the owner stops first. */
  within<T>(timeoutMs: number, work: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const end = (value?: T): void => {
        timer.cancel();
        this.#ends.delete(end);
        resolve(value);
      };
      const timer = this.clock.after(timeoutMs, () => end());
      this.#ends.add(end);
      work.then(end, reject);
      if (this.#closed) end();
    });
  }

  close(): void {
    this.#closed = true;
    for (const end of this.#ends) end();
  }
}
