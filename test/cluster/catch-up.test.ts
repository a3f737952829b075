import { expect, test } from "vitest";
import { HOLD, OPEN, OPEN_WHOLE, PAGE, READ } from "../../src/replica/checkpoint-source.js";
import { tuningFor } from "../../src/store/tuning.js";
import type { Host } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { Rig, TUNING, filesOf, storeOf } from "./repair-fixture.js";

const KIB = 1024;
const MIB = 1024 * KIB;
const SMALL_PAGES = { ...TUNING, transferPageBytes: 2 * KIB, transferWindowBytes: 32 * KIB };

const nameOf = (host: Host) => host.machine.name;
const callsOf = (rig: Rig, ...methods: string[]) =>
  rig.calls.filter(({ method }) => methods.includes(method));
const fetchedBytes = (rig: Rig) => callsOf(rig, READ).reduce((sum, { answerBytes }) => sum + answerBytes, 0);
const budgetOf = (host: Host) => host.machine.budget!;

/** Gives the leader, a stopped follower that lacks this many messages of 1,000 bytes, and the third node. */
async function leaveBehind(rig: Rig, count: number, settings = {}) {
  await rig.create(settings);
  await rig.publish(1);
  const cast = rig.cast();
  await cast[1].stop();
  await rig.publish(count);
  rig.calls.length = 0;
  return cast;
}

/** Makes each of the node's calls of a method wait, as a long link would. Gives the most that were under way at once. */
function delayCalls(rig: Rig, host: Host, delayed: string, delayMs: number) {
  const { mesh } = storeOf(host).cluster!;
  const call = mesh.call.bind(mesh);
  const underWay = { now: 0, most: 0 };
  mesh.call = async (to, method, ...rest) => {
    if (method !== delayed) return call(to, method, ...rest);
    underWay.most = Math.max(underWay.most, ++underWay.now);
    const answer = await call(to, method, ...rest);
    await rig.world.sleep(delayMs);
    underWay.now--;
    return answer;
  };
  return underWay;
}

/** Publishes a message every few milliseconds until the work has ended. */
async function underWrites(rig: Rig, work: () => Promise<void>) {
  let isDone = false;
  const write = async () => {
    for (; !isDone; await rig.world.sleep(10)) await rig.publish(1);
  };
  await Promise.all([write(), work().finally(() => (isDone = true))]);
}

/** Waits until the follower has stayed close behind its leader for three seconds. */
async function untilStreaming(rig: Rig, leader: Host, follower: Host) {
  let sinceMs = Infinity;
  await rig.until("the follower keep up", () => {
    const { replicas } = storeOf(leader).cluster!.report(rig.served(leader)!.id)!;
    const isClose = replicas.some(({ name, lag }) => name === nameOf(follower) && lag < 20);
    sinceMs = isClose ? Math.min(sinceMs, rig.world.nowMs) : Infinity;
    return rig.world.nowMs - sinceMs > 3000;
  });
}

async function untilFetched(rig: Rig, bytes: number) {
  while (fetchedBytes(rig) < bytes) await rig.world.sleep(5);
}

test("a transfer keeps half of the node's window in flight", () =>
  Rig.run(
    async (rig) => {
      const [, away] = await leaveBehind(rig, 200);
      await rig.start(away);
      const reads = delayCalls(rig, away, READ, 50);
      await rig.whole();
      expect(reads.most).toBe(8);
      expect(budgetOf(away).bytesOf("transfers")).toBe(0);
      expect(await rig.missingOn(away)).toEqual([]);
    },
    {},
    SMALL_PAGES,
  ));

test("a checkpoint of many pages, with records larger than a page, comes a page at a time", () =>
  Rig.run(
    async (rig) => {
      const [, away] = await leaveBehind(rig, 20);
      const metadataOf = (number: number) => ({ note: String(number).padEnd(500 * number, "x") });
      for (let number = 1; number <= 20; number++) {
        const config = { durable_name: `C${number}`, ack_policy: "explicit", metadata: metadataOf(number) };
        await rig.api(`CONSUMER.CREATE.S.C${number}`, { stream_name: "S", config });
      }
      await rig.start(away);
      await rig.whole();
      const sizes = callsOf(rig, OPEN, PAGE).map(({ answerBytes }) => answerBytes);
      expect(sizes.reduce((sum, bytes) => sum + bytes)).toBeGreaterThan(100_000);
      expect(Math.max(...sizes)).toBe(2 * KIB);
      expect(await rig.missingOn(away)).toEqual([]);
      for (let number = 1; number <= 20; number++)
        expect((await rig.api(`CONSUMER.INFO.S.C${number}`)).config.metadata).toMatchObject(
          metadataOf(number),
        );
    },
    {},
    SMALL_PAGES,
  ));

test("a source that serves only the calls of format 1 lends its records whole", () =>
  Rig.run(async (rig) => {
    const [leader, away] = await leaveBehind(rig, 50);
    for (const method of [OPEN, PAGE, HOLD])
      storeOf(leader).cluster!.mesh.serve(method, () => Promise.reject(new Error("it is not served")));
    await rig.start(away);
    await rig.whole();
    expect(callsOf(rig, OPEN_WHOLE).length).toBeGreaterThan(0);
    expect(await rig.missingOn(away)).toEqual([]);
  }));

test("catch-up ends under writes that outrun the leader's log, and fetches little twice", () =>
  Rig.run(
    async (rig) => {
      const [leader, away] = await leaveBehind(rig, 600);
      await rig.start(away);
      delayCalls(rig, away, READ, 40);
      await underWrites(rig, () => untilStreaming(rig, leader, away));
      const rounds = callsOf(rig, OPEN).filter(({ to }) => to === nameOf(leader)).length;
      expect(rounds).toBeGreaterThan(1);
      expect(fetchedBytes(rig)).toBeLessThan(1000 * rig.published);
      expect(await rig.missingOn(away)).toEqual([]);
    },
    {},
    { ...SMALL_PAGES, heldLogBytes: 64 * KIB, extendedHoldBytes: 512 * KIB },
  ));

test("the leader holds its log for an install that takes longer than the usual limit allows", () =>
  Rig.run(
    async (rig) => {
      const [leader, away] = await leaveBehind(rig, 50);
      const config = { durable_name: "C", ack_policy: "explicit", metadata: { note: "x".repeat(8 * KIB) } };
      await rig.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
      await rig.start(away);
      delayCalls(rig, away, PAGE, 2000);
      await underWrites(rig, () => untilStreaming(rig, leader, away));
      expect(callsOf(rig, PAGE).length).toBeGreaterThan(0);
      expect(await rig.missingOn(away)).toEqual([]);
    },
    {},
    { ...TUNING, transferPageBytes: 4 * KIB, heldLogBytes: 64 * KIB },
  ));

test("a slow follower costs its leader no more than the node's limits, and ends whole", () => {
  const limits = { heldLogBytes: 64 * KIB, extendedHoldBytes: 64 * KIB, unsavedBytes: 16 * KIB };
  return Rig.run(
    async (rig) => {
      await rig.create();
      await rig.publish(1);
      const [leader, slow] = rig.cast();
      const { latencyMs } = slow.machine.disk;
      slow.machine.disk.latencyMs = { min: 300, max: 300 };
      let peakBytes = 0;
      for (let count = 0; count < 1000; count++) {
        await rig.publish(1);
        peakBytes = Math.max(peakBytes, budgetOf(leader).bytesOf("logs") + budgetOf(leader).bytesOf("links"));
      }
      slow.machine.disk.latencyMs = latencyMs;
      await rig.whole();
      expect(callsOf(rig, READ).length).toBeGreaterThan(0);
      expect(peakBytes).toBeLessThan(limits.heldLogBytes + limits.extendedHoldBytes + 32 * KIB);
      expect(await rig.missingOn(slow)).toEqual([]);
    },
    {},
    { ...SMALL_PAGES, ...limits },
  );
});

test("a source reads no faster than its link takes the answers", () => {
  const world = new World(1);
  for (const name of ["n1", "n2", "n3"]) world.machine(name).budgetBytes = 16 * MIB;
  const tuning = {
    ...tuningFor(2 ** 30, 16 * MIB),
    transferPageBytes: 256 * KIB,
    transferWindowBytes: 8 * MIB,
  };
  return new Rig(world, {}, tuning).run(async (rig) => {
    const [leader, away] = await leaveBehind(rig, 0);
    for (let count = 0; count < 80; count++) await rig.request("S", "x".repeat(100_000), leader);
    world.network.delayMs = { min: 5, max: 5 };
    await rig.start(away);
    let peakBytes = 0;
    for (; fetchedBytes(rig) < 7_000_000; await world.sleep(5))
      peakBytes = Math.max(peakBytes, budgetOf(leader).bytesOf("links"));
    expect(peakBytes).toBeLessThan(3 * MIB);
  });
});

const INTERRUPTIONS: Record<string, (rig: Rig, leader: Host, away: Host, other: Host) => unknown> = {
  "the link breaks": (rig, leader, away) => rig.world.network.reset(nameOf(leader), nameOf(away)),
  "the leader is killed": (_, leader) => leader.kill(),
  "the leader steps down": (rig, _, __, other) =>
    rig.api("STREAM.LEADER.STEPDOWN.S", { placement: { preferred: nameOf(other) } }),
};
test.each(Object.entries(INTERRUPTIONS))("a transfer goes on from where it was when %s", (_, interrupt) =>
  Rig.run(
    async (rig) => {
      const [leader, away, other] = await leaveBehind(rig, 400);
      await rig.start(away);
      delayCalls(rig, away, READ, 40);
      await untilFetched(rig, 300_000);
      await interrupt(rig, leader, away, other);
      await rig.healthy();
      expect(await rig.missingOn(away)).toEqual([]);
      expect(fetchedBytes(rig)).toBeLessThan(550_000);
    },
    {},
    SMALL_PAGES,
  ),
);

test("a follower that loses power in the middle of a transfer keeps none of it, and fetches again", () =>
  Rig.run(
    async (rig) => {
      const [leader, away] = await leaveBehind(rig, 400);
      const before = filesOf(away, "streams");
      await rig.start(away);
      delayCalls(rig, away, READ, 40);
      await untilFetched(rig, 200_000);
      away.powerCut();
      const abandoned = filesOf(away, "streams").filter((path) => !before.includes(path));
      await rig.start(away);
      await rig.whole();
      expect(abandoned.length).toBeGreaterThan(5);
      expect(filesOf(away, "streams").filter((path) => abandoned.includes(path))).toEqual([]);
      expect(budgetOf(leader).bytesOf("transfers")).toBe(0);
      expect(await rig.missingOn(away)).toEqual([]);
    },
    {},
    SMALL_PAGES,
  ));

test("the files of an interrupted transfer are removed if no source comes back", () =>
  Rig.run(
    async (rig) => {
      const [leader, away, other] = await leaveBehind(rig, 400);
      const before = filesOf(away, "streams");
      await rig.start(away);
      delayCalls(rig, away, READ, 40);
      await untilFetched(rig, 200_000);
      for (const host of [leader, other]) host.kill();
      await rig.world.sleep(5000);
      expect(filesOf(away, "streams").length).toBeGreaterThan(before.length + 5);
      await rig.world.sleep(30_000);
      expect(filesOf(away, "streams")).toEqual(before);
    },
    {},
    SMALL_PAGES,
  ));
