import { expect, test } from "vitest";
import { Fleet } from "./fleet.js";

const SERVER_BUSY = 0x89;

const script = (name, size, play, options) => test(name, () => new Fleet(1, size, { options }).run(play));

/** A device on each server, named after it, and one that watches for their wills from a server that does not lead. */
async function devicesWithWills(fleet, keepalive = 60) {
  await fleet.connected("first", fleet.hosts[0]);
  const { leader } = fleet;
  const [bystander = leader, follower] = fleet.hosts.filter((host) => host !== leader);
  const withWill = (clientId, host, keepalive) =>
    fleet.connected(clientId, host, { keepalive, will: { topic: "wills", payload: clientId, qos: 1 } });
  const devices = [];
  for (const host of fleet.hosts) devices.push(await withWill(host.machine.name, host, keepalive));
  const watcher = await fleet.connected("watcher", bystander);
  await watcher.subscribe("wills", 1);
  return { leader, follower, bystander, devices, watcher, withWill };
}

async function expectNoWillAfterPause(fleet, host, { devices, watcher }) {
  host.machine.pause(50_000);
  await fleet.world.sleep(200_000);
  expect(watcher.payloads).toEqual([]);
  for (const device of devices) await fleet.publishAll(device, "wills", ["alive"]);
  await fleet.until("all are heard", () => watcher.payloads.length === devices.length);
}

for (const role of ["leader", "follower"]) {
  script(`a pause of the ${role} within the keep-alive closes no device`, 3, async (fleet) => {
    const cast = await devicesWithWills(fleet);
    await expectNoWillAfterPause(fleet, cast[role], cast);
  });

  script(`when the ${role} dies, each will is sent as its device's keep-alive runs out`, 3, async (fleet) => {
    const cast = await devicesWithWills(fleet);
    const { watcher, withWill } = cast;
    const host = cast[role];
    for (const keepalive of [10, 0, 100]) await withWill(`after ${keepalive}`, host, keepalive);
    host.powerCut();
    const seen = [];
    for (const waitMs of [14_000, 6000, 69_000, 6000, 54_000, 6000]) {
      await fleet.world.sleep(waitMs);
      seen.push(watcher.payloads.length);
    }
    expect(seen).toEqual([0, 1, 1, 3, 3, 4]);
    expect(watcher.payloads).toEqual(["after 10", "after 0", host.machine.name, "after 100"]);
  });

  script(`when the ${role} restarts, its devices' wills are sent at once`, 3, async (fleet) => {
    const cast = await devicesWithWills(fleet, 3600);
    const host = cast[role];
    host.kill();
    await fleet.world.sleep(10_000);
    await host.start();
    await fleet.world.sleep(3000);
    expect(cast.watcher.payloads).toEqual([host.machine.name]);
  });
}

script(
  "a pause of the only replica closes no device on the other servers",
  3,
  async (fleet) => {
    const cast = await devicesWithWills(fleet);
    await expectNoWillAfterPause(fleet, cast.leader, cast);
  },
  { mqttReplicas: 1 },
);

script(
  "with the only replica gone, a device is closed when its keep-alive runs out, and none is let in",
  3,
  async (fleet) => {
    const { leader, bystander, devices } = await devicesWithWills(fleet, 20);
    const device = devices[fleet.hosts.indexOf(bystander)];
    leader.powerCut();
    await fleet.world.sleep(25_000);
    const late = fleet.device("late");
    await late.connect(bystander.machine.name);
    expect([device.ready, late.closedFor]).toEqual([true, 0x88]);
    await fleet.world.sleep(10_000);
    expect(device.closedFor).toBe(SERVER_BUSY);
  },
  { mqttReplicas: 1 },
);

script(
  "a standalone server's pause closes no device, though it outlasts the keep-alive",
  1,
  async (fleet) => {
    const cast = await devicesWithWills(fleet, 10);
    await expectNoWillAfterPause(fleet, cast.leader, cast);
  },
);

script("a standalone server sends the wills of its last run soon after it starts", 1, async (fleet) => {
  const { leader } = await devicesWithWills(fleet, 3600);
  leader.kill();
  await leader.start();
  const wills = [];
  (await fleet.natsClient(leader)).subscribe("wills", ({ payload }) => wills.push(String(payload)));
  await fleet.world.sleep(5000);
  expect(wills).toEqual(["n1"]);
});

script("a pause ends only the connections whose keep-alives it outlasts", 3, async (fleet) => {
  const { follower, devices, watcher, withWill } = await devicesWithWills(fleet);
  const brief = await withWill("brief", follower, 5);
  follower.machine.pause(20_000);
  await fleet.world.sleep(30_000);
  expect([watcher.payloads, brief.closedFor]).toEqual([["brief"], SERVER_BUSY]);
  expect(devices.every(({ ready }) => ready)).toBe(true);
});

script("a pause of the majority within the keep-alive sends no will", 3, async (fleet) => {
  const cast = await devicesWithWills(fleet);
  cast.watcher = await fleet.connected("watcher", cast.follower);
  cast.follower.machine.pause(50_000);
  await expectNoWillAfterPause(fleet, cast.leader, cast);
});

script("a server that is cut off closes its devices, those with wills last", 3, async (fleet) => {
  const { follower, devices } = await devicesWithWills(fleet, 3600);
  const { name } = follower.machine;
  const others = fleet.hosts.map(({ machine }) => machine.name).filter((other) => other !== name);
  devices.push(await fleet.connected("plain", follower));
  const closed = () => devices.filter(({ ready }) => !ready).map(({ clientId }) => clientId);
  fleet.world.network.partition([name], others);
  await fleet.world.sleep(20_000);
  expect(closed()).toEqual(["plain"]);
  await fleet.world.sleep(75_000);
  expect(closed()).toEqual([name, "plain"]);
});

script(
  "a server that wakes reads all of a large packet before it calls its device silent",
  1,
  async (fleet) => {
    const { leader, devices, watcher } = await devicesWithWills(fleet, 10);
    fleet.world.network.delayMs = { min: 1, max: 1 };
    fleet.world.network.windowBytes = 4096;
    leader.machine.pause(20_000);
    devices[0].publish("bulk", "x".repeat(100_000), 1);
    await fleet.world.sleep(30_000);
    expect([watcher.payloads, devices[0].acknowledged.length]).toEqual([[], 1]);
  },
);
