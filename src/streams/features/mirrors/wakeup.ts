import type { Clock } from "../../../platform/clock.js";

/** Lets one loop sleep until something notifies. It sets no timer unless it is given a time. */
export class Wakeup {
  readonly #clock: Clock;
  #wake: (() => void) | undefined;
  #notified = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  readonly notify = (): void => {
    this.#notified = true;
    this.#wake?.();
  };

  /** To be called just before looking at what the loop waits for. */
  reset(): void {
    this.#notified = false;
  }

  /** Ends at once if it has notified since the last `reset`. */
  async wait(timeoutMs = Infinity): Promise<void> {
    if (this.#notified) return;
    const timer = timeoutMs === Infinity ? undefined : this.#clock.after(timeoutMs, this.notify);
    await new Promise<void>((resolve) => (this.#wake = resolve));
    this.#wake = undefined;
    timer?.cancel();
  }
}
