import { checkMemoryIsReturned, checkWrites } from "./bounds.js";
import { checkConsumersDrain, checkIdleCostsNothing, checkStream } from "./checks.js";
import type { Session } from "./client/session.js";
import { damageOneFile, Survivor } from "./damage.js";
import { Deployment } from "./deployment.js";
import { type FaultName, FAULTS, fillDisk, makeRoom, restart } from "./faults.js";
import type { Host } from "./host.js";
import type { World } from "./platform/index.js";
import type { Trace } from "./trace.js";
import { demand } from "./violation.js";
import { Workload } from "./workload/workload.js";

/** No step begins later in a tick than this, which leaves time for a restart and its checks. */
const STEPS_END_MS = 30_000;
/** What a server is given to finish the requests of a connection that broke, and to catch up on expiry. */
const SETTLE_MS = 3000;
/** By then an empty batch has vouched for the last one, so damage to that is of known extent. */
const VOUCH_MS = 200;
const REDELIVERY_TICKS_MAX = 5;

/** Runs one seed: rounds of work under faults, then either a quiet end or a damaged file. */
export function simulateServer(world: World, trace: Trace): Promise<void> {
  return new Simulation(new Deployment(world, trace)).run();
}

class Simulation {
  private readonly world: World;
  private readonly workloads = new Map<Session, Workload>();
  private readonly faultWeights: [number, FaultName][];
  private readonly fullDiskChance: number;

  constructor(private readonly deployment: Deployment) {
    this.world = deployment.world;
    const { random } = this.world;
    // Each run leaves out some faults, so that the others come often enough to meet one another.
    const usual = {
      none: 1,
      powerCut: 5,
      kill: 2,
      stop: 1,
      failSync: 1.5,
      failReads: 1.5,
      stall: 0.5,
      pause: 0.5,
      reset: 0.5,
    };
    this.faultWeights = Object.entries(usual).map(([name, weight]) => [
      name === "none" || random.chance(0.7) ? weight : 0,
      name as FaultName,
    ]);
    this.fullDiskChance = random.pick([0, 0, 0.3]);
  }

  async run(): Promise<void> {
    const { deployment } = this;
    const { random } = this.world;
    for (const host of deployment.hosts) await restart(host, deployment);
    for (let count = random.integer(1, 4); count > 0; count--) await deployment.addSession(`S${count}`);
    for (const session of deployment.sessions) this.workloads.set(session, new Workload(session));

    await this.round("none", false);
    for (let rounds = random.integer(2, 8); rounds > 0; rounds--) {
      await this.round(random.weighted(this.faultWeights), random.chance(this.fullDiskChance));
    }
    await (random.chance(0.4) ? this.endWithDamage() : this.endQuietly());
    checkWrites(deployment);
  }

  private async round(fault: FaultName, diskFull: boolean): Promise<void> {
    const { deployment } = this;
    const { random } = this.world;
    const host = random.pick(deployment.hosts);
    deployment.trace.note(() => `round with fault: ${fault}`);
    if (diskFull) fillDisk(host, deployment);
    for (const workload of this.workloads.values()) workload.isCalm = fault === "none" && !diskFull;
    const finishFault = FAULTS[fault](host, deployment);
    await this.everySession((session) => this.work(session));
    await finishFault();
    if (host.machine.running && fault !== "reset") {
      demand(deployment.sessions.every(isConnected), "the server closed a connection for no reason");
    }

    if (random.chance(0.15)) await this.passTick(host);
    await this.recover(host);
    if (diskFull) await makeRoom(host, deployment);
    if (random.chance(0.3) || deployment.tickElapsedMs > STEPS_END_MS / 2) {
      await this.passTick(host);
      await this.recover(host);
    }
  }

  private async work(session: Session): Promise<void> {
    const workload = this.workloads.get(session)!;
    for (let steps = this.world.random.integer(3, 30); steps > 0; steps--) {
      if (!session.connected || this.deployment.tickElapsedMs > STEPS_END_MS) return;
      await workload.step();
    }
  }

  /** Expiry and delayed checkpoints write to the disk between ticks, so the power may fail there too. */
  private async passTick(host: Host): Promise<void> {
    const { random } = this.world;
    if (random.chance(0.25)) host.machine.disk.trap(random.integer(1, 30), () => host.powerCut());
    await this.deployment.nextTick();
    host.machine.disk.cancelTrap();
  }

  private async recover(host: Host): Promise<void> {
    const { deployment, world } = this;
    if (host.machine.running && deployment.sessions.every(isConnected)) return;
    if (host.machine.running) {
      await world.sleep(SETTLE_MS);
    } else {
      for (const session of deployment.sessions) session.client.close();
      // Taken first, since a start that failing reads hold up can last as long, and expires nothing.
      const owesExpiry = deployment.tickElapsedMs < SETTLE_MS;
      await restart(host, deployment);
      if (owesExpiry || world.random.chance(0.3)) await world.sleep(SETTLE_MS);
    }
    await deployment.reconnect();
    await this.everySession((session) => session.nakUnseen());
    await this.everySession(checkStream);
  }

  private async endQuietly(): Promise<void> {
    const { deployment } = this;
    await deployment.nextTick();
    await checkConsumersDrain(deployment);
    await checkIdleCostsNothing(deployment);
    for (const host of deployment.hosts) {
      host.powerCut();
      await this.recover(host);
      await this.everySession((session) => session.perform({ kind: "deleteStream" }));
      for (const session of deployment.sessions) session.client.close();
      await checkMemoryIsReturned(deployment);
      await host.stop();
    }
  }

  private async endWithDamage(): Promise<void> {
    const { deployment, world } = this;
    const host = world.random.pick(deployment.hosts);
    await deployment.nextTick();
    await this.everySession((session) => this.work(session));
    if (world.random.chance(0.5)) await world.sleep(VOUCH_MS);
    if (world.random.chance(0.4)) await host.stop();
    else host[world.random.pick(["kill", "powerCut"] as const)]();
    damageOneFile(host, world.random);

    await this.startAgain(host);
    const survivors = deployment.sessions.flatMap((session) => {
      const [stream] = session.model.streams;
      return stream === undefined ? [] : [new Survivor(session, stream)];
    });
    for (const survivor of survivors) await survivor.checkRemains(host);
    for (const survivor of survivors) await survivor.publishMore();
    if (world.random.chance(0.5)) {
      host.powerCut();
      await this.startAgain(host);
    }
    for (let tick = 0; ; tick++) {
      await deployment.nextTick();
      if ((await Promise.all(survivors.map((survivor) => survivor.consume()))).every(Boolean)) break;
      demand(tick < REDELIVERY_TICKS_MAX, "a consumer never delivered what was published after the damage");
    }
    await checkIdleCostsNothing(deployment);
    await host.stop();
  }

  private async startAgain(host: Host): Promise<void> {
    for (const session of this.deployment.sessions) session.client.close();
    await this.deployment.start(host);
    await this.deployment.reconnect();
  }

  private async everySession(act: (session: Session) => Promise<void>): Promise<void> {
    await Promise.all(this.deployment.sessions.map(act));
  }
}

function isConnected(session: Session): boolean {
  return session.connected;
}
