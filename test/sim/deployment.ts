import { NatsClient } from "./client/nats-client.js";
import { Session } from "./client/session.js";
import { CLIENT_HOST, Cluster } from "./cluster/cluster.js";
import type { Host } from "./host.js";
import { ACTIVE_MS_MAX, TICK_MS } from "./model/ticks.js";
import type { World } from "./platform/index.js";
import type { Trace } from "./trace.js";

/** One server, the clients whose every answer a model foretells, and the ticks that they live by. */
export class Deployment extends Cluster {
  readonly hosts: Host[];
  readonly sessions: Session[] = [];
  private connections = 0;
  private tick = 0;

  constructor(world: World, trace: Trace) {
    super(world, trace, 1);
    this.hosts = this.nodes.map(({ host }) => host);
    // The exact model takes an expiry for one step, and has no request give up on a removal.
    const exact = { expirySlice: 2 ** 20, removalWaitMs: Infinity };
    for (const host of this.hosts) Object.assign(host.tuning, exact);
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
    this.sessions.push(
      new Session(
        stream,
        await this.connect(),
        this.world,
        this.trace,
        isServerStopping,
        this.hosts[0]!.tuning.passedPerGrantMax,
      ),
    );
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
