// What a cluster's disks are made to do, and what is left on them.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { TaskScope } from "../../src/platform/task-scope.js";
import { Slot } from "../../src/replica/slot.js";
import { filesOf, payloadOf, Rig, storeOf, TUNING } from "../cluster/repair-fixture.js";
import { NatsClient } from "../sim/client/nats-client.js";
import { filesHolding } from "../sim/remains.js";
import { KIB, MIB, range } from "./bench.js";

const holders = (hosts, text) => hosts.flatMap(({ machine }) => filesHolding(machine.disk, text));
const complaintsOf = (rig) => rig.hosts.flatMap(({ complaints }) => complaints).join("\n");

/** Counts the bytes that the node writes from here on. */
function meter({ machine }) {
  const written = { bytes: 0 };
  machine.disk.onOperation = (operation) =>
    (written.bytes += Number(/^write\w* \d+\+(\d+)/.exec(operation)?.[1] ?? 0));
  return written;
}

function connect(rig, host) {
  return NatsClient.connect(rig.world.machine("other client").boot().network, host.address, "inbox.other");
}

async function checkpointed(rig, count, settings = {}) {
  await rig.create(settings);
  await rig.publish(count);
  await rig.world.sleep(8000);
}

describe("a file that cannot be read", () => {
  const spoil = (host, paths) =>
    (host.machine.disk.readFault = (inquiry, path) =>
      inquiry === "read" && paths.includes(path) ? "EIO" : undefined);

  test("is fetched from another replica, and the leader's consumer skips nothing", () =>
    Rig.run(async (rig) => {
      await checkpointed(rig, 60);
      const [leader, other] = rig.cast();
      const bad = filesHolding(leader.machine.disk, "message 30 ").filter((path) =>
        path.endsWith(".segment"),
      );
      spoil(leader, bad);
      const seen = [];
      const client = await connect(rig, other);
      client.subscribe("push", ({ payload }) => seen.push(payload.toString()));
      const config = { durable_name: "C", ack_policy: "none", deliver_subject: "push" };
      await rig.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
      await rig.until("every delivery", () => seen.length >= 60);
      expect(seen).toEqual(range(1, 60).map(payloadOf));
      await rig.whole();
      expect(filesOf(leader, "streams")).not.toContain(bad[0]);
      expect(await rig.missingOn(leader)).toEqual([]);
    }));

  test.each([".segment", ".ids"])("is fetched by a node that starts with such a %s file", (suffix) =>
    Rig.run(async (rig) => {
      await rig.create();
      await rig.request("S", payloadOf(++rig.published), undefined, "first");
      await rig.publish(60);
      const [, follower] = rig.cast();
      await rig.whole();
      await follower.stop();
      spoil(
        follower,
        filesOf(follower, "streams").filter((path) => path.endsWith(suffix)),
      );
      await rig.start(follower);
      await rig.whole();
      expect(await rig.missingOn(follower)).toEqual([]);
      expect(await rig.request("S", "again", follower, "first")).toMatchObject({ duplicate: true });
    }),
  );

  test.each(["run", "start"])("on every replica at once, as they %s, costs nothing once it passes", (when) =>
    Rig.run(async (rig) => {
      await checkpointed(rig, 60);
      if (when === "start") await Promise.all(rig.hosts.map((host) => host.stop()));
      for (const host of rig.hosts) spoil(host, filesOf(host, "streams"));
      if (when === "start") await rig.start(...rig.hosts);
      for (let count = 0; count < 20; count++) {
        expect((await rig.api("STREAM.MSG.GET.S", { seq: 1 }))?.error.code ?? 503).toBe(503);
        await rig.world.sleep(2000);
      }
      expect(rig.hosts.filter((host) => storeOf(host).unhealthy() === undefined)).toEqual([]);
      for (const { machine } of rig.hosts) machine.disk.readFault = undefined;
      await rig.whole();
      for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual([]);
      expect(rig.hosts.flatMap((host) => filesOf(host, "damaged"))).toEqual([]);
    }),
  );

  test("is not fetched over and over by a node that can read back nothing", () =>
    Rig.run(async (rig) => {
      await checkpointed(rig, 60);
      const [, follower] = rig.cast();
      await follower.stop();
      follower.machine.disk.readFault = (inquiry, path) =>
        inquiry === "read" && path.endsWith(".segment") ? "EIO" : undefined;
      await rig.start(follower);
      await rig.world.sleep(120_000);
      const written = meter(follower);
      await rig.world.sleep(120_000);
      expect(written.bytes).toBeLessThan(100 * KIB);
      follower.machine.disk.readFault = undefined;
      await rig.whole();
      expect(await rig.missingOn(follower)).toEqual([]);
    }));

  test("for a moment, under the scrub, is left alone", () =>
    Rig.run(async (rig) => {
      await checkpointed(rig, 60);
      const [, follower] = rig.cast();
      await follower.stop();
      const files = filesOf(follower, "streams");
      await rig.start(follower);
      spoil(follower, files);
      await rig.world.sleep(3000);
      expect(follower.machine.disk.counts.failedReads).toBeGreaterThan(0);
      follower.machine.disk.readFault = undefined;
      await rig.world.sleep(10_000);
      expect(filesOf(follower, "streams")).toEqual(files);
      expect(complaintsOf(rig)).not.toMatch(/damage/);
    }));
});

test("the scrub restores a copy of the superblock and of a checkpoint file that nothing reads", () => {
  // Hours of heartbeats would take long to simulate.
  const { sleep } = Object.getOwnPropertyDescriptors(TaskScope.prototype);
  const spy = vi.spyOn(TaskScope.prototype, "sleep").mockImplementation(function (this: TaskScope, delayMs) {
    return sleep.value!.call(this, Math.min(delayMs, 20_000));
  });
  onTestFinished(() => spy.mockRestore());
  return Rig.run(async (rig) => {
    await checkpointed(rig, 5);
    const [, follower] = rig.cast();
    const paths = ["/data/manifest.1", filesOf(follower, "checkpoints")[0]!];
    for (const path of paths) follower.machine.disk.flipBit(path, 9);
    await rig.world.sleep(20_000);
    expect(follower.complaints).toEqual(paths.map((path) => expect.stringContaining(path)));
    follower.powerCut();
    await rig.start(follower);
    expect(follower.complaints).toEqual([]);
  });
});

describe("entries that wait for a quorum", () => {
  /** Leaves a megabyte uncommitted on a node. Gives the node, and a stream that it has to itself. */
  async function strand(rig) {
    await rig.create();
    for (const at of range(1, 3)) await rig.create({ num_replicas: 1 }, `T${at}`);
    const [leader, ...others] = rig.cast();
    const own = [...leader.server!.directory!.streams("$G").keys()].find((name) => name !== "S");
    const client = await connect(rig, leader);
    rig.world.network.windowBytes = 4 * MIB;
    rig.world.network.splitChance = 0;
    for (const { machine } of others) machine.disk.stall(200_000);
    for (let count = 0; count < 20; count++) client.publish({ subject: "S", payload: "x".repeat(50 * KIB) });
    await rig.world.sleep(10_000);
    expect(holders([leader], "x".repeat(400))).not.toEqual([]);
    return { leader, own };
  }

  test("are not written again for each publish to another stream", () =>
    Rig.run(async (rig) => {
      const { leader, own } = await strand(rig);
      const written = meter(leader);
      for (const pauseMs of [100, 100, 100, 2000, 2000, 8000, 8000, 8000]) {
        expect(await rig.request(own, "x", leader)).toMatchObject({ stream: own });
        await rig.world.sleep(pauseMs);
      }
      expect(written.bytes).toBeLessThan(200 * KIB);

      // The journal is still freed, once that gives back more than it writes.
      for (let count = 0; count < 120; count++) await rig.request(own, "y".repeat(50 * KIB), leader);
      const sizes = filesOf(leader, "journal").map((path) => leader.machine.disk.inode(path).size);
      expect(sizes.reduce((sum, size) => sum + size)).toBeLessThan(5 * MIB);
    }));

  test("are not written again on a full disk, where they would leave no room for a purge", () =>
    Rig.run(async (rig) => {
      const { leader, own } = await strand(rig);
      await rig.request(own, "y", leader);
      leader.machine.disk.capacityBytes = leader.machine.disk.usedBytes + 400 * KIB;
      await rig.world.sleep(2000);
      await rig.request(own, "y", leader);
      // An erasure frees the journal whatever that costs.
      await rig.request(`$JS.API.STREAM.MSG.DELETE.${own}`, '{"seq":1}', leader);
      await rig.world.sleep(10_000);
      expect(await rig.request(`$JS.API.STREAM.PURGE.${own}`, "", leader)).toMatchObject({ success: true });
    }));
});

describe("a memory stream leaves nothing on any disk", () => {
  const MEMORY = {
    storage: "memory",
    subjects: ["S", "S.*"],
    allow_rollup_hdrs: true,
    max_msgs_per_subject: 100,
  };
  const SWEPT_MS = 5000;

  /** The secrets are in segments, ids files and journals, among messages that stay. */
  async function withSecrets(rig) {
    await rig.create(MEMORY);
    for (const at of range(1, 3)) {
      await rig.request("S.key", `secret ${at}`, undefined, `secret id ${at}`);
      for (let count = 0; count < 25; count++) await rig.request("S", payloadOf(0));
      if (at < 3) await rig.world.sleep(6000);
    }
    await rig.whole();
    for (const host of rig.hosts)
      expect(new Set(holders([host], "secret").map((path) => path.split(".")[1]))).toEqual(
        new Set(["ids", "journal", "segment"]),
      );
  }

  const removals = {
    delete: (rig) => rig.api("STREAM.DELETE.S"),
    purge: (rig) => rig.api("STREAM.PURGE.S"),
    "purge by subject": (rig) => rig.api("STREAM.PURGE.S", { filter: "S.key" }),
    async "delete of each message"(rig) {
      for (const seq of [1, 27, 53]) await rig.api("STREAM.MSG.DELETE.S", { seq, no_erase: true });
    },
    async "bucket's purge of a key"(rig) {
      const headerBlock = Buffer.from("NATS/1.0\r\nKV-Operation: PURGE\r\nNats-Rollup: sub\r\n\r\n");
      await (await connect(rig, rig.running[0])).request({ subject: "S.key", headerBlock, payload: "" });
    },
  };

  test.each(Object.keys(removals))("after a %s, there or on a node that was away", (removal) =>
    Rig.run(async (rig) => {
      await withSecrets(rig);
      const [, , away] = rig.cast();
      away.powerCut();
      await rig.world.sleep(5000);
      await removals[removal](rig);
      await rig.world.sleep(SWEPT_MS);
      expect(holders(rig.running, "secret")).toEqual([]);
      await rig.start(away);
      await rig.healthy();
      await rig.world.sleep(SWEPT_MS);
      for (const host of rig.hosts) host.powerCut();
      expect(holders(rig.hosts, "secret")).toEqual([]);
    }),
  );

  test.each(["delete", "purge by subject"])("when every node stops just after a %s", (removal) =>
    Rig.run(async (rig) => {
      await withSecrets(rig);
      await rig.request("S.key", "the last secret");
      await removals[removal](rig);
      await rig.world.sleep(100);
      rig.hosts[1].powerCut();
      rig.hosts[2].kill();
      await rig.hosts[0].stop();
      expect(holders(rig.hosts, "secret")).not.toEqual([]);
      await rig.start(...rig.hosts);
      await rig.healthy();
      await rig.world.sleep(SWEPT_MS);
      expect(holders(rig.hosts, "secret")).toEqual([]);
      if (removal === "delete") return;
      expect((await rig.api("STREAM.INFO.S")).state.messages).toBe(75);
      expect(await rig.request("S.key", "", undefined, "secret id 1")).toMatchObject({ duplicate: true });
    }),
  );

  test("that its replica has moved off", () =>
    Rig.run(async (rig) => {
      await withSecrets(rig);
      await rig.request("S.key", "the last secret");
      await rig.api("STREAM.UPDATE.S", { name: "S", ...MEMORY, num_replicas: 1 });
      await rig.whole(1);
      await rig.world.sleep(SWEPT_MS);
      expect(holders(rig.cast().slice(1), "secret")).toEqual([]);
    }));

  test("and a flood of purges rewrites it no faster than a set pace", () =>
    Rig.run(
      async (rig) => {
        rig.world.network.windowBytes = 4 * MIB;
        rig.world.network.splitChance = 0;
        await rig.create(MEMORY);
        for (const at of range(1, 200)) await rig.request(`S.${at}`, `<${at}>`.padEnd(100 * KIB, "."));
        await rig.world.sleep(8000);
        const written = meter(rig.leader());
        for (const at of range(1, 40)) {
          expect(await rig.api("STREAM.PURGE.S", { filter: `S.${at}` })).toMatchObject({ purged: 1 });
          await rig.world.sleep(250);
        }
        await rig.world.sleep(10_000);
        expect(holders([rig.leader()], "<40>")).toEqual([]);
        // The stream is one segment of 20 MB, which a sweep every two seconds would write six times.
        expect(written.bytes).toBeLessThan(80 * MIB);
      },
      {},
      { ...TUNING, segmentBytes: 32 * MIB, journalFileBytes: MIB, checkpointJournalBytes: 32 * MIB },
    ));
});

describe.each(["leader", "followers", "three"])("with the disks of the %s full", (whose) => {
  test.each(["PURGE", "DELETE"])("a %s is answered only once publishes are taken again", (action) =>
    Rig.run(async (rig) => {
      await rig.create();
      await rig.create({}, "T");
      const [leader, ...followers] = rig.cast();
      for (const { machine } of { leader: [leader], followers, three: rig.hosts }[whose])
        machine.disk.capacityBytes = machine.disk.usedBytes + 2 * MIB;
      await rig.world.sleep(2000);
      const fill = async (name) => {
        let count = 0;
        while ((await rig.request(name, "x".repeat(8 * KIB))).error === undefined && count < 500) count++;
        return count;
      };
      while ((await fill("S")) > 0) await rig.world.sleep(3000);
      expect(await rig.api(`STREAM.${action}.S`)).toMatchObject({ success: true });
      expect(await fill(action === "PURGE" ? "S" : "T")).toBeGreaterThan(60);
    }),
  );
});

test("a replica that is replaced while files are fetched for it does not stop its node", () =>
  Rig.run(
    async (rig) => {
      await checkpointed(rig, 1);
      const [, follower] = rig.cast();
      await follower.stop();
      await rig.publish(100);
      const recover = vi.spyOn(Slot.prototype, "recover");
      onTestFinished(() => recover.mockRestore());
      const { disk } = follower.machine;
      const own = filesOf(follower, "streams");
      let [replacing, failuresLeft] = [undefined, 3];
      // The pauses between attempts outlast the replacement, which removes the file.
      disk.readFault = (inquiry, path) => {
        if (inquiry !== "open" || !path.endsWith(".segment") || own.includes(path)) return undefined;
        replacing ??= recover.mock.contexts.at(-1).startOver();
        return failuresLeft-- > 0 ? "EIO" : undefined;
      };
      await rig.start(follower);
      await rig.until("a fetch", () => replacing !== undefined);
      await rig.whole();
      expect([follower.machine.running, await rig.missingOn(follower)]).toEqual([true, []]);
    },
    {},
    { ...TUNING, unsyncedFilesMax: 0, transferPageBytes: 256, transferWindowBytes: 256 },
  ));
