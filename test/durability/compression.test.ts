import { expect, test } from "vitest";
import { Bench, KIB, range, SMALL } from "./bench.js";

const TUNING = { ...SMALL, blockBytes: 4 * KIB, unwrittenBytes: 8 * KIB, segmentBytes: 32 * KIB };
const storedBytes = (bench) =>
  bench.files(".segment").reduce((sum, path) => sum + bench.disk.read(path).length, 0);
const burst = (bench) => bench.publishTogether(range(1, 100).map(() => ({ bytes: 1000 })));

test("compression shrinks what is written while it is on, and both kinds of block stay readable", async () => {
  const bench = await Bench.withStream({}, TUNING);
  const growth = [];
  for (const compression of ["s2", "none", "s2"]) {
    const { config } = await bench.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], compression });
    expect(config.compression).toBe(compression);
    const before = storedBytes(bench);
    await burst(bench);
    await bench.restart();
    growth.push(storedBytes(bench) - before);
  }
  expect(growth.map((bytes) => (bytes < 10_000 ? "small" : bytes > 100_000 && "whole"))).toEqual([
    "small",
    "whole",
    "small",
  ]);
  expect(await bench.missing()).toEqual([]);
});

test("a compressed segment is not taken for a thin one, and is compacted once it is", async () => {
  const bench = await Bench.withStream({ compression: "s2" }, TUNING);
  await bench.publishEach(100, (at) => ({ bytes: 1000, subject: at % 10 === 0 ? "S.keep" : "S.drop" }));
  await bench.createConsumer();
  const [files, bytes] = [bench.files(".segment"), storedBytes(bench)];
  await bench.restart();
  await bench.world.advance(5000);
  expect(bench.files(".segment")).toEqual(files);

  await bench.api("STREAM.PURGE.S", { filter: "S.drop" });
  await bench.world.advance(5000);
  expect(storedBytes(bench)).toBeLessThan(bytes / 3);
  await bench.restart();
  expect(await bench.missing()).toEqual(range(1, 100).filter((at) => at % 10 !== 0));
});

test("damage costs one compressed block, even when the segment's index has gone too", async () => {
  const bench = await Bench.withStream({ compression: "s2" }, TUNING);
  await burst(bench);
  await bench.stop();
  const [path] = bench.files(".segment");
  bench.disk.flipBit(path, 40);
  bench.disk.flipBit(path, bench.disk.read(path).length - 3);
  await bench.start();
  expect(await bench.audit()).toHaveLength(3);
});
