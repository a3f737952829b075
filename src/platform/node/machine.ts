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

let residentBytes = 0;

export function processUsage(): ProcessUsage {
  const { user, system } = process.cpuUsage();
  try {
    residentBytes = process.memoryUsage.rss();
  } catch {
    // Asking takes a file handle. While there is none, the last answer stands.
  }
  return {
    residentBytes,
    cores: availableParallelism(),
    cpuMs: (user + system) / 1000,
  };
}
