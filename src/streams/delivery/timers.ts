// What a consumer's leader times: inactivity, stalls, pauses and the pace of a replay.
import { watchClock } from "../../platform/clock-watch.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { nanosecondsToMs } from "../../support/time.js";
import { filtersOf } from "../machine/config.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import type { DeliveryContext } from "./context.js";

/** A client that pulls once in every threshold must not lose the race with the timer. */
const PULL_GRACE_MS = 250;

interface InactivityOptions {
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

/**
 * The `original` replay policy: the messages that the stream held at the start go out as far apart as they
 * came in. The wait comes before the grant, so that it does not use up the message's ack wait.
 */
export class Replay {
  /** The consumer's, when this began. A reset begins another replay. */
  readonly resetCount: number;
  readonly #context: DeliveryContext;
  readonly #consumer: Consumer;
  readonly #wake: () => void;
  readonly #lastSequence: number;
  /** The next message to go out, and when it was stored. */
  #dueSequence = 0;
  #dueStoredMs: number | undefined;
  #state: "ready" | "waiting" | "over" = "ready";
  #timer: Timer | undefined;

  constructor(context: DeliveryContext, consumer: Consumer, wake: () => void) {
    this.resetCount = consumer.resetCount;
    this.#context = context;
    this.#consumer = consumer;
    this.#wake = wake;
    this.#lastSequence = context.stream.state().lastSequence;
  }

  get isWaiting(): boolean {
    return this.#state === "waiting";
  }

  /** How many messages may be in flight now. After giving 0, it wakes the consumer when that changes. */
  allowance(): number {
    if (this.#state !== "ready") return this.#state === "over" ? Infinity : 0;
    const sequence = this.#nextSequence();
    if (sequence > this.#lastSequence) {
      this.#state = "over";
      return Infinity;
    }
    if (sequence === this.#dueSequence) return 1;
    const storedMs = this.#context.stream.messages.storedMs(sequence);
    const gapMs = storedMs - (this.#dueStoredMs ?? storedMs);
    this.#dueSequence = sequence;
    this.#dueStoredMs = storedMs;
    if (gapMs < 1) return 1;
    this.#state = "waiting";
    this.#timer = this.#context.platform.clock.after(gapMs, () => {
      this.#state = "ready";
      this.#wake();
    });
    return 0;
  }

  stop(): void {
    this.#state = "over";
    this.#timer?.cancel();
  }

  /** `Infinity` if there is none. */
  #nextSequence(): number {
    const from = this.#consumer.progress().delivered.streamSequence + 1;
    return this.#context.stream.messages.matching(filtersOf(this.#consumer.config)).next(from) || Infinity;
  }
}
