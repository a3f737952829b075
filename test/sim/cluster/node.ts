import { CATALOG_GROUP } from "../../../src/node/directory.js";
import type { ClusterNode } from "../../../src/node/node.js";
import { GLOBAL_ACCOUNT_NAME } from "../../../src/routing/account.js";
import { Host } from "../host.js";
import { drawTuning } from "../tuning.js";
import type { Cluster } from "./cluster.js";

const CLUSTER_PORT = 6222;
const LOOK_AGAIN_MS = 200;

/** A member of the cluster, and the supervisor that starts it again whenever it has died. */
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
  private startedAtMs = Infinity;

  constructor(
    readonly name: string,
    readonly zone: string,
    private readonly cluster: Cluster,
    routes: readonly string[],
  ) {
    const { world, trace } = cluster;
    const { random } = world;
    const tuning = {
      ...drawTuning(random),
      checkpointDelayMs: Math.round(random.spread(100, 5000)),
      logTailBytes: random.pick([0, 2048, 16_384, 2 ** 20]),
    };
    this.host = new Host(name, world, tuning, trace, {
      serverName: name,
      clusterName: "simulated",
      clusterPort: CLUSTER_PORT,
      routes: routes.map((host) => ({ host, port: CLUSTER_PORT, credentials: undefined })),
      ...(cluster.isZoned && { uniqueTag: "az:", serverTags: [zone] }),
      catchUpBytesMax: random.pick([1, undefined]),
    });
    this.host.machine.disk.latencyMs = { min: 0.02, max: random.pick([0.1, 2, 2, 20, 50]) };
    void this.supervise();
  }

  /** Undefined while it is down or starting. */
  get store(): Omit<ClusterNode, "close" | "handOver"> | undefined {
    return this.host.machine.running ? this.host.server?.store : undefined;
  }

  get upMs(): number {
    return this.store === undefined ? 0 : this.cluster.world.nowMs - this.startedAtMs;
  }

  /** What its health probe would say. */
  get trouble(): string | undefined {
    return this.store === undefined ? "it is not running" : this.store.unhealthy();
  }

  /** It has taken its store for an old copy, in this run or an earlier one, though only crashes had touched it. */
  get isMistaken(): boolean {
    const isVerdict = (line: string): boolean => line.includes("store is an old copy");
    return this.wasMistaken || (!this.wasTamperedWith && this.host.complaints.some(isVerdict));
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
    const { host, store } = this;
    host.note(
      `ends ${this.trouble ?? "healthy"}; catalog ${JSON.stringify(store?.cluster?.report(CATALOG_GROUP))}`,
    );
    for (const { id, config, version, replicas, leaving } of store
      ?.definitions(GLOBAL_ACCOUNT_NAME)
      .values() ?? []) {
      const place = `version ${version} on [${replicas.join()}], leaving [${leaving.join()}]`;
      host.note(
        `ends with ${config.name} (group ${id}) ${place}; ${JSON.stringify(store?.cluster?.report(id))}`,
      );
    }
  }

  retire(): void {
    this.retired = true;
    this.host.kill();
  }

  private async supervise(): Promise<void> {
    const { world, wire } = this.cluster;
    for (;;) {
      await world.sleep(world.random.spread(0.1, 20));
      if (this.retired) return;
      if (world.nowMs < this.downUntilMs) {
        await world.sleep(Math.min(this.downUntilMs - world.nowMs, LOOK_AGAIN_MS));
        continue;
      }
      this.wasMistaken = this.isMistaken;
      this.wasTamperedWith ||= this.beforeStart !== undefined;
      this.beforeStart?.();
      this.beforeStart = undefined;
      await this.host.start();
      this.startedAtMs = world.nowMs;
      if (this.store !== undefined) wire.tap(this);
      await this.host.machine.stopped();
    }
  }
}
