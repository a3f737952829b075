import { randomBytes } from "node:crypto";
import { getHeapStatistics } from "node:v8";
import { Budget, budgetBytesFor } from "../budget.js";
import type { Platform } from "../platform.js";
import { NodeClock } from "./clock.js";
import { nodeCompression } from "./compression.js";
import { NodeDisk } from "./disk.js";
import { machineMemoryBytes } from "./machine.js";
import { NodeNetwork } from "./network.js";

export function createNodePlatform(memoryLimitBytes = machineMemoryBytes()): Platform {
  const clock = new NodeClock();
  return {
    budget: new Budget(budgetBytesFor(memoryLimitBytes), clock, getHeapStatistics().heap_size_limit),
    clock,
    compression: nodeCompression,
    disk: new NodeDisk(),
    network: new NodeNetwork(),
    random: { fraction: () => Math.random(), bytes: (length) => randomBytes(length) },
  };
}
