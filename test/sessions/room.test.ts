import { expect, test } from "vitest";
import { DEFAULT_SESSION_SETTINGS } from "../../src/sessions/sessions.js";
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
  expect(await onReturn(fleet, old)).toBeUndefined();
  expect(await onReturn(fleet, young)).toEqual(payloads);
  expect(await onReturn(fleet, empty)).toEqual([]);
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
  { heapBytesMax: 256 * KIB },
);

script("the session absent longest makes room in its account", 1, async (fleet) => {
  fleet.limitAccount({ file: ROOM_BYTES });
  await expectOldestEvicted(fleet, "the account's max_file", padded(60));
});

script("a follower that is short has the leader make room", 3, async (fleet) => {
  await fleet.connected("first", fleet.hosts[0]);
  fleet.hosts.find((host) => host !== fleet.leader).server.store.setLimits(undefined, ROOM_BYTES);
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
  { options: LIMITED },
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
  ["memory", { heapBytesMax: 256 * KIB }, numbers(400)],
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

script("limits that a reload sets apply to the next publish", 1, async (fleet) => {
  const [host] = fleet.hosts;
  const absent = await fleet.absent("absent", "a");
  host.server.parts.sessions.setSettings({ ...DEFAULT_SESSION_SETTINGS, queuedMessagesMax: 3 });
  expect((await publishEach(fleet, "a", numbers(5))).acknowledged).toEqual(numbers(3));
  expect(await onReturn(fleet, absent)).toEqual(numbers(3));
});
