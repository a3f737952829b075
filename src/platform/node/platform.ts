import { randomBytes } from "node:crypto";
import { performance } from "node:perf_hooks";
import { promisify } from "node:util";
import { getHeapStatistics } from "node:v8";
import { constants, deflateRaw, inflateRaw } from "node:zlib";
import { Limiter } from "../../support/limiter.js";
import { Budget, budgetBytesFor } from "../budget.js";
import type { Clock, Timer } from "../clock.js";
import type { Compression } from "../compression.js";
import type { Platform } from "../platform.js";
import { NodeDisk } from "./disk.js";
import { machineMemoryBytes } from "./machine.js";
import { NodeNetwork } from "./network.js";
import { poller } from "./poller.js";

const deflate = promisify(deflateRaw);
const inflate = promisify(inflateRaw);
/** Room for a whole block, so that it takes one trip to the pool. */
const chunkSize = 36 * 1024;

/** Other disk work may have two of the four pool threads, and the journal must always find one. */
const oneThread = new Limiter(1);

const nodeCompression: Compression = {
  deflate: (bytes) => oneThread.run(() => deflate(bytes, { level: constants.Z_BEST_SPEED, chunkSize })),
  inflate: (bytes) => oneThread.run(() => inflate(bytes, { chunkSize })),
};

/** Node.js fires a longer timeout at once. */
const TIMEOUT_MS_MAX = 2 ** 31 - 1;
/** Above the millisecond that `Date.now` rounds away, so that only a real change of the clock exceeds it. */
const DRIFT_MS_MAX = 2;

export class NodeClock implements Clock {
  /** `Date.now` has no fraction and the monotonic clock misses jumps, so wall time is one plus this. */
  #originMs = performance.timeOrigin;

  nowMs(): number {
    const nowMs = this.#originMs + performance.now();
    return Math.abs(nowMs - Date.now()) <= DRIFT_MS_MAX ? nowMs : this.#followSystemClock();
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

  #followSystemClock(): number {
    // Losing the processor between two readings also looks like a jump, so they are taken again.
    const systemMs = Date.now();
    const elapsedMs = performance.now();
    if (Math.abs(this.#originMs + elapsedMs - systemMs) > DRIFT_MS_MAX) this.#originMs = systemMs - elapsedMs;
    return this.#originMs + elapsedMs;
  }
}

class NodeTimer implements Timer {
  readonly #dueMs: number;
  #timeout: NodeJS.Timeout;
  readonly #callback: () => void;

  constructor(delayMs: number, callback: () => void) {
    this.#callback = callback;
    this.#dueMs = performance.now() + delayMs;
    this.#timeout = this.#wait(delayMs);
  }

  cancel(): void {
    clearTimeout(this.#timeout);
  }

  #wait(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => this.#wake(), Math.min(Math.max(Math.ceil(delayMs), 1), TIMEOUT_MS_MAX));
  }

  /** Besides a long delay's early wake-ups, Node.js may fire any timeout up to a millisecond early. */
  #wake(): void {
    const remainingMs = this.#dueMs - performance.now();
    if (remainingMs > 0) this.#timeout = this.#wait(remainingMs);
    else this.#callback();
  }
}

export function createNodePlatform(memoryLimitBytes = machineMemoryBytes()): Platform {
  const clock = new NodeClock();
  return {
    budget: new Budget(budgetBytesFor(memoryLimitBytes), clock, getHeapStatistics().heap_size_limit),
    clock,
    compression: nodeCompression,
    disk: new NodeDisk(),
    idleMs: () => performance.eventLoopUtilization().idle + poller.idleMs,
    network: new NodeNetwork(),
    random: { fraction: () => Math.random(), bytes: (length) => randomBytes(length) },
  };
}
