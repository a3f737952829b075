import { availableParallelism, totalmem } from "node:os";

/** The memory of the machine, or of the container when that is less. */
export function machineMemoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

export interface ProcessUsage {
  readonly residentBytes: number;
  readonly cores: number;
  /** Processor time since the process started, on all of its threads. */
  readonly cpuMs: number;
}

export function processUsage(): ProcessUsage {
  const { user, system } = process.cpuUsage();
  return {
    residentBytes: process.memoryUsage.rss(),
    cores: availableParallelism(),
    cpuMs: (user + system) / 1000,
  };
}
