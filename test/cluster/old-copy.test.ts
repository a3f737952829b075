// A member that is started from an old copy of its store.
import { describe, expect, test } from "vitest";
import { StoreCopy } from "../sim/cluster/store-copy.js";
import type { Host } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";
import { payloadOf, Rig, storeOf, TUNING, wipe } from "./repair-fixture.js";

const NODES = ["n1", "n2", "n3"].map((name) => ({ serverTags: [name] }));
const ON_N3 = { num_replicas: 1, placement: { tags: ["n3"] } };

const run = (story: (rig: Rig) => Promise<void>) => Rig.runOn(NODES, story);
const isNoticed = (host: Host) => host.complaints.some((line) => line.includes("store is an old copy"));

async function copyStopped(rig: Rig, host: Host) {
  await host.stop();
  const copy = new StoreCopy(host);
  await rig.start(host);
  await rig.healthy();
  return copy;
}

async function startFrom(rig: Rig, ...copies: StoreCopy[]) {
  for (const { host } of copies) host.kill();
  for (const copy of copies) copy.restore();
  await rig.start(...copies.map(({ host }) => host));
}

/** The first ack that a publisher gets who keeps trying. */
async function nextSequence(rig: Rig, subject = "S", host = rig.running[0]) {
  let ack;
  await rig.until("an ack", async () => (ack = await rig.request(subject, "x", host))?.seq !== undefined);
  return ack.seq;
}

async function bodyOf(rig: Rig, seq: number) {
  return atob((await rig.api("STREAM.MSG.GET.S", { seq })).message.data);
}

describe.each([
  ["while it ran", (_: Rig, host: Host) => Promise.resolve(new StoreCopy(host))],
  ["while it was stopped", copyStopped],
])("a copy made %s", (_, takeCopy) => {
  test("elects no leader that lacks what the node acknowledged, and is caught up", () =>
    run(async (rig) => {
      await rig.create();
      await rig.publish(2);
      const copy = await takeCopy(rig, rig.cast()[1]);
      await rig.whole();
      const [holder, behind] = rig.hosts.filter((host) => host !== copy.host);
      await rig.missingOn(holder);
      await rig.publish(1);
      await rig.world.sleep(100);
      await behind.stop();
      await rig.publish(3);
      holder.kill();
      await startFrom(rig, copy);
      await rig.start(behind);
      await rig.world.sleep(20_000);
      expect([isNoticed(copy.host), rig.leader()?.machine.name]).toEqual([true, undefined]);

      await rig.start(holder);
      await rig.whole();
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
      expect(await nextSequence(rig)).toBe(7);
    }));

  test("keeps what its single replicas had, and gives out none of their sequences again", () =>
    run(async (rig) => {
      await rig.create(ON_N3);
      await rig.publish(2);
      await rig.world.sleep(100);
      const copy = await takeCopy(rig, rig.host("n3"));
      await rig.create(ON_N3, "LATER");
      await nextSequence(rig, "LATER");
      // Past the ceiling that the copy has.
      await rig.publish(100);
      let last = rig.published;
      for (let restores = 0; restores < 2; restores++) {
        await startFrom(rig, copy);
        const next = await nextSequence(rig, "S", copy.host);
        expect(next).toBeGreaterThan(last);
        last = next;
        expect(await bodyOf(rig, 2)).toBe(payloadOf(2));
        expect((await rig.api("STREAM.INFO.S")).state).toMatchObject({
          messages: 3,
          lost: expect.anything(),
        });
        expect(await nextSequence(rig, "LATER")).toBeGreaterThan(1);
      }
    }));
});

test("one publish after the copy is enough, though every node then loses power", () =>
  run(async (rig) => {
    await rig.create(ON_N3);
    await rig.world.sleep(60_000);
    const copy = new StoreCopy(rig.host("n3"));
    await rig.publish(1);
    await rig.world.sleep(20);
    for (const host of rig.hosts) host.powerCut();
    await startFrom(rig, copy);
    await rig.world.sleep(20_000);
    expect(await rig.request("S", "x")).toBeUndefined();
    expect(storeOf(copy.host).unhealthy()).toContain("waiting to hear from a majority");
    expect(copy.host.complaints).toContainEqual(expect.stringContaining("Waiting for n1, n2."));

    await rig.start(rig.host("n1"), rig.host("n2"));
    expect(await nextSequence(rig)).toBeGreaterThan(1);
  }));

test("a node that stops while it waits for its peers keeps what its journal holds", () =>
  run(async (rig) => {
    await rig.create(ON_N3);
    await rig.publish(3);
    for (const host of rig.hosts) host.powerCut();
    const host = rig.host("n3");
    await rig.start(host);
    await rig.world.sleep(60_000);
    await host.stop();
    await rig.start(...rig.hosts);
    expect(await rig.missingOn(host)).toEqual([]);
  }));

test("a node that only a late peer knows about is stopped in its tracks", () =>
  run(async (rig) => {
    await rig.create(ON_N3);
    await rig.create({}, "R3");
    const [witness, ignorant, host] = rig.hosts;
    await rig.world.sleep(60_000);
    await ignorant.stop();
    await rig.world.sleep(60_000);
    const copy = new StoreCopy(host);
    await rig.publish(10);
    await witness.stop();
    await startFrom(rig, copy);
    await rig.start(ignorant);
    await nextSequence(rig);
    expect(isNoticed(host)).toBe(false);

    await rig.start(witness);
    await rig.until("the verdict", () => isNoticed(host));
    expect(await nextSequence(rig)).toBeGreaterThan(10);
    await rig.healthy();
    expect(await nextSequence(rig, "R3")).toBe(1);
  }));

test.each([
  [1, 3],
  [3, 1],
  [2, 2],
])("a stream that had %i replicas in the copy, and has %i by now, goes on", (before, after) =>
  run(async (rig) => {
    const sized = (count: number) => (count === 1 ? ON_N3 : { num_replicas: count });
    await rig.create(sized(before));
    await rig.publish(2);
    await rig.whole(before);
    const copy = new StoreCopy(before === 2 ? rig.leader()! : rig.host("n3"));
    await rig.api("STREAM.UPDATE.S", { name: "S", ...sized(after) });
    await rig.world.sleep(3000);
    await rig.publish(3);
    await startFrom(rig, copy);
    const next = await nextSequence(rig, "S", copy.host);
    await rig.whole(after);
    expect(await rig.missingOn(copy.host)).toEqual(after === 1 ? [3, 4, 5] : []);
    expect(after === 1 ? next > 5 : next === 6).toBe(true);
  }),
);

test("nodes that are all restored from copies made in turn go on from the latest, and reuse no sequence", () =>
  run(async (rig) => {
    await rig.create();
    const copies = [];
    for (const host of rig.hosts) {
      await rig.publish(2);
      await rig.whole();
      copies.push(await copyStopped(rig, host));
    }
    await rig.publish(100);
    await startFrom(rig, ...copies);
    expect(await nextSequence(rig)).toBeGreaterThan(rig.published);
    await rig.whole();
    rig.published = 6;
    for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
  }));

test("a store that was replaced by an empty one is an old copy when it comes back", () =>
  run(async (rig) => {
    await rig.create(ON_N3);
    await rig.publish(1);
    const host = rig.host("n3");
    await host.stop();
    const copy = new StoreCopy(host);
    wipe(host);
    await rig.start(host);
    const last = await nextSequence(rig);
    await startFrom(rig, copy);
    expect(await nextSequence(rig)).toBeGreaterThan(last);
    expect(await bodyOf(rig, 1)).toBe(payloadOf(1));
  }));

test("a majority that was started without its volumes, and so did nothing, goes on with them", () =>
  run(async (rig) => {
    await rig.create();
    await rig.publish(2);
    const hosts = rig.hosts.slice(1);
    for (const host of hosts) host.kill();
    const copies = hosts.map((host) => new StoreCopy(host));
    for (const host of hosts) wipe(host);
    await rig.start(...hosts);
    await rig.world.sleep(10_000);
    await startFrom(rig, ...copies);
    expect([await nextSequence(rig), hosts.some(isNoticed)]).toEqual([3, false]);
  }));

test("no power cut, kill or stop is taken for an old copy", () =>
  run(async (rig) => {
    await rig.create(ON_N3);
    const { random } = rig.world;
    const host = rig.host("n3");
    for (let round = 0; round < 70; round++) {
      await rig.publish(1);
      host.machine.disk.trap(random.integer(1, 4), () => host[random.pick(["kill", "powerCut"] as const)]());
      void rig.create({}, `T${round % 3}`).catch(() => {});
      await rig.world.sleep(random.spread(1, 100));
      host.machine.disk.cancelTrap();
      await host.stop();
      await rig.start(host);
      await rig.healthy();
      expect(isNoticed(host)).toBe(false);
    }
  }));

describe("a member waits for no node that has been removed", () => {
  const runOn = (size: number, story: (rig: Rig) => Promise<void>) =>
    Rig.runOn(
      Array.from({ length: size }, () => ({})),
      story,
    );

  async function shrinkTo(rig: Rig, size: number) {
    for (const host of rig.hosts.slice(size)) {
      const remove = () => rig.api("SERVER.REMOVE", { peer: host.machine.name });
      await rig.until("its removal", async () => (await remove())?.success === true);
      await rig.world.sleep(1000);
      await host.stop();
    }
  }

  test.each([
    [3, 1, 1],
    [5, 3, 2],
  ])("when %i nodes have become %i, and %i come back from a kill", (before, after, returning) =>
    runOn(before, async (rig) => {
      await shrinkTo(rig, after);
      for (const host of rig.running) host.kill();
      await rig.start(...rig.hosts.slice(0, returning));
      await rig.healthy();
    }),
  );

  test("though it was down while they were", () =>
    runOn(5, async (rig) => {
      await rig.host("n3").stop();
      await shrinkTo(rig, 3);
      await rig.host("n2").stop();
      await rig.start(rig.host("n3"));
      await rig.healthy();
    }));
});

test("of two founders, one that is wiped before the first election is no obstacle", () => {
  const rig = new Rig(new World(1), { clusterSize: 2 }, TUNING);
  const [first, second] = rig.hosts;
  const story = async () => {
    await rig.start(first, second);
    const { mesh } = storeOf(first).cluster!;
    while (mesh.profile.clusterId === "") await rig.world.sleep(0.01);
    second.kill();
    wipe(second);
    await rig.start(second);
    await rig.healthy();
    await rig.create({ num_replicas: 2 });
    expect(await nextSequence(rig)).toBe(1);
  };
  return runToEnd(rig.world, story(), 100_000);
});
