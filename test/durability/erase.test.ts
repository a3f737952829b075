import { expect, test } from "vitest";
import { filesHolding } from "../sim/remains.js";
import { Bench, KIB, range, SMALL } from "./bench.js";

const markerOf = (bench, sequence) => /^<\d+>/.exec(bench.acknowledged.get(sequence))[0];
const holders = (bench, sequence) => filesHolding(bench.disk, markerOf(bench, sequence));
const erase = (bench, seq) => bench.api("STREAM.MSG.DELETE.S", { seq });

test.each(["none", "s2"])(
  "with compression %s, an erased message is in no file by the answer",
  async (compression) => {
    const bench = await Bench.withStream({ compression });
    await bench.publishEach(60);
    await bench.createConsumer();
    await bench.publishEach(3);
    // In an old segment, in the newest, and only in the journal.
    for (const sequence of [5, 60, 62]) {
      expect(holders(bench, sequence)).not.toEqual([]);
      expect(await erase(bench, sequence)).toMatchObject({ success: true });
      expect(holders(bench, sequence)).toEqual([]);
    }
    await bench.cutPowerWhenQuiet();
    expect([5, 60, 62].flatMap((sequence) => holders(bench, sequence))).toEqual([]);
    await bench.start();
    expect(await bench.missing()).toEqual([5, 60, 62]);
    expect(bench.complaints).toEqual([]);
  },
);

test("no_erase leaves the bytes where they are", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(3);
  await bench.api("STREAM.MSG.DELETE.S", { seq: 2, no_erase: true });
  expect(holders(bench, 2)).not.toEqual([]);
});

test("what a reused journal file holds from its last use is wiped too", async () => {
  const bench = await Bench.withStream({}, { ...SMALL, checkpointJournalBytes: 100 * KIB });
  await bench.publishEach(150, () => ({ bytes: 2 * KIB }));
  const journalled = range(1, 150).filter((sequence) => bench.locate(".journal", sequence));
  await erase(bench, journalled[0]);
  expect(journalled.filter((sequence) => bench.locate(".journal", sequence))).toEqual([]);
  await bench.restart();
  expect(await bench.missing()).toEqual([journalled[0]]);
});

test("wherever the power fails, the message either stays or is erased after the start", async () => {
  const fates = new Set();
  for (let seed = 1, answered = false; !answered; seed++) {
    // Only a cut in the first operation can keep the message, and only by chance, so that one has several seeds.
    const operations = Math.max(1, 3 * (seed - 8) + 1);
    const bench = await Bench.withStream({}, SMALL, seed);
    await bench.publishEach(15);
    await bench.createConsumer();
    bench.disk.trap(operations, () => bench.machine.powerCut());
    void bench.client
      .request({ subject: "$JS.API.STREAM.MSG.DELETE.S", payload: '{"seq":3}' })
      .then((reply) => (answered = reply !== undefined));
    await bench.world.advance(1000);
    bench.disk.cancelTrap();
    bench.machine.powerCut();
    await bench.start();
    await bench.world.advance(1000);
    const missing = await bench.missing();
    fates.add(missing.join());
    expect(holders(bench, 3).length > 0).toBe(missing.length === 0);
    expect(bench.complaints.filter((line) => !line.includes("last save"))).toEqual([]);
  }
  expect(fates).toEqual(new Set(["", "3"]));
});

test("a backup under way holds an erasure up, and the answer says so", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(40);
  await bench.createConsumer();
  const leave = bench.client.subscribe("chunks", () => {});
  await bench.api("STREAM.SNAPSHOT.S", { deliver_subject: "chunks", chunk_size: 1024, window_size: 1024 });
  expect((await erase(bench, 3)).error.description).toMatch(/deleted, but not yet erased.*backup/);
  await bench.run(leave());
  await bench.world.advance(1000);
  expect(holders(bench, 3)).toEqual([]);
});

test.each([3600e9, 1e9])("its id goes too, and a window of %d ns lasts as long as before", async (window) => {
  const bench = await Bench.withStream({ duplicate_window: window });
  const withId = (at) => ({ headers: { "Nats-Msg-Id": `<id ${at}>` } });
  await bench.publishTogether(range(1, 300).map(withId));
  await bench.restart();
  await bench.world.advance(2000);
  for (const sequence of [1, 150, 300]) {
    expect(await erase(bench, sequence)).toMatchObject({ success: true });
    const id = `<id ${sequence}>`;
    expect([id, btoa(id)].flatMap((text) => filesHolding(bench.disk, text))).toEqual([]);
  }
  await bench.restart();
  const after = (at) => bench.publish({ headers: { "Nats-Expected-Last-Msg-Id": `<id ${at}>` } });
  expect([(await after(299)).error.err_code, (await after(300)).seq]).toEqual([10070, 301]);
  const repeats = await bench.publishTogether([1, 2, 150, 299, 300].map(withId));
  expect(repeats.map(({ seq }) => seq)).toEqual(window > 1e9 ? [1, 2, 150, 299, 300] : range(302, 306));
});
