import { damageLastBatch, damageOneFile, wipe } from "../damage.js";
import { STORE_FOLDER } from "../host.js";
import { ROOMY_BYTES } from "../platform/device.js";
import type { SeededRandom } from "../platform/index.js";
import type { Cluster } from "./cluster.js";
import type { Faults } from "./faults.js";
import type { Node } from "./node.js";
import type { Operator } from "./operator.js";
import { StoreCopy } from "./store-copy.js";
import type { Workload } from "./workload.js";

const MARKS_SAVED_MS = 3000;

/** Damages the files of one node, and of no other until it is allowed again. */
export class Damage {
  /** Every replica was whole, and none has been damaged since. */
  allowed = false;
  /** Some node has been damaged in this run. */
  hasStruck = false;
  /** Of one node's store. It is `isOld` once every node has heard that the store has moved on. */
  private copy: { readonly node: Node; readonly files: StoreCopy; isOld: boolean } | undefined;
  private readonly random: SeededRandom;

  constructor(
    private readonly cluster: Cluster,
    private readonly workloads: readonly Workload[],
    private readonly operator: Operator,
    private readonly faults: Faults,
  ) {
    this.random = cluster.world.random;
  }

  /** Without a ledger, nothing would know what damage costs a stream whose replicas are changing. */
  private get mayStrike(): boolean {
    return this.allowed && !this.operator.hasResized;
  }

  get hasOldCopy(): boolean {
    return this.copy?.isOld === true;
  }

  get hasFreshCopy(): boolean {
    return this.copy?.isOld === false;
  }

  strike(): void {
    const victim = this.faults.drawVictim();
    if (this.random.chance(0.25)) return this.whileRunning(victim);
    victim.crash(this.random.pick(["kill", "powerCut"] as const), this.faults.drawDownMs());
    this.whileDown(victim);
  }

  takeCopy(): void {
    const node = this.faults.drawVictim();
    const isSound = !this.operator.wary && node.isReady && this.random.chance(0.5);
    if (isSound) this.copy ??= { node, files: new StoreCopy(node.host), isOld: false };
  }

  /** To be called when all is well. */
  async ageCopy(): Promise<void> {
    const { copy, cluster, operator } = this;
    if (copy === undefined || copy.isOld) return;
    if (!cluster.nodes.includes(copy.node)) return void (this.copy = undefined);
    await operator.stirCatalog();
    await cluster.world.sleep(MARKS_SAVED_MS);
    for (const workload of this.workloads)
      workload.replicasMin = cluster.groupOf(workload)?.replicas.length ?? workload.replicasMin;
    operator.mayAddServers = false;
    copy.isOld = true;
  }

  /** A node starts from the old copy of its store. */
  rollBack(): void {
    const { copy } = this;
    if (copy?.isOld !== true || !this.mayStrike) return;
    const { node, files } = copy;
    node.crash(this.random.pick(["kill", "powerCut"] as const), this.faults.drawDownMs());
    this.allowFor(node);
    node.beforeStart = () => {
      node.host.machine.disk.capacityBytes = ROOMY_BYTES;
      this.cluster.wire.referee.release(node.name);
      this.cluster.trace.reach("fault", "old copy");
      files.restore();
    };
  }

  /** It loses a file, part of one, or its whole disk. */
  whileDown(victim: Node, lastBatchChance = 0): void {
    if (!this.mayStrike) return;
    const { host } = victim;
    const { disk } = host.machine;
    this.allowFor(victim);
    victim.beforeStart = () => {
      disk.capacityBytes = ROOMY_BYTES;
      const hasData = disk.list(STORE_FOLDER).some((path) => disk.inode(path).size > 0);
      if (this.random.chance(lastBatchChance) && damageLastBatch(host, this.random)) return;
      if (hasData && this.random.chance(0.65)) return damageOneFile(host, this.random);
      this.cluster.wire.referee.release(victim.name);
      wipe(host);
    };
  }

  /** Damage under a running server. Only a start brings the next scrub near, so one follows the last fault. */
  whileRunning(victim: Node): void {
    const { disk } = victim.host.machine;
    const paths = disk.list(`${STORE_FOLDER}/streams`).filter((path) => disk.inode(path).size > 0);
    if (!this.mayStrike || paths.length === 0) return;
    this.allowFor(victim);
    this.cluster.trace.reach("fault", "damage (while running)");
    for (const path of new Set([this.random.pick(paths), this.random.pick(paths)])) {
      const position = this.random.integer(0, disk.inode(path).size - 1);
      victim.host.note(`suffers damage while it runs: flip ${path} at ${position}`);
      disk.flipBit(path, position);
    }
    this.faults.lasting(Infinity, () => victim.crash("kill", 0));
  }

  private allowFor(victim: Node): void {
    const { cluster } = this;
    if (this.copy?.node === victim) this.copy = undefined;
    this.allowed = false;
    this.hasStruck = true;
    this.operator.wary = true;
    for (const workload of this.workloads) {
      const { replicasMin, moved, isSetUp, ledger } = workload;
      const isElsewhere =
        isSetUp && !moved && cluster.groupOf(workload)?.replicas.includes(victim.name) === false;
      if (replicasMin > 1 || isElsewhere) continue;
      ledger.forfeited = true;
      cluster.wire.excused.add(workload);
      cluster.trace.note(() => `${ledger.title} has too few replicas to bear the damage`);
    }
  }
}
