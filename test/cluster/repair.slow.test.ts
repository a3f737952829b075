import { describe, expect, test } from "vitest";
import { READ } from "../../src/replica/checkpoint-source.js";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { DISK_FULL } from "../../src/streams/machine/refusals.js";
import { type Host, STORE_FOLDER } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";
import { Rig, TUNING, damage, filesOf, payloadOf, storeOf, wipe } from "./repair-fixture.js";

const MANIFESTS = [`${STORE_FOLDER}/manifest.1`, `${STORE_FOLDER}/manifest.2`];

const reads = (rig: Rig) => rig.calls.filter(({ method }) => method === READ);
const fetchedBytes = (rig: Rig) => reads(rig).reduce((sum, { answerBytes }) => sum + answerBytes, 0);
const complaintsOf = (host: Host) => host.complaints.join("\n");
const nameOf = (host: Host) => host.machine.name;

/** Ten segments' worth on every replica. */
async function fill(rig: Rig, settings = {}) {
  await rig.create(settings);
  await rig.publish(200);
  await rig.world.sleep(2000);
  return rig.cast();
}

/** Long enough for the scrub that follows a start, and for the repair that it begins. */
async function startAndScrub(rig: Rig, ...hosts: Host[]) {
  await rig.start(...hosts);
  await rig.world.sleep(5000);
}

describe("catching up", () => {
  test("a follower that was briefly away is sent entries, and fetches nothing", () =>
    Rig.run(
      async (rig) => {
        const [, away] = await fill(rig);
        await away.stop();
        await rig.publish(40);
        await rig.start(away);
        await rig.whole();
        expect(reads(rig)).toEqual([]);
        expect(await rig.missingOn(away)).toEqual([]);
      },
      {},
      { ...TUNING, logTailBytes: 2 ** 20 },
    ));

  test("a follower that is far behind fetches only the segments that it lacks", () =>
    Rig.run(async (rig) => {
      const [, away] = await fill(rig);
      await away.stop();
      const held = filesOf(away, "streams");
      await rig.publish(40);
      await rig.start(away);
      await rig.whole();
      expect(filesOf(away, "streams")).toEqual(expect.arrayContaining(held));
      expect(fetchedBytes(rig)).toBeGreaterThan(40_000);
      expect(fetchedBytes(rig)).toBeLessThan(80_000);
      expect(await rig.missingOn(away)).toEqual([]);
    }));

  test("a wiped node fetches its replicas, and then makes a majority", () =>
    Rig.run(async (rig) => {
      const [leader, wiped] = await fill(rig);
      wiped.kill();
      wipe(wiped);
      await rig.start(wiped);
      await rig.whole();
      leader.kill();
      await rig.publish(5);
      expect(await rig.missingOn(wiped)).toEqual([]);
    }));

  test("a stream whose only replica is wiped reports the loss and uses no sequence again", () =>
    Rig.run(async (rig) => {
      await rig.create({ num_replicas: 1 });
      await rig.publish(5);
      const wiped = rig.leader()!;
      wiped.kill();
      wipe(wiped);
      await rig.start(wiped);
      await rig.until("a leader", () => rig.leader() !== undefined);
      expect((await rig.api("STREAM.INFO.S")).state.lost.msgs.slice(0, 5)).toEqual([1, 2, 3, 4, 5]);
      expect((await rig.request("S", "next", wiped)).seq).toBeGreaterThan(5);
    }));

  test("no more than max_outstanding_catchup is asked for at once", () =>
    Rig.run(
      async (rig) => {
        const names = Array.from({ length: 12 }, (_, index) => `T${index}`);
        for (const name of names) {
          await rig.create({}, name);
          for (let count = 0; count < 15; count++) await rig.request(name, payloadOf(count));
        }
        const wiped = rig.hosts[2]!;
        await wiped.stop();
        wipe(wiped);
        await rig.start(wiped);
        const { mesh } = storeOf(wiped).cluster!;
        const call = mesh.call.bind(mesh);
        let [waiting, waitingMax] = [0, 0];
        mesh.call = async (to, method, ...rest) => {
          if (method !== READ) return call(to, method, ...rest);
          waitingMax = Math.max(waitingMax, ++waiting);
          await rig.world.sleep(200);
          return call(to, method, ...rest).finally(() => waiting--);
        };
        await rig.healthy();
        const chunkBytesMax = Math.max(...reads(rig).map(({ answerBytes }) => answerBytes));
        expect(fetchedBytes(rig)).toBeGreaterThan(12 * 15_000);
        expect(waitingMax).toBeGreaterThan(1);
        expect(waitingMax * chunkBytesMax).toBeLessThanOrEqual(40_000);
      },
      { catchUpBytesMax: 40_000 },
    ));
});

describe("repair", () => {
  test("a damaged manifest is restored from the other", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      for (const path of MANIFESTS) {
        await victim.stop();
        victim.machine.disk.truncate(path, 20);
        await rig.start(victim);
        await rig.whole();
      }
      expect(reads(rig)).toEqual([]);
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a replica that lost known journal entries still votes, and is sent them again", () =>
    Rig.run(async (rig) => {
      const [leader, victim, other] = await fill(rig);
      await rig.publish(5);
      await rig.world.sleep(500);
      for (const host of [leader, victim]) host.kill();
      damage(victim, 203, "journal");
      await rig.start(victim);
      expect(complaintsOf(victim)).toContain("The journal is damaged");
      await rig.until("a leader", () => rig.leader() !== undefined);
      expect(rig.leader()).toBe(other);
      await rig.publish(5);
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a replica that lost its journal does not vote until the others have caught it up", () =>
    Rig.run(async (rig) => {
      const [leader, victim, stale] = await fill(rig);
      stale.kill();
      await rig.publish(5);
      for (const host of [leader, victim]) host.kill();
      wipe(victim, "journal");
      await rig.start(victim, stale);
      await rig.world.sleep(10_000);
      expect(rig.leader()).toBeUndefined();
      expect(storeOf(victim).unhealthy()).toContain("is being repaired");
      await rig.start(leader);
      await rig.whole();
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a missing segment is fetched, and those after it are kept", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      await victim.stop();
      victim.machine.disk.delete(damage(victim, 30)[0]!);
      await rig.start(victim);
      await rig.whole();
      expect(fetchedBytes(rig)).toBeLessThan(3 * TUNING.segmentBytes);
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a damaged file of ids is fetched, and a repeat is still known", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      await rig.request("S", payloadOf(++rig.published), undefined, "once");
      await rig.whole();
      // A replica that has saved an entry may have yet to hear that it is committed.
      await rig.world.sleep(1000);
      await victim.stop();
      victim.machine.disk.flipBit(
        filesOf(victim, "streams").find((path) => path.endsWith(".ids"))!,
        34,
      );
      await rig.start(victim);
      await rig.whole();
      expect(complaintsOf(victim)).toContain(".ids");
      expect(await rig.missingOn(victim)).toEqual([]);
      expect(await rig.request("S", "", victim, "once")).toMatchObject({ seq: 201, duplicate: true });
    }));

  test("a node that lost both manifests sets its files aside and joins afresh", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      await victim.stop();
      const held = filesOf(victim, "streams").length;
      for (const path of MANIFESTS) victim.machine.disk.delete(path);
      await rig.start(victim);
      await rig.whole();
      expect(filesOf(victim, "damaged").length).toBeGreaterThan(held);
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("the scrub finds all the damage that nothing reads", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      await victim.stop();
      const paths = [30, 100, 170].flatMap((sequence) => damage(victim, sequence));
      await startAndScrub(rig, victim);
      for (const path of paths) {
        expect(complaintsOf(victim)).toContain(path);
        expect(filesOf(victim, "streams")).not.toContain(path);
      }
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a damaged source spreads nothing, and repairs itself in turn", () =>
    Rig.run(async (rig) => {
      const [source, wiped] = await fill(rig);
      const [path] = damage(source, 30);
      wiped.kill();
      wipe(wiped);
      await startAndScrub(rig, wiped);
      await rig.whole();
      expect(complaintsOf(source)).toContain(path);
      expect(complaintsOf(wiped)).not.toContain("damage");
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
    }));

  test("replicas that are all damaged, in different places, repair one another", () =>
    Rig.run(async (rig) => {
      const hosts = await fill(rig);
      for (const host of hosts.toReversed()) {
        await host.stop();
        if (rig.running.length === 2) await rig.publish(30);
      }
      const places = [[20, 170], [70], [120]];
      for (const [at, host] of hosts.entries())
        for (const sequence of places[at]!) host.machine.disk.delete(damage(host, sequence)[0]!);
      await startAndScrub(rig, ...hosts);
      await rig.whole();
      for (const host of hosts) expect(await rig.missingOn(host)).toEqual([]);
    }));

  test("a replica is patched from one that is behind it", () =>
    Rig.run(async (rig) => {
      const [leader, victim, behind] = await fill(rig);
      await behind.stop();
      await rig.publish(30);
      await rig.world.sleep(500);
      await victim.stop();
      leader.kill();
      victim.machine.disk.delete(damage(victim, 30)[0]!);
      await rig.start(victim, behind);
      await rig.publish(5);
      for (const host of [victim, behind]) expect(await rig.missingOn(host)).toEqual([]);
    }));

  test.each(["segment", "ids"])("an only replica with a damaged %s file can be given more", (kind) =>
    Rig.run(async (rig) => {
      const [only] = await fill(rig, { num_replicas: 1 });
      await rig.request("S", payloadOf(++rig.published), undefined, "once");
      await only.stop();
      await startAndScrub(rig, only);
      if (kind === "segment") damage(only, 30);
      else
        only.machine.disk.flipBit(
          filesOf(only, "streams").find((path) => path.endsWith(".ids"))!,
          34,
        );
      await rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 3 });
      await rig.whole();
      await rig.publish(5);
      const lost = await rig.missingOn(only);
      expect(lost.includes(30)).toBe(kind === "segment");
      expect(lost.length).toBeLessThan(4);
      expect((await rig.api("STREAM.INFO.S")).state.lost?.msgs ?? []).toEqual(lost);
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual(lost);
    }),
  );
});

describe("disks", () => {
  test("publishes are refused before the followers' disks fill, so a purge can still be stored", () =>
    Rig.run(async (rig) => {
      const [leader, ...followers] = await fill(rig);
      for (const { machine } of followers) machine.disk.capacityBytes = machine.disk.usedBytes + 1_000_000;
      await rig.world.sleep(2000);
      let answer = await rig.request("S", payloadOf(0), leader);
      while (answer?.seq > 0) answer = await rig.request("S", payloadOf(0), leader);
      expect(answer).toMatchObject({ error: { err_code: DISK_FULL.code } });
      expect(await rig.api("STREAM.PURGE.S")).toMatchObject({ success: true });
      await rig.until("a publish stored", async () => (await rig.request("S", "", leader))?.seq > 0);
    }));

  test("a full follower that missed a purge fetches it, and so has room again", () =>
    Rig.run(async (rig) => {
      const [leader, full] = await fill(rig);
      const { disk } = full.machine;
      const isFull = () => storeOf(full).cluster!.mesh.profile.full;
      await rig.publish(600);
      await rig.world.sleep(TUNING.checkpointDelayMs + 2000);
      disk.capacityBytes = disk.usedBytes + TUNING.marginBytes / 2;
      while (!isFull()) await rig.publish(1);
      rig.world.network.block(nameOf(leader), nameOf(full));
      await rig.world.sleep(5000);
      await rig.request("$JS.API.STREAM.PURGE.S", "", leader);
      await rig.publish(1);
      expect(isFull()).toBe(true);
      rig.world.network.heal();
      await rig.whole();
      await rig.until("room", () => !isFull());
    }));

  test("a node whose journal is damaged and whose disk is full says so, and starts once it has room", () =>
    Rig.run(async (rig) => {
      const [, victim] = await fill(rig);
      await rig.publish(5);
      await rig.world.sleep(500);
      victim.kill();
      damage(victim, 203, "journal");
      const { disk } = victim.machine;
      disk.delete(`${STORE_FOLDER}/ballast`);
      disk.capacityBytes = disk.usedBytes;
      const starting = rig.start(victim);
      await rig.world.sleep(5000);
      expect(rig.running).not.toContain(victim);
      expect(victim.complaints).toContainEqual(expect.stringContaining("is full"));
      disk.capacityBytes = 2 ** 40;
      await starting;
      await rig.whole();
      expect(await rig.missingOn(victim)).toEqual([]);
    }));

  test("a leader whose disk stalls loses its streams to the others, and comes back", () =>
    Rig.run(async (rig) => {
      const [stalled] = await fill(rig);
      stalled.machine.disk.stall(20_000);
      void rig.request("S", payloadOf(++rig.published), stalled);
      await rig.world.sleep(9000);
      expect(storeOf(stalled).unhealthy()).toBe("the journal cannot be written");
      expect(rig.leader()).not.toBe(stalled);
      await rig.publish(5);
      await rig.whole();
      expect(await rig.missingOn(stalled)).toEqual([]);
    }));
});

describe("removing a server", () => {
  test("is refused while it is down and a stream cannot move without it", () =>
    Rig.run(async (rig) => {
      const [only] = await fill(rig, { num_replicas: 1 });
      await only.stop();
      await rig.until("a catalog leader", () => rig.catalogLeader() !== undefined);
      const remove = () => rig.api("SERVER.REMOVE", { peer: nameOf(only) });
      expect((await remove()).error.description).toContain("'$G > S' cannot move");
      await rig.start(only);
      await rig.healthy();
      expect(await remove()).toMatchObject({ success: true });
      await rig.until("the stream move", () => (rig.leader() ?? only) !== only);
      expect(await rig.missingOn(rig.leader()!)).toEqual([]);
    }));

  test("starts its unreplicated memory streams elsewhere if it is down", () =>
    Rig.run(async (rig) => {
      const [only] = await fill(rig, { num_replicas: 1, storage: "memory" });
      await only.stop();
      await rig.api("SERVER.REMOVE", { peer: nameOf(only) });
      await rig.until("a leader", () => rig.leader() !== undefined);
      expect(await rig.request("S", "", rig.leader())).toMatchObject({ seq: 1 });
    }));
});

describe("a memory stream made with one replica", () => {
  const settings = { name: "S", num_replicas: 1, storage: "memory" };

  test("keeps its messages, ids and consumers when it is given more", () =>
    Rig.run(async (rig) => {
      const [first, second] = await fill(rig, settings);
      await rig.request("S", payloadOf(++rig.published), first, "once");
      await rig.api("STREAM.MSG.DELETE.S", { seq: 7 });
      const config = { durable_name: "C", ack_policy: "explicit" };
      await rig.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
      const updated = await rig.api("STREAM.UPDATE.S", { ...settings, num_replicas: 3 });
      expect(updated).toMatchObject({ config: { num_replicas: 3 }, state: { messages: 200 } });
      await rig.publish(5);
      await rig.whole();
      first.kill();
      expect(await rig.missingOn(second)).toEqual([7]);
      expect(await rig.request("S", "", second, "once")).toMatchObject({ seq: 201, duplicate: true });
      expect(await rig.api("CONSUMER.INFO.S.C")).toMatchObject({ num_pending: 205 });
      await rig.start(first);
      expect(await rig.missingOn(first)).toEqual([7]);
    }));

  test("moves off a server that is removed while it is up", () =>
    Rig.run(async (rig) => {
      const [only] = await fill(rig, settings);
      await rig.api("SERVER.REMOVE", { peer: nameOf(only) });
      await rig.until("the stream move", () => (rig.leader() ?? only) !== only);
      expect(await rig.missingOn(rig.leader()!)).toEqual([]);
    }));
});

describe("after a recovery", () => {
  async function recoverOne(rig: Rig, survivor: Host) {
    for (const host of rig.running) host.kill();
    await rig.recover(survivor);
    await rig.start(survivor);
    await rig.healthy();
  }

  test("a node with its old store is refused, and joins once that is emptied", () =>
    Rig.run(async (rig) => {
      const [survivor, ...others] = await fill(rig);
      await recoverOne(rig, survivor);
      await startAndScrub(rig, ...others);
      expect(storeOf(survivor).cluster!.members()).toEqual([nameOf(survivor)]);
      expect(storeOf(survivor).cluster!.mesh.peers.size).toBe(0);
      for (const host of others) {
        host.kill();
        wipe(host);
      }
      await rig.start(...others);
      await rig.whole();
      for (const host of others) expect(await rig.missingOn(host)).toEqual([]);
    }));

  test("no sequence is used again by a survivor that had only fetched a checkpoint", () =>
    Rig.run(async (rig) => {
      const [, survivor] = await fill(rig);
      survivor.kill();
      wipe(survivor);
      await rig.start(survivor);
      await rig.whole();
      await survivor.stop();
      await rig.publish(10);
      await recoverOne(rig, survivor);
      expect((await rig.request("S", "")).seq).toBeGreaterThan(rig.published);
    }));
});

test("a cluster's first node does not take itself for the only member after losing its journal", () => {
  const rig = new Rig(new World(1), {}, { ...TUNING, logTailBytes: 2 ** 20 }, [{ clusterSize: 1 }]);
  const [first, second] = rig.hosts as [Host, Host];
  const story = async () => {
    for (const host of [first, second]) {
      await rig.start(host);
      await rig.healthy();
    }
    for (const host of rig.running) host.kill();
    wipe(first, "journal");
    wipe(second);
    await startAndScrub(rig, first, second);
    expect(rig.catalogLeader()?.machine.name).toBeUndefined();
    expect(storeOf(first).unhealthy()).toContain("the catalog is being repaired");
  };
  return runToEnd(rig.world, story(), 100_000);
});

test(
  "500 idle streams send nothing and write nothing",
  () =>
    Rig.run(async (rig) => {
      for (let count = 0; count < 500; count++) await rig.create({}, `T${count}`);
      await rig.world.sleep(TUNING.checkpointDelayMs + 5000);
      const costs = () => [
        rig.framesSent,
        rig.calls.length,
        ...rig.hosts.map(({ machine }) => machine.disk.counts.writes),
      ];
      const before = costs();
      await rig.world.sleep(10_000);
      expect(costs()).toEqual(before);
      expect(
        rig.hosts.flatMap((host) => [...host.server!.directory!.streams(GLOBAL_ACCOUNT_NAME)]),
      ).toHaveLength(500);
      for (const { machine } of rig.hosts) expect(machine.liveTimers).toBeLessThan(20);
    }),
  180_000,
);
