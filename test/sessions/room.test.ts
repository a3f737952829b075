import { expect, test } from "vitest";
import { DEFAULT_SESSION_SETTINGS } from "../../src/protocols/mqtt/sessions/sessions.js";
import { Fleet, numbers } from "./fleet.js";

const QUOTA_EXCEEDED = 0x97;
const KIB = 1024;
const ROOM_BYTES = 400 * KIB;
const LIMITED = { fileBytesMax: ROOM_BYTES };

const script = (name, size, play, setup) => test(name, () => new Fleet(1, size, setup).run(play));
const padded = (count, bytes = 4 * KIB) => numbers(count).map((number) => number.padEnd(bytes));
const evictedIn = (fleet) =>
  fleet.running.reduce((sum, { server }) => sum + server.sessionStats().evictedSessions, 0);

async function publishEach(fleet, topic, payloads) {
  const publisher = await fleet.connected("publisher", fleet.hosts[0], { clean: true });
  for (let at = 0; at < payloads.length; at += 4)
    await fleet.publishAll(publisher, topic, payloads.slice(at, at + 4), { qos: 1 });
  return publisher;
}

/** What the device is sent when it returns, or undefined if its session has gone. */
async function onReturn(fleet, device) {
  await device.connect("n1");
  await fleet.world.sleep(5000);
  return device.sessionPresent || device.payloads.length > 0 ? device.payloads : undefined;
}

/** Two absent sessions that together are too much, and an older one that holds nothing. */
async function expectOldestEvicted(fleet, shortage, payloads) {
  const [empty, old, young] = [
    await fleet.absent("empty", "none"),
    await fleet.absent("old", "a"),
    await fleet.absent("young", "b"),
  ];
  for (const topic of ["a", "b"]) expect((await publishEach(fleet, topic, payloads)).refusals).toEqual([]);
  // A follower that has had to catch up looks at its space with its next write, which this return brings.
  await fleet.world.sleep(5000);
  expect(await onReturn(fleet, empty)).toEqual([]);
  expect(await onReturn(fleet, old)).toBeUndefined();
  expect(await onReturn(fleet, young)).toEqual(payloads);
  expect(evictedIn(fleet)).toBe(1);
  expect(fleet.hosts.flatMap(({ complaints }) => complaints).join()).toMatch(
    new RegExp(`short in ${shortage}.*: "old"`),
  );
}

for (const size of [1, 3])
  script(
    `the session absent longest makes room under max_file_store, on ${size} servers`,
    size,
    (fleet) => expectOldestEvicted(fleet, "max_file_store", padded(60)),
    { options: LIMITED },
  );

script(
  "an eviction that a start replays is logged, since a crash may have come before its line",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    await fleet.absent("old", "a");
    await fleet.absent("young", "b");
    await publishEach(fleet, "a", numbers(200));
    const publishing = publishEach(fleet, "b", numbers(200));
    await new Promise((resolve) => host.complaintWatchers.add((line) => line.includes('"old"') && resolve()));
    host.kill();
    publishing.catch(() => {});
    await host.start();
    expect(host.complaints.join()).toMatch(/Before this start: .*short in memory.*: "old"/);
  },
  { tuning: { mqttMemoryBytes: 110 * KIB } },
);

script("the session absent longest makes room on the disk", 1, async (fleet) => {
  const [{ machine, tuning }] = fleet.hosts;
  machine.disk.capacityBytes = machine.disk.usedBytes + tuning.marginBytes + 3072 * KIB;
  await fleet.world.sleep(2000);
  await expectOldestEvicted(fleet, "the disk", padded(100, 16 * KIB));
});

script(
  "the session absent longest makes room in memory",
  1,
  (fleet) => expectOldestEvicted(fleet, "memory", numbers(200)),
  { tuning: { mqttMemoryBytes: 110 * KIB } },
);

script(
  "streams that fill the memory evict nobody, and further publishes are refused",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    await publishEach(fleet, "a", numbers(1200));
    const { budget } = fleet.hosts[0].machine;
    budget.allocation("index").set(budget.stateBytesMax - budget.stateBytes);
    expect((await publishEach(fleet, "a", ["more"])).refusals).toEqual([QUOTA_EXCEEDED]);
    expect(await onReturn(fleet, absent)).toEqual(numbers(1200));
    expect((await publishEach(fleet, "a", ["more"])).refusals).toEqual([]);
  },
  { budgetBytes: 2048 * KIB },
);

script("publishes are refused while a follower is out of memory", 3, async (fleet) => {
  const absent = await fleet.absent("absent", "a");
  await publishEach(fleet, "a", ["1"]);
  const { budget } = fleet.hosts.findLast((host) => host !== fleet.leader).machine;
  const taken = budget.allocation("index");
  taken.set(budget.sizeBytes * 0.9);
  await fleet.world.sleep(3000);
  expect((await publishEach(fleet, "a", ["refused"])).refusals).toEqual([QUOTA_EXCEEDED]);
  taken.set(0);
  await fleet.world.sleep(3000);
  await publishEach(fleet, "a", ["2"]);
  expect(await onReturn(fleet, absent)).toEqual(["1", "2"]);
});

script(
  "retained messages that fill the memory evict nobody",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    const publisher = await publishEach(fleet, "a", numbers(200));
    for (const name of numbers(600))
      await fleet.publishAll(publisher, `state/${name}`, ["on"], { qos: 1, retain: true });
    expect(await onReturn(fleet, absent)).toEqual(numbers(200));
    expect(new Set(publisher.refusals)).toEqual(new Set([QUOTA_EXCEEDED]));
  },
  { tuning: { mqttMemoryBytes: 110 * KIB } },
);

script("the session absent longest makes room in its account", 1, async (fleet) => {
  fleet.limitAccount({ file: ROOM_BYTES });
  await expectOldestEvicted(fleet, "the account's max_file", padded(60));
});

script("a follower that is short has the leader make room", 3, async (fleet) => {
  await fleet.connected("first", fleet.hosts[0]);
  fleet.hosts.find((host) => host !== fleet.leader).server.store.storage.setLimits(undefined, ROOM_BYTES);
  await expectOldestEvicted(fleet, "max_file_store", padded(60));
});

script(
  "an absent session does not keep a stream's publishes out",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    await publishEach(fleet, "a", padded(60));
    await fleet.addStream("S", ["s"]);
    const client = await fleet.natsClient(fleet.hosts[0]);
    for (const payload of padded(120, 2 * KIB))
      expect(JSON.parse((await client.request({ subject: "s", payload })).payload).error).toBeUndefined();
    expect(await onReturn(fleet, absent)).toBeUndefined();
  },
  { options: LIMITED, tuning: { releasesPerEntry: 1000 } },
);

script(
  "a small session outlasts a stream that fills the store",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    await publishEach(fleet, "a", numbers(10));
    await fleet.addStream("S", ["s"]);
    const client = await fleet.natsClient(fleet.hosts[0]);
    const payload = "x".repeat(2 * KIB);
    while (JSON.parse((await client.request({ subject: "s", payload })).payload).error === undefined);
    expect(await onReturn(fleet, absent)).toEqual(numbers(10));
  },
  { options: LIMITED },
);

for (const [what, setup, payloads] of [
  ["the store", { options: LIMITED }, padded(120)],
  ["memory", { tuning: { mqttMemoryBytes: 110 * KIB } }, numbers(400)],
] as const)
  script(
    `a connected device that fills ${what} loses nothing, and publishers are refused`,
    1,
    async (fleet) => {
      const slow = await fleet.connected("slow", fleet.hosts[0], { properties: { receiveMaximum: 1 } });
      slow.deaf = true;
      await slow.subscribe("a", 1);
      const { acknowledged, refusals } = await publishEach(fleet, "a", payloads);
      expect(new Set(refusals)).toEqual(new Set([QUOTA_EXCEEDED]));
      slow.listen();
      await fleet.until("all is delivered", () => slow.payloads.length >= acknowledged.length);
      expect(slow.payloads).toEqual(acknowledged);
    },
    setup,
  );

script(
  "an absent session is kept if a connected one holds the same messages",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    const slow = await fleet.connected("slow", fleet.hosts[0]);
    slow.deaf = true;
    await slow.subscribe("a", 1);
    const { acknowledged, refusals } = await publishEach(fleet, "a", padded(120));
    expect(refusals).not.toEqual([]);
    expect(await onReturn(fleet, absent)).toEqual(acknowledged);
  },
  { options: LIMITED },
);

const errorFrom = async (client, payload) =>
  JSON.parse((await client.request({ subject: "s", payload })).payload).error;

async function limitDisk(fleet) {
  const [{ machine, tuning }] = fleet.hosts;
  machine.disk.capacityBytes = machine.disk.usedBytes + tuning.marginBytes + 2048 * KIB;
  await fleet.world.sleep(2000);
}

script(
  "a stream's publish that is larger than the spare room has room made for it",
  1,
  async (fleet) => {
    await fleet.addStream("S", ["s"]);
    const absent = await fleet.absent("absent", "a");
    await publishEach(fleet, "a", padded(84));
    const client = await fleet.natsClient(fleet.hosts[0]);
    const [payload] = padded(1, 100 * KIB);
    await fleet.until("the stream takes it", async () => !(await errorFrom(client, payload)));
    expect(await onReturn(fleet, absent)).toBeUndefined();
  },
  { options: LIMITED },
);

for (const [what, setup, limit] of [
  ["the store", { options: LIMITED }, () => {}],
  ["the disk", {}, limitDisk],
] as const)
  script(
    `an outbox that fills ${what} leaves its stream the room to take it`,
    1,
    async (fleet) => {
      await fleet.addStream("S", ["a"], { max_msgs: 1, discard: "new" });
      await limit(fleet);
      const { acknowledged, refusals } = await publishEach(fleet, "a", padded(100, 32 * KIB));
      expect(refusals).not.toEqual([]);
      await fleet.addStream("S", ["a"], { max_msgs: 1 });
      await fleet.until("it has all", () => fleet.stream("S").state().lastSequence === acknowledged.length);
    },
    setup,
  );

/** A connected device that acknowledges nothing, and so many publishes for it that some are refused. */
async function fillWithDeafDevice(fleet) {
  await fleet.addStream("S", ["s"]);
  const deaf = await fleet.connected("deaf", fleet.hosts.at(-1), { properties: { receiveMaximum: 1 } });
  deaf.deaf = true;
  await deaf.subscribe("a", 1);
  const publisher = await publishEach(fleet, "a", padded(120));
  expect(publisher.refusals).not.toEqual([]);
  return { deaf, publisher, client: await fleet.natsClient(fleet.hosts[0]) };
}

for (const size of [1, 3])
  script(
    `a device that never acknowledges keeps neither streams nor devices out for good, on ${size} servers`,
    size,
    async (fleet) => {
      const absent = await fleet.absent("absent", "b");
      await publishEach(fleet, "b", numbers(3));
      const { deaf, publisher, client } = await fillWithDeafDevice(fleet);
      expect(await errorFrom(client, "x".repeat(6 * KIB))).toBeUndefined();
      await fleet.world.sleep(50_000);
      expect(deaf.ready).toBe(true);
      await fleet.world.sleep(15_000);
      expect(await errorFrom(client, "x".repeat(50 * KIB))).toBeUndefined();
      await fleet.publishAll(publisher, "a", ["again"]);
      expect([deaf.closedFor, publisher.acknowledged.at(-1)]).toEqual([QUOTA_EXCEEDED, "again"]);
      await deaf.connect("n1");
      expect([deaf.sessionPresent, evictedIn(fleet)]).toEqual([false, 1]);
      expect(await onReturn(fleet, absent)).toEqual(numbers(3));
    },
    { options: LIMITED },
  );

script(
  "a slow device keeps its session however long room is short",
  1,
  async (fleet) => {
    const { deaf, publisher } = await fillWithDeafDevice(fleet);
    for (let round = 0; round < 6; round++) {
      await fleet.world.sleep(20_000);
      await fleet.publishAll(publisher, "a", padded(4), { qos: 1 });
      deaf.listen();
      deaf.deaf = true;
    }
    await fleet.world.sleep(1000);
    deaf.listen();
    await fleet.until("all is delivered", () => deaf.payloads.length >= publisher.acknowledged.length);
    expect(deaf.payloads).toEqual(publisher.acknowledged);
  },
  { options: LIMITED },
);

script(
  "a burst that no session wants is not refused, and evicts none",
  1,
  async (fleet) => {
    const absent = await fleet.absent("absent", "a");
    const publisher = await publishEach(fleet, "a", padded(20));
    await fleet.publishAll(publisher, "unwanted", padded(400), { qos: 1 });
    expect(publisher.refusals).toEqual([]);
    expect(await onReturn(fleet, absent)).toEqual(padded(20));
  },
  { options: LIMITED },
);

script(
  "a burst for a stream waits for its outbox, and evicts none",
  1,
  async (fleet) => {
    await fleet.addStream("S", ["s"], { max_msgs: 1 });
    const absent = await fleet.absent("absent", "a");
    const publisher = await publishEach(fleet, "a", padded(100));
    await fleet.publishAll(publisher, "s", padded(1000, 8 * KIB), { qos: 1 });
    expect(publisher.refusals).toEqual([]);
    expect(await onReturn(fleet, absent)).toEqual(padded(100));
  },
  { options: { fileBytesMax: 2048 * KIB } },
);

script("limits that a reload sets apply to the next publish", 1, async (fleet) => {
  const [host] = fleet.hosts;
  const absent = await fleet.absent("absent", "a");
  host.server.parts.sessions.setSettings({ ...DEFAULT_SESSION_SETTINGS, queuedMessagesMax: 3 });
  expect((await publishEach(fleet, "a", numbers(5))).acknowledged).toEqual(numbers(3));
  expect(await onReturn(fleet, absent)).toEqual(numbers(3));
});
