// What the workload of one feature is given: servers, a way in for its clients, and faults at the moments that it
// chooses. Its checks hold through every fault, until a server says that damage has cost it its only copy of something.
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import type { Network } from "../../src/platform/network.js";
import type { Server } from "../../src/server/server.js";
import { checkMemoryIsReturned, checkWrites } from "./bounds.js";
import { NatsClient } from "./client/nats-client.js";
import { type Manners, Visitor } from "./client/visitor.js";
import { checkEndsEmpty, checkHeals, checkIdleCostsNothing, checkReplicasAgree } from "./cluster/checks.js";
import { Cluster, type ClusterSetup } from "./cluster/cluster.js";
import { REPLICAS_TO_BEAR_DAMAGE } from "./cluster/operator.js";
import { type Upset, Upsets } from "./cluster/upsets.js";
import { Inventory } from "./inventory.js";
import type { World } from "./platform/index.js";
import type { Trace } from "./trace.js";
import { failRun, Violation } from "./violation.js";

const ANSWER_WAIT_MS = 1000;
/** By then an empty batch has vouched for the last one, so damage to that is of known extent. */
const VOUCH_MS = 500;
const LOSS_REPORT =
  /^(Stream '|MQTT sessions of ).*(damage|without its other copies)|starts again empty|is known to have all/;
const REPAIR_REPORT = /until it is repaired/;
const NEVER = new Promise<never>(() => {});

export class Site extends Cluster {
  readonly visitorNetwork: Network;
  /** A server has reported a loss that damage explains. */
  hasLost = false;
  /** Set by a workload whose checks know what a loss may cost. Any other is given up, and its clients wait for ever. */
  outlastsLoss = false;
  private isGivenUp = false;
  private upsets: Upsets | undefined;
  private connections = 0;
  private onGivenUp = (): void => {};
  private striking: Promise<void> = Promise.resolve();

  constructor(world: World, size: number, trace: Trace, setup: ClusterSetup = {}) {
    super(world, trace, size, setup);
    this.visitorNetwork = world.machine(this.visitorHost).boot().network;
  }

  get hosts(): string[] {
    return this.nodes.map(({ name }) => name);
  }

  /** Whether a server may have had to refuse work, or to evict a session. */
  get wasShortOfRoom(): boolean {
    const { reached } = this.trace;
    return (
      reached.has("fault: full disk") ||
      reached.has("fault: short of memory") ||
      "mqttMemoryBytes" in this.tuning
    );
  }

  /** Runs a workload, and then checks what must hold after any. */
  async play(workload: (site: Site) => Promise<void>): Promise<void> {
    const upsets = (this.upsets = new Upsets(this));
    const givenUp = new Promise<void>((resolve) => (this.onGivenUp = resolve));
    this.complaintWatchers.add((line) => {
      if (!LOSS_REPORT.test(line) || REPAIR_REPORT.test(line)) return;
      if (!this.hasLost && (!upsets.damage.hasStruck || this.bearsDamage))
        failRun(this.world, new Violation(`no fault explains the report: ${line}`));
      this.hasLost = true;
      if (!this.outlastsLoss) this.giveUp();
    });
    const work = workload(this).catch((error: unknown) =>
      this.isGivenUp ? undefined : Promise.reject(error),
    );
    await Promise.race([work, givenUp]);
    this.trace.reach("ending", this.isGivenUp ? "a reported loss" : "the workload's own checks");
    this.world.machine(this.visitorHost).kill();
    await this.striking;
    if (this.hasLost) await upsets.calm();
    await checkHeals(this);
    // A schedule that recurs changes its stream while the replicas are compared.
    const settled = this.streams.filter(({ config }) => config?.allow_msg_schedules !== true);
    if (upsets.damage.hasStruck && !this.hasLost)
      await Promise.all(settled.map((stream) => checkReplicasAgree(this, stream)));
    await checkEndsEmpty(this, upsets.operator);
    await checkIdleCostsNothing(this);
    await checkMemoryIsReturned(this);
    checkWrites(this);
  }

  async start(overrides: Overrides = {}): Promise<void> {
    this.configure(overrides);
    if (this.upsets === undefined) {
      await Promise.all(this.nodes.map(({ host }) => host.start()));
      return;
    }
    if (this.neighbours.length > 0) this.upsets.includeLinks();
    this.supervise();
    await checkHeals(this);
  }

  /** For a script, which starts again what it has stopped. */
  async startHost(name: string): Promise<Server> {
    const { host } = this.nodes.find((node) => node.name === name)!;
    await host.start();
    return host.server!;
  }

  /** A client of whichever server answers. With `provokes`, all that it sends draws a fault. */
  visitor({ provokes = false, ...manners }: Manners & { provokes?: boolean } = {}): Visitor {
    const onSending = provokes ? () => this.provoke() : undefined;
    return new Visitor(this.world, () => this.connect(), { ...manners, onSending, trace: this.trace });
  }

  /** Tries servers, or just the one, until one answers. */
  async connect(host?: string): Promise<NatsClient> {
    while (this.world.machine(this.visitorHost).running) {
      const address = { host: host ?? this.anyHost(), port: DEFAULT_OPTIONS.port };
      const inbox = `${this.qualify("inbox")}.${++this.connections}`;
      const connecting = NatsClient.connect(this.visitorNetwork, address, inbox);
      const client = await this.within(connecting.catch(() => undefined));
      if (client?.closed === false) {
        client.mayHearDeposed = this.nodes.length > 1 || this.neighbours.length > 0;
        return client;
      }
      void connecting.then(
        (late) => late.close(),
        () => {},
      );
      await this.world.sleep(100);
    }
    return NEVER;
  }

  /** The workload is going to update these streams, so the operator resizes them no more. */
  async reserve(...streams: string[]): Promise<void> {
    for (const name of streams) this.upsets!.operator.reserved.add(name);
    await this.striking;
  }

  anyHost(): string {
    return this.world.random.pick(this.members).name;
  }

  /** Never ends once the workload is over, and so stops whatever it has left running. */
  async sleep(durationMs: number): Promise<void> {
    await this.world.sleep(durationMs);
    if (!this.world.machine(this.visitorHost).running) await NEVER;
  }

  within<T>(work: Promise<T>, waitMs = ANSWER_WAIT_MS): Promise<T | undefined> {
    return Promise.race([work, this.world.sleep(waitMs).then(() => undefined)]);
  }

  /** Until the work is done, a fault follows each call of `provoke`, unless one is under way. */
  async underFaults<T>(work: () => Promise<T>): Promise<T> {
    let [isDone, wake] = [false, (): void => {}];
    const watcher = (): void => wake();
    const strike = async (): Promise<void> => {
      for (;;) {
        await new Promise<void>((resolve) => (wake = resolve));
        await this.strike();
        if (isDone) return;
      }
    };
    const finish = (): void => {
      isDone = true;
      this.provocationWatchers.delete(watcher);
      wake();
    };
    this.provocationWatchers.add(watcher);
    return (await Promise.all([strike(), work().finally(finish)]))[1];
  }

  /** A fault within a few round trips from now, perhaps another in its midst, and their end. */
  async strike(): Promise<void> {
    if (!this.isGivenUp) await (this.striking = this.striking.then(() => this.upset(this.upsets!)));
    if (this.isGivenUp) await NEVER;
  }

  /** Waits until all that faults have done is repaired. */
  async calm(): Promise<void> {
    await this.upsets!.calm();
  }

  /** Whether every group has enough replicas for one node to be a minority. */
  private get bearsDamage(): boolean {
    return (
      this.size > 1 && this.groups.every(({ replicasWanted }) => replicasWanted >= REPLICAS_TO_BEAR_DAMAGE)
    );
  }

  /** A workload has just asked for more replicas of a stream, whose new copies are not made yet. */
  private get isGrowing(): boolean {
    return this.streams.some(({ id }) =>
      this.nodes.some(({ server }) => {
        const raft = server?.directory?.replicaOf(id)?.group.consensus?.raft;
        return raft?.role === "leader" && raft.membership.voters.length < REPLICAS_TO_BEAR_DAMAGE;
      }),
    );
  }

  private async upset(upsets: Upsets): Promise<void> {
    const { world } = this;
    const { random, network } = world;
    const { damage, operator } = upsets;
    const first = upsets.draw();
    // Links would go on changing the streams while the damage is being measured.
    if (first.isDamage && !this.bearsDamage)
      return this.neighbours.length > 0 ? undefined : this.damageOnlyCopy(upsets, first);
    damage.allowed = this.bearsDamage && !this.isGrowing;
    const roundTripMs = network.delayMs.max + random.pick(this.nodes).host.machine.disk.latencyMs.max;
    await world.sleep((random.integer(0, 100) / 40) * roundTripMs);
    upsets.begin(first);
    while (random.chance(0.3)) {
      await world.sleep(random.spread(1, 2000));
      upsets.begin(upsets.draw());
    }
    await world.sleep(random.spread(1000, random.chance(0.05) ? 20_000 : 6000));
    if (
      operator.wary ||
      operator.hasResized ||
      damage.hasFreshCopy ||
      this.members.length < this.nodes.length
    ) {
      await upsets.calm();
      await damage.ageCopy();
    } else {
      await upsets.end();
      await this.until(() =>
        this.nodes.every(({ server }) => server) ? undefined : "a server does not start",
      );
    }
    await world.sleep(random.spread(1, 2000));
  }

  /** The workload's clients are kept away, so that only the damage can change what the streams hold. */
  private async damageOnlyCopy(upsets: Upsets, upset: Upset): Promise<void> {
    const { network } = this.world;
    network.partition([this.visitorHost], this.hosts);
    for (const host of this.hosts) network.reset(this.visitorHost, host);
    await upsets.calm();
    for (const group of this.groups)
      if (group.replicasWanted < REPLICAS_TO_BEAR_DAMAGE) this.wire.excused.add(group);
    const inventory = await Inventory.take(this);
    if (this.world.random.chance(0.5)) await this.world.sleep(VOUCH_MS);
    upsets.begin(upset);
    await this.world.sleep(this.world.random.spread(1, 2000));
    await upsets.calm();
    // A lone server with a new disk is a new server, and has nothing to report.
    if (this.size === 1 && this.trace.reached.has("fault: wipe")) return this.giveUp();
    if (!(await inventory.checkRemains()) && !this.outlastsLoss) this.giveUp();
    if (this.isGivenUp) await inventory.checkGoesOn();
    this.healNetwork();
  }

  private giveUp(): void {
    this.hasLost = this.isGivenUp = true;
    this.onGivenUp();
  }
}
