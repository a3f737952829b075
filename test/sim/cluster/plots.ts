import type { RaftMessage } from "../../../src/raft/raft.js";
import { failRun } from "../violation.js";
import type { Cluster } from "./cluster.js";
import type { Damage } from "./damage.js";
import type { Faults } from "./faults.js";
import type { Node } from "./node.js";
import type { Interceptor } from "./wire.js";
import type { Workload } from "./workload.js";

const REPEAT_MS = 200;

/** Faults in combinations that chance alone would take too many runs to find. */
export class Plots {
  constructor(
    private readonly cluster: Cluster,
    private readonly faults: Faults,
    private readonly damage: Damage,
  ) {}

  /**
   * A minority falls behind. Then the rest lose power, and only just enough of them come back to outvote it,
   * so that whatever is to survive must do so on a single disk.
   */
  shiftMajority(workload: Workload | undefined): void {
    const { cluster, faults, damage } = this;
    const { world } = cluster;
    const { random } = world;
    const nodes = cluster.nodes
      .map((node) => ({ node, rank: random.fraction() }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ node }) => node);
    const behind = nodes.splice(0, Math.floor((nodes.length - 1) / 2));
    const witness = nodes[0]!;
    for (const { host } of behind) host.note("is left behind");
    world.network.partition(
      behind.map(({ name }) => name),
      nodes.map(({ name }) => name),
    );
    const heal = faults.lasting(6000, () => cluster.healNetwork());
    let hasStruck = false;
    const strike = (): void => {
      hasStruck = true;
      for (const node of nodes) node.crash("powerCut", node === witness ? 0 : random.spread(3000, 6000));
      if (random.chance(0.6)) damage.whileDown(witness, 0.6);
      world.schedule(random.spread(1, 1500), heal);
      faults.outlast(4000);
    };
    // The first tries may go to a leader that has been left behind.
    const publishUntilStruck = async (): Promise<void> => {
      for (let tries = 0; tries < 6; tries++) {
        if (hasStruck || workload?.isSetUp !== true || workload.ledger.forfeited) return;
        workload
          .publish(cluster.callerOn(witness, workload.account))
          .catch((error: unknown) => failRun(world, error));
        await world.sleep(500);
      }
    };
    const arm = (): void => {
      if (random.chance(0.5)) faults.stall(witness, random.spread(20, 2000));
      if (random.chance(0.7)) faults.atAcknowledgement(strike);
      else random.pick([() => faults.atMessage(strike), strike])();
      void publishUntilStruck();
    };
    const timer = world.schedule(random.spread(20, 3000), arm);
    faults.lasting(Infinity, () => timer.cancel());
  }

  /** A leader is cut off, and may sleep through its replacement. A workload with a ledger then asks it for news. */
  async strandLeader(workload: Workload | undefined): Promise<void> {
    const { cluster, faults } = this;
    const leader = workload === undefined ? faults.drawVictim() : cluster.leaderOf(workload);
    if (leader === undefined || workload?.isSetUp === false || cluster.nodes.length < 2) return;
    const others = cluster.nodes.filter((node) => node !== leader);
    leader.host.note("is cut off");
    cluster.world.network.partition(
      [leader.name],
      others.map(({ name }) => name),
    );
    faults.lasting(4000, () => cluster.healNetwork());
    if (cluster.world.random.chance(0.4)) {
      leader.host.note("pauses");
      leader.host.machine.pause(2500);
      await cluster.world.sleep(2500);
      await workload?.publish(cluster.callerOn(others[0]!, workload.account));
    }
    await workload?.inspect(cluster.callerOn(leader, workload.account));
  }

  /**
   * A candidate dies with its requests unsent, and a rival stands in the same term. When the first is back, the rival's
   * request is the first that it hears of the group.
   */
  askTwiceInTerm(): void {
    const { cluster, faults } = this;
    const { world, wire } = cluster;
    let first: { readonly node: Node; readonly group: number; readonly term: number } | undefined;
    let rival: Node | undefined;
    let isActive = true;
    const repeat = (send: () => void): void => {
      if (!isActive) return;
      send();
      world.schedule(REPEAT_MS, () => repeat(send));
    };
    const intercept: Interceptor = (sender, group, { kind, term, to }, send) => {
      if (first === undefined && kind === "vote") {
        first = { node: sender, group, term };
        world.schedule(0, () => sender.crash("kill", 3000));
      }
      if (group !== first?.group) return false;
      const { node } = first;
      if (sender === node) return rival === undefined;
      if (rival === undefined && kind === "vote" && term === first.term) {
        rival = sender;
        // A replica that has just started would wait to hear from every voter that it can reach.
        const others = cluster.nodes.filter((other) => other !== node && other !== rival);
        world.network.partition(
          [node.name],
          others.map(({ name }) => name),
        );
        node.downUntilMs = 0;
        // A candidate asks every voter the same, but its node sends nothing to one that is down.
        repeat(() => send(node.name));
      }
      return to === node.name;
    };
    wire.interceptors.add(intercept);
    faults.drawVictim().crash("kill", 0);
    faults.lasting(world.random.spread(4000, 8000), () => {
      isActive = false;
      wire.interceptors.delete(intercept);
      cluster.healNetwork();
    });
  }

  /** Requests for votes are slow and candidates keep dying, so that several stand in one term. */
  contestElections(): void {
    const { world, wire } = this.cluster;
    const { random } = world;
    const watcher = (sender: Node, { kind }: RaftMessage): void => {
      if (kind !== "vote" || !random.chance(0.15)) return;
      world.schedule(0, () => sender.crash("kill", random.spread(100, 600)));
    };
    wire.watchers.add(watcher);
    wire.mischief = { loss: 0.7, delay: 0.9, repeat: 0, only: "vote" };
    this.faults.drawVictim().crash("kill", 0);
    this.faults.lasting(random.spread(1000, 3000), () => {
      wire.watchers.delete(watcher);
      wire.mischief = undefined;
    });
  }

  /** A node falls behind, and whichever one it then fetches files from has damage that it does not know of. */
  spoilSource(): void {
    const { world, wire, nodes } = this.cluster;
    world.random.pick(nodes).crash("kill", world.random.spread(500, 4000));
    wire.onFileWanted = (name) => {
      const source = this.cluster.nodes.find((node) => node.name === name);
      if (source !== undefined) this.damage.whileRunning(source);
    };
    this.faults.lasting(Infinity, () => (wire.onFileWanted = undefined));
  }
}
