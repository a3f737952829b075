import type { Clock, Timer } from "../../platform/clock.js";
import type { Consumer } from "../../stream/stream.js";
import { nanosecondsToMs } from "../../support/time.js";

/** Notices the end of a consumer's pause, which its stream does not announce. */
export class PauseTimer {
  #timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly consumer: Consumer,
    private readonly onEnded: () => void,
  ) {}

  configure(): void {
    this.cancel();
    if (this.#leftMs > 0) this.awaitEnd();
  }

  awaitEnd(): void {
    this.#timer ??= this.clock.after(Math.max(this.#leftMs, 0) + 1, () => {
      this.#timer = undefined;
      if (this.#leftMs >= 0) this.awaitEnd();
      else this.onEnded();
    });
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  get #leftMs(): number {
    return nanosecondsToMs(this.consumer.config.pause_until ?? 0n) - this.clock.nowMs();
  }
}
