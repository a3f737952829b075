import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import type { Timer } from "../../src/platform/clock.js";
import type { Logger } from "../../src/platform/logger.js";
import type { Address } from "../../src/platform/network.js";
import { Server } from "../../src/server/server.js";
import { FileAccessError } from "../../src/store/errors.js";
import type { StoreTuning } from "../../src/store/tuning.js";
import { MemoryMeter } from "./bounds.js";
import { noteLimitInLog, noteLimitOnDisk } from "./limits.js";
import type { Machine, World } from "./platform/index.js";
import type { Trace } from "./trace.js";
import { failRun, Violation } from "./violation.js";

export const STORE_FOLDER = "/data";
const START_OR_STOP_MS_MAX = 40_000;

/** A machine with the real server on it, and the operator who starts and stops it. */
export class Host {
  readonly machine: Machine;
  readonly address: Address;
  /** The warnings and errors logged since the last start. */
  complaints: string[] = [];
  /** Told of each as it is logged. */
  readonly complaintWatchers = new Set<(line: string) => void>();
  /** Undefined until the latest start has succeeded. */
  server: Server | undefined;
  /** Of the latest start. */
  meter: MemoryMeter | undefined;
  starts = 0;
  private failedSyncsAtStart = 0;

  constructor(
    name: string,
    private readonly world: World,
    readonly tuning: StoreTuning,
    readonly trace: Trace,
    private readonly overrides: Overrides = {},
  ) {
    this.machine = world.machine(name);
    this.address = { host: name, port: DEFAULT_OPTIONS.port };
    this.machine.disk.onOperation = (operation) => trace.note(() => `${name} disk ${operation}`);
    this.machine.disk.onChange = (verb, path, end) => noteLimitOnDisk(this, verb, path, end);
  }

  get syncHasFailed(): boolean {
    return this.machine.disk.counts.failedSyncs > this.failedSyncsAtStart;
  }

  get isStopping(): boolean {
    return this.syncHasFailed || this.server?.isServing === false;
  }

  /** The machine is not running afterwards if a fault struck during the start. */
  async start(): Promise<void> {
    this.note("starts");
    this.server = undefined;
    this.complaints = [];
    this.failedSyncsAtStart = this.machine.disk.counts.failedSyncs;
    this.starts++;
    const platform = this.machine.boot();
    this.machine.budget!.observer = this.meter = new MemoryMeter(this.world, this);
    const starting = Server.start({
      platform,
      logger: this.logger(),
      options: {
        ...DEFAULT_OPTIONS,
        storeDir: STORE_FOLDER,
        memoryBytesMax: 2 ** 30,
        fileBytesMax: 2 ** 40,
        ...this.overrides,
      },
      tuning: this.tuning,
      onFailure: (error) => this.onFailure(error),
    });
    await this.untilDead(
      "start",
      starting.then((server) => void (this.server = server)),
    );
  }

  async stop(): Promise<void> {
    if (!this.machine.running || this.server === undefined) return;
    this.note("stops");
    await this.untilDead("stop", this.server.close());
    this.checkNothingIsLeft();
    // A read that was inflating a block goes on once that is done, and must then start nothing.
    while (this.machine.isCompressing) {
      await this.world.sleep(1);
      this.checkNothingIsLeft();
    }
    this.machine.kill();
  }

  kill(): void {
    this.note("is killed");
    this.machine.kill();
  }

  powerCut(): void {
    this.note("loses power");
    this.machine.powerCut();
  }

  note(event: string): void {
    this.trace.note(() => `${this.machine.name} ${event}`);
  }

  private checkNothingIsLeft(): void {
    const timers = this.machine.liveTimers;
    const files = this.machine.disk.openFiles.size;
    if (timers + files > 0)
      throw new Violation(`a stopped server left ${timers} timers and ${files} open files`);
  }

  private async untilDead(action: string, work: Promise<void>): Promise<void> {
    const { counts } = this.machine.disk;
    const watch = (failedReads: number): Timer =>
      this.world.schedule(START_OR_STOP_MS_MAX, () => {
        // Each read that fails is tried again after a pause.
        if (counts.failedReads === failedReads) throw new Violation(`the server's ${action} never ended`);
        timer = watch(counts.failedReads);
      });
    let timer = watch(counts.failedReads);
    try {
      await Promise.race([work, this.machine.stopped()]);
    } catch (cause) {
      const isRefused =
        action === "start" && cause instanceof Error && cause.cause instanceof FileAccessError;
      if (!this.syncHasFailed && !isRefused) throw new Violation(`the server's ${action} failed`, { cause });
      this.kill();
    }
    timer.cancel();
  }

  private onFailure(cause: Error): void {
    this.note(`fails: ${cause.message}`);
    const { machine, world } = this;
    if (!this.syncHasFailed) failRun(world, new Violation("the server failed though no sync did", { cause }));
    // The process lingers, so that anything it wrongly acknowledges after the failure reaches a client.
    const exit = world.schedule(world.random.spread(1, 200), () => this.kill());
    void machine.stopped().then(() => exit.cancel());
  }

  private logger(): Logger {
    const log = (line: string): void => this.note(`logs: ${line}`);
    const complain = (line: string): void => {
      this.complaints.push(line);
      log(line);
      noteLimitInLog(this, line);
      for (const watcher of this.complaintWatchers) watcher(line);
    };
    return { tracing: false, trace: log, debug: log, info: log, warn: complain, error: complain };
  }
}
