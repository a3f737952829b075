import { watchClock } from "../../platform/clock-watch.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Consumer } from "../leader/stream.js";
import { nanosecondsToMs } from "../../support/time.js";

/** Notices the end of a consumer's pause, which its stream does not announce. */
export class PauseTimer {
  #timer: Timer | undefined;
  #stopWatching: (() => void) | undefined;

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
    const look = (): void => {
      this.cancel();
      if (this.#leftMs >= 0) this.awaitEnd();
      else this.onEnded();
    };
    this.#timer ??= this.clock.after(Math.max(this.#leftMs, 0) + 1, look);
    this.#stopWatching ??= watchClock(this.clock, look);
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#stopWatching?.();
    this.#timer = this.#stopWatching = undefined;
  }

  get #leftMs(): number {
    return nanosecondsToMs(this.consumer.config.pause_until ?? 0n) - this.clock.nowMs();
  }
}
