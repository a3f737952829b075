import { CLOCK_STEP_MS } from "../support/time.js";
import type { Clock, Timer } from "./clock.js";

const LOOK_EVERY_MS = 1000;

const watches = new WeakMap<Clock, ClockWatch>();

/** The wall time at which the monotonic clock began. It moves when the wall clock is set. */
export function originMsOf(clock: Clock): number {
  return clock.nowMs() - clock.monotonicMs();
}

/**
 * Calls back soon after each time the wall clock is set, until the result is called. A timer does not notice that,
 * so whatever waits for a time of day needs this too. All who watch one clock share one timer.
 */
export function watchClock(clock: Clock, onSet: () => void): () => void {
  let watch = watches.get(clock);
  if (watch === undefined) watches.set(clock, (watch = new ClockWatch(clock)));
  return watch.add(onSet);
}

class ClockWatch {
  readonly #watchers = new Set<() => void>();
  #timer: Timer | undefined;
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(onSet: () => void): () => void {
    this.#watchers.add(onSet);
    if (this.#timer === undefined) this.#lookLater(originMsOf(this.#clock));
    return () => {
      this.#watchers.delete(onSet);
      if (this.#watchers.size > 0) return;
      this.#timer?.cancel();
      this.#timer = undefined;
    };
  }

  #lookLater(beforeMs: number): void {
    this.#timer = this.#clock.after(LOOK_EVERY_MS, () => {
      const originMs = originMsOf(this.#clock);
      this.#lookLater(originMs);
      if (Math.abs(originMs - beforeMs) > CLOCK_STEP_MS)
        for (const onSet of Array.from(this.#watchers)) onSet();
    });
  }
}

/** Wall time that goes on as if the clock had not been set, for measuring how long something has lasted. */
export class SteadyClock {
  /** How far the wall clock is ahead of this one. */
  #offsetMs: number;
  #originMs: number;
  readonly #clock: Clock;

  /** It begins at the wall time, or at `leastMs` if the wall clock has been set back behind that. */
  constructor(clock: Clock, leastMs: number) {
    this.#clock = clock;
    const leadMs = clock.nowMs() - leastMs;
    this.#offsetMs = leadMs < -CLOCK_STEP_MS ? leadMs : 0;
    this.#originMs = originMsOf(clock);
  }

  nowMs(): number {
    const wallMs = this.#clock.nowMs();
    const originMs = wallMs - this.#clock.monotonicMs();
    if (Math.abs(originMs - this.#originMs) > CLOCK_STEP_MS) this.#offsetMs += originMs - this.#originMs;
    this.#originMs = originMs;
    return wallMs - this.#offsetMs;
  }
}
