import type { Clock, Timer } from "../../../src/platform/clock.js";
import type { Process } from "./process.js";
import type { Scheduler } from "./scheduler.js";

/** The wall time at which every world begins. */
export const EPOCH_MS = Date.UTC(2030, 0, 1);
/** Node.js runs no timer sooner than this. */
const TIMER_DELAY_MS_MIN = 1;
/** Not zero, so that code which defers for ever meets a run's time limit. */
const DEFER_DELAY_MS = 0.005;

export class SimulatedClock implements Clock {
  private readonly timers = new Set<Timer>();
  private readonly bootedAtMs: number;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly process: Process,
    private readonly offsetMs: () => number,
  ) {
    this.bootedAtMs = scheduler.nowMs;
  }

  get liveTimers(): number {
    return this.process.alive ? this.timers.size : 0;
  }

  nowMs(): number {
    return EPOCH_MS + this.scheduler.nowMs + this.offsetMs();
  }

  monotonicMs(): number {
    return this.scheduler.nowMs - this.bootedAtMs;
  }

  after(delayMs: number, callback: () => void): Timer {
    if (Number.isNaN(delayMs)) throw new Error("a timer's delay is not a number");
    const event = this.process.schedule(Math.max(delayMs, TIMER_DELAY_MS_MIN), () => {
      if (this.timers.delete(event)) callback();
    });
    this.timers.add(event);
    return {
      cancel: () => {
        this.timers.delete(event);
        event.cancel();
      },
    };
  }

  defer(callback: () => void): void {
    this.process.schedule(DEFER_DELAY_MS, callback);
  }
}
