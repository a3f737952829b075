import { expect, test } from "vitest";
import { encodeRun } from "../../src/jetstream/migration/records.js";
import { Bench } from "./bench.js";

test("imported messages whose times go back are all there, with those times, after a restart", async () => {
  const bench = await Bench.withStream({ metadata: { "holdfast.migrating": "true" } });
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
  const before = await bench.state();
  expect(before.messages).toBe(times.length);

  await bench.restart();
  expect([await bench.state(), bench.complaints]).toEqual([before, []]);
  expect((await bench.api("STREAM.MSG.GET.S", { seq: 5 })).message.time).toBe("2017-07-14T02:40:00Z");
});
