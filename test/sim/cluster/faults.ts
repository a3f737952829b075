import type { RaftMessage } from "../../../src/raft/raft.js";
import { ROOMY_BYTES } from "../platform/device.js";
import type { SeededRandom, World } from "../platform/index.js";
import type { Cluster } from "./cluster.js";
import type { Node } from "./node.js";

const CLOCK_ERROR_MS_MAX = 10_000;
/** Past the time after which a node gives its disk up for stalled. */
const STALL_MS_MAX = 9000;
const UNREADABLE_MS_MAX = 15_000;
const AMBUSH_MS_MAX = 5;
const AMBUSHED: readonly RaftMessage["kind"][] = ["vote", "voteReply", "append", "accepted", "takeOver"];

/** Everything that goes wrong. Each fault ends by itself after a while, so they overlap. */
export class Faults {
  /** When the last fault ends that cannot be cut short. */
  private lastEndMs = 0;
  private readonly world: World;
  private readonly random: SeededRandom;
  /** What ends each fault that is in force. */
  private readonly endings = new Set<() => void>();

  constructor(private readonly cluster: Cluster) {
    this.world = cluster.world;
    this.random = cluster.world.random;
  }

  /** Now and then a fault outlasts the time for which MQTT waits for a server. */
  private get isLong(): boolean {
    return this.random.chance(0.1);
  }

  async endAll(): Promise<void> {
    for (const end of this.endings) end();
    await this.world.sleep(Math.max(this.lastEndMs - this.world.nowMs, AMBUSH_MS_MAX));
    for (const node of this.cluster.nodes) node.downUntilMs = 0;
  }

  /** Cuts some nodes off from the rest, or from only some of them, in one direction or both. */
  partition(): void {
    const { cluster, random, world } = this;
    const side = this.drawVictims().slice(0, cluster.nodes.length - 1);
    const rest = cluster.nodes.filter((node) => !side.includes(node));
    const others = random.chance(0.25) ? [random.pick(rest)] : rest;
    const way = random.pick(["to and from", "to and from", "to", "from"] as const);
    for (const node of side) {
      node.host.note(`loses all traffic ${way} ${others.map(({ name }) => name).join(" ")}`);
      for (const { name } of others) {
        if (way !== "from") world.network.block(node.name, name);
        if (way !== "to") world.network.block(name, node.name);
      }
    }
    this.lasting(random.spread(300, this.isLong ? 20_000 : 6000), () => cluster.healNetwork());
  }

  reset(): void {
    const victim = this.drawVictim();
    const { clientHost, visitorHost, nodes } = this.cluster;
    for (const name of [clientHost, visitorHost, ...nodes.map((node) => node.name)]) {
      if (this.random.chance(0.4)) continue;
      victim.host.note(`has its connections to ${name} reset`);
      this.world.network.reset(victim.name, name);
    }
  }

  garble(): void {
    const { wire } = this.cluster;
    const draw = (): number => this.random.pick([0, 0.05, 0.3]);
    wire.mischief = { loss: draw(), delay: draw(), repeat: draw() };
    this.lasting(this.random.spread(200, 6000), () => (wire.mischief = undefined));
  }

  pause(): void {
    const { host } = this.drawVictim();
    const durationMs = this.isLong ? this.random.spread(4000, 12_000) : this.random.spread(50, 4000);
    host.note(`pauses for ${durationMs} ms`);
    host.machine.pause(durationMs);
    this.outlast(durationMs);
  }

  jumpClock(): void {
    const { host } = this.drawVictim();
    host.machine.clockOffsetMs = this.random.pick([-1, 1]) * this.random.spread(10, CLOCK_ERROR_MS_MAX);
    host.note(`has a clock that is off by ${host.machine.clockOffsetMs} ms`);
  }

  /** Some nodes die together: now, in the middle of a disk operation, or the moment that a promise is made. */
  crash(): void {
    const { random } = this;
    const how = random.pick(["kill", "powerCut", "powerCut"] as const);
    const strike = (victims: readonly Node[]): void => {
      for (const node of victims) node.crash(how, this.drawDownMs());
    };
    const victims = this.drawVictims();
    random.pick([
      () => strike(victims),
      () => this.atDiskOperation(victims[0]!, () => strike(victims)),
      () => this.atAcknowledgement(() => strike(victims)),
      () => this.atMessage((sender) => strike(random.chance(0.6) ? [sender] : victims)),
    ])();
  }

  /** A node dies again while it recovers. */
  crashTwice(): void {
    const victim = this.drawVictim();
    victim.crash(this.random.pick(["kill", "powerCut"] as const), 0);
    this.atDiskOperation(victim, () => victim.crash("powerCut", this.drawDownMs()));
  }

  stop(): void {
    for (const node of this.drawVictims()) void node.stop(this.drawDownMs());
  }

  stallDisk(): void {
    this.stall(this.drawVictim(), this.random.spread(100, STALL_MS_MAX));
  }

  fillDisk(): void {
    const { random } = this;
    // A store cannot be made on a full disk.
    for (const { host } of this.drawVictims().filter(({ store }) => store !== undefined)) {
      const { disk } = host.machine;
      const freeBytes = random.pick([0, random.integer(0, 8192), host.tuning.marginBytes + 4096]);
      host.note(`has ${freeBytes} bytes of disk left`);
      disk.capacityBytes = disk.usedBytes + freeBytes;
      this.lasting(random.spread(300, 6000), () => {
        host.note("has room again");
        disk.capacityBytes = ROOMY_BYTES;
      });
    }
  }

  /** Work that the run does not simulate takes the working memory, or the room for state, or all that the process has. */
  squeezeMemory(): void {
    const { random } = this;
    for (const { host } of this.drawVictims().filter(({ server }) => server !== undefined)) {
      const [budget, meter] = [host.machine.budget!, host.meter!];
      if (meter.isSqueezed) continue;
      const { use, bytes } = random.chance(0.5)
        ? {
            use: "index" as const,
            bytes: budget.stateBytesMax - budget.stateBytes - random.pick([0, 16_384]),
          }
        : {
            use: "backups" as const,
            bytes: (budget.sizeBytes - budget.stateBytes) * random.pick([0.5, 0.65, 0.8, 0.95, 1]),
          };
      const isExhausted = random.chance(0.15);
      const allocation = budget.allocation(use);
      host.note(`loses ${isExhausted ? "all its memory" : `${Math.round(bytes)} bytes to ${use}`}`);
      meter.isSqueezed = true;
      if (isExhausted) budget.setExhausted(true);
      else allocation.set((meter.plantedBytes = Math.max(0, Math.round(bytes))));
      this.lasting(random.spread(300, 6000), () => {
        host.note("has its memory back");
        allocation.set(0);
        budget.setExhausted(false);
        meter.plantedBytes = 0;
        meter.isSqueezed = false;
      });
    }
  }

  /** On one node or on all, as when they share a network volume, and for long enough that a replica gives up. */
  failReads(): void {
    for (const { host } of this.drawVictims()) {
      const { disk } = host.machine;
      const chance = this.random.pick([0.3, 0.8, 1]);
      host.note(`has reads that fail by a chance of ${chance}`);
      disk.failReads(chance);
      this.lasting(this.random.spread(1000, UNREADABLE_MS_MAX), () => (disk.readFault = undefined));
    }
  }

  failSync(): void {
    const { disk } = this.drawVictim().host.machine;
    disk.failSync(Math.round(this.random.spread(1, 20)));
    this.lasting(3000, () => disk.failSync(Infinity));
  }

  stall({ host }: Node, durationMs: number): void {
    host.note(`has a disk that stalls for ${durationMs} ms`);
    host.machine.disk.stall(durationMs);
    this.outlast(durationMs);
  }

  private atDiskOperation({ host }: Node, strike: () => void): void {
    host.machine.disk.trap(Math.round(this.random.spread(1, 60)), strike);
    this.lasting(3000, () => host.machine.disk.cancelTrap());
  }

  atAcknowledgement(strike: () => void): void {
    const { provocationWatchers } = this.cluster;
    const watcher = (): void => {
      end();
      this.world.schedule(0, strike);
    };
    const end = this.lasting(3000, () => provocationWatchers.delete(watcher));
    provocationWatchers.add(watcher);
  }

  atMessage(strike: (sender: Node) => void): void {
    const { watchers } = this.cluster.wire;
    const kind = this.random.pick(AMBUSHED);
    const watcher = (sender: Node, message: RaftMessage): void => {
      if (message.kind !== kind) return;
      end();
      this.world.schedule(this.random.spread(0.05, AMBUSH_MS_MAX), () => strike(sender));
    };
    const end = this.lasting(6000, () => watchers.delete(watcher));
    watchers.add(watcher);
  }

  /** Calls `ending` once: after the time, when all faults end, or when the result is called. */
  lasting(durationMs: number, ending: () => void): () => void {
    const end = (): void => {
      if (this.endings.delete(end)) ending();
    };
    this.endings.add(end);
    this.world.schedule(durationMs, end);
    return end;
  }

  /** The faults do not end, and no node that is down is started early, within this time. */
  outlast(durationMs: number): void {
    this.lastEndMs = Math.max(this.lastEndMs, this.world.nowMs + durationMs);
  }

  drawDownMs(): number {
    return this.random.chance(0.3) ? 0 : this.random.spread(50, 5000);
  }

  drawVictim(): Node {
    const { cluster, random } = this;
    const groups = random.chance(0.5) ? cluster.groups : [];
    const id = groups.length > 0 ? random.pick(groups).id : undefined;
    const leader = cluster.nodes.find((node) => id !== undefined && node.leaderOf(id) === node.name);
    return leader ?? random.pick(cluster.nodes);
  }

  private drawVictims(): Node[] {
    const share = this.random.pick([0, 0, 0.4, 1]);
    return [...new Set([this.drawVictim(), ...this.cluster.nodes.filter(() => this.random.chance(share))])];
  }
}
