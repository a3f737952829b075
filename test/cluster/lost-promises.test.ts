// Replicas that have lost what they acknowledged, where the others are too few to go on without them.
import { describe, expect, test, vi } from "vitest";
import { Raft } from "../../src/raft/raft.js";
import { SECTOR_BYTES } from "../../src/store/journal/sectors.js";
import { StoreCopy } from "../sim/cluster/store-copy.js";
import type { Host } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";
import { damage, payloadOf, Rig, TUNING, wipe } from "./repair-fixture.js";

const NODES = ["n1", "n2", "n3"].map((name) => ({ serverTags: [name] }));

async function nextSequence(rig: Rig) {
  await rig.until("a leader", () => rig.leader() !== undefined);
  return (await rig.request("S", "x", rig.leader()))?.seq;
}

/** Neither what a node holds nor the marks that it has sent its peers show that it had the last message. */
async function cutPowerAtAck(rig: Rig, hosts: Host[]) {
  const spoil = hosts.map(({ machine: { disk } }) => ({ disk, before: new Map<string, Buffer>() }));
  for (const { disk, before } of spoil) for (const path of disk.list()) before.set(path, disk.read(path));
  await rig.publish(1);
  for (const host of rig.hosts) host.powerCut();
  return spoil.map(({ disk, before }) => {
    const { path, position } = disk.lastWriteThrough!;
    /** Puts back what was there before the last batch, between these offsets within it. */
    return (from: number, to: number) => {
      const bytes = disk.read(path);
      before.get(path)!.copy(bytes, position + from, position + from, position + to);
      disk.write(path, bytes);
    };
  });
}

describe("the last batch, on the only two nodes that have it", () => {
  async function leaveOneBehind(rig: Rig) {
    await rig.create();
    await rig.publish(2);
    await rig.whole();
    const [leader, follower, behind] = rig.cast();
    await behind.stop();
    await rig.world.sleep(1000);
    // A node that has just told its peers how far its store is synced waits a moment before it does so again.
    await rig.publish(1);
    return [leader, follower, behind] as const;
  }

  test("is damaged on one, which then elects nobody until the other is back", () =>
    Rig.run(async (rig) => {
      const [leader, follower, behind] = await leaveOneBehind(rig);
      await cutPowerAtAck(rig, []);
      damage(follower, rig.published, "journal");
      await rig.start(follower, behind);
      await rig.world.sleep(20_000);
      expect(rig.leader()).toBeUndefined();
      await rig.start(leader);
      await rig.whole();
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
      expect(await nextSequence(rig)).toBe(5);
    }));

  test("is taken back by one's disk, and is kept though the other is the slowest to speak", () =>
    Rig.run(async (rig) => {
      const [leader, follower] = await leaveOneBehind(rig);
      const [takeBack] = await cutPowerAtAck(rig, [follower]);
      takeBack!(SECTOR_BYTES, 2 * SECTOR_BYTES);
      await rig.start(...rig.hosts);
      const { mesh } = leader.server!.store!.cluster!;
      const send = mesh.send.bind(mesh);
      mesh.send = (to, topic, parts) => (topic === "raft" ? undefined : send(to, topic, parts));
      await rig.world.sleep(3000);
      mesh.send = send;
      await rig.whole();
      expect(follower.complaints).toEqual([]);
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
    }));

  test("is torn within a sector on both, and the stream goes on past its sequence", () =>
    Rig.run(async (rig) => {
      const [leader, follower] = await leaveOneBehind(rig);
      for (const takeBack of await cutPowerAtAck(rig, [leader, follower])) takeBack(100, SECTOR_BYTES);
      await rig.start(...rig.hosts);
      await rig.whole();
      expect(await nextSequence(rig)).toBeGreaterThan(rig.published--);
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
    }));
});

describe("a stream of two replicas", () => {
  async function wipeLeader(rig: Rig) {
    await rig.create({ num_replicas: 2 });
    await rig.publish(30);
    const leader = rig.leader()!;
    leader.kill();
    wipe(leader);
    await rig.start(leader);
    await rig.whole(2);
    expect(await rig.missingOn(leader)).toEqual([]);
    expect(await nextSequence(rig)).toBe(31);
  }

  test("carries on from its other copy when its leader is wiped", () => Rig.run(wipeLeader));

  test("does so in a cluster of two", () => {
    const rig = new Rig(new World(1), { clusterSize: 2 }, TUNING);
    const story = async () => {
      await rig.start(...rig.hosts.slice(0, 2));
      await rig.healthy();
      await wipeLeader(rig);
    };
    return runToEnd(rig.world, story(), 100_000);
  });

  function withholdEntries(leader: Host) {
    const { mesh } = leader.server!.store!.cluster!;
    const send = mesh.send.bind(mesh);
    mesh.send = (to, topic, parts) => (topic === "raft" ? undefined : send(to, topic, parts));
    return () => (mesh.send = send);
  }

  /** Later batches name the damaged one's entries, so the leader knows how far its log went. */
  async function loseUnsentEntries(rig: Rig, leader: Host) {
    for (const sequence of [4, 5, 6]) {
      void rig.request("S", payloadOf(sequence), leader);
      await rig.world.sleep(500);
    }
    leader.kill();
    damage(leader, 4, "journal");
    await rig.start(leader);
  }

  test("carries on when its leader loses entries that the other never got", () =>
    Rig.run(async (rig) => {
      await rig.create({ num_replicas: 2 });
      await rig.publish(3);
      const leader = rig.leader()!;
      withholdEntries(leader);
      await loseUnsentEntries(rig, leader);
      await rig.whole(2);
      expect(await rig.missingOn(leader)).toEqual([]);
      expect(await nextSequence(rig)).toBe(4);
    }));

  test("does so when only the leader's log has made a third replica a voter", () =>
    Rig.run(async (rig) => {
      await rig.create({ num_replicas: 2 });
      await rig.publish(3);
      const leader = rig.leader()!;
      const { changeMembership } = Object.getOwnPropertyDescriptors(Raft.prototype);
      let isPromoted = false;
      const spy = vi.spyOn(Raft.prototype, "changeMembership").mockImplementation(function (
        this: Raft,
        next,
      ) {
        const release = next.voters.length === 3 ? withholdEntries(leader) : undefined;
        const result = changeMembership.value!.call(this, next);
        isPromoted = this.membership.voters.length === 3;
        // The change is refused until the third replica has caught up.
        if (!isPromoted) release?.();
        return result;
      });
      void rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 3 });
      await rig.until("a third voter", () => isPromoted).finally(() => spy.mockRestore());
      await rig.world.sleep(100);
      await loseUnsentEntries(rig, leader);
      await rig.whole();
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
      expect(await nextSequence(rig)).toBe(4);
    }));

  describe("whose voters have both lost acknowledged entries", () => {
    const WAITING = /no leader of stream '.*S', though n., n. are up.*holdfast recover/;
    const faults = {
      "the same ones": (other: Host) => damage(other, 4, "journal"),
      "different ones": (other: Host) => damage(other, 5, "journal"),
      "one with its journal": (other: Host) => wipe(other, "journal"),
      "one with its disk": (other: Host) => wipe(other),
    };

    async function damageBoth(rig: Rig, fault: (other: Host) => unknown) {
      await rig.create({ num_replicas: 2 });
      await rig.publish(6);
      const [other] = (await rig.api("STREAM.INFO.S")).cluster.replicas;
      const hosts = [rig.leader()!, rig.host(other.name)] as const;
      for (const host of hosts) host.kill();
      damage(hosts[0], 4, "journal");
      fault(hosts[1]);
      return hosts;
    }

    const reportsOf = (host: Host) => host.complaints.filter((line) => WAITING.test(line));

    test.each(Object.entries(faults))("%s, says once why it waits, and can be recovered", (_, fault) =>
      Rig.run(async (rig) => {
        const [survivor, other] = await damageBoth(rig, fault);
        await rig.start(survivor, other);
        await rig.world.sleep(120_000);
        expect(rig.leader()).toBeUndefined();
        expect(reportsOf(survivor)).toHaveLength(1);

        for (const host of rig.hosts) host.kill();
        await rig.recover(survivor);
        await rig.start(survivor);
        expect(await rig.missingOn(survivor)).toEqual([4, 5, 6]);
        expect(await nextSequence(rig)).toBeGreaterThan(6);
      }),
    );

    test("can be deleted instead", () =>
      Rig.run(async (rig) => {
        await rig.start(...(await damageBoth(rig, faults["the same ones"])));
        await rig.until("a catalog leader", () => rig.catalogLeader() !== undefined);
        await rig.world.sleep(5000);
        expect(await rig.api("STREAM.DELETE.S")).toMatchObject({ success: true });
        await rig.healthy();
      }));

    test("advises nothing while a replica that may have them is down", () =>
      Rig.run(async (rig) => {
        const [damaged, whole] = await damageBoth(rig, () => {});
        await rig.start(damaged);
        await rig.world.sleep(120_000);
        await rig.start(whole);
        await rig.whole(2);
        expect(reportsOf(damaged)).toEqual([]);
        expect(await rig.missingOn(damaged)).toEqual([]);
      }));
  });

  test("waits for its volumes if both nodes start without them", () =>
    Rig.runOn([{}, {}, {}, {}, {}], async (rig) => {
      await rig.create({ num_replicas: 2 });
      await rig.publish(2);
      const [other] = (await rig.api("STREAM.INFO.S")).cluster.replicas;
      const hosts = [rig.leader()!, rig.host(other.name)];
      for (const host of hosts) host.kill();
      for (const host of hosts) wipe(host);
      await rig.start(...hosts);
      await rig.world.sleep(20_000);
      expect(rig.leader()).toBeUndefined();
    }));
});

describe("a sole voter in the middle of a move", () => {
  /** The move to n2 stays unfinished: n2 is sent every entry, and is never made a voter. */
  async function beginMove(rig: Rig, onCopy: () => unknown = () => {}) {
    const [voter, learner] = rig.hosts as [Host, Host];
    await rig.create({ num_replicas: 1, placement: { tags: ["n1"] } });
    await rig.publish(2);
    const { changeMembership } = Object.getOwnPropertyDescriptors(Raft.prototype);
    const stall = vi.spyOn(Raft.prototype, "changeMembership").mockImplementation(function (
      this: Raft,
      next,
    ) {
      return next.voters.length > 1 ? "not-caught-up" : changeMembership.value!.call(this, next);
    });
    await rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 1, placement: { tags: ["n2"] } });
    await rig.world.sleep(3000);
    await onCopy();
    await rig.publish(3);
    await rig.world.sleep(100);
    voter.kill();
    stall.mockRestore();
    return [voter, learner] as const;
  }

  async function expectMoved(rig: Rig, learner: Host) {
    await rig.until("the move's end", () => rig.leader() === learner);
    await rig.whole(1);
    expect(await rig.missingOn(learner)).toEqual([]);
    expect(await nextSequence(rig)).toBeGreaterThan(6);
  }

  test("is rolled back, and the stream goes on from the learner", () =>
    Rig.runOn(NODES, async (rig) => {
      let copy!: StoreCopy;
      const [voter, learner] = await beginMove(rig, () => (copy = new StoreCopy(rig.host("n1"))));
      copy.restore();
      await rig.start(voter);
      await expectMoved(rig, learner);
    }));

  test.each([
    ["the learner's log has an earlier term", false],
    ["the learner's log is longer, in the same term", true],
  ])("is rolled back and leads unexposed, and one history survives when %s", (_, isSameTerm) =>
    Rig.runOn(NODES, async (rig) => {
      const [voter, learner, ignorant] = rig.hosts as [Host, Host, Host];
      let copy!: StoreCopy;
      await beginMove(rig, async () => {
        await rig.world.sleep(60_000);
        await ignorant.stop();
        await rig.world.sleep(60_000);
        copy = new StoreCopy(voter);
        if (!isSameTerm) return;
        voter.kill();
        await rig.start(voter);
        await rig.until("a leader", () => rig.leader() === voter);
        await rig.publish(20);
      });
      await learner.stop();
      copy.restore();
      await rig.start(voter, ignorant);
      await rig.until("a leader", () => rig.leader() === voter);
      expect(await rig.request("S", "forked", voter)).toMatchObject({ seq: 3 });

      await rig.start(learner);
      await rig.until("the move's end", () => rig.leader() === learner);
      await rig.whole(1);
      const { data } = (await rig.api("STREAM.MSG.GET.S", { seq: 3 })).message;
      expect(atob(data)).toBe(isSameTerm ? payloadOf(3) : "forked");
      expect((await rig.api("STREAM.INFO.S")).state.messages).toBe(isSameTerm ? rig.published : 3);
      expect(await nextSequence(rig)).toBeGreaterThan(rig.published);
    }),
  );

  test.each([
    ["is wiped", (voter: Host) => wipe(voter)],
    ["loses a batch", (voter: Host) => damage(voter, 4, "journal")],
  ])("%s, and the stream goes on from the learner", (_, spoil) =>
    Rig.runOn(NODES, async (rig) => {
      const [voter, learner] = await beginMove(rig);
      spoil(voter);
      await rig.start(voter);
      await expectMoved(rig, learner);
    }),
  );
});
