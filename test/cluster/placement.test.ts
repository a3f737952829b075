import { describe, expect, test } from "vitest";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { Bench } from "../durability/bench.js";
import { Rig, storeOf } from "./repair-fixture.js";

const MIB = 2 ** 20;
const ZONED = { uniqueTag: "az:" };
const tagged = (...nodes: string[]) => nodes.map((tags) => ({ serverTags: tags.split(" ") }));
const limited = (...mebibytes: number[]) =>
  mebibytes.map((limit) => ({ fileBytesMax: limit * MIB, memoryBytesMax: limit * MIB }));

const put = (rig: Rig, verb: string, name: string, settings: object) =>
  rig.api(`STREAM.${verb}.${name}`, { name, ...settings });

/** Where a client finds the stream once every move has ended. */
async function nodesOf(rig: Rig, name = "S") {
  await rig.world.sleep(3000);
  const { leader, replicas = [] } = (await rig.api(`STREAM.INFO.${name}`)).cluster;
  const names: string[] = [leader, ...replicas.map((replica) => replica.name)];
  return names.sort().join(" ");
}

test("a member that is down is chosen before one that went down as it joined", () =>
  Rig.run(async (rig) => {
    await rig.create({}, "LOAD");
    const leader = rig.catalogLeader()!;
    const member = { name: "n4", storeId: "new", tags: [], format: 2, removed: false };
    await storeOf(leader).catalog.change((change) => change.putMember(member));
    rig.hosts.find((host) => host !== leader)!.kill();
    await rig.world.sleep(3000);
    await rig.create();
    expect(await nodesOf(rig)).toBe("n1 n2 n3");
  }));

describe("with unique_tag", () => {
  const FOUR = tagged("AZ:a", "az:a", "az:b", "az:c");
  const inEachZone = expect.stringMatching(/^n[12] n3 n4$/);
  const run = (story: (rig: Rig) => Promise<void>, nodes = FOUR) => Rig.runOn(nodes, story, ZONED);

  test("new streams, restored ones and MQTT's sessions have a replica in each zone", () =>
    run(async (rig) => {
      for (const name of ["A", "B", "C", "D"]) {
        await rig.create({}, name);
        expect(await nodesOf(rig, name)).toEqual(inEachZone);
      }
      const { directory, parts } = rig.catalogLeader()!.server!;
      const { groups } = parts.sessions!;
      const config = { ...directory.definitions(GLOBAL_ACCOUNT_NAME).get("A")!.config, name: "R" };
      const staged = await directory.stage(GLOBAL_ACCOUNT_NAME, () => config);
      expect(staged.replicas.toSorted().join(" ")).toEqual(inEachZone);
      groups.create(GLOBAL_ACCOUNT_NAME, 5);
      await rig.world.sleep(1000);
      const sessions = groups.definitionOf(groups.idOf(GLOBAL_ACCOUNT_NAME)!)!;
      expect(sessions.placement.replicas.toSorted().join(" ")).toEqual(inEachZone);
    }));

  test("too few zones is an error, unless the placement names a zone", () =>
    run(
      async (rig) => {
        const error = {
          err_code: 10005,
          description: "no suitable peers for placement, server tag not unique",
        };
        expect((await put(rig, "CREATE", "S", { num_replicas: 3 })).error).toMatchObject(error);
        await rig.create({ num_replicas: 2, placement: { tags: ["az:a"] } });
        expect(await nodesOf(rig)).toBe("n1 n2");
        await rig.create({ num_replicas: 2 }, "T");
        expect((await put(rig, "UPDATE", "T", { num_replicas: 3 })).error).toMatchObject(error);
      },
      tagged("az:a", "az:a", "az:b", "nowhere"),
    ));

  test("a stream that leaves its one zone, grows or shrinks ends up spread", () =>
    run(async (rig) => {
      await rig.create({ num_replicas: 2, placement: { tags: ["az:a"] } });
      await rig.publish(3);
      await put(rig, "UPDATE", "S", { num_replicas: 3 });
      expect(await nodesOf(rig)).toEqual(inEachZone);
      await put(rig, "UPDATE", "S", { num_replicas: 4, placement: { tags: ["!az:z"] } });
      expect(await nodesOf(rig)).toBe("n1 n2 n3 n4");
      await put(rig, "UPDATE", "S", { num_replicas: 3 });
      expect(await nodesOf(rig)).toEqual(inEachZone);
      expect(await rig.missingOn(rig.host("n4"))).toEqual([]);
    }));

  test("a removed replica or server is replaced only within its own zone", () =>
    run(async (rig) => {
      await rig.create();
      expect(await nodesOf(rig)).toBe("n1 n3 n4");
      expect((await rig.api("STREAM.PEER.REMOVE.S", { peer: "n3" })).error.err_code).toBe(10075);
      await rig.api("STREAM.PEER.REMOVE.S", { peer: "n1" });
      expect(await nodesOf(rig)).toBe("n2 n3 n4");
      await rig.api("SERVER.REMOVE", { peer: "n4" });
      expect(await nodesOf(rig)).toBe("n2 n3");
    }));

  test("a replica whose node joins another's zone moves out, and stays while it has nowhere to go", () =>
    run(async (rig) => {
      await rig.create();
      await rig.publish(3);
      await rig.restartWith("n4", { serverTags: ["az:b"] });
      expect(await nodesOf(rig)).toBe("n1 n3 n4");
      await rig.restartWith("n2", { serverTags: ["az:d"] });
      expect(await nodesOf(rig)).toMatch(/^n1 n2 n[34]$/);
      expect(await rig.missingOn(rig.host("n2"))).toEqual([]);
    }));

  test("a change of the catalog leader's own tags is acted on", () =>
    run(
      async (rig) => {
        await rig.create();
        await rig.api("META.LEADER.STEPDOWN", { placement: { preferred: "n1" } });
        expect([await nodesOf(rig), rig.catalogLeader()?.machine.name]).toEqual(["n1 n2 n3", "n1"]);
        storeOf(rig.host("n1")).cluster!.mesh.announce({ tags: ["az:n2"] });
        expect(await nodesOf(rig)).toContain("n4");
      },
      tagged("az:n1", "az:n2", "az:n3", "az:n4"),
    ));
});

test("excluded tags, the tag !jetstream and the cluster's name are honoured", () =>
  Rig.runOn(tagged("ssd", "hdd", "hdd !jetstream"), async (rig) => {
    const refusalOf = async (settings: object) => (await put(rig, "CREATE", "T", settings)).error.description;
    await rig.create({ num_replicas: 1, placement: { cluster: "rig", tags: ["!ssd"] } });
    expect(await nodesOf(rig)).toBe("n2");
    expect([
      await refusalOf({ num_replicas: 3 }),
      await refusalOf({ num_replicas: 2, placement: { tags: ["!ssd"] } }),
      await refusalOf({ placement: { tags: ["tape", "ssd"] } }),
      await refusalOf({ placement: { cluster: "other" } }),
    ]).toEqual([
      "no suitable peers for placement, exclude tag set",
      "no suitable peers for placement, exclude tag set, tags excluded ['ssd']",
      "no suitable peers for placement, exclude tag set, tags not matched ['tape']",
      "no suitable peers for placement",
    ]);
    expect((await put(rig, "UPDATE", "S", { placement: { cluster: "other" } })).error.err_code).toBe(10005);
    expect((await rig.api("SERVER.REMOVE", { peer: "n2" })).error.description).toContain(
      "has the only replica of stream '$G > S'",
    );
  }));

describe("max_bytes", () => {
  test.each([
    ["file", 10047],
    ["memory", 10028],
  ])("in %s storage is summed for each node, against that node's limit", (storage, code) =>
    Rig.runOn(limited(100, 300, 100), async (rig) => {
      const sized = (mebibytes: number, num_replicas = 1) => ({
        storage,
        max_bytes: mebibytes * MIB,
        num_replicas,
      });
      await rig.create(sized(80, 3));
      expect((await put(rig, "CREATE", "T", sized(80, 3))).error).toMatchObject({
        err_code: 10005,
        description: "no suitable peers for placement, insufficient storage",
      });
      await rig.create(sized(200), "T");
      expect(await nodesOf(rig, "T")).toBe("n2");
      expect((await put(rig, "UPDATE", "T", sized(221))).error.err_code).toBe(code);
      expect((await put(rig, "UPDATE", "T", sized(200, 2))).error.err_code).toBe(10005);
      expect((await put(rig, "UPDATE", "S", sized(101, 3))).error.err_code).toBe(code);
      expect((await put(rig, "UPDATE", "S", sized(100, 3))).error).toBeUndefined();
      await rig.api("STREAM.DELETE.S");
      expect((await put(rig, "UPDATE", "T", sized(100, 3))).error).toBeUndefined();
    }),
  );

  test("is held to the limit of a node that is down", () =>
    Rig.runOn(limited(300, 300, 100), async (rig) => {
      await rig.host("n3").stop();
      await rig.healthy();
      expect((await put(rig, "CREATE", "S", { num_replicas: 3, max_bytes: 200 * MIB })).error.err_code).toBe(
        10005,
      );
      await rig.create({ max_bytes: 100 * MIB });
    }));

  test("is held to each node's own disk where no limit is set", () =>
    Rig.run(
      async (rig) => {
        rig.host("n2").machine.disk.capacityBytes = 100 * MIB;
        await rig.restartWith("n2", {});
        expect(
          (await put(rig, "CREATE", "S", { num_replicas: 3, max_bytes: 200 * MIB })).error.err_code,
        ).toBe(10005);
        await rig.create({ num_replicas: 2, max_bytes: 200 * MIB });
        expect(await nodesOf(rig)).toBe("n1 n3");
      },
      { fileBytesMax: undefined },
    ));

  test("keeps a lost replica from a node without room, until that has some", () =>
    Rig.runOn(limited(100, 100, 100, 100), async (rig) => {
      await rig.create({ max_bytes: 80 * MIB });
      await rig.create({ max_bytes: 80 * MIB, num_replicas: 1 }, "T");
      expect([await nodesOf(rig), await nodesOf(rig, "T")]).toEqual(["n1 n2 n3", "n4"]);
      expect((await rig.api("STREAM.PEER.REMOVE.S", { peer: "n3" })).error.err_code).toBe(10075);
      await rig.api("SERVER.REMOVE", { peer: "n3" });
      expect(await nodesOf(rig)).toBe("n1 n2");
      await rig.api("STREAM.DELETE.T");
      expect(await nodesOf(rig)).toBe("n1 n2 n4");
    }));

  test("is summed on a standalone server, with what a restore has reserved", async () => {
    const bench = await Bench.withStream({ max_bytes: 40 * MIB });
    const { store, directory } = bench.server;
    store.storage.setLimits(undefined, 100 * MIB);
    const config = {
      ...directory.definitions(GLOBAL_ACCOUNT_NAME).get("S").config,
      name: "R",
      subjects: ["r"],
    };
    await bench.run(directory.stage(GLOBAL_ACCOUNT_NAME, () => config));
    expect((await bench.api("STREAM.CREATE.T", { name: "T", max_bytes: 21 * MIB })).error.err_code).toBe(
      10047,
    );
    await bench.createStream({ max_bytes: 20 * MIB }, "T");
  });
});
