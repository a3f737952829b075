// What a consumer's leader times: inactivity, stalls, pauses and the pace of a replay.
import { watchClock } from "../../platform/clock-watch.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { nanosecondsToMs } from "../../support/time.js";
import { filtersOf } from "../machine/config.js";
import type { ConsumerContext } from "./context.js";

/** A client that pulls once in every threshold must not lose the race with the timer. */
const PULL_GRACE_MS = 250;

/** Counts down a consumer's `inactive_threshold`, if it has one. */
export class Inactivity {
  readonly #host: ConsumerContext;
  readonly #isInUse: () => boolean;
  readonly #onInactive: () => void;
  #counting = false;
  #timer: Timer | undefined;
  #lastActiveMs = 0;

  constructor(host: ConsumerContext, isInUse: () => boolean, onInactive: () => void) {
    this.#host = host;
    this.#isInUse = isInUse;
    this.#onInactive = onInactive;
  }

  /** A client has been heard from. Cheap enough for every ack: the timer finds out when it fires. */
  touch(): void {
    if (this.#timer) this.#lastActiveMs = this.#host.context.platform.clock.monotonicMs();
  }

  restart(): void {
    this.suspend();
    this.#counting = true;
    if (!this.#host.consumer.config.inactive_threshold) return;
    this.#lastActiveMs = this.#host.context.platform.clock.monotonicMs();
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
    this.#timer = this.#host.context.platform.clock.after(delayMs, () => this.#check());
  }

  #check(): void {
    const { clock } = this.#host.context.platform;
    if (this.#isInUse()) return this.restart();
    const leftMs = this.#lastActiveMs + this.#workingMs() + this.#thresholdMs() - clock.monotonicMs();
    // No longer than one threshold, since an ack may end the work early.
    if (leftMs > 0) return this.#checkAfter(Math.min(leftMs, this.#thresholdMs()));
    this.#timer = undefined;
    this.#onInactive();
  }

  #thresholdMs(): number {
    const { inactive_threshold = 0n, deliver_subject } = this.#host.consumer.config;
    return nanosecondsToMs(inactive_threshold) + (deliver_subject === undefined ? PULL_GRACE_MS : 0);
  }

  /** How long a client that pulled messages may be silent because it is working on them. */
  #workingMs(): number {
    const { config, ackPendingCount } = this.#host.consumer;
    if (config.deliver_subject !== undefined || ackPendingCount === 0) return 0;
    const waits = [config.ack_wait ?? 0n, ...(config.backoff ?? [])];
    return nanosecondsToMs(waits.reduce((longest, wait) => (wait > longest ? wait : longest)));
  }
}

export const STALL_MS = 30_000;
/** Checks fall on whole seconds, so that a thousand consumers wake an idle server once and not a thousand times. */
const CHECK_GRID_MS = 1000;
/** A check that finds a stall publishes an advisory and writes to the log. */
const CHECKS_PER_TURN = 32;

/** The checks of one stream's consumers that fall on one second. They share a timer, and run a few in each turn. */
class StallChecks {
  static readonly #byClock = new WeakMap<Clock, Map<number, StallChecks>>();
  readonly #checks = new Set<() => void>();
  readonly #clock: Clock;
  readonly #timer: Timer;
  readonly #unlist: () => void;

  static after(clock: Clock, delayMs: number): StallChecks {
    const nowMs = clock.monotonicMs();
    const dueMs = Math.ceil((nowMs + delayMs) / CHECK_GRID_MS) * CHECK_GRID_MS;
    let all = this.#byClock.get(clock);
    if (all === undefined) this.#byClock.set(clock, (all = new Map<number, StallChecks>()));
    let checks = all.get(dueMs);
    if (checks === undefined)
      all.set(dueMs, (checks = new StallChecks(clock, dueMs - nowMs, () => all.delete(dueMs))));
    return checks;
  }

  private constructor(clock: Clock, delayMs: number, unlist: () => void) {
    this.#clock = clock;
    this.#unlist = unlist;
    this.#timer = clock.after(delayMs, () => {
      unlist();
      this.#run();
    });
  }

  add(check: () => void): this {
    this.#checks.add(check);
    return this;
  }

  delete(check: () => void): void {
    if (!this.#checks.delete(check) || this.#checks.size > 0) return;
    this.#timer.cancel();
    this.#unlist();
  }

  #run(): void {
    let left = CHECKS_PER_TURN;
    for (const check of this.#checks) {
      if (left-- === 0) return this.#clock.defer(() => this.#run());
      this.#checks.delete(check);
      check();
    }
  }
}

/** Notices a consumer that has been held up, with work waiting and no progress. It tells once for each such spell. */
export class StallWatch {
  /** It has told, and there has been no progress since. */
  stalled = false;
  readonly #clock: Clock;
  readonly #onStalled: () => void;
  #sinceMs: number | undefined;
  #checks: StallChecks | undefined;

  constructor(clock: Clock, onStalled: () => void) {
    this.#clock = clock;
    this.#onStalled = onStalled;
  }

  /** Work is waiting, and something stands in its way. */
  heldUp(): void {
    if (this.stalled) return;
    this.#sinceMs ??= this.#clock.monotonicMs();
    this.#checks ??= StallChecks.after(this.#clock, STALL_MS).add(this.#check);
  }

  /** Cheap enough for every ack: the timer finds out when it fires. */
  progressed(): void {
    this.#sinceMs = undefined;
    this.stalled = false;
  }

  /** No work is waiting. */
  rest(): void {
    this.progressed();
    this.#checks?.delete(this.#check);
    this.#checks = undefined;
  }

  readonly #check = (): void => {
    this.#checks = undefined;
    if (this.#sinceMs === undefined) return;
    const leftMs = this.#sinceMs + STALL_MS - this.#clock.monotonicMs();
    this.stalled = leftMs <= 0;
    if (this.stalled) this.#onStalled();
    else this.#checks = StallChecks.after(this.#clock, leftMs).add(this.#check);
  };
}

/** Notices the end of a consumer's pause, which its stream does not announce. */
export class PauseTimer {
  readonly #host: ConsumerContext;
  readonly #onEnded: () => void;
  #timer: Timer | undefined;
  #stopWatching: (() => void) | undefined;

  constructor(host: ConsumerContext, onEnded: () => void) {
    this.#host = host;
    this.#onEnded = onEnded;
  }

  configure(): void {
    this.cancel();
    if (this.#leftMs > 0) this.awaitEnd();
  }

  awaitEnd(): void {
    const { clock } = this.#host.context.platform;
    const look = (): void => {
      this.cancel();
      if (this.#leftMs >= 0) this.awaitEnd();
      else this.#onEnded();
    };
    this.#timer ??= clock.after(Math.max(this.#leftMs, 0) + 1, look);
    this.#stopWatching ??= watchClock(clock, look);
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#stopWatching?.();
    this.#timer = this.#stopWatching = undefined;
  }

  get #leftMs(): number {
    const { consumer, context } = this.#host;
    return nanosecondsToMs(consumer.config.pause_until ?? 0n) - context.platform.clock.nowMs();
  }
}

/**
 * The `original` replay policy: the messages that the stream held at the start go out as far apart as they
 * came in. The wait comes before the grant, so that it does not use up the message's ack wait.
 */
export class Replay {
  /** The consumer's, when this began. A reset begins another replay. */
  readonly resetCount: number;
  readonly #host: ConsumerContext;
  readonly #lastSequence: number;
  /** The next message to go out, and when it was stored. */
  #dueSequence = 0;
  #dueStoredMs: number | undefined;
  #state: "ready" | "waiting" | "over" = "ready";
  #timer: Timer | undefined;

  constructor(host: ConsumerContext) {
    this.#host = host;
    this.resetCount = host.consumer.resetCount;
    this.#lastSequence = host.context.stream.state().lastSequence;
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
    const storedMs = this.#host.context.stream.messages.storedMs(sequence);
    const gapMs = storedMs - (this.#dueStoredMs ?? storedMs);
    this.#dueSequence = sequence;
    this.#dueStoredMs = storedMs;
    if (gapMs < 1) return 1;
    this.#state = "waiting";
    this.#timer = this.#host.context.platform.clock.after(gapMs, () => {
      this.#state = "ready";
      this.#host.wake();
    });
    return 0;
  }

  stop(): void {
    this.#state = "over";
    this.#timer?.cancel();
  }

  /** `Infinity` if there is none. */
  #nextSequence(): number {
    const from = this.#host.consumer.progress().delivered.streamSequence + 1;
    return (
      this.#host.context.stream.messages.matching(filtersOf(this.#host.consumer.config)).next(from) ||
      Infinity
    );
  }
}
