// No change of a stream's role, and no loss of its copies, gives a sequence out twice.
import { describe, expect, test } from "vitest";
import { encodeRun } from "../../src/streams/features/migration/wire.js";
import { withOrigin } from "../jetstream/mirrors/harness.js";
import { backUp, restore } from "../sim/client/backup.js";
import { Rig, wipe } from "./repair-fixture.js";

const FAR = 10 ** 14;
const EMPTY = { bytes: Buffer.alloc(0), start: 0, end: 0, headerBytes: 0 };
const NODES = ["n1", "n2", "n3"].map((name) => ({ serverTags: [name] }));
const on = (node: string) => ({ num_replicas: 1, placement: { tags: [node] } });

async function update(rig: Rig, name: string, settings: object) {
  expect((await rig.api(`STREAM.UPDATE.${name}`, { name, ...settings })).error).toBeUndefined();
}

async function nextSequence(rig: Rig, subject: string) {
  let ack;
  await rig.until("an ack", async () => (ack = await rig.request(subject, "x"))?.seq !== undefined);
  return ack.seq;
}

describe("a promoted mirror", () => {
  test("that has caught up goes on from its origin's last sequence", async () => {
    const t = await withOrigin();
    await t.add("M", { mirror: { name: "S" } });
    await t.publishAll("S.1", "S.2");
    await t.info("M");
    await t.api("STREAM.DELETE.S");
    await t.update("M", { subjects: ["S.>"] });
    expect(await t.publish("S.3")).toEqual({ stream: "M", seq: 3 });
  });

  test.each([true, false])(
    "passes over what it lacks (the origin is deleted first: %s)",
    async (isDeleted) => {
      const t = await withOrigin();
      await t.add("M", { mirror: { name: "S" }, max_msgs: 1, discard: "new" });
      await t.publishAll("S.1", "S.2", "S.3");
      if (isDeleted) await t.api("STREAM.DELETE.S");
      await t.bench.restart();
      await t.update("M", { subjects: ["M"] });
      expect(await t.publish("M")).toEqual({ stream: "M", seq: 4 });
      expect(await t.sequences("M")).toEqual([1, 4]);
    },
  );

  test("passes over what damage took from it, though its origin ended with the process", async () => {
    const t = await withOrigin({ storage: "memory" });
    const { bench } = t;
    await t.add("M", { mirror: { name: "S" } });
    await t.publishAll("S.1", "S.2", "S.3");
    expect(await t.sequences("M")).toEqual([1, 2, 3]);
    await bench.cutPowerWhenQuiet();
    for (const path of bench.files(".journal")) bench.disk.delete(path);
    await bench.start();
    await bench.restart();
    await t.update("M", { subjects: ["M"] });
    expect((await t.publish("M")).seq).toBeGreaterThan(3);
  });

  test("passes over all that an origin without a leader may have", () =>
    Rig.runOn(NODES, async (rig) => {
      await rig.create(on("n2"));
      await rig.create({ ...on("n3"), mirror: { name: "S" } }, "M");
      await rig.host("n3").stop();
      await rig.publish(5);
      rig.host("n2").kill();
      await rig.start(rig.host("n3"));
      await rig.healthy();
      await update(rig, "M", { ...on("n3"), subjects: ["M"] });
      expect(await nextSequence(rig, "M")).toBeGreaterThan(5);
    }));
});

test("a stream with a vast gap among its messages is read, restarted, backed up and purged as any other", async () => {
  const t = await withOrigin({ metadata: { "holdfast.migrating": "true" } });
  const { bench } = t;
  const records = encodeRun([{ sequence: 1, seconds: 1e9, nanoseconds: 0, subject: "S.a", ...EMPTY }]);
  await t.api("STREAM.IMPORT.S", { step: "messages", offset: 0, records: records.toString("base64") });
  await bench.createConsumer();
  await t.api("STREAM.IMPORT.S", { step: "end", last_seq: FAR });
  await t.update("S", { subjects: ["S.>"] });
  await t.publishAll("S.a", "S.b");
  await t.add("M", { mirror: { name: "S" } });
  const sequences = [1, FAR + 1, FAR + 2];
  expect((await bench.fetch(3)).map(({ sequence }) => sequence)).toEqual(sequences);
  await bench.restart();
  expect(await t.sequences("M")).toEqual(sequences);

  const backup = await bench.run(backUp(bench.client, "S"));
  await t.api("STREAM.DELETE.S");
  await bench.run(restore(bench.client, backup));
  expect(await t.sequences("S")).toEqual(sequences);
  expect((await t.api("STREAM.INFO.S", { deleted_details: true })).state.num_deleted).toBe(FAR - 1);
  expect((await t.api("STREAM.PURGE.S", { filter: "S.a" })).purged).toBe(2);
});

const waysToGoFar: Record<string, (rig: Rig) => Promise<void>> = {
  async "a migration"(rig) {
    await rig.create({ ...on("n3"), metadata: { "holdfast.migrating": "true" } });
    await rig.api("STREAM.IMPORT.S", { step: "end", last_seq: FAR });
    await update(rig, "S", on("n3"));
  },
  async "a promotion"(rig) {
    await rig.create({ first_seq: FAR }, "O");
    await rig.create({ ...on("n3"), mirror: { name: "O" } });
    await nextSequence(rig, "O");
    await rig.world.sleep(1000);
    await update(rig, "S", on("n3"));
  },
  async "an update that drops first_seq"(rig) {
    await rig.create({ ...on("n3"), first_seq: FAR + 1 });
    await update(rig, "S", on("n3"));
  },
};

test.each(Object.keys(waysToGoFar))(
  "a single replica that is wiped soon after %s reuses no sequence",
  (way) =>
    Rig.runOn(NODES, async (rig) => {
      await waysToGoFar[way](rig);
      let last = await nextSequence(rig, "S");
      expect(last).toBe(FAR + 1);
      for (let wipes = 0; wipes < 2; wipes++) {
        const host = rig.host("n3");
        host.kill();
        wipe(host);
        await rig.start(host);
        await rig.healthy();
        const next = await nextSequence(rig, "S");
        expect(next).toBeGreaterThan(last);
        last = next;
      }
    }),
);

test("a recovered survivor reuses no sequence, however far behind it was", () =>
  Rig.run(async (rig) => {
    await rig.create();
    await rig.publish(1);
    await rig.whole();
    const [, survivor] = rig.cast();
    await survivor.stop();
    // Many times the step of a ceiling.
    await rig.publish(200);
    for (const host of rig.running) host.kill();
    await rig.recover(survivor);
    await rig.start(survivor);
    expect(await nextSequence(rig, "S")).toBeGreaterThan(rig.published);
  }));
