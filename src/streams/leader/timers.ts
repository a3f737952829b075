// A leader's timers. The machine reads no clock, so whatever comes due is brought to it as a command.
import { watchClock } from "../../platform/clock-watch.js";
import { Alarm } from "../../replica/alarm.js";
import { CLOCK_STEP_MS } from "../../support/time.js";
import { MARKING } from "../features/expiry/leader.js";
import { Firing, Replanning } from "../features/schedules/leader.js";
import type { ConsumerState } from "../machine/consumer/consumer-state.js";
import { nextExpiryMs } from "../machine/retention.js";
import type { StreamLog, TimedTask } from "./log.js";

/** Finding the leases that have ended reads all of them, so a consumer with very many is looked at less often. */
const LEASES_READ_PER_MS = 5000;
/** Messages that age out one after another are taken this long's worth at a time. */
const EXPIRY_GRAIN_MS = 10;
/** Very many message ids are expired this long's worth at a time. */
const IDS_GRAIN_MS = 100;
/** No leader lasts ten years, so a lease that ends later needs no timer. */
const HORIZON_MS = 10 * 365 * 86_400_000;

/** Timed tasks that come due one after another are run this long's worth at a time. */
const TASK_GRAIN_MS = 10;
const TASK_RETRY_MS = 1000;

/** Each timer is set only while something is going to come due. */
export class StreamTimers {
  readonly #log: StreamLog;
  readonly #expiry: Alarm;
  readonly #replanning = new Replanning();
  readonly #tasks: readonly TaskTimer[];
  /** No consumer's leases need looking at before this. */
  #leasesAtMs = Infinity;
  #stopWatchingClock: (() => void) | undefined;

  constructor(log: StreamLog) {
    this.#log = log;
    this.#expiry = new Alarm(log.clock, log.streamClock, () => this.#tickIfDue());
    this.#tasks = [MARKING, new Firing(), this.#replanning].map((task) => new TaskTimer(log, task));
  }

  /** To be called after each change, with the consumers that it touched. */
  review(consumers: Iterable<ConsumerState> | undefined): void {
    const log = this.#log;
    if (log.stopped) return;
    this.#setExpiry(consumers);
    if (log.isRestoring) return;
    if (log.streamClock.hasStampAhead) log.checkClock();
    for (const task of this.#tasks) task.review();
    // Schedules go by the wall clock, so it cannot be left to the stream's next command to notice a change of it.
    if (log.state.schedules.earliestMs === Infinity) this.#unwatchClock();
    else this.#stopWatchingClock ??= watchClock(log.clock, () => log.checkClock());
  }

  onClockSet(): void {
    this.#replanning.restart();
  }

  stop(): void {
    this.#expiry.cancel();
    for (const task of this.#tasks) task.alarm.cancel();
    this.#unwatchClock();
  }

  #unwatchClock(): void {
    this.#stopWatchingClock?.();
    this.#stopWatchingClock = undefined;
  }

  #setExpiry(consumers: Iterable<ConsumerState> | undefined): void {
    const { state, streamClock } = this.#log;
    if (consumers !== undefined) {
      for (const { pending } of consumers) {
        const dueMs = Math.max(pending.deadlineBoundMs, state.nowMs + pending.size / LEASES_READ_PER_MS);
        this.#leasesAtMs = Math.min(this.#leasesAtMs, dueMs);
      }
    }
    const atMs = Math.min(this.#streamDeadlineMs(), this.#leasesAtMs);
    if (atMs >= this.#expiry.atMs) return;
    const nowMs = streamClock.nowMs();
    // In format 1 time can go back, and the machine has to hear of that before any deadline means anything.
    if (atMs <= nowMs + HORIZON_MS) this.#expiry.ringBy(this.#clockWentBack(nowMs) ? nowMs : atMs);
  }

  #tickIfDue(): void {
    const log = this.#log;
    const nowMs = log.streamClock.nowMs();
    const wentBack = this.#clockWentBack(nowMs);
    // Messages may age out a hundred times a second, which must not cost a look at every consumer each time.
    const readsLeases = wentBack || this.#leasesAtMs <= nowMs;
    const consumers = readsLeases ? [...log.state.consumers.all()] : [];
    if (readsLeases) this.#leasesAtMs = Infinity;
    const due = consumers
      .filter(({ pending }) => pending.deadlineBoundMs <= nowMs && pending.tightenDeadline() <= nowMs)
      .map(({ id }) => id);
    if (due.length > 0 || this.#streamDeadlineMs() <= nowMs || wentBack)
      log.send({ kind: "tick", consumers: due }, () => this.review(consumers));
    else this.#setExpiry(consumers);
  }

  #clockWentBack(nowMs: number): boolean {
    return nowMs < this.#log.state.nowMs - CLOCK_STEP_MS;
  }

  #streamDeadlineMs(): number {
    const { state, tuning } = this.#log;
    const { duplicates } = state;
    const expiryMs = nextExpiryMs(state);
    // What was due by the last batch is the rest of a backlog, whose slices follow one another at once.
    const ageMs = expiryMs <= state.nowMs ? expiryMs : Math.max(expiryMs, state.nowMs + EXPIRY_GRAIN_MS);
    if (duplicates.size < tuning.idsWorthATick) return ageMs;
    const storedMs =
      duplicates.size > tuning.idsAtOnceMax
        ? duplicates.oldestTimeMs + IDS_GRAIN_MS
        : duplicates.newestTimeMs;
    return Math.min(ageMs, storedMs + state.duplicateWindowMs);
  }
}

/** Runs a task when it is due, one round at a time. */
class TaskTimer {
  readonly alarm: Alarm;
  readonly #log: StreamLog;
  readonly #task: TimedTask;
  #isRunning = false;

  constructor(log: StreamLog, task: TimedTask) {
    this.#log = log;
    this.#task = task;
    this.alarm = new Alarm(log.clock, log.streamClock, () => {
      this.#run().catch((error: unknown) => log.group.quarantine(error));
    });
  }

  review(pauseMs = 1): void {
    if (this.#isRunning || this.#log.stopped) return;
    const dueMs = this.#dueMs;
    if (dueMs === Infinity) this.alarm.cancel();
    else this.alarm.ringBy(dueMs, pauseMs);
  }

  get #dueMs(): number {
    return this.#log.state.removals.isActive ? Infinity : this.#task.dueMs(this.#log);
  }

  async #run(): Promise<void> {
    const log = this.#log;
    const nowMs = log.streamClock.nowMs();
    if (this.#dueMs > nowMs) return this.review();
    this.#isRunning = true;
    const isDone = await this.#task.run(log, nowMs);
    await log.drained();
    this.#isRunning = false;
    this.review(isDone ? TASK_GRAIN_MS : TASK_RETRY_MS);
  }
}
