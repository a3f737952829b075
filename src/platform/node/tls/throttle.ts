const PERIOD_MS = 1000;

/** Counts events against a limit for each second. */
export class Throttle {
  #periodEndsAtMs = -Infinity;
  #count = 0;

  /** Gives how far this one is past the limit of its second: 0 if it is within it, and 1 for the first that is not. */
  excess(perSecondMax: number, nowMs: number): number {
    if (nowMs >= this.#periodEndsAtMs) {
      this.#periodEndsAtMs = nowMs + PERIOD_MS;
      this.#count = 0;
    }
    return Math.max(0, ++this.#count - perSecondMax);
  }
}
