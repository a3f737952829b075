import type { Clock, Timer } from "../platform/clock.js";
import type { Endpoint } from "./message.js";

/** Enough to keep a socket busy. More would only let messages age while their ack wait runs. */
const CONGESTED_BYTES_MAX = 2 * 1024 * 1024;
/** For each read from a publisher. A hold also delays its acks and pongs, and its other subscribers. */
export const STALL_MS_MAX = 10;

/**
 * How one client's backlog slows those who send to it. Senders that can wait, such as consumers, do so as
 * soon as it is *congested*. Publishers are held only when it nears `max_pending`, and only briefly: that
 * lets a client that is reading catch up, and does not let one that has stopped hold everyone else.
 */
export class Backpressure {
  readonly congestedBytes: number;
  readonly stallBytes: number;
  readonly #clock: Clock;
  #waiting: (() => void)[] = [];
  /** Each held publisher, and how to let it go. */
  #stalled: Map<Endpoint, () => void> | undefined = undefined;
  #stallTimer: Timer | undefined = undefined;

  constructor(clock: Clock, maxPendingBytes: number) {
    this.#clock = clock;
    this.congestedBytes = Math.min(maxPendingBytes / 4, CONGESTED_BYTES_MAX);
    this.stallBytes = maxPendingBytes * 0.75;
  }

  whenDrained(callback: () => void): void {
    this.#waiting.push(callback);
  }

  stall(publisher: Endpoint): void {
    this.#stalled ??= new Map();
    if (!this.#stalled.has(publisher)) this.#stalled.set(publisher, publisher.holdReads());
    this.#stallTimer ??= this.#clock.after(STALL_MS_MAX, () => this.#releasePublishers());
  }

  /** Lets go of whoever need not wait for a backlog of this size. */
  relieve(pendingBytes: number): void {
    if (pendingBytes <= this.stallBytes) this.#releasePublishers();
    if (pendingBytes > this.congestedBytes / 2 || this.#waiting.length === 0) return;
    // Deferred, or a sender and a fast reader could keep each other going and starve every other client.
    for (const callback of this.#waiting) this.#clock.defer(callback);
    this.#waiting = [];
  }

  #releasePublishers(): void {
    const stalled = this.#stalled;
    if (!stalled) return;
    this.#stallTimer?.cancel();
    this.#stalled = this.#stallTimer = undefined;
    for (const release of stalled.values()) release();
  }
}
