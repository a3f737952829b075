import { DEFAULT_SYSTEM_ACCOUNT_NAME, GLOBAL_ACCOUNT_NAME } from "../../../src/config/access.js";
import { NO_JETSTREAM_LIMITS } from "../../../src/config/account-options.js";
import type { Overrides } from "../../../src/config/options.js";
import type { Network } from "../../../src/platform/network.js";
import type { StoreTuning } from "../../../src/store/tuning.js";
import type { World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import { drawSpeeds } from "../tuning.js";
import { failRun, Violation } from "../violation.js";
import { Caller } from "./caller.js";
import { type Group, isSameStream, Node, type StreamName } from "./node.js";
import { Wire } from "./wire.js";

export const CLIENT_HOST = "clients";
const VISITOR_HOST = "visitors";
const CLUSTER_PORT = 6222;
const PATIENCE_MS = 40_000;
const LOOK_AGAIN_MS = 100;
const CONTAINED_THROW = /It is quarantined|^A fault in /;

export interface ClusterSetup {
  /** For any cluster of a world but the first. Its hosts' names begin with it. */
  readonly name?: string;
  /** The founders are each in a zone of their own, and later nodes may share one. */
  readonly isZoned?: boolean;
  /** Each has a user of its own name. Without any, every client is in the global account. */
  readonly accounts?: readonly string[];
}

/** The servers of one run, the network between them, and the way in for clients. One server is a cluster of one. */
export class Cluster {
  readonly wire: Wire;
  readonly clientHost: string;
  /** The host of clients that can be cut off without the operator's. */
  readonly visitorHost: string;
  readonly clientNetwork: Network;
  readonly accounts: readonly string[];
  /** The account that may step the catalog's leader down, and remove a server. */
  readonly systemAccount: string;
  nodes: Node[] = [];
  /** The clusters at the other ends of its leaf links. */
  readonly neighbours: Cluster[] = [];
  /** Counts the times that partitions were healed. */
  healings = 0;
  /** Set by a workload that makes a group throw. Any other throw is a bug, however well the server contains it. */
  plantsThrows = false;
  /** A workload may fix these before the servers start. Otherwise each server draws its own. */
  budgetBytes: number | undefined;
  tuning: Partial<StoreTuning> = {};
  /** Told when a fault could do most harm, as when a publish has just been acknowledged. */
  readonly provocationWatchers = new Set<() => void>();
  /** Told of each warning and error that any server logs. */
  readonly complaintWatchers = new Set<(line: string) => void>();
  private readonly options: Overrides = {};
  /** Retired ones too. */
  private readonly everyNode: Node[] = [];
  private readonly callers = new Map<string, Caller>();
  private isSupervised = false;

  constructor(
    readonly world: World,
    readonly trace: Trace,
    /** How many found it. */
    readonly size: number,
    private readonly setup: ClusterSetup = {},
  ) {
    const founders = Array.from({ length: size }, (_, index) => this.qualify(`n${index + 1}`));
    this.wire = new Wire(world, trace);
    this.clientHost = this.qualify(CLIENT_HOST);
    this.visitorHost = this.qualify(VISITOR_HOST);
    this.clientNetwork = world.machine(this.clientHost).boot().network;
    this.accounts = setup.accounts ?? [GLOBAL_ACCOUNT_NAME];
    this.systemAccount = setup.accounts ? DEFAULT_SYSTEM_ACCOUNT_NAME : GLOBAL_ACCOUNT_NAME;
    if (setup.accounts) this.configure(accountOptions(setup.accounts));
    if (size > 1) {
      const routes = founders.map((host) => ({ host, port: CLUSTER_PORT, credentials: undefined }));
      this.configure({ clusterName: setup.name ?? "simulated", clusterPort: CLUSTER_PORT, routes });
    }
    this.complaintWatchers.add((line) => {
      if (!this.plantsThrows && CONTAINED_THROW.test(line)) failRun(world, new Violation(line));
    });
    drawSpeeds(world, founders);
    for (let count = 0; count < size; count++) this.addNode();
  }

  /** The nodes that are meant to stay. */
  get members(): Node[] {
    return this.nodes.filter((node) => !node.dismissed);
  }

  /** Every group that any running member knows of, but the catalog. */
  get groups(): Group[] {
    return [...new Map(this.members.flatMap((node) => node.groups.map((one) => [one.id, one]))).values()];
  }

  get streams(): Group[] {
    return this.groups.filter(({ config }) => config !== undefined);
  }

  /** A name that no other cluster of the world has. */
  qualify(name: string): string {
    return this.setup.name === undefined ? name : `${this.setup.name}-${name}`;
  }

  /** From each node's next start on. */
  configure(overrides: Overrides): void {
    for (const options of [this.options, ...this.nodes.map((node) => node.options)])
      Object.assign(options, overrides);
  }

  /** Starts every node, and from now on each one that joins or dies. Without this a script starts them. */
  supervise(): void {
    if (this.isSupervised) return;
    this.isSupervised = true;
    for (const node of this.nodes) void node.supervise();
  }

  addNode(): void {
    const { isZoned = false } = this.setup;
    const number = this.everyNode.length + 1;
    const name = this.qualify(`n${number}`);
    const zone = `az:${isZoned && number > this.size ? this.world.random.integer(1, number) : number}`;
    const node = new Node(name, zone, this, {
      ...this.options,
      ...(this.size > 1 && { serverName: name }),
      ...(isZoned && { uniqueTag: "az:", serverTags: [zone] }),
    });
    node.host.complaintWatchers.add((line) => this.complaintWatchers.forEach((watcher) => watcher(line)));
    this.nodes.push(node);
    this.everyNode.push(node);
    if (this.isSupervised) void node.supervise();
  }

  retire(node: Node): void {
    node.retire();
    this.nodes = this.nodes.filter((other) => other !== node);
  }

  /** Now is when a fault can do most harm. */
  provoke(): void {
    for (const watcher of this.provocationWatchers) watcher();
  }

  anyCaller(account: string): Caller {
    return this.callerOn(this.world.random.pick(this.members), account);
  }

  callerOn(node: Node, account: string): Caller {
    const key = `${node.name} ${account}`;
    if (!this.callers.has(key)) this.callers.set(key, new Caller(node, account, this));
    return this.callers.get(key)!;
  }

  disconnectClients(): void {
    for (const caller of this.callers.values()) caller.disconnect();
  }

  healNetwork(): void {
    this.trace.note(() => "the network heals");
    this.healings++;
    this.world.network.heal();
  }

  /** How many nodes, itself included, could have a part in anything that this one does. */
  reachOf(start: Node): number {
    const { network } = this.world;
    const reached = new Set([start]);
    for (const { name } of reached) {
      for (const other of this.everyNode) {
        if (network.carries(name, other.name) || network.carries(other.name, name)) reached.add(other);
      }
    }
    return reached.size;
  }

  leaderOf(stream: StreamName): Node | undefined {
    return this.nodes.find((node) => node.served(stream) !== undefined);
  }

  groupOf(stream: StreamName): Group | undefined {
    return this.streams.find((group) => isSameStream(group, stream));
  }

  /** Waits until there is nothing to complain of, which without faults must not take long. */
  async until(
    complain: () => string | undefined | Promise<string | undefined>,
    patienceMs = PATIENCE_MS,
  ): Promise<void> {
    const endMs = this.world.nowMs + patienceMs;
    for (let complaint = await complain(); complaint !== undefined; complaint = await complain()) {
      if (this.world.nowMs >= endMs) {
        for (const node of this.nodes) node.describe();
        throw new Violation(`long after the last fault, ${complaint}`);
      }
      await this.world.sleep(LOOK_AGAIN_MS);
    }
  }
}

function accountOptions(names: readonly string[]): Overrides {
  const login = { hasNkey: false, password: "", permissions: undefined, connectionTypes: undefined };
  return {
    accounts: [
      ...names.map((name) => ({ name, jetstream: NO_JETSTREAM_LIMITS })),
      { name: DEFAULT_SYSTEM_ACCOUNT_NAME },
    ],
    users: [...names, DEFAULT_SYSTEM_ACCOUNT_NAME].map((name) => ({ ...login, name, account: name })),
    // A paused server would otherwise turn away a client that had logged in at once.
    authTimeoutMs: 3_600_000,
  };
}

/** How many replicas of one stream the nodes can hold. */
export function zonesOf(nodes: readonly Node[]): number {
  return new Set(nodes.map(({ zone }) => zone)).size;
}
