import { CLIENT_HOST } from "./cluster/cluster.js";
import type { Deployment } from "./deployment.js";
import type { Host } from "./host.js";
import { demand } from "./violation.js";

/** Long enough for a server to notice that there is room again, or that a sync has failed. */
const NOTICE_MS = 2000;
const DELAY_MS_MAX = 1500;
const READ_FAILURES_MAX = 3;

/** A fault is set before the clients begin a round, and gives what must be done once they have finished. */
type Fault = (host: Host, deployment: Deployment) => () => Promise<void> | void;

/** A crash in the middle of a disk operation, or after the round if it makes too few. */
const crash =
  (how: "powerCut" | "kill"): Fault =>
  (host, { world }) => {
    host.machine.disk.trap(Math.round(world.random.spread(1, 400)), () => host[how]());
    return async () => {
      // Checkpoints and compaction go on after the clients stop.
      await Promise.race([host.machine.stopped(), world.sleep(world.random.spread(0.1, NOTICE_MS))]);
      host.machine.disk.cancelTrap();
      if (host.machine.running) host[how]();
    };
  };

/** A clean stop under load, which the power may not outlast. */
const stop: Fault = (host, { world }) => {
  const { random } = world;
  const stopped = world.sleep(random.spread(0.5, 500)).then(() => {
    if (random.chance(0.3)) host.machine.disk.trap(random.integer(1, 30), () => host.powerCut());
    return host.stop();
  });
  // The failure is thrown where the promise is awaited; until then it must not count as unhandled.
  stopped.catch(() => {});
  return () => stopped.finally(() => host.machine.disk.cancelTrap());
};

const failSync: Fault = (host, { world }) => {
  host.machine.disk.failSync(Math.round(world.random.spread(1, 100)));
  return async () => {
    await world.sleep(world.random.spread(0.1, NOTICE_MS));
    host.machine.disk.failSync(Infinity);
    if (host.syncHasFailed) await world.sleep(NOTICE_MS);
    demand(!host.syncHasFailed || !host.machine.running, "the server carried on after a sync failed");
  };
};

/** No file fails so often that a request has to be refused, so every answer is still the model's. */
const failReads: Fault = (host, { world }) => {
  const { disk } = host.machine;
  disk.failReads(world.random.pick([0.1, 0.5, 1]), READ_FAILURES_MAX);
  return () => void (disk.readFault = undefined);
};

/** Something happens at a random moment of the round, or not at all if the round ends first. */
const midway =
  (event: string, act: (host: Host, deployment: Deployment, delayMs: number) => void): Fault =>
  (host, deployment) => {
    const { world } = deployment;
    const timer = world.schedule(world.random.spread(0.5, 300), () => {
      host.note(event);
      act(host, deployment, world.random.spread(1, DELAY_MS_MAX));
    });
    return () => timer.cancel();
  };

export const FAULTS = {
  none: () => () => {},
  powerCut: crash("powerCut"),
  kill: crash("kill"),
  stop,
  failSync,
  failReads,
  stall: midway("stalls", (host, _, delayMs) => host.machine.disk.stall(delayMs)),
  pause: midway("pauses", (host, _, delayMs) => host.machine.pause(delayMs)),
  reset: midway("loses its clients", (host, { world }) =>
    world.network.reset(CLIENT_HOST, host.machine.name),
  ),
} satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;

/** Either the server's own writes will soon reach the margin, or another program has taken all the room. */
export function fillDisk(host: Host, { world: { random }, sessions }: Deployment): void {
  const { disk } = host.machine;
  const freeBytes = random.pick([
    0,
    random.integer(0, 8192),
    host.tuning.marginBytes + random.integer(0, 65_536),
  ]);
  host.note(`has ${freeBytes} bytes of disk left`);
  disk.capacityBytes = disk.usedBytes + freeBytes;
  for (const session of sessions) session.model.roomInDoubt = true;
}

export async function makeRoom(host: Host, { world, sessions }: Deployment): Promise<void> {
  host.note("has room again");
  host.machine.disk.capacityBytes = 2 ** 40;
  await world.sleep(NOTICE_MS);
  for (const session of sessions) session.model.roomInDoubt = false;
}

/** Starts the server, perhaps after several starts that a further fault cuts short. */
export async function restart(host: Host, deployment: Deployment): Promise<void> {
  const { world } = deployment;
  const { random } = world;
  const { disk } = host.machine;
  while (random.chance(0.3)) {
    if (random.chance(0.3)) disk.failReads(random.pick([0.05, 0.5, 0.9]));
    if (random.chance(0.15)) disk.failSync(random.integer(1, 8));
    else disk.trap(random.integer(1, 80), () => (random.chance(0.7) ? host.powerCut() : host.kill()));
    await deployment.start(host);
    await world.sleep(random.spread(0.1, 100));
    disk.cancelTrap();
    disk.failSync(Infinity);
    disk.readFault = undefined;
    if (random.chance(0.5)) host.powerCut();
    else host.kill();
  }
  await deployment.start(host);
}
