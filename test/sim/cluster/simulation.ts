import { checkMemoryIsReturned, checkWrites } from "../bounds.js";
import type { SeededRandom, World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import { checkEndsEmpty, checkHeals, checkIdleCostsNothing, checkReplicasAgree } from "./checks.js";
import { Cluster, zonesOf } from "./cluster.js";
import { isSameStream } from "./node.js";
import { REPLICAS_TO_BEAR_DAMAGE } from "./operator.js";
import { drawPlan } from "./plan.js";
import { Upsets } from "./upsets.js";
import { Workload } from "./workload.js";

const ACCOUNTS = ["A", "B", "C"];
const STREAMS_MAX = 10;

/** Runs one seed: bursts of work, each with a fault or a change in its midst, and then a quiet end. */
export function simulateCluster(world: World, trace: Trace): Promise<void> {
  const { random } = world;
  const cluster = new Cluster(world, trace, random.chance(0.15) ? 5 : 3, {
    isZoned: random.chance(0.3),
    ...(random.chance(0.6) && { accounts: ACCOUNTS.slice(0, random.integer(2, ACCOUNTS.length)) }),
  });
  return new Simulation(cluster).run();
}

class Simulation {
  private readonly random: SeededRandom;
  /** In the order that they were begun. The first is the busiest. */
  private readonly workloads: Workload[] = [];
  private readonly upsets: Upsets;
  /** That a step also makes or deletes a stream. */
  private readonly turnoverChance: number;

  constructor(private readonly cluster: Cluster) {
    const random = (this.random = cluster.world.random);
    for (let count = random.pick([1, 1, 1, 2, 2, 3, 4, 8]); count > 0; count--) this.addStream(1);
    this.upsets = new Upsets(cluster, this.workloads);
    this.turnoverChance = random.pick([0, 0.05, 0.15]);
  }

  async run(): Promise<void> {
    const { cluster, random, upsets, workloads } = this;
    cluster.supervise();
    // Otherwise the cluster forms, and its streams are made, among the faults.
    if (random.chance(0.85)) {
      await checkHeals(cluster);
      await this.setUp(workloads.filter((_, at) => at === 0 || random.chance(0.7)));
      upsets.damage.allowed = true;
    }
    for (let spells = upsets.rollsBack || random.chance(0.1) ? 2 : 1; spells > 0; spells--) {
      for (let bursts = random.integer(2, 6); bursts > 0; bursts--) await this.burst();
      await upsets.calm();
      for (const workload of workloads.filter(({ ledger }) => ledger.forfeited)) {
        workload.isDeleted = true;
        cluster.wire.excused.delete(workload);
      }
      if (spells > 1) await upsets.damage.ageCopy();
    }
    await this.finish(this.survivors);
  }

  private get survivors(): Workload[] {
    return this.workloads.filter(({ ledger }) => !ledger.forfeited);
  }

  /** Accounts use the same names, and the name of a deleted stream is used again. */
  private addStream(replicasMin: number): Workload {
    const { cluster, random, workloads } = this;
    const stream = { account: random.pick(cluster.accounts), name: "S1" };
    for (let number = 2; workloads.some((one) => !one.isDeleted && isSameStream(one, stream)); number++)
      stream.name = `S${number}`;
    const nodeCount = Math.min(cluster.size, zonesOf(cluster.members));
    workloads.push(new Workload(cluster, drawPlan(random, stream, nodeCount, replicasMin)));
    return workloads.at(-1)!;
  }

  private async setUp(workloads: readonly Workload[]): Promise<void> {
    const setUp = (workload: Workload): Promise<void> =>
      this.cluster.until(async () => {
        await workload.setUp(workload.anyCaller());
        return workload.isSetUp ? undefined : `${workload.ledger.title} cannot be made`;
      });
    await Promise.all(workloads.map(setUp));
  }

  private async burst(): Promise<void> {
    const { random, upsets } = this;
    const { world } = this.cluster;
    const gapMsMax = random.pick([2, 20, 300]);
    for (let steps = random.integer(4, 12); steps > 0; steps--) {
      if (random.chance(0.2)) {
        const upset = upsets.draw();
        upsets.begin(upset);
        if (upset.playsMs !== undefined && random.chance(0.7)) await world.sleep(upset.playsMs);
      }
      if (random.chance(this.turnoverChance)) upsets.underWay.push(this.turnOver());
      for (const [at, workload] of this.survivors.entries())
        if (random.chance(1 / (at + 1))) upsets.underWay.push(workload.step());
      await world.sleep(random.spread(0.05, gapMsMax));
    }
    await world.sleep(random.spread(50, 3000));
  }

  private async turnOver(): Promise<void> {
    const { random, survivors } = this;
    if (survivors.length > 1 && random.chance(0.5)) return random.pick(survivors.slice(1)).beginDeletion();
    if (this.workloads.length >= STREAMS_MAX) return;
    await this.addStream(this.upsets.operator.wary ? REPLICAS_TO_BEAR_DAMAGE : 1).step();
  }

  private async finish(workloads: readonly Workload[]): Promise<void> {
    const { cluster } = this;
    await this.setUp(workloads);
    await checkHeals(cluster);
    const finishOne = async (workload: Workload): Promise<void> => {
      await checkReplicasAgree(cluster, workload, (contents) => workload.ledger.checkContents(contents));
      await cluster.until(async () => {
        const { reached, title } = workload.ledger;
        await workload.publish(workload.anyCaller());
        return workload.ledger.reached > reached ? undefined : `${title} takes no publish`;
      });
      await Promise.all(workload.readers.map((reader) => reader.drain()));
      await workload.inspect(workload.anyCaller());
    };
    await Promise.all(workloads.map(finishOne));
    await checkIdleCostsNothing(cluster);
    await checkEndsEmpty(cluster, this.upsets.operator);
    await checkMemoryIsReturned(cluster);
    checkWrites(cluster);
  }
}
