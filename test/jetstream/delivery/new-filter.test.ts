// A consumer whose filter is changed while it has messages out.
import { describe, expect, test } from "vitest";
import { Bench } from "../../durability/bench.js";
import { backUp, type Backup, restore } from "../../sim/client/backup.js";

describe.each([
  ["limits", {}],
  ["interest", {}],
  ["workqueue", { "holdfast.order": "subject" }],
])("on a stream with %s retention", (retention, metadata) => {
  async function refiltered() {
    const bench = await Bench.withStream({ retention });
    const settings = { ack_wait: 5e9, metadata };
    await bench.createConsumer({ ...settings, filter_subject: "S.old.*" });
    for (const subject of ["S.old.1", "S.old.2"]) await bench.publish({ subject });
    await bench.fetch(2);
    await bench.createConsumer({ ...settings, filter_subject: "S.new.*" });
    return bench;
  }

  async function fromBackup(bench: Bench) {
    const backup = (await bench.run(backUp(bench.client, "S"))) as Backup;
    await bench.api("STREAM.DELETE.S");
    await bench.run(restore(bench.client, backup));
  }

  test.each([
    ["at once", async () => {}],
    ["after a restart", (bench: Bench) => bench.restart()],
    ["after a restore", fromBackup],
  ])("a message that the filter leaves out awaits its ack, or its removal, %s", async (_, between) => {
    const bench = await refiltered();
    await between(bench);
    // Deleting a consumer makes an interest stream look for messages that nobody needs.
    await bench.api("CONSUMER.CREATE.S.D", {
      stream_name: "S",
      config: { durable_name: "D", ack_policy: "explicit", filter_subject: "S.other" },
    });
    await bench.api("CONSUMER.DELETE.S.D");
    await bench.api("STREAM.MSG.DELETE.S", { seq: 1, no_erase: true });
    expect(await bench.api("CONSUMER.INFO.S.C")).toMatchObject({ num_ack_pending: 1, num_pending: 0 });
    await bench.world.advance(6000);
    expect(await bench.consume(5)).toEqual([2]);
    expect((await bench.state()).messages).toBe(retention === "limits" ? 1 : 0);
  });
});

test("a wider filter delivers what an earlier pull passed over", async () => {
  const bench = await Bench.withStream();
  await bench.createConsumer({ filter_subject: "S.a" });
  for (const subject of ["S.a", "S.b"]) await bench.publish({ subject });
  expect(await bench.consume(5)).toEqual([1]);
  await bench.createConsumer({ filter_subject: "S.*" });
  expect(await bench.consume(5)).toEqual([2]);
});
