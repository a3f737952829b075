import type { SeededRandom, World } from "../platform/index.js";
import { runToEnd } from "../run-to-end.js";
import type { Trace } from "../trace.js";
import { checkHeals, checkIdleCostsNothing, checkReplicasAgree } from "./checks.js";
import { Cluster } from "./cluster.js";
import { Damage } from "./damage.js";
import { Faults } from "./faults.js";
import { Operator } from "./operator.js";
import { drawPlan } from "./plan.js";
import { Plots } from "./plots.js";
import { Workload } from "./workload.js";

const RUN_MS_MAX = 1_000_000;
/** By then a node that has started has scrubbed its files, and its health shows what that found. */
const SCRUBBED_MS = 8000;
/** By then no late message, held request or pull is left to change anything. */
const STRAGGLERS_MS = 3000;

/** Runs one seed: bursts of work, each with a fault or a change in its midst, and then a quiet end. */
export function simulateCluster(world: World, trace: Trace): Promise<void> {
  const cluster = new Cluster(world, trace, world.random.chance(0.15) ? 5 : 3, world.random.chance(0.3));
  return runToEnd(world, new Simulation(cluster).run(), RUN_MS_MAX);
}

class Simulation {
  private readonly world: World;
  private readonly random: SeededRandom;
  private readonly workloads: Workload[] = [];
  private readonly operator: Operator;
  private readonly faults: Faults;
  private readonly damage: Damage;
  private readonly upsets: [weight: number, upset: () => unknown][];
  /** A store is copied in one spell of faults, and put back in the next. */
  private readonly rollsBack: boolean;
  private readonly underWay: unknown[] = [];

  constructor(private readonly cluster: Cluster) {
    this.world = cluster.world;
    const random = (this.random = cluster.world.random);
    for (let count = random.pick([1, 1, 2]); count > 0; count--) {
      this.workloads.push(new Workload(cluster, drawPlan(random, `S${count}`, cluster.nodes.length)));
    }
    for (const { plan } of this.workloads) {
      cluster.trace.note(() => `${plan.name} is to be ${JSON.stringify([plan.settings, ...plan.consumers])}`);
    }
    const operator = (this.operator = new Operator(cluster, this.workloads));
    const faults = (this.faults = new Faults(cluster, this.workloads));
    const damage = (this.damage = new Damage(cluster, this.workloads, operator, faults));
    const plots = new Plots(cluster, faults, damage);
    const usual: [number, () => unknown][] = [
      [5, () => faults.partition()],
      [1.5, () => faults.reset()],
      [3, () => faults.garble()],
      [1.5, () => faults.pause()],
      [0.5, () => faults.jumpClock()],
      [7, () => faults.crash()],
      [1, () => faults.crashTwice()],
      [3, () => plots.shiftMajority()],
      [1, () => plots.contestElections()],
      [2, () => plots.spoilSource()],
      [1, () => plots.strandLeader(random.pick(this.workloads))],
      [1.5, () => faults.stop()],
      [2, () => faults.stallDisk()],
      [1.5, () => faults.fillDisk()],
      [1, () => faults.failSync()],
      [2.5, () => faults.failReads()],
      [4, () => damage.strike()],
      [2, () => operator.stepDown()],
      [2.5, () => operator.resize()],
      [1.5, () => operator.removePeer()],
      [1, () => operator.addServer()],
      [1.5, () => operator.removeServer()],
    ];
    // Each run leaves out some upsets, so that the others come often enough to meet one another.
    this.upsets = [[0.1, () => {}], ...usual.filter(() => random.chance(0.5))];
    this.rollsBack = random.chance(0.15);
    if (this.rollsBack) this.upsets.push([10, () => damage.takeCopy()], [10, () => damage.rollBack()]);
  }

  async run(): Promise<void> {
    const { cluster, random } = this;
    // Otherwise the cluster forms, and its streams are made, among the faults.
    if (random.chance(0.85)) {
      await checkHeals(cluster, []);
      await this.setUp(this.workloads.slice(0, random.integer(1, 2)));
      this.damage.allowed = true;
    }
    for (let spells = this.rollsBack || random.chance(0.1) ? 2 : 1; spells > 0; spells--) {
      for (let bursts = random.integer(2, 6); bursts > 0; bursts--) await this.burst();
      await this.calm();
      if (spells > 1) await this.damage.ageCopy();
    }
    await this.finish(this.survivors);
  }

  private get survivors(): Workload[] {
    return this.workloads.filter(({ ledger }) => !ledger.forfeited);
  }

  private async setUp(workloads: readonly Workload[]): Promise<void> {
    for (const workload of workloads) {
      await this.cluster.until(async () => {
        await workload.setUp(this.cluster.anyCaller());
        return workload.isSetUp ? undefined : `${workload.name} cannot be made`;
      });
    }
  }

  private async burst(): Promise<void> {
    const { cluster, random, world, underWay } = this;
    const gapMsMax = random.pick([2, 20, 300]);
    for (let steps = random.integer(4, 12); steps > 0; steps--) {
      if (random.chance(0.2)) underWay.push(random.weighted(this.upsets)());
      underWay.push(random.pick(this.workloads).step(cluster.anyCaller()));
      await world.sleep(random.spread(0.05, gapMsMax));
    }
    await world.sleep(random.spread(50, 3000));
  }

  /** Ends every fault, and waits until all that they did has been repaired. */
  private async calm(): Promise<void> {
    const { cluster, faults, operator, world } = this;
    cluster.trace.note(() => "the faults end");
    await faults.endAll();
    await Promise.all(this.underWay.splice(0));
    await operator.tidyUp();
    await checkHeals(cluster, this.survivors);
    await world.sleep(operator.wary ? SCRUBBED_MS : STRAGGLERS_MS);
    await checkHeals(cluster, this.survivors);
    operator.wary = false;
    this.damage.allowed = true;
  }

  private async finish(workloads: readonly Workload[]): Promise<void> {
    const { cluster } = this;
    await this.setUp(workloads);
    await checkHeals(cluster, workloads);
    for (const workload of workloads) {
      await checkReplicasAgree(cluster, workload);
      await cluster.until(async () => {
        const { reached } = workload.ledger;
        await workload.publish(cluster.anyCaller());
        return workload.ledger.reached > reached ? undefined : `${workload.name} takes no publish`;
      });
    }
    await Promise.all(workloads.flatMap(({ readers }) => readers.map((reader) => reader.drain())));
    for (const workload of workloads) await workload.inspect(cluster.anyCaller());
    await checkIdleCostsNothing(cluster);
  }
}
