import type { Clock, Timer } from "../platform/clock.js";

/**
 * A leader's one timer for any number of deadlines. A machine reads no clock, so its leader sets this after each
 * change, and brings the time to the machine as a command when it rings.
 */
export class Alarm {
  readonly #clock: Clock;
  readonly #time: { nowMs(): number };
  readonly #onRing: () => void;
  #timer: Timer | undefined;
  #atMs = Infinity;

  /** Deadlines are in the group's `time`, which setting the wall clock does not move. */
  constructor(clock: Clock, time: { nowMs(): number }, onRing: () => void) {
    this.#clock = clock;
    this.#time = time;
    this.#onRing = onRing;
  }

  /** Infinity while it is not set. */
  get atMs(): number {
    return this.#atMs;
  }

  /** Does nothing if it is set to ring by then already. */
  ringBy(atMs: number, delayMsMin = 1): void {
    if (atMs >= this.#atMs) return;
    this.cancel();
    this.#atMs = atMs;
    this.#timer = this.#clock.after(Math.max(delayMsMin, atMs - this.#time.nowMs()), () => {
      this.cancel();
      this.#onRing();
    });
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#atMs = Infinity;
  }
}
