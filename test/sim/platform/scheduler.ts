import type { Timer } from "../../../src/platform/clock.js";
import { EventQueue } from "./event-queue.js";
import { SeededRandom } from "./random.js";

const RUN_LIMIT_MS = 3_600_000;
/** How often the real event loop gets a turn, so that a test runner's own timers still fire. */
const EVENTS_PER_REAL_TURN = 20_000;
const SETTLED = Promise.resolve();

/** Simulated time and chance: everything that happens is an event in one queue. */
export class Scheduler {
  readonly random: SeededRandom;
  nowMs = 0;
  eventCount = 0;
  /** Work that goes round in circles could take many real minutes to reach its limit of simulated time. */
  eventCountMax = Infinity;
  private readonly queue = new EventQueue();
  private readonly runs = new Set<(error: unknown) => void>();
  private pumping = false;

  constructor(readonly seed: number) {
    this.random = new SeededRandom(seed);
  }

  schedule(delayMs: number, callback: () => void): Timer {
    return this.queue.add(this.nowMs + delayMs, callback);
  }

  /** Lets time pass until the promise settles. Rejects if an event throws or the limit passes first. */
  run<Result>(promise: Promise<Result>, limitMs = RUN_LIMIT_MS): Promise<Result> {
    return new Promise((resolve, reject) => {
      const finish = (): void => {
        limit.cancel();
        this.runs.delete(fail);
      };
      const fail = (error: unknown): void => {
        finish();
        reject(error);
      };
      const limit = this.schedule(limitMs, () =>
        fail(new Error(`stuck: still waiting after ${limitMs} simulated ms (seed ${this.seed})`)),
      );
      this.runs.add(fail);
      promise.then((result) => {
        finish();
        resolve(result);
      }, fail);
      if (!this.pumping) void SETTLED.then(this.yieldTurn);
      this.pumping = true;
    });
  }

  advance(durationMs: number): Promise<void> {
    return this.run(this.sleep(durationMs), durationMs + 1);
  }

  /** For code inside a `run`: unlike `advance`, it does not make time pass by itself. */
  sleep(durationMs: number): Promise<void> {
    return new Promise((resolve) => this.schedule(durationMs, resolve));
  }

  /** A tick queued from a microtask runs once no microtask is left, and costs no system call. */
  private readonly yieldTurn = (): void => {
    if (++this.eventCount % EVENTS_PER_REAL_TURN === 0) setImmediate(this.pump);
    else process.nextTick(this.pump);
  };

  private readonly pump = (): void => {
    this.pumping = this.runs.size > 0;
    if (!this.pumping) return;
    this.step();
    void SETTLED.then(this.yieldTurn);
  };

  private step(): void {
    // Every run has its limit in the queue, so the queue is not empty.
    const event = this.queue.take()!;
    this.nowMs = event.atMs;
    try {
      if (this.eventCount > this.eventCountMax)
        throw new Error(`stuck: still busy after ${this.eventCountMax} events (seed ${this.seed})`);
      event.callback!();
    } catch (error) {
      for (const fail of this.runs) fail(error);
    }
  }
}
