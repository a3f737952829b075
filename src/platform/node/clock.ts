import { performance } from "node:perf_hooks";
import type { Clock, Timer } from "../clock.js";

/** Node.js fires a longer timeout at once. */
const TIMEOUT_MS_MAX = 2 ** 31 - 1;
/** Above the millisecond that `Date.now` rounds away, so that only a real change of the clock exceeds it. */
const DRIFT_MS_MAX = 2;

export class NodeClock implements Clock {
  /** `Date.now` has no fraction and the monotonic clock misses jumps, so wall time is one plus this. */
  private originMs = performance.timeOrigin;

  nowMs(): number {
    const nowMs = this.originMs + performance.now();
    return Math.abs(nowMs - Date.now()) <= DRIFT_MS_MAX ? nowMs : this.followSystemClock();
  }

  monotonicMs(): number {
    return performance.now();
  }

  after(delayMs: number, callback: () => void): Timer {
    return new NodeTimer(delayMs, callback);
  }

  defer(callback: () => void): void {
    setImmediate(callback);
  }

  private followSystemClock(): number {
    // Losing the processor between two readings also looks like a jump, so they are taken again.
    const systemMs = Date.now();
    const elapsedMs = performance.now();
    if (Math.abs(this.originMs + elapsedMs - systemMs) > DRIFT_MS_MAX) this.originMs = systemMs - elapsedMs;
    return this.originMs + elapsedMs;
  }
}

class NodeTimer implements Timer {
  private readonly dueMs: number;
  private timeout: NodeJS.Timeout;

  constructor(
    delayMs: number,
    private readonly callback: () => void,
  ) {
    this.dueMs = performance.now() + delayMs;
    this.timeout = this.wait(delayMs);
  }

  cancel(): void {
    clearTimeout(this.timeout);
  }

  private wait(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => this.wake(), Math.min(Math.max(Math.ceil(delayMs), 1), TIMEOUT_MS_MAX));
  }

  /** Besides a long delay's early wake-ups, Node.js may fire any timeout up to a millisecond early. */
  private wake(): void {
    const remainingMs = this.dueMs - performance.now();
    if (remainingMs > 0) this.timeout = this.wait(remainingMs);
    else this.callback();
  }
}
