import { expect, test } from "vitest";
import { Fleet, numbers } from "./fleet.js";

const POOL = "$share/pool/jobs";

const script = (name, size, play, options) => test(name, () => new Fleet(1, size, { options }).run(play));
const sorted = (...devices) => devices.flatMap(({ payloads }) => payloads).sort((a, b) => a - b);

async function member(fleet, clientId, { host = fleet.hosts[0], qos = 1, deaf = false } = {}) {
  const device = await fleet.connected(clientId, host, { properties: { receiveMaximum: 2 } });
  device.deaf = deaf;
  await device.subscribe(POOL, qos);
  return device;
}

async function publishJobs(fleet, count, host = fleet.hosts[0]) {
  await fleet.publishAll(await fleet.connected("publisher", host), "jobs", numbers(count));
  await settle(fleet);
}

const settle = (fleet) => fleet.world.sleep(3000);

script("a new member gets the backlog of those that have gone, in order", 3, async (fleet) => {
  for (const clientId of ["a", "b"]) await fleet.absent(clientId, POOL);
  await publishJobs(fleet, 30);
  const here = await member(fleet, "c");
  await settle(fleet);
  expect(here.payloads).toEqual(numbers(30));
});

script("a member that returns gets the backlog of one that does not", 1, async (fleet) => {
  await fleet.absent("gone", POOL);
  const back = await fleet.absent("back", POOL);
  await publishJobs(fleet, 30);
  await back.connect("n1");
  await settle(fleet);
  expect(sorted(back)).toEqual(numbers(30));
});

script(
  "a member that leaves hands over its queue, and what it had not acknowledged at QoS 1",
  1,
  async (fleet) => {
    const [stuck, worker] = [await member(fleet, "stuck", { deaf: true }), await member(fleet, "worker")];
    await publishJobs(fleet, 30);
    stuck.drop();
    await settle(fleet);
    expect(sorted(worker)).toEqual(numbers(30));
  },
);

script("what is in flight at QoS 2 stays with its member", 1, async (fleet) => {
  const stuck = await member(fleet, "stuck", { qos: 2, deaf: true });
  await publishJobs(fleet, 30);
  stuck.drop();
  const worker = await member(fleet, "worker", { qos: 2 });
  await settle(fleet);
  expect([stuck.payloads, worker.payloads]).toEqual([numbers(2), numbers(30).slice(2)]);
});

script("a member that unsubscribes hands over its queue, and the rest when it leaves", 1, async (fleet) => {
  const stuck = await member(fleet, "stuck", { deaf: true });
  await publishJobs(fleet, 30);
  const worker = await member(fleet, "worker");
  await stuck.unsubscribe(POOL);
  await settle(fleet);
  expect(worker.payloads).toEqual(numbers(30).slice(2));
  stuck.leave();
  await settle(fleet);
  expect(sorted(worker)).toEqual(numbers(30));
});

script(
  "a member on a server that is out of touch is passed over, and served again afterwards",
  3,
  async (fleet) => {
    const worker = await member(fleet, "worker");
    const paused = fleet.hosts.findLast((host) => host !== fleet.leader);
    const sleeper = await member(fleet, "sleeper", { host: paused });
    paused.machine.pause(20_000);
    await publishJobs(fleet, 30);
    await fleet.world.sleep(6000);
    expect(sorted(worker)).toEqual(numbers(30));
    await fleet.world.sleep(20_000);
    sleeper.received.length = 0;
    await publishJobs(fleet, 30);
    expect(sleeper.payloads.length).toBeGreaterThan(0);
  },
);

script(
  "a backlog that is more than one queue may hold moves in parts, and none of it is dropped",
  1,
  async (fleet) => {
    for (const clientId of ["a", "b", "c"]) await fleet.absent(clientId, POOL);
    await publishJobs(fleet, 30);
    const here = await member(fleet, "d", { deaf: true });
    for (const { session } of fleet.leader.server.parts.sessions.all())
      expect(session.queue.length).toBeLessThanOrEqual(10);
    here.listen();
    await settle(fleet);
    expect(sorted(here)).toEqual(numbers(30));
  },
  { mqttQueuedMessagesMax: 10 },
);
