import type { SeededRandom } from "../platform/index.js";
import { checkHeals } from "./checks.js";
import type { Cluster } from "./cluster.js";
import { Damage } from "./damage.js";
import { Faults } from "./faults.js";
import { LinkFaults } from "./link-faults.js";
import { Operator } from "./operator.js";
import { Plots } from "./plots.js";
import type { Workload } from "./workload.js";

/** By then a node that has started has scrubbed its files, and its health shows what that found. */
const SCRUBBED_MS = 8000;
/** By then no late message, held request or pull is left to change anything. */
const STRAGGLERS_MS = 3000;

export interface Upset {
  readonly name: string;
  readonly weight: number;
  /** It cannot happen to a server that is alone. */
  readonly needs?: "peers";
  /** It costs a node what it had stored. */
  readonly isDamage?: true;
  /** It takes this long to play out, and another upset in that time would most likely spoil it. */
  readonly playsMs?: number;
  act(upsets: Upsets): unknown;
}

/** Every fault and change of membership that a workload can meet. */
export const UPSETS: readonly Upset[] = [
  { name: "partition", weight: 5, needs: "peers", act: ({ faults }) => faults.partition() },
  { name: "reset connections", weight: 1.5, act: ({ faults }) => faults.reset() },
  { name: "garbled messages", weight: 3, needs: "peers", act: ({ faults }) => faults.garble() },
  { name: "pause", weight: 1.5, act: ({ faults }) => faults.pause() },
  { name: "clock jump", weight: 0.5, act: ({ faults }) => faults.jumpClock() },
  { name: "crash", weight: 7, act: ({ faults }) => faults.crash() },
  { name: "crash in recovery", weight: 1, act: ({ faults }) => faults.crashTwice() },
  {
    name: "shifting majority",
    weight: 4,
    playsMs: 7000,
    needs: "peers",
    act: ({ plots, workloads }) => plots.shiftMajority(workloads[0]),
  },
  { name: "contested elections", weight: 1, needs: "peers", act: ({ plots }) => plots.contestElections() },
  {
    name: "two candidates in a term",
    weight: 3,
    playsMs: 5000,
    needs: "peers",
    act: ({ plots }) => plots.askTwiceInTerm(),
  },
  { name: "spoilt source", weight: 2, needs: "peers", act: ({ plots }) => plots.spoilSource() },
  {
    name: "stranded leader",
    weight: 2,
    needs: "peers",
    act: ({ plots, random, workloads }) =>
      plots.strandLeader(workloads.length > 0 ? random.pick(workloads) : undefined),
  },
  { name: "clean stop", weight: 1.5, act: ({ faults }) => faults.stop() },
  { name: "stalled disk", weight: 2, act: ({ faults }) => faults.stallDisk() },
  { name: "full disk", weight: 1.5, act: ({ faults }) => faults.fillDisk() },
  { name: "short of memory", weight: 2.5, act: ({ faults }) => faults.squeezeMemory() },
  { name: "failed sync", weight: 1, act: ({ faults }) => faults.failSync() },
  { name: "failing reads", weight: 2.5, act: ({ faults }) => faults.failReads() },
  { name: "damage", weight: 4, isDamage: true, act: ({ damage }) => damage.strike() },
  { name: "step-down", weight: 2, needs: "peers", act: ({ operator }) => operator.stepDown() },
  { name: "change of replicas", weight: 2.5, needs: "peers", act: ({ operator }) => operator.resize() },
  { name: "removed peer", weight: 1.5, needs: "peers", act: ({ operator }) => operator.removePeer() },
  { name: "added server", weight: 1, needs: "peers", act: ({ operator }) => operator.addServer() },
  { name: "removed server", weight: 1.5, needs: "peers", act: ({ operator }) => operator.removeServer() },
];

/** These join the others for a cluster that has leaf links. */
const LINK_UPSETS: readonly Upset[] = [
  { name: "cut link", weight: 3, act: ({ links }) => links.cut() },
  { name: "silent link", weight: 3, act: ({ links }) => links.silence() },
  { name: "slow link", weight: 3, act: ({ links }) => links.slow() },
  { name: "stranded link", weight: 2, act: ({ links }) => links.strand() },
  { name: "link reset in mid-flow", weight: 4, act: ({ links }) => links.resetInFlow() },
  { name: "power cut as a copy is acknowledged", weight: 4, act: ({ links }) => links.cutPowerAtAck() },
];

const NO_UPSET: Upset = { name: "none", weight: 0.1, act: () => {} };
const ROLLBACK: Upset = {
  name: "damage",
  weight: 10,
  isDamage: true,
  act: ({ damage }) => damage.rollBack(),
};

/** The upsets of one run, and the calm after them. */
export class Upsets {
  readonly random: SeededRandom;
  readonly operator: Operator;
  readonly faults: Faults;
  readonly damage: Damage;
  readonly plots: Plots;
  readonly links: LinkFaults;
  /** A store is copied in one spell of faults, and put back in a later one. */
  readonly rollsBack: boolean;
  /** What the next calm waits for. */
  readonly underWay: unknown[] = [];
  private readonly choices: Upset[];

  constructor(
    private readonly cluster: Cluster,
    /** Those that keep a ledger, which is told what each upset may cost. */
    readonly workloads: readonly Workload[] = [],
  ) {
    const random = (this.random = cluster.world.random);
    this.operator = new Operator(cluster, workloads);
    this.faults = new Faults(cluster);
    this.damage = new Damage(cluster, workloads, this.operator, this.faults);
    this.plots = new Plots(cluster, this.faults, this.damage);
    this.links = new LinkFaults(cluster, this.faults);
    const hasPeers = cluster.size > 1;
    const possible = UPSETS.filter(({ needs }) => needs === undefined || hasPeers);
    // Each run leaves out some upsets, so that the others come often enough to meet one another.
    this.choices = [NO_UPSET, ...possible.filter(() => random.chance(0.5))];
    this.rollsBack = hasPeers && random.chance(0.15);
  }

  includeLinks(): void {
    this.choices.push(...LINK_UPSETS.filter(() => this.random.chance(0.7)));
  }

  draw(): Upset {
    const choices = this.damage.hasOldCopy ? [...this.choices, ROLLBACK] : this.choices;
    return this.random.weighted(choices.map((upset) => [upset.weight, upset] as const));
  }

  begin(upset: Upset): void {
    const { trace } = this.cluster;
    if (this.rollsBack) this.damage.takeCopy();
    trace.note(() => `upset: ${upset.name}`);
    // Damage is not always allowed, so it counts itself.
    if (upset !== NO_UPSET && !upset.isDamage) trace.reach("fault", upset.name);
    this.underWay.push(upset.act(this));
  }

  async end(): Promise<void> {
    this.cluster.trace.note(() => "the faults end");
    await this.faults.endAll();
    await Promise.all(this.underWay.splice(0));
  }

  /** Ends every fault, and waits until all that they did has been repaired. */
  async calm(): Promise<void> {
    const { cluster, operator } = this;
    await this.end();
    await operator.tidyUp();
    await checkHeals(cluster);
    await cluster.world.sleep(operator.wary ? SCRUBBED_MS : STRAGGLERS_MS);
    await operator.tidyUp();
    await checkHeals(cluster);
    operator.wary = operator.hasResized = false;
    this.damage.allowed = true;
  }
}
