import type { Budget } from "./budget.js";
import type { Clock } from "./clock.js";
import type { Compression } from "./compression.js";
import type { Disk } from "./disk.js";
import type { Network } from "./network.js";
import type { Random } from "./random.js";

/** The whole outside world. The server reaches nothing else, so a simulation can stand in for all of it. */
export interface Platform {
  /** The memory that this server may hold for others. */
  readonly budget: Budget;
  readonly clock: Clock;
  readonly compression: Compression;
  readonly disk: Disk;
  /** How long the main thread has had nothing to do, in all. */
  readonly idleMs: () => number;
  readonly network: Network;
  readonly random: Random;
}
