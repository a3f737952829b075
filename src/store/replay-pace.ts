import type { Timer } from "../platform/clock.js";
import type { Platform } from "../platform/platform.js";

/** Delivering an old message and taking its ack costs about two publishes, so this leaves publishers seven eighths. */
const PUBLISHES_PER_MESSAGE = 16;
/** About a millisecond of work. More would use up the pauses in which publishers wait for their acks. */
const MESSAGES_PER_IDLE_MS = 256;
/** With no publish for this long, nothing is held back. */
const LULL_MS = 20;
const CHECK_MS = 2;

/**
 * Keeps consumers that replay long streams from slowing the node's publishers. While anything is being published, they
 * share a small part of that work, and the time in which the node has nothing else to do.
 */
export class ReplayPace {
  readonly #platform: Pick<Platform, "clock" | "idleMs">;
  /** The messages that have been asked for and not yet earned. */
  #debt = 0;
  #publishedCount = 0;
  #publishedAtMs = -Infinity;
  #idleMs = 0;
  /** In the order of their turns. */
  readonly #waiting = new Set<() => void>();
  #timer: Timer | undefined = undefined;

  constructor(platform: Pick<Platform, "clock" | "idleMs">) {
    this.#platform = platform;
  }

  notePublished(count: number): void {
    this.#publishedCount += count;
  }

  charge(messages: number): void {
    this.#settle();
    this.#debt += messages;
  }

  /** Whether a replay may ask for more now. If not, `wake` is called when it may, unless it is withdrawn. */
  allows(wake: () => void): boolean {
    this.#settle();
    if (this.#debt === 0 && this.#timer === undefined) return true;
    this.#waiting.add(wake);
    this.#timer ??= this.#platform.clock.after(CHECK_MS, this.#check);
    return false;
  }

  withdraw(wake: () => void): void {
    if (!this.#waiting.delete(wake) || this.#waiting.size > 0) return;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  /** Those that then find the debt run up again wait on, in the same order. */
  readonly #check = (): void => {
    this.#settle();
    this.#timer = this.#debt > 0 ? this.#platform.clock.after(CHECK_MS, this.#check) : undefined;
    if (this.#debt > 0) return;
    const waiting = [...this.#waiting];
    this.#waiting.clear();
    for (const wake of waiting) wake();
  };

  #settle(): void {
    const nowMs = this.#platform.clock.monotonicMs();
    const idleMs = this.#platform.idleMs();
    const earned =
      this.#publishedCount / PUBLISHES_PER_MESSAGE + (idleMs - this.#idleMs) * MESSAGES_PER_IDLE_MS;
    if (this.#publishedCount > 0) this.#publishedAtMs = nowMs;
    this.#debt = nowMs - this.#publishedAtMs > LULL_MS ? 0 : Math.max(0, this.#debt - earned);
    this.#publishedCount = 0;
    this.#idleMs = idleMs;
  }
}
