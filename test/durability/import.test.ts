import { expect, test } from "vitest";
import { encodeRun } from "../../src/streams/features/migration/wire.js";
import { backUp, restore } from "../sim/client/backup.js";
import { Bench } from "./bench.js";

const HELD = { metadata: { "holdfast.migrating": "true" } };

async function withTimesThatGoBack() {
  const bench = await Bench.withStream(HELD);
  // As a server leaves them when its clock is set back, or its stream's leader changes.
  const times = [
    [1_600_000_100, 500],
    [1_600_000_100, 400],
    [1_600_000_099, 900],
    [1_600_000_099, 900],
    [1_500_000_000, 0],
    [1_600_000_101, 7],
  ];
  const content = { subject: "S.a", bytes: Buffer.from("hello"), start: 0, end: 5, headerBytes: 0 };
  const run = encodeRun(
    times.map(([seconds, nanoseconds], at) => ({ sequence: at + 1, seconds, nanoseconds, ...content })),
  );
  await bench.api("STREAM.IMPORT.S", { step: "messages", offset: 0, records: run.toString("base64") });
  await bench.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"] });
  expect((await bench.state()).messages).toBe(times.length);
  return bench;
}

test("imported messages whose times go back keep them through a restart and a restore", async () => {
  const bench = await withTimesThatGoBack();
  const before = await bench.state();
  const fifthTime = async () => (await bench.api("STREAM.MSG.GET.S", { seq: 5 })).message.time;
  await bench.restart();
  expect([await bench.state(), await fifthTime(), bench.complaints]).toEqual([
    before,
    "2017-07-14T02:40:00Z",
    [],
  ]);

  const backup = await bench.run(backUp(bench.client, "S"));
  await bench.api("STREAM.DELETE.S");
  await bench.run(restore(bench.client, backup));
  expect(await fifthTime()).toBe("2017-07-14T02:40:00Z");
});

test("a source takes none of them twice when its last is gone from the origin", async () => {
  const bench = await withTimesThatGoBack();
  await bench.api("STREAM.MSG.DELETE.S", { seq: 6, no_erase: true });
  await bench.api("STREAM.CREATE.T", { name: "T", sources: [{ name: "S" }] });
  await bench.world.advance(1000);
  await bench.api("STREAM.MSG.DELETE.S", { seq: 5, no_erase: true });
  await bench.restart();
  await bench.publish();
  await bench.world.advance(3000);
  expect((await bench.api("STREAM.INFO.T")).state.messages).toBe(6);
});
