import type { Overrides } from "../../../src/config/options.js";
import { CATALOG_GROUP } from "../../../src/node/definition.js";
import type { GroupReport } from "../../../src/node/peers/cluster.js";
import type { Server } from "../../../src/server/server.js";
import type { Stream } from "../../../src/streams/leader/stream.js";
import type { StreamConfig } from "../../../src/streams/machine/config.js";
import { Host } from "../host.js";
import { drawBudgetBytes, drawTuning, fitToBudget } from "../tuning.js";
import type { Cluster } from "./cluster.js";

const LOOK_AGAIN_MS = 200;

/** A stream, or an account's MQTT sessions, as one node's catalog has it. */
export interface Group {
  readonly id: number;
  readonly account: string;
  readonly name: string;
  /** Undefined unless it is a stream that clients can see. */
  readonly config: StreamConfig | undefined;
  readonly version: number;
  readonly replicasWanted: number;
  readonly replicas: readonly string[];
  readonly leaving: readonly string[];
}

/** A server, what a check may see inside it, and the supervisor that starts it again whenever it has died. */
export class Node {
  readonly host: Host;
  /** It is started no sooner than this. */
  downUntilMs = 0;
  /** Done to its disk before the next start. */
  beforeStart: (() => void) | undefined;
  /** It has been told to leave the cluster, whether or not that was confirmed. */
  dismissed = false;
  private retired = false;
  private wasTamperedWith = false;
  private wasMistaken = false;

  constructor(
    readonly name: string,
    readonly zone: string,
    private readonly cluster: Cluster,
    /** Read at each start. */
    readonly options: Overrides,
  ) {
    const { world, trace } = cluster;
    const { random } = world;
    const tuning = { ...drawTuning(random), logTailBytes: random.pick([0, 16_384, 2 ** 20]) };
    this.host = new Host(name, world, tuning, trace, options);
  }

  /** Undefined while it is down or starting. */
  get server(): Server | undefined {
    return this.host.machine.running ? this.host.server : undefined;
  }

  get store(): Server["store"] {
    return this.server?.store;
  }

  /** What its health probe would say. */
  get trouble(): string | undefined {
    return this.store === undefined ? "it is not running" : this.store.unhealthy();
  }

  /** It has been admitted to its cluster, and may be given replicas. */
  get isReady(): boolean {
    return this.store?.cluster?.mesh.profile.ready === true;
  }

  /** It has taken its store for an old copy, in this run or an earlier one, though only crashes had touched it. */
  get isMistaken(): boolean {
    const isVerdict = (line: string): boolean => line.includes("store is an old copy");
    return this.wasMistaken || (!this.wasTamperedWith && this.host.complaints.some(isVerdict));
  }

  /** All but the catalog. */
  get groups(): Group[] {
    const groups: Group[] = [];
    for (let id = CATALOG_GROUP + 1; ; id++) {
      const group = this.group(id);
      if (group !== undefined) groups.push(group);
      else if (this.store?.catalog.isDeleted(id) !== true) return groups;
    }
  }

  group(id: number): Group | undefined {
    const stream = this.server?.directory?.definitionOf(id);
    if (stream !== undefined) {
      const { account, config, version, replicas, leaving, staged } = stream;
      const shown = staged ? undefined : config;
      const replicasWanted = config.num_replicas;
      return { id, account, name: config.name, config: shown, version, replicasWanted, replicas, leaving };
    }
    const sessions = this.server?.parts.sessions?.groups.definitionOf(id);
    if (sessions === undefined) return undefined;
    const { account, replicas: replicasWanted } = sessions.spec;
    const { version, placement } = sessions;
    return { id, account, name: "MQTT's sessions", config: undefined, version, replicasWanted, ...placement };
  }

  /** The stream as this node serves it, if it believes that it leads. */
  served({ account, name }: StreamName): Stream | undefined {
    return this.server?.directory?.streams(account).get(name);
  }

  leaderOf(group: number): string | undefined {
    return this.store?.cluster?.leaderOf(group);
  }

  report(group: number): GroupReport | undefined {
    return this.store?.cluster?.report(group);
  }

  crash(how: "kill" | "powerCut", downMs: number): void {
    this.downUntilMs = this.cluster.world.nowMs + downMs;
    this.host[how]();
  }

  /** Does nothing to a server that is not serving. */
  async stop(downMs: number): Promise<void> {
    if (this.store === undefined || this.host.isStopping) return;
    await this.host.stop();
    this.downUntilMs = this.cluster.world.nowMs + downMs;
  }

  /** Puts its view of the cluster in the trace. */
  describe(): void {
    const { host } = this;
    host.note(`ends ${this.trouble ?? "healthy"}; catalog ${JSON.stringify(this.report(CATALOG_GROUP))}`);
    for (const { id, name, version, replicas, leaving } of this.groups) {
      const place = `version ${version} on [${replicas.join()}], leaving [${leaving.join()}]`;
      host.note(`ends with ${name} (group ${id}) ${place}; ${JSON.stringify(this.report(id))}`);
    }
  }

  retire(): void {
    this.retired = true;
    this.host.kill();
  }

  async supervise(): Promise<void> {
    const { world, wire } = this.cluster;
    const { random } = world;
    const { host } = this;
    host.machine.disk.latencyMs = { min: 0.02, max: random.pick([0.1, 2, 2, 20, 50]) };
    this.options.catchUpBytesMax = random.pick([1, undefined]);
    this.retune();
    for (;;) {
      await host.machine.stopped();
      await world.sleep(random.spread(0.1, 20));
      if (this.retired) return;
      if (world.nowMs < this.downUntilMs) {
        await world.sleep(Math.min(this.downUntilMs - world.nowMs, LOOK_AGAIN_MS));
        continue;
      }
      this.wasMistaken = this.isMistaken;
      this.wasTamperedWith ||= this.beforeStart !== undefined;
      this.beforeStart?.();
      this.beforeStart = undefined;
      // A real server's sizes follow the memory and the disk space that it finds at its start.
      if (random.chance(0.2)) this.retune();
      await host.start();
      if (this.store?.cluster !== undefined) wire.tap(this);
    }
  }

  private retune(): void {
    const { cluster, host } = this;
    const { random } = cluster.world;
    const tuning = {
      ...drawTuning(random),
      checkpointDelayMs: Math.round(random.spread(100, 5000)),
      logTailBytes: random.pick([0, 2048, 16_384, 2 ** 20]),
    };
    host.machine.budgetBytes = cluster.budgetBytes ?? drawBudgetBytes(random);
    Object.assign(host.tuning, fitToBudget(tuning, host.machine.budgetBytes), cluster.tuning);
  }
}

export interface StreamName {
  readonly account: string;
  readonly name: string;
}

export function isSameStream(one: StreamName, other: StreamName): boolean {
  return one.account === other.account && one.name === other.name;
}
