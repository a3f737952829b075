import type { StreamDefinition } from "../../../src/node/definition.js";
import { GLOBAL_ACCOUNT_NAME } from "../../../src/routing/account.js";
import type { Stream } from "../../../src/streams/leader/stream.js";
import { CLIENT_HOST } from "../deployment.js";
import type { World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import { drawSpeeds } from "../tuning.js";
import { Violation } from "../violation.js";
import { Caller } from "./caller.js";
import { Node } from "./node.js";
import { Wire } from "./wire.js";

const PATIENCE_MS = 40_000;
const LOOK_AGAIN_MS = 100;

/** The nodes of one run, the network between them, and a client on each. */
export class Cluster {
  readonly wire: Wire;
  nodes: Node[] = [];
  /** Counts the times that partitions were healed. */
  healings = 0;
  private readonly founders: readonly string[];
  private readonly callers = new Map<Node, Caller>();
  private readonly clientNetwork;

  constructor(
    readonly world: World,
    readonly trace: Trace,
    size: number,
    /** The founders are each in a zone of their own, and later nodes may share one. */
    readonly isZoned = false,
  ) {
    this.wire = new Wire(world, trace);
    this.clientNetwork = world.machine(CLIENT_HOST).boot().network;
    this.founders = Array.from({ length: size }, (_, index) => `n${index + 1}`);
    drawSpeeds(world, []);
    for (let count = 0; count < size; count++) this.addNode();
  }

  /** The nodes that are meant to stay. */
  get members(): Node[] {
    return this.nodes.filter((node) => !node.dismissed);
  }

  addNode(): void {
    const number = this.callers.size + 1;
    const isFree = this.isZoned && number > this.founders.length;
    const zone = `az:${isFree ? this.world.random.integer(1, number) : number}`;
    const node = new Node(`n${number}`, zone, this, this.founders);
    this.nodes.push(node);
    this.callers.set(node, new Caller(node, this.clientNetwork, this));
  }

  retire(node: Node): void {
    node.retire();
    this.nodes = this.nodes.filter((other) => other !== node);
  }

  anyCaller(): Caller {
    return this.callers.get(this.world.random.pick(this.members))!;
  }

  callerOn(node: Node): Caller {
    return this.callers.get(node)!;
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
      for (const other of this.callers.keys()) {
        if (network.carries(name, other.name) || network.carries(other.name, name)) reached.add(other);
      }
    }
    return reached.size;
  }

  /** The stream as this node serves it, if it believes that it leads. */
  served(node: Node, stream: string): Stream | undefined {
    return node.store?.streams(GLOBAL_ACCOUNT_NAME).get(stream);
  }

  leaderOf(stream: string): Node | undefined {
    return this.nodes.find((node) => this.served(node, stream) !== undefined);
  }

  /** As each running member has it. */
  definitionsOf(stream: string): StreamDefinition[] {
    return this.members.flatMap((node) => node.store?.definitions(GLOBAL_ACCOUNT_NAME).get(stream) ?? []);
  }

  /** Waits until there is nothing to complain of, which without faults must not take long. */
  async until(complain: () => string | undefined | Promise<string | undefined>): Promise<void> {
    const endMs = this.world.nowMs + PATIENCE_MS;
    for (let complaint = await complain(); complaint !== undefined; complaint = await complain()) {
      if (this.world.nowMs >= endMs) {
        for (const node of this.nodes) node.describe();
        throw new Violation(`long after the last fault, ${complaint}`);
      }
      await this.world.sleep(LOOK_AGAIN_MS);
    }
  }
}

/** How many replicas of one stream the nodes can hold. */
export function zonesOf(nodes: readonly Node[]): number {
  return new Set(nodes.map(({ zone }) => zone)).size;
}
