import type { Platform } from "../../../src/platform/platform.js";
import { ObservedBudget } from "./budget.js";
import { SimulatedClock } from "./clock.js";
import { simulatedCompression } from "./compression.js";
import { Device } from "./device.js";
import { SimulatedDisk } from "./disk.js";
import type { SimulatedNetwork } from "./network.js";
import { Process } from "./process.js";
import type { Scheduler } from "./scheduler.js";

/** A host that runs one process at a time, with a disk that outlasts them. */
export class Machine {
  /** Simulated work takes no time, so a test says how busy the processor is to look. */
  idleShare = 1;
  readonly disk: Device;
  /** Added to the wall clock. Changing it makes the clock jump. */
  clockOffsetMs = 0;
  /** The size of the budget of each process that boots from now on. */
  budgetBytes = 2 ** 30;
  /** That of the last process to boot. */
  budget: ObservedBudget | undefined;
  private process: Process | undefined;
  private clock: SimulatedClock | undefined;
  /** Times the work of the thread pool, which unlike a timer cannot be cancelled. */
  private poolClock: SimulatedClock | undefined;

  constructor(
    readonly name: string,
    private readonly scheduler: Scheduler,
    private readonly network: SimulatedNetwork,
  ) {
    this.disk = new Device(scheduler);
  }

  get running(): boolean {
    return this.process?.alive ?? false;
  }

  get liveTimers(): number {
    return this.clock?.liveTimers ?? 0;
  }

  get isCompressing(): boolean {
    return (this.poolClock?.liveTimers ?? 0) > 0;
  }

  /** Starts a process, killing the one before it if that still runs. */
  boot(): Platform {
    this.kill();
    const process = new Process(this.name, this.scheduler);
    this.process = process;
    this.clock = new SimulatedClock(this.scheduler, process, () => this.clockOffsetMs);
    this.poolClock = new SimulatedClock(this.scheduler, process, () => 0);
    this.budget = new ObservedBudget(this.budgetBytes, this.clock);
    return {
      budget: this.budget,
      clock: this.clock,
      compression: simulatedCompression(this.poolClock, this.scheduler.random),
      disk: new SimulatedDisk(this.disk, process, this.scheduler.random),
      idleMs: () => this.idleShare * this.scheduler.nowMs,
      network: this.network.attach(process),
      random: this.scheduler.random,
    };
  }

  /** The process dies. What it wrote stays in the page cache, synced or not. */
  kill(): void {
    this.process?.die("kill");
  }

  powerCut(): void {
    this.disk.cancelTrap();
    this.process?.die("powerCut");
    this.disk.losePower();
  }

  /** Cuts the power during the `count`th disk operation from now; 1 is the next. */
  powerCutAtOperation(count: number): void {
    this.disk.trap(count, () => this.powerCut());
  }

  /** Resolves when the present process is dead. Race it with work that a power cut may leave unfinished. */
  stopped(): Promise<void> {
    return new Promise((resolve) => (this.running ? this.process?.onDeath(() => resolve()) : resolve()));
  }

  /** The process runs nothing for a while, as in a long garbage collection or a suspended guest. */
  pause(durationMs: number): void {
    this.process?.pause(durationMs);
  }
}
