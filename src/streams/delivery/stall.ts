import type { Clock, Timer } from "../../platform/clock.js";

export const STALL_MS = 30_000;
/** Checks fall on whole seconds, so that a thousand consumers wake an idle server once and not a thousand times. */
const CHECK_GRID_MS = 1000;

/** Notices a consumer that has been held up, with work waiting and no progress. It tells once for each such spell. */
export class StallWatch {
  #sinceMs: number | undefined;
  #told = false;
  #timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly onStalled: () => void,
  ) {}

  /** It has told, and there has been no progress since. */
  get stalled(): boolean {
    return this.#told;
  }

  /** Work is waiting, and something stands in its way. */
  heldUp(): void {
    if (this.#told) return;
    this.#sinceMs ??= this.clock.monotonicMs();
    this.#timer ??= this.#checkAfter(STALL_MS);
  }

  /** Cheap enough for every ack: the timer finds out when it fires. */
  progressed(): void {
    this.#sinceMs = undefined;
    this.#told = false;
  }

  /** No work is waiting. */
  rest(): void {
    this.progressed();
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  readonly #check = (): void => {
    this.#timer = undefined;
    if (this.#sinceMs === undefined) return;
    const leftMs = this.#sinceMs + STALL_MS - this.clock.monotonicMs();
    this.#told = leftMs <= 0;
    if (this.#told) this.onStalled();
    else this.#timer = this.#checkAfter(leftMs);
  };

  #checkAfter(delayMs: number): Timer {
    const nowMs = this.clock.monotonicMs();
    const dueMs = Math.ceil((nowMs + delayMs) / CHECK_GRID_MS) * CHECK_GRID_MS;
    return this.clock.after(dueMs - nowMs, this.#check);
  }
}
