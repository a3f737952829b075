// The servers of a small simulation, the way in for its clients, and what goes wrong with them.
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import type { Network } from "../../src/platform/network.js";
import { Server } from "../../src/server/server.js";
import { NatsClient } from "./client/nats-client.js";
import { type Manners, Visitor } from "./client/visitor.js";
import type { World } from "./platform/index.js";
import type { Trace } from "./trace.js";
import { drawSpeeds, drawTuning } from "./tuning.js";
import { Violation } from "./violation.js";

const CLUSTER_PORT = 6222;
const ANSWER_WAIT_MS = 1000;

export class Site {
  readonly hosts: readonly string[];
  private readonly clientNetwork: Network;
  private connections = 0;
  private overrides: Overrides = {};
  private onProvoked = (): void => {};

  constructor(
    readonly world: World,
    readonly size: number,
    private readonly trace: Trace,
  ) {
    this.hosts = Array.from({ length: size }, (_, at) => `n${at + 1}`);
    this.clientNetwork = world.machine("clients").boot().network;
    drawSpeeds(world, this.hosts);
  }

  async start(overrides: Overrides = {}): Promise<void> {
    this.overrides = overrides;
    await Promise.all(this.hosts.map((host) => this.startHost(host)));
  }

  /** A client of whichever server answers. With `provokes`, all that it sends draws a fault. */
  visitor({ provokes = false, ...manners }: Manners & { provokes?: boolean } = {}): Visitor {
    const onSending = provokes ? () => this.provoke() : undefined;
    return new Visitor(this.world, () => this.connect(), { ...manners, onSending, trace: this.trace });
  }

  /** Until the work is done, a fault follows each call of `provoke`, unless one is under way. */
  async underFaults<T>(work: () => Promise<T>): Promise<T> {
    const progress = { isDone: false };
    const strike = async (): Promise<void> => {
      while (!progress.isDone) {
        await new Promise<void>((resolve) => (this.onProvoked = resolve));
        await this.strike();
      }
    };
    const finish = (): void => {
      progress.isDone = true;
      this.provoke();
    };
    return (await Promise.all([strike(), work().finally(finish)]))[1];
  }

  /** Now is when a fault can do most harm. */
  provoke(): void {
    this.onProvoked();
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
      "failReads",
      ...(others.length > 0 ? ["isolate" as const] : []),
    ] as const);
    await world.sleep((random.integer(0, 100) / 40) * (network.delayMs.max + machine.disk.latencyMs.max));
    this.trace.note(() => `${host} suffers: ${fault}`);
    if (fault === "isolate") network.partition([host], others);
    else if (fault === "failReads") machine.disk.failReads(random.pick([0.5, 1]));
    else machine[fault]();
    await world.sleep(random.spread(1000, 8000));
    network.heal();
    machine.disk.readFault = undefined;
    if (!machine.running) await this.startHost(host);
    await world.sleep(random.spread(1, 2000));
  }

  /** Tries servers, or just the one, until one answers. */
  async connect(host?: string): Promise<NatsClient> {
    for (;;) {
      const address = { host: host ?? this.world.random.pick(this.hosts), port: DEFAULT_OPTIONS.port };
      const connecting = NatsClient.connect(this.clientNetwork, address, `inbox.${++this.connections}`);
      const client = await this.within(connecting.catch(() => undefined));
      if (client?.closed === false) return client;
      await this.world.sleep(100);
    }
  }

  within<T>(work: Promise<T>, waitMs = ANSWER_WAIT_MS): Promise<T | undefined> {
    return Promise.race([work, this.world.sleep(waitMs).then(() => undefined)]);
  }

  startHost(host: string): Promise<Server> {
    const { world, hosts } = this;
    const routes = hosts.map((name) => ({ host: name, port: CLUSTER_PORT, credentials: undefined }));
    const cluster = hosts.length > 1 ? { clusterName: "sim", clusterPort: CLUSTER_PORT, routes } : {};
    const log = (line: string): void => this.trace.note(() => `${host} logs: ${line}`);
    return Server.start({
      platform: world.machine(host).boot(),
      logger: { ...silentLogger, debug: log, info: log, warn: log, error: log },
      options: { ...DEFAULT_OPTIONS, ...cluster, ...this.overrides, serverName: host, storeDir: "/data" },
      tuning: drawTuning(world.random),
      onFailure: (cause) =>
        world.schedule(0, () => {
          throw new Violation(`${host} failed`, { cause });
        }),
    });
  }
}
