import { expect, test } from "vitest";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { STORE_FOLDER } from "../sim/host.js";
import { Fleet, numbers } from "./fleet.js";

const QUOTA_EXCEEDED = 0x97;
const TAKEN_OVER = 0x8e;

const script = (name, size, play, options) => test(name, () => new Fleet(1, size, { options }).run(play));
const segmentsOf = ({ machine }) =>
  machine.disk.list(STORE_FOLDER).filter((path) => path.endsWith(".segment"));

function flipBit(host, path, position) {
  const bytes = host.machine.disk.read(path);
  bytes[position ?? bytes.length >> 1] ^= 1;
  host.machine.disk.write(path, bytes);
}

script("the group is made on first use, on every node, and is no stream", 3, async (fleet) => {
  const servers = fleet.hosts.map(({ server }) => server);
  expect(servers.map(({ parts }) => parts.sessions.groups.idOf(GLOBAL_ACCOUNT_NAME))).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
  await fleet.connected("first", fleet.hosts[2]);
  await fleet.world.sleep(500);
  for (const { directory, parts } of servers) {
    const { groups } = parts.sessions;
    expect(groups.definitionOf(groups.idOf(GLOBAL_ACCOUNT_NAME)).placement.replicas).toHaveLength(3);
    expect(
      directory.definitions(GLOBAL_ACCOUNT_NAME).size + directory.streams(GLOBAL_ACCOUNT_NAME).size,
    ).toBe(0);
  }
});

script("a client id is taken over from another node", 3, async (fleet) => {
  const old = await fleet.connected("twin", fleet.hosts[0]);
  await old.subscribe("news", 2);
  const young = await fleet.connected("twin", fleet.hosts[1]);
  const publisher = await fleet.connected("publisher", fleet.hosts[2]);
  await fleet.world.sleep(200);
  publisher.publish("news", "live", 0);
  await fleet.publishAll(publisher, "news", ["logged"]);
  await fleet.world.sleep(500);
  expect([old.closedFor, old.payloads]).toEqual([TAKEN_OVER, []]);
  expect(young.payloads).toEqual(["live", "logged"]);
});

script("a CONNECT that was stuck in a partition does not wipe the session later", 3, async (fleet) => {
  await fleet.connected("first", fleet.hosts[0]);
  const stranded = fleet.hosts.find((host) => host !== fleet.leader);
  const { name } = stranded.machine;
  await fleet.connected("neighbour", stranded);
  fleet.world.network.partition(
    [name],
    ["n1", "n2", "n3"].filter((other) => other !== name),
  );
  await fleet.world.sleep(3000);
  const impatient = fleet.device("roamer", { clean: true });
  expect(await impatient.connect(name)).toBe(false);
  impatient.drop();
  const roamer = await fleet.connected("roamer", fleet.leader);
  fleet.world.network.heal();
  await fleet.world.sleep(10_000);
  expect(roamer.ready).toBe(true);
});

script("idle devices cost no timer, traffic or write", 3, async (fleet) => {
  const { world, hosts } = fleet;
  const measure = async () => {
    await world.sleep(40_000);
    const read = () => [world.network.writtenBytes, hosts[0].machine.disk.counts.writes];
    const before = read();
    await world.sleep(10_000);
    const [bytes, writes] = read().map((value, at) => value - before[at]);
    return { bytes, writes, timers: hosts[0].machine.liveTimers };
  };
  const join = async (number) => {
    const device = await fleet.connected(`device-${number}`, hosts[number % 3], { version: 4 });
    await device.subscribe(`fleet/${number}`, 2);
    await fleet.publishAll(device, `fleet/${number}`, ["hello"]);
  };
  await join(0);
  const alone = await measure();
  await Promise.all(numbers(150).map(join));
  const crowded = await measure();
  expect(crowded.writes).toBe(alone.writes);
  expect(crowded.bytes).toBeLessThan(1.2 * alone.bytes);
  expect(crowded.timers).toBeLessThan(alone.timers + 3);
});

script(
  "a dead device's queue is bounded, and the others get everything",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const dead = await fleet.absent("dead", "news");
    const alive = await fleet.connected("alive", host);
    await alive.subscribe("news", 2);
    await fleet.publishAll(alive, "news", numbers(30));
    await fleet.world.sleep(500);
    expect(alive.payloads).toEqual(numbers(30));
    expect(host.server.sessionStats()).toMatchObject({ storedMessages: 10, limitsReached: { queue: 20 } });
    expect(host.complaints).toEqual([expect.stringContaining('"dead"')]);
    await dead.connect("n1");
    await fleet.world.sleep(500);
    expect(dead.payloads).toEqual(numbers(30).slice(20));
  },
  { mqttQueuedMessagesMax: 10 },
);

script("a full disk refuses publishes, still delivers, and recovers", 1, async (fleet) => {
  const [host] = fleet.hosts;
  const { disk } = host.machine;
  const subscriber = await fleet.connected("subscriber", host);
  await subscriber.subscribe("bulk", 1);
  subscriber.deaf = true;
  const publisher = await fleet.connected("publisher", host);
  disk.capacityBytes = disk.usedBytes + host.tuning.marginBytes + 512 * 1024;
  await fleet.world.sleep(2000);
  for (let number = 0; publisher.refusals.length === 0; number++)
    await fleet.publishAll(publisher, "bulk", [String(number).padEnd(8000)]);
  expect(publisher.refusals).toEqual([QUOTA_EXCEEDED]);
  expect(host.server.sessionStats().limitsReached.storage).toBe(1);

  subscriber.listen();
  await fleet.world.sleep(10_000);
  expect(subscriber.payloads).toEqual(publisher.acknowledged);
  await fleet.publishAll(publisher, "bulk", ["again"]);
  expect(publisher.acknowledged.at(-1)).toBe("again");
});

script(
  "a damaged segment with no other copy is reported, the rest is delivered, and the session ends",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const payloads = numbers(100).map((number) => number.padEnd(500));
    const subscriber = await fleet.absent("subscriber", "news");
    await fleet.publishAll(await fleet.connected("publisher", host), "news", payloads);
    await host.stop();
    flipBit(host, segmentsOf(host)[0], 200);
    await host.start();
    await subscriber.connect("n1");
    await fleet.until("the queue is empty", () => host.server.sessionStats().storedMessages === 0);
    expect(host.complaints.join()).toContain(`messages are lost: ${100 - subscriber.payloads.length}.`);
    expect(subscriber.payloads.length).toBeGreaterThan(50);
    expect(subscriber.payloads).toEqual(payloads.filter((payload) => subscriber.payloads.includes(payload)));
    await fleet.until("the device is closed", () => !subscriber.ready);
    await subscriber.connect("n1");
    expect(subscriber.sessionPresent).toBe(false);
  },
);

script(
  "a lost segment with no other copy is reported, and only the sessions that lost by it end",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const subscriber = await fleet.absent("subscriber", "news");
    const other = await fleet.absent("other", "sport");
    await fleet.publishAll(await fleet.connected("publisher", host), "news", numbers(3), { retain: true });
    await host.stop();
    for (const path of segmentsOf(host)) host.machine.disk.write(path, Buffer.alloc(0));
    await host.start();
    expect(host.complaints.join()).toContain("messages are lost: 3.");
    for (const device of [subscriber, other]) await device.connect("n1");
    expect([subscriber.sessionPresent, other.sessionPresent]).toEqual([false, true]);
  },
);

script(
  "after damage in the journal a session delivers the publishes around it, and ends",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const { disk } = host.machine;
    const subscriber = await fleet.absent("subscriber", "news");
    await host.stop();
    Object.assign(host.tuning, { checkpointDelayMs: 30_000, checkpointJournalBytes: 2 ** 20 });
    await host.start();
    const publisher = await fleet.connected("publisher", host);
    for (const payload of ["before", "damaged", "after"])
      await fleet.publishAll(publisher, "news", [payload]);
    await fleet.world.sleep(200);
    host.kill();
    const path = disk.list(STORE_FOLDER).find((file) => disk.read(file).includes("damaged"));
    flipBit(host, path, disk.read(path).indexOf("damaged"));
    await host.start();
    expect(host.complaints.join()).toContain("MQTT sessions of account '$G': damage in the journal");
    await fleet.publishAll(await fleet.connected("publisher", host), "news", ["later"]);
    await subscriber.connect("n1");
    await fleet.until("the device is closed", () => !subscriber.ready);
    expect(subscriber.payloads).toEqual(["before", "after", "later"]);
    await subscriber.connect("n1");
    expect(subscriber.sessionPresent).toBe(false);
  },
);

script("a damaged replica is repaired from the others, and can then lead", 3, async (fleet) => {
  const subscriber = await fleet.absent("subscriber", "news");
  await fleet.publishAll(await fleet.connected("publisher", fleet.hosts[0]), "news", numbers(50));
  const damaged = fleet.leader;
  await damaged.stop();
  for (const path of segmentsOf(damaged)) flipBit(damaged, path, 100);
  await damaged.start();
  await fleet.world.sleep(10_000);
  expect(damaged.complaints.join()).toContain("until it is repaired");
  const { store, parts } = fleet.leader.server;
  await store.cluster.stepDown(parts.sessions.groups.idOf(GLOBAL_ACCOUNT_NAME), {
    preferred: damaged.machine.name,
  });
  expect(fleet.leader).toBe(damaged);
  await subscriber.connect(damaged.machine.name);
  await fleet.until("all is delivered", () => subscriber.payloads.length >= 50);
  expect(subscriber.payloads).toEqual(numbers(50));
});

script("a leader that meets damage as it delivers sends nothing out of turn", 3, async (fleet) => {
  const payloads = numbers(100).map((number) => number.padEnd(500));
  const subscriber = await fleet.absent("subscriber", "news");
  await fleet.publishAll(await fleet.connected("publisher", fleet.hosts[0]), "news", payloads);
  const damaged = fleet.leader;
  await damaged.stop();
  await damaged.start();
  await fleet.world.sleep(10_000);
  const { store, parts } = fleet.leader.server;
  await store.cluster.stepDown(parts.sessions.groups.idOf(GLOBAL_ACCOUNT_NAME), {
    preferred: damaged.machine.name,
  });
  await fleet.world.sleep(1000);
  expect(fleet.leader).toBe(damaged);
  flipBit(damaged, segmentsOf(damaged)[0], 200);
  await subscriber.connect(fleet.hosts.find((host) => host !== damaged).machine.name);
  await fleet.world.sleep(10_000);
  expect(damaged.complaints.join()).toContain("until it is repaired");
  expect(subscriber.payloads.map(Number)).toEqual(payloads.map(Number));
});

script("a shared subscription's messages pass on when a member's session ends", 3, async (fleet) => {
  const stuck = await fleet.connected("stuck", fleet.hosts[0], {
    clean: true,
    properties: { receiveMaximum: 2 },
  });
  const worker = await fleet.connected("worker", fleet.hosts[1], { clean: true });
  stuck.deaf = true;
  for (const member of [stuck, worker]) await member.subscribe("$share/pool/jobs", 1);
  await fleet.publishAll(worker, "jobs", numbers(20));
  await fleet.world.sleep(500);
  expect(worker.payloads.length).toBeLessThan(20);
  stuck.drop();
  await fleet.world.sleep(500);
  expect(worker.payloads.toSorted((a, b) => a - b)).toEqual(numbers(20));
});

script(
  "a clock that was set forward ends no session at the next start, and time goes on",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    await fleet.connected("first", host);
    host.machine.clockOffsetMs += 86_400_000;
    const devices = [];
    for (const clientId of ["early", "late"])
      devices.push(await fleet.connected(clientId, host, { properties: { sessionExpiryInterval: 60 } }));
    await host.stop();
    await fleet.world.sleep(40_000);
    await host.start();
    for (const device of devices) {
      await device.connect("n1");
      await fleet.world.sleep(30_000);
    }
    expect(devices.map(({ sessionPresent }) => sessionPresent)).toEqual([true, false]);
  },
);

script(
  "a clock that was set forward while all was idle ends no session at the next start",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const device = await fleet.connected("away", host, { properties: { sessionExpiryInterval: 60 } });
    device.drop();
    await fleet.world.sleep(1000);
    host.machine.clockOffsetMs += 86_400_000;
    await host.stop();
    await host.start();
    await device.connect("n1");
    expect(device.sessionPresent).toBe(true);
  },
);

script(
  "a segment that cannot be read holds up only the devices that need it, and nothing is lost",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const payloads = numbers(40).map((number) => number.padEnd(500));
    const behind = await fleet.absent("behind", "news", 1);
    await fleet.publishAll(await fleet.connected("publisher", host), "news", payloads, { qos: 1 });
    await host.stop();
    await host.start();
    const [oldest] = segmentsOf(host).filter((path) => host.machine.disk.read(path).includes(payloads[0]));
    host.machine.disk.readFault = (_, path) => (path === oldest ? "EIO" : undefined);

    await behind.connect("n1");
    const other = await fleet.connected("other", host);
    await other.subscribe("news", 1);
    await fleet.publishAll(other, "news", ["fresh"], { qos: 1 });
    await fleet.world.sleep(2000);
    expect([behind.payloads, other.payloads]).toEqual([[], ["fresh"]]);

    host.machine.disk.readFault = undefined;
    await fleet.world.sleep(5000);
    expect(behind.payloads).toEqual([...payloads, "fresh"]);
  },
);
