import { describe, expect, test } from "vitest";
import { Bench, KIB, MIB, SMALL, range } from "./bench.js";

const bytesIn = (bench, suffix) =>
  bench.files(suffix).reduce((sum, path) => sum + bench.disk.inode(path).size, 0);

test("segments with a few survivors are rewritten small", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(300, (at) => ({ subject: at % 20 === 0 ? "S.kept" : "S.purged" }));
  await bench.restart();
  const before = bytesIn(bench, ".segment");
  await bench.api("STREAM.PURGE.S", { filter: "S.purged" });
  await bench.world.advance(10_000);
  expect(bytesIn(bench, ".segment")).toBeLessThan(before / 8);
  bench.machine.powerCut();
  await bench.start();
  expect(await bench.missing()).toEqual(range(1, 300).filter((at) => at % 20 !== 0));
});

test("a drained queue leaves under 32 MB, and then writes nothing", async () => {
  const bench = await Bench.withStream({ retention: "workqueue" }, {});
  bench.world.network.windowBytes = MIB;
  bench.world.network.splitChance = 0;
  await bench.createConsumer();
  for (let round = 0; round < 20; round++)
    await bench.publishTogether(range(1, 32).map(() => ({ bytes: 64 * KIB })));
  expect(bench.disk.usedBytes).toBeGreaterThan(40 * MIB);
  while ((await bench.consume(32)).length > 0);
  await bench.world.advance(5000);
  expect(bench.disk.usedBytes).toBeLessThan(32e6);

  await bench.world.advance(40_000);
  const { operations } = bench.disk.counts;
  await bench.world.advance(100_000);
  expect(bench.disk.counts.operations).toBe(operations);
  expect(bytesIn(bench, ".segment")).toBe(0);
});

test("a deleted stream leaves no file", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(50, (at) => ({ headers: { "Nats-Msg-Id": at } }));
  await bench.restart();
  await bench.api("STREAM.DELETE.S");
  expect(bench.disk.list("/data/streams")).toEqual([]);
});

describe.each(["publishing", "another program"])("a disk filled by %s", (filler) => {
  const message = { bytes: 4 * KIB };

  async function full() {
    const bench = await Bench.withStream({ retention: "workqueue" }, { ...SMALL, segmentBytes: 64 * KIB });
    bench.disk.capacityBytes = 2 * MIB;
    await bench.createConsumer();
    await bench.restart();
    if (filler === "another program") {
      await bench.publishEach(120, () => message);
      await bench.restart();
      await bench.world.advance(100);
      bench.disk.write("/other", Buffer.alloc(bench.disk.freeBytes));
    }
    let reply = {};
    while (reply.error === undefined) reply = await bench.publish(message);
    expect(reply.error).toMatchObject({ code: 503 });
    return bench;
  }

  async function expectResumed(bench) {
    await bench.world.advance(5000);
    expect((await bench.publish(message)).error).toBeUndefined();
    expect(bench.failures).toEqual([]);
  }

  test("refuses publishes, says so, and serves every message", async () => {
    const bench = await full();
    expect(bench.complaints.join()).toMatch(/is full/);
    expect(await bench.missing()).toEqual([]);
  });

  test("takes acks, and resumes as the queue drains", async () => {
    const bench = await full();
    expect(await bench.consume(1000)).toEqual([...bench.acknowledged.keys()]);
    await expectResumed(bench);
  });

  test("deletes a message, and resumes after a purge", async () => {
    const bench = await full();
    expect(await bench.api("STREAM.MSG.DELETE.S", { seq: 1, no_erase: true })).toMatchObject({
      success: true,
    });
    expect(await bench.api("STREAM.PURGE.S")).toMatchObject({ purged: bench.acknowledged.size - 1 });
    await expectResumed(bench);
  });

  test.each(["PURGE", "DELETE"])("has its room back by the answer to a %s", async (action) => {
    const bench = await full();
    await bench.createStream({}, "T");
    await bench.world.advance(5000);
    expect(await bench.api(`STREAM.${action}.S`)).toMatchObject({ success: true });
    const replies = await bench.publishTogether(range(1, 3).map(() => ({ ...message, subject: "T.a" })));
    expect(replies.map(({ seq }) => seq)).toEqual([1, 2, 3]);
    expect(bench.files(".segment").filter((path) => path.includes("/2-"))).toEqual([]);
  });

  test("resumes after the stream is deleted", async () => {
    const bench = await full();
    expect(await bench.api("STREAM.DELETE.S")).toMatchObject({ success: true });
    await bench.createStream();
    bench.acknowledged.clear();
    await expectResumed(bench);
  });

  test.each(["stop", "cutPowerWhenQuiet"])("starts after %s, and resumes when it grows", async (ending) => {
    const bench = await full();
    await bench[ending]();
    bench.disk.capacityBytes = bench.disk.usedBytes;
    await bench.start();
    expect((await bench.publish({ bytes: MIB })).error).toBeDefined();
    expect(await bench.missing()).toEqual([]);
    expect(await bench.consume(1)).toEqual([1]);
    bench.disk.capacityBytes += 2 * MIB;
    await expectResumed(bench);
  });
});

describe("a disk that one of two streams has filled", () => {
  const send = (bench, subject) => bench.publish({ bytes: 4 * KIB, subject });

  async function twoStreams(config = {}) {
    const bench = await Bench.withStream(config, { ...SMALL, segmentBytes: 64 * KIB });
    bench.disk.capacityBytes = 3 * MIB;
    await bench.createConsumer();
    await bench.createStream({}, "T");
    await bench.restart();
    return bench;
  }

  /** Until even the room that the journal gives back when it is quiet is taken. Gives how many were stored. */
  async function fill(bench, stream) {
    let count = 0;
    for (let before = -1; count > before; await bench.world.advance(5000)) {
      before = count;
      while ((await send(bench, `${stream}.${count % 2}`)).error === undefined) count++;
    }
    return count;
  }

  test.each([
    ["a purge that leaves half of every segment", {}, "STREAM.PURGE.S", { filter: "S.0" }],
    ["an update that lowers a limit", {}, "STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], max_msgs: 1 }],
    [
      "the deletion of an interest stream's consumer",
      { retention: "interest" },
      "CONSUMER.DELETE.S.C",
      undefined,
    ],
  ])("has room by the answer to %s", async (_, config, request, body) => {
    const bench = await twoStreams(config);
    await fill(bench, "S");
    expect((await bench.api(request, body)).error).toBeUndefined();
    const replies = await bench.run(
      Promise.all(range(1, 40).map(() => bench.send({ bytes: 4 * KIB, subject: "T.a" }))),
    );
    expect(replies.map(({ seq }) => seq)).toEqual(range(1, 40));
  });

  test("has room by the answer to such a purge just before it is full", async () => {
    const bench = await twoStreams();
    await fill(bench, "S");
    bench.disk.capacityBytes += SMALL.marginBytes / 2;
    await bench.world.advance(5000);
    const { freeBytes } = bench.disk;
    await bench.api("STREAM.PURGE.S", { filter: "S.0" });
    expect(bench.disk.freeBytes - freeBytes).toBeGreaterThan(512 * KIB);
  });

  test("takes back the room that was purged from the other before, and then writes nothing", async () => {
    const [purged, kept] = [await twoStreams(), await twoStreams()];
    for (const bench of [purged, kept])
      await bench.publishEach(300, (at) => ({ bytes: 4 * KIB, subject: `S.${at % 2}` }));
    await purged.api("STREAM.PURGE.S", { filter: "S.0" });
    await purged.restart();
    expect((await fill(purged, "T")) - (await fill(kept, "T"))).toBeGreaterThan(100);
    await purged.world.advance(SMALL.checkpointDelayMs);
    const { writes } = purged.disk.counts;
    await purged.world.advance(60_000);
    expect(purged.disk.counts.writes).toBe(writes);
    purged.machine.powerCut();
    await purged.start();
    expect(await purged.missing()).toEqual(range(1, 150).map((at) => 2 * at));
  });
});

test("streams that all have room to give back take turns, so that they do not use up the margin", async () => {
  const bench = await Bench.withStream({}, { ...SMALL, segmentBytes: 192 * KIB });
  const names = range(1, 8).map((at) => `T${at}`);
  for (const name of names) {
    await bench.createStream({}, name);
    await bench.publishEach(48, (at) => ({ bytes: 4 * KIB, subject: `${name}.${at % 4}` }));
    await bench.api(`STREAM.PURGE.${name}`, { filter: `${name}.0` });
  }
  await bench.restart();
  await bench.world.advance(5000);
  const before = bytesIn(bench, ".segment");
  bench.disk.capacityBytes = bench.disk.usedBytes + SMALL.marginBytes;
  await bench.createConsumer();
  await bench.world.advance(100);
  expect((await bench.publish({ bytes: 4 * KIB })).error).toBeDefined();
  let leastBytes = Infinity;
  for (let step = 0; step < 20_000; step++) {
    await bench.world.advance(1);
    leastBytes = Math.min(leastBytes, bench.disk.freeBytes);
  }
  expect(leastBytes).toBeGreaterThan(SMALL.marginBytes / 4);
  expect(before - bytesIn(bench, ".segment")).toBeGreaterThan(8 * 10 * 4 * KIB);
});

test("acks and a purge get through when the room that is left holds no checkpoint", async () => {
  const tuning = { ...SMALL, firstJournalFileBytes: 16 * KIB, ballastBytes: 80 * KIB, unwrittenBytes: MIB };
  const bench = await Bench.withStream({}, tuning);
  await bench.createConsumer();
  await bench.publishEach(30, () => ({ bytes: 4 * KIB }));
  await bench.world.advance(100);
  bench.disk.capacityBytes = bench.disk.usedBytes;
  while ((await bench.publish({ bytes: 4 * KIB })).error === undefined);

  // Together these take more than a journal file, and less than what is left of one and the ballast.
  const [{ reply }] = await bench.fetch(1);
  for (let count = 0; count < 16; count++)
    await bench.run(bench.client.request({ subject: reply, payload: `+TERM ${"x".repeat(4 * KIB)}` }));
  expect(await bench.api("STREAM.PURGE.S")).toMatchObject({ purged: bench.acknowledged.size });
});
