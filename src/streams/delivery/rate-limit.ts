import type { Clock, Timer } from "../../platform/clock.js";

/** Waiting for single bytes would cost a grant, and so a sync, for each message. */
const WAIT_MS_MIN = 10;

/** `rate_limit_bps`, as a bucket of bytes. A message is never split, so the bucket may be overdrawn by one. */
export class RateLimit {
  readonly #bytesPerMs: number;
  #bytes: number;
  #filledAtMs: number;
  #timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    readonly bitsPerSecond: number,
    private readonly burstBytes: number,
    private readonly wake: () => void,
  ) {
    this.#bytesPerMs = bitsPerSecond / 8 / 1000;
    this.#bytes = burstBytes;
    this.#filledAtMs = clock.monotonicMs();
  }

  /** It wakes the consumer when this ends. */
  get isSpent(): boolean {
    return this.#timer !== undefined;
  }

  /** Sending stops after the message that reaches this. */
  allowanceBytes(): number {
    this.#fill();
    return Math.max(1, this.#bytes);
  }

  spend(bytes: number): void {
    this.#fill();
    this.#bytes -= bytes;
    if (this.#bytes > 0) return;
    this.#timer ??= this.clock.after(Math.max(WAIT_MS_MIN, -this.#bytes / this.#bytesPerMs), () => {
      this.#timer = undefined;
      this.wake();
    });
  }

  stop(): void {
    this.#timer?.cancel();
  }

  #fill(): void {
    const nowMs = this.clock.monotonicMs();
    this.#bytes = Math.min(this.burstBytes, this.#bytes + (nowMs - this.#filledAtMs) * this.#bytesPerMs);
    this.#filledAtMs = nowMs;
  }
}
