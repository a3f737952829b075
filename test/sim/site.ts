// The servers of a small simulation, the way in for its clients, and what goes wrong with them.
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import type { Network } from "../../src/platform/network.js";
import { Server } from "../../src/server/server.js";
import { NatsClient } from "./client/nats-client.js";
import type { World } from "./platform/index.js";
import { drawSpeeds, drawTuning } from "./tuning.js";
import { Violation } from "./violation.js";

const CLUSTER_PORT = 6222;
const ANSWER_WAIT_MS = 1000;

export class Site {
  private readonly hosts: readonly string[];
  private readonly clientNetwork: Network;
  private connections = 0;

  constructor(
    private readonly world: World,
    size: number,
    private readonly overrides: Overrides = {},
  ) {
    this.hosts = Array.from({ length: size }, (_, at) => `n${at + 1}`);
    this.clientNetwork = world.machine("clients").boot().network;
    drawSpeeds(world, this.hosts);
  }

  async start(): Promise<void> {
    await Promise.all(this.hosts.map((host) => this.startHost(host)));
  }

  /** One fault, within a few round trips from now, and its repair. */
  async strike(): Promise<void> {
    const { world, hosts } = this;
    const { random, network } = world;
    const host = random.pick(hosts);
    const others = hosts.filter((other) => other !== host);
    const machine = world.machine(host);
    const fault = random.pick([
      "powerCut",
      "kill",
      ...(others.length > 0 ? ["isolate" as const] : []),
    ] as const);
    await world.sleep((random.integer(0, 100) / 40) * (network.delayMs.max + machine.disk.latencyMs.max));
    if (fault === "isolate") network.partition([host], others);
    else machine[fault]();
    await world.sleep(random.spread(1000, 8000));
    network.heal();
    if (!machine.running) await this.startHost(host);
    await world.sleep(random.spread(1, 2000));
  }

  /** Tries servers until one answers. */
  async connect(): Promise<NatsClient> {
    for (;;) {
      const address = { host: this.world.random.pick(this.hosts), port: DEFAULT_OPTIONS.port };
      const connecting = NatsClient.connect(this.clientNetwork, address, `inbox.${++this.connections}`);
      const client = await this.within(connecting.catch(() => undefined));
      if (client?.closed === false) return client;
      await this.world.sleep(100);
    }
  }

  within<T>(work: Promise<T>, waitMs = ANSWER_WAIT_MS): Promise<T | undefined> {
    return Promise.race([work, this.world.sleep(waitMs).then(() => undefined)]);
  }

  private async startHost(host: string): Promise<void> {
    const { world, hosts } = this;
    const routes = hosts.map((name) => ({ host: name, port: CLUSTER_PORT, credentials: undefined }));
    const cluster = hosts.length > 1 ? { clusterName: "sim", clusterPort: CLUSTER_PORT, routes } : {};
    await Server.start({
      platform: world.machine(host).boot(),
      logger: silentLogger,
      options: { ...DEFAULT_OPTIONS, ...cluster, ...this.overrides, serverName: host, storeDir: "/data" },
      tuning: drawTuning(world.random),
      onFailure: (cause) =>
        world.schedule(0, () => {
          throw new Violation(`${host} failed`, { cause });
        }),
    });
  }
}
