import { NatsClient } from "./client/nats-client.js";
import { Session } from "./client/session.js";
import { Host } from "./host.js";
import { ACTIVE_MS_MAX, TICK_MS } from "./model/ticks.js";
import type { World } from "./platform/index.js";
import type { Network } from "../../src/platform/network.js";
import type { Trace } from "./trace.js";
import { drawSpeeds, drawTuning } from "./tuning.js";

export const CLIENT_HOST = "clients";

/** The servers of one run, their clients, and the ticks that they live by. */
export class Deployment {
  readonly hosts: Host[];
  readonly sessions: Session[] = [];
  private readonly clientNetwork: Network;
  private connections = 0;
  private tick = 0;

  constructor(
    readonly world: World,
    readonly trace: Trace,
    hostNames: readonly string[],
  ) {
    this.hosts = hostNames.map((name) => new Host(name, world, drawTuning(world.random), trace));
    this.clientNetwork = world.machine(CLIENT_HOST).boot().network;
    drawSpeeds(world, hostNames);
  }

  get tickElapsedMs(): number {
    return this.world.nowMs - this.tick * TICK_MS;
  }

  async start(host: Host): Promise<void> {
    for (const session of this.sessions) session.model.serverRestarted();
    await host.start();
    // Clients would otherwise hear of a power cut only when their pings went unanswered.
    void host.machine.stopped().then(() => this.world.schedule(20, () => this.dropConnectionsIfDown(host)));
  }

  async addSession(stream: string): Promise<void> {
    const isServerStopping = (): boolean => this.hosts.some((host) => host.isStopping);
    this.sessions.push(new Session(stream, await this.connect(), this.world, this.trace, isServerStopping));
  }

  async reconnect(): Promise<void> {
    for (const session of this.sessions) if (!session.connected) session.client = await this.connect();
  }

  /** Waits, with the clients silent, for the next tick to begin. */
  async nextTick(): Promise<void> {
    if (this.tickElapsedMs > ACTIVE_MS_MAX) throw new Error("the clients outlasted their half of a tick");
    await this.world.sleep(TICK_MS - this.tickElapsedMs);
    this.tick++;
    this.trace.note(() => `tick ${this.tick}`);
    for (const session of this.sessions) session.model.passTime(this.tick);
  }

  private dropConnectionsIfDown({ machine }: Host): void {
    if (!machine.running) this.world.network.reset(CLIENT_HOST, machine.name);
  }

  private connect(): Promise<NatsClient> {
    const { address } = this.world.random.pick(this.hosts);
    return NatsClient.connect(this.clientNetwork, address, `inbox.${++this.connections}`);
  }
}
