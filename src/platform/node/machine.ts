import { readFileSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { posix } from "node:path";

/** The least of the machine's memory, its container's, and a limit that was asked for. */
export function machineMemoryBytes(askedBytes = Infinity): number {
  return Math.min(
    askedBytes,
    totalmem(),
    process.constrainedMemory() || Infinity,
    cgroupMemoryBytes(readOrEmpty),
  );
}

/**
 * The lowest limit on the process's cgroup or any above it, in either version. Node.js reads only the process's own,
 * and so misses a limit on a pod or a systemd slice. A container that is shown the host's path has its own cgroup at
 * the root, which the walk also reaches.
 */
export function cgroupMemoryBytes(read: (path: string) => string): number {
  let leastBytes = Infinity;
  for (const [, controllers, own] of read("/proc/self/cgroup").matchAll(/^\d+:([^:]*):(\/.*)$/gm)) {
    const isVersion2 = controllers === "";
    if (!isVersion2 && !controllers!.split(",").includes("memory")) continue;
    const root = isVersion2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    const names = isVersion2 ? ["memory.max", "memory.high"] : ["memory.limit_in_bytes"];
    for (let folder = posix.normalize(own!); ; folder = posix.dirname(folder)) {
      // A file that is missing, or says "max", is no limit.
      for (const name of names)
        leastBytes = Math.min(leastBytes, Number(read(posix.join(root, folder, name))) || Infinity);
      if (folder === "/") break;
    }
  }
  return leastBytes;
}

function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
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
