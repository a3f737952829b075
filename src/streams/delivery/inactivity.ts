import type { Clock, Timer } from "../../platform/clock.js";
import type { Consumer } from "../leader/stream.js";
import { nanosecondsToMs } from "../../support/time.js";

/** A client that pulls once in every threshold must not lose the race with the timer. */
const PULL_GRACE_MS = 250;

export interface InactivityOptions {
  readonly clock: Clock;
  readonly consumer: Consumer;
  /** Pulls are waiting, or dead letters that would go with the consumer, or its client may be on a paused node. */
  readonly isInUse: () => boolean;
  readonly onInactive: () => void;
}

/** Counts down a consumer's `inactive_threshold`, if it has one. */
export class Inactivity {
  readonly #options: InactivityOptions;
  #counting = false;
  #timer: Timer | undefined;
  #lastActiveMs = 0;

  constructor(options: InactivityOptions) {
    this.#options = options;
  }

  /** A client has been heard from. Cheap enough for every ack: the timer finds out when it fires. */
  touch(): void {
    if (this.#timer) this.#lastActiveMs = this.#options.clock.monotonicMs();
  }

  restart(): void {
    this.suspend();
    this.#counting = true;
    if (!this.#options.consumer.config.inactive_threshold) return;
    this.#lastActiveMs = this.#options.clock.monotonicMs();
    this.#checkAfter(this.#thresholdMs());
  }

  /** The threshold may have changed. */
  configure(): void {
    if (this.#counting) this.restart();
  }

  suspend(): void {
    this.#counting = false;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #checkAfter(delayMs: number): void {
    this.#timer = this.#options.clock.after(delayMs, () => this.#check());
  }

  #check(): void {
    const { clock, isInUse, onInactive } = this.#options;
    if (isInUse()) return this.restart();
    const leftMs = this.#lastActiveMs + this.#workingMs() + this.#thresholdMs() - clock.monotonicMs();
    // No longer than one threshold, since an ack may end the work early.
    if (leftMs > 0) return this.#checkAfter(Math.min(leftMs, this.#thresholdMs()));
    this.#timer = undefined;
    onInactive();
  }

  #thresholdMs(): number {
    const { inactive_threshold = 0n, deliver_subject } = this.#options.consumer.config;
    return nanosecondsToMs(inactive_threshold) + (deliver_subject === undefined ? PULL_GRACE_MS : 0);
  }

  /** How long a client that pulled messages may be silent because it is working on them. */
  #workingMs(): number {
    const { config, ackPendingCount } = this.#options.consumer;
    if (config.deliver_subject !== undefined || ackPendingCount === 0) return 0;
    const waits = [config.ack_wait ?? 0n, ...(config.backoff ?? [])];
    return nanosecondsToMs(waits.reduce((longest, wait) => (wait > longest ? wait : longest)));
  }
}
