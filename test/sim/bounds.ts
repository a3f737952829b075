// What a server may hold in memory, and write to its disk.
import type { Overrides } from "../../src/config/options.js";
import { type Budget, MEMORY_USES, type MemoryUse, Shortage } from "../../src/platform/budget.js";
import type { StoreTuning } from "../../src/store/tuning.js";
import type { Cluster } from "./cluster/cluster.js";
import type { Host } from "./host.js";
import type { BudgetObserver } from "./platform/budget.js";
import type { World } from "./platform/index.js";
import { demand, failRun, Violation } from "./violation.js";

const KIB = 1024;
/** A draw never fails, so a server may pass its budget by the reads and chunks that it had already begun. */
export const OVERDRAFT_BYTES_MAX = 512 * KIB;
/** A start may write a ballast and journal files, fetch checkpoints, and move groups, whatever clients have sent. */
const START_BYTES_MAX = 2048 * KIB;
const WRITE_RATIO_MAX = 1000;
/** The subjects on which the peers take NATS Streaming's requests. */
const STREAMING_INTEREST_BYTES = 28 * KIB;
/** A NATS Streaming client that has gone without a word is kept until it has missed all its heartbeats. */
const LINGERING_MS_MAX = 500_000;
const SHORTAGE_NAMES = Object.keys(Shortage);
/** The uses that one limit of the tuning governs. Within a tenth of it, the next draw is likely to meet it. */
const LIMIT_BY_USE: Partial<Record<MemoryUse, keyof StoreTuning>> = {
  cache: "cacheBytes",
  unwritten: "unwrittenTotalBytes",
  logs: "logTailBytes",
  transfers: "transferWindowBytes",
};

/** Holds one process to its budget at every draw. */
export class MemoryMeter implements BudgetObserver {
  /** What a fault has drawn, which is not the server's doing. */
  plantedBytes = 0;
  isSqueezed = false;
  #peakBytes = 0;
  #worstShortage: Shortage = Shortage.None;
  #hasFailed = false;

  constructor(
    private readonly world: World,
    private readonly host: Host,
  ) {}

  onCount(budget: Budget, use: MemoryUse, useBytes: number): void {
    const { trace, tuning } = this.host;
    const { shortage, sizeBytes } = budget;
    while (this.#worstShortage < shortage)
      trace.reach("limit", `budget (${SHORTAGE_NAMES[++this.#worstShortage]})`);
    const limit = LIMIT_BY_USE[use];
    if (limit !== undefined && useBytes > 0.9 * tuning[limit]) trace.reach("limit", limit);
    const usedBytes = budget.usedBytes - this.plantedBytes;
    if (usedBytes > this.#peakBytes)
      trace.measure("percent of the budget in use", (100 * (this.#peakBytes = usedBytes)) / sizeBytes);
    if (!(useBytes >= 0)) this.#fail(`counts ${useBytes} bytes of ${use}`);
    else if (usedBytes > sizeBytes + OVERDRAFT_BYTES_MAX)
      this.#fail(`holds ${usedBytes} bytes with a budget of ${sizeBytes}: ${describe(budget, MEMORY_USES)}`);
  }

  onRefusal(): void {
    this.host.trace.reach("limit", "budget (RefuseState)");
  }

  #fail(complaint: string): void {
    if (!this.#hasFailed) failRun(this.world, new Violation(`${this.host.machine.name} ${complaint}`));
    this.#hasFailed = true;
  }
}

/** To be called when every stream and session has been deleted. */
export function checkMemoryIsReturned(cluster: Cluster): Promise<void> {
  cluster.disconnectClients();
  return cluster.until(() => {
    for (const { host, name, options } of cluster.nodes) {
      const [budget, base] = [host.machine.budget!, baseOf(host, options)];
      const leaks = MEMORY_USES.filter((use) => budget.bytesOf(use) > (base[use] ?? 0));
      if (leaks.length > 0) return `${name} has nothing to serve, and counts ${describe(budget, leaks)}`;
    }
    return undefined;
  }, LINGERING_MS_MAX);
}

/** What an empty server may hold. Every other use returns to nothing. */
function baseOf({ tuning }: Host, { streamingClusterId }: Overrides): Partial<Record<MemoryUse, number>> {
  return { logs: tuning.logTailBytes, subscriptions: streamingClusterId ? STREAMING_INTEREST_BYTES : 0 };
}

function describe(budget: Budget, uses: readonly MemoryUse[]): string {
  return uses
    .filter((use) => budget.bytesOf(use) !== 0)
    .map((use) => `${use} ${budget.bytesOf(use)}`)
    .join(", ");
}

/** Shrunken files make every byte dear, so this finds only work that runs away. `backlog.ts` has a close bound. */
export function checkWrites({ nodes, world, trace }: Cluster): void {
  const { clientBytes } = world.network;
  for (const { host, name } of nodes) {
    const { writtenBytes } = host.machine.disk;
    const ratio = (writtenBytes - host.starts * START_BYTES_MAX) / clientBytes;
    trace.measure("bytes written for each byte from clients", ratio);
    demand(
      ratio <= WRITE_RATIO_MAX,
      `${name} wrote ${writtenBytes} bytes for the ${clientBytes} that clients sent`,
    );
  }
}
