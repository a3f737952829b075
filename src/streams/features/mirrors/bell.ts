import type { Clock } from "../../../platform/clock.js";

/** Lets one loop sleep until something rings. It sets no timer unless it is given a time. */
export class Bell {
  readonly #clock: Clock;
  #wake: (() => void) | undefined;
  #rung = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  readonly ring = (): void => {
    this.#rung = true;
    this.#wake?.();
  };

  /** To be called just before looking at what the loop waits for. */
  reset(): void {
    this.#rung = false;
  }

  /** Ends at once if it has rung since the last `reset`. */
  async wait(timeoutMs = Infinity): Promise<void> {
    if (this.#rung) return;
    const timer = timeoutMs === Infinity ? undefined : this.#clock.after(timeoutMs, this.ring);
    await new Promise<void>((resolve) => (this.#wake = resolve));
    this.#wake = undefined;
    timer?.cancel();
  }
}
