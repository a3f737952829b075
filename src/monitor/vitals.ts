import type { Clock, Timer } from "../platform/clock.js";
import { type DiskSpace, diskSpace } from "../platform/node/disk-space.js";
import { type ProcessUsage, processUsage } from "../platform/node/machine.js";
import { LatencyHistogram } from "../support/histogram.js";

/** Over a shorter time the share of the processor is mostly noise. */
const CPU_WINDOW_MS_MIN = 1000;
const LOOP_SAMPLE_MS = 100;
/** Sampling stops once nobody has asked for this long, so that an unwatched server has no timer. */
const LOOP_WATCH_MS = 10 * 60_000;
/** A disk that hangs is when the other figures are needed most. */
const DISK_WAIT_MS = 1000;

/** How the process itself is doing. It measures nothing until it is asked. */
export class Vitals {
  readonly startMs: number;
  /** When the configuration was last read. */
  configuredAtMs: number;
  /** By path. */
  readonly httpRequests = new Map<string, number>();
  readonly #clock: Clock;
  readonly #startMonotonicMs: number;
  readonly #loopDelay = new LatencyHistogram();
  #cpu: { readonly atMs: number; readonly usedMs: number; readonly percent: number };
  #loopTimer: Timer | undefined;
  #loopAskedAtMs = 0;
  #disk: DiskSpace | undefined;
  #measuringDisk: Promise<void> | undefined;
  #closed = false;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.startMs = this.configuredAtMs = clock.nowMs();
    this.#startMonotonicMs = clock.monotonicMs();
    this.#cpu = { atMs: this.#startMonotonicMs, usedMs: processUsage().cpuMs, percent: 0 };
  }

  get uptimeMs(): number {
    return this.#clock.monotonicMs() - this.#startMonotonicMs;
  }

  /** The share of the processor is since the last time that it was asked. */
  usage(): ProcessUsage & { readonly cpuPercent: number } {
    const usage = processUsage();
    const atMs = this.#clock.monotonicMs();
    const elapsedMs = atMs - this.#cpu.atMs;
    if (elapsedMs >= CPU_WINDOW_MS_MIN) {
      const percent = Math.round((100 * (usage.cpuMs - this.#cpu.usedMs)) / elapsedMs);
      this.#cpu = { atMs, usedMs: usage.cpuMs, percent };
    }
    return { ...usage, cpuPercent: this.#cpu.percent };
  }

  /** How late a timer has fired, which is how long a client's input may have waited. */
  loopDelay(): LatencyHistogram {
    this.#loopAskedAtMs = this.#clock.monotonicMs();
    if (this.#loopTimer === undefined && !this.#closed) this.#sampleLoop();
    return this.#loopDelay;
  }

  /** If the disk does not answer, the last measure that it gave. */
  async disk(folder: string): Promise<DiskSpace | undefined> {
    this.#measuringDisk ??= diskSpace(folder)
      .then(
        (space) => void (this.#disk = space),
        () => {},
      )
      .finally(() => (this.#measuringDisk = undefined));
    let timer: Timer | undefined;
    const late = new Promise<void>((resolve) => (timer = this.#clock.after(DISK_WAIT_MS, resolve)));
    await Promise.race([this.#measuringDisk, late]);
    timer?.cancel();
    return this.#disk;
  }

  close(): void {
    this.#closed = true;
    this.#loopTimer?.cancel();
  }

  #sampleLoop(): void {
    const dueMs = this.#clock.monotonicMs() + LOOP_SAMPLE_MS;
    this.#loopTimer = this.#clock.after(LOOP_SAMPLE_MS, () => {
      const nowMs = this.#clock.monotonicMs();
      this.#loopDelay.record(Math.max(0, nowMs - dueMs));
      this.#loopTimer = undefined;
      if (nowMs - this.#loopAskedAtMs < LOOP_WATCH_MS) this.#sampleLoop();
    });
  }
}
