import { describe, expect, test } from "vitest";
import { Bench, KIB, SMALL, range } from "./bench.js";

const JOURNAL = ".journal";
const written = (bench) => bench.locate(JOURNAL, 1).path;
const spare = (bench) => bench.files(JOURNAL).at(-1);
const withId = (id) => ({ headers: { "Nats-Msg-Id": `id-${id}` } });

function zeroFrom(bench, path, at) {
  bench.disk.write(path, bench.disk.read(path).fill(0, at));
}

describe("recovery of ten messages, each in its own batch", () => {
  // `gap`: the stream resumes above its ceiling. `quiet`: nothing is logged.
  const rows = {
    "1: whole batches are all kept": { damage: () => {}, missing: [], quiet: true },
    "1: bytes that are no batch are ignored after the last": {
      damage: (bench) => bench.disk.write(written(bench), bench.disk.read(written(bench)).fill(7, 32 * KIB)),
      missing: [],
      quiet: true,
    },
    "2: a damaged batch costs its own message": {
      damage: (bench) => bench.flipMessage(JOURNAL, 5),
      missing: [5],
    },
    "2: two damaged batches apart cost a message each": {
      damage: (bench) => [3, 7].forEach((sequence) => bench.flipMessage(JOURNAL, sequence)),
      missing: [3, 7],
    },
    "2: a damaged last batch is known by the empty one after it": {
      damage: (bench) => bench.flipMessage(JOURNAL, 10),
      missing: [10],
      gap: true,
    },
    "3: damaged batches in a row cost only their messages when the stream wrote after them": {
      damage: (bench) => [4, 5, 6].forEach((sequence) => bench.flipMessage(JOURNAL, sequence)),
      missing: [4, 5, 6],
    },
    "3: damaged batches in a row at the end leave a gap": {
      damage: (bench) => [9, 10].forEach((sequence) => bench.flipMessage(JOURNAL, sequence)),
      missing: [9, 10],
      gap: true,
    },
    "4: a file cut within a batch keeps those before it": {
      damage: (bench) => bench.disk.truncate(written(bench), bench.locate(JOURNAL, 8).at),
      missing: [8, 9, 10],
      gap: true,
    },
    "4: an emptied file": {
      damage: (bench) => bench.disk.empty(written(bench)),
      missing: range(1, 10),
      gap: true,
    },
    "4: a deleted file": {
      damage: (bench) => bench.disk.delete(written(bench)),
      missing: range(1, 10),
      gap: true,
    },
    "4: a file overwritten with zeros": {
      damage: (bench) => zeroFrom(bench, written(bench), 0),
      missing: range(1, 10),
      gap: true,
    },
    "4: a damaged last batch is known by a torn one after it": {
      damage: (bench) => {
        const { path, at } = bench.locate(JOURNAL, 10);
        bench.flipMessage(JOURNAL, 9);
        zeroFrom(bench, path, at);
      },
      missing: [9, 10],
      gap: true,
    },
    "5: a file cut after its last batch": {
      damage: (bench) => bench.disk.truncate(written(bench), 32 * KIB),
      missing: [],
    },
    "5: a deleted spare": { damage: (bench) => bench.disk.delete(spare(bench)), missing: [] },
    "5: a damaged header": { damage: (bench) => bench.disk.flipBit(written(bench), 9), missing: [] },
    "5: every file deleted after a clean stop": {
      stop: true,
      damage: (bench) => bench.files(JOURNAL).forEach((path) => bench.disk.delete(path)),
      missing: [],
    },
  };

  test.each(Object.entries(rows))(
    "row %s",
    async (_, { damage, missing, stop, gap = false, quiet = false }) => {
      const bench = await Bench.withStream();
      await bench.publishEach(10);
      await (stop ? bench.stop() : bench.cutPowerWhenQuiet());
      damage(bench);
      await bench.start();
      const state = await bench.state();
      expect(state.last_seq > 10).toBe(gap);
      if (!gap) expect(state.lost?.msgs ?? []).toEqual(missing);
      expect(bench.complaints.length === 0).toBe(quiet);
      expect(await bench.audit()).toEqual(missing);

      await bench.cutPowerWhenQuiet();
      await bench.start();
      expect(bench.complaints).toEqual([]);
      expect(await bench.missing()).toEqual(missing);
    },
  );

  test("row 1: a torn last batch is dropped, and leaves no gap", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(10);
    bench.machine.powerCut();
    const { path, at } = bench.locate(JOURNAL, 10);
    zeroFrom(bench, path, at);
    bench.acknowledged.delete(10);
    await bench.start();
    expect(bench.complaints).toEqual([]);
    expect((await bench.publish()).seq).toBe(10);
    expect(await bench.missing()).toEqual([]);
  });
});

describe("salvage after one flipped bit", () => {
  async function flipped(bench, sequence) {
    await bench.cutPowerWhenQuiet();
    bench.flipMessage(JOURNAL, sequence);
    await bench.start();
  }

  test("later messages keep their sequences and their ids", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(10, withId);
    await flipped(bench, 5);
    expect(await bench.audit()).toEqual([5]);
    expect(await bench.publish(withId(8))).toMatchObject({ seq: 8, duplicate: true });
    expect(bench.disk.list("/data/damaged")).toHaveLength(1);
  });

  test("a repeat of the lost message does not move those after it", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(8, (at) => withId(at === 5 ? 3 : at));
    await flipped(bench, 3);
    expect(await bench.audit()).toEqual([3]);
  });

  test("a later batch that holds a repeat is kept", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(4, withId);
    await bench.publishTogether([5, 1, 6, 6, 7].map(withId));
    await bench.publishEach(2);
    await flipped(bench, 3);
    expect(await bench.audit()).toEqual([3]);
  });

  test("another stream loses nothing", async () => {
    const bench = await Bench.withStream();
    await bench.createStream({}, "T");
    await bench.publishEach(10, (at) => ({ subject: at % 2 === 0 ? "T.a" : "S.a" }));
    await flipped(bench, 3);
    const { state } = await bench.api("STREAM.INFO.T");
    expect([state.messages, state.last_seq, state.lost]).toEqual([5, 5, undefined]);
  });

  test("a consumer gets every message that is left", async () => {
    const bench = await Bench.withStream();
    await bench.createConsumer({ ack_policy: "none" });
    await bench.publishEach(10);
    await bench.fetch(6);
    await flipped(bench, 5);
    expect((await bench.fetch(20)).map(({ sequence }) => sequence)).toEqual([1, 2, 3, 4, 6, 7, 8, 9, 10]);
  });
});

test.each(["powerCut", "kill"])(
  "a %s at any moment loses nothing acknowledged and leaves no gap",
  async (fault) => {
    const bench = await Bench.withStream({}, { ...SMALL, checkpointJournalBytes: 16 * KIB });
    for (const operations of range(1, 30)) {
      bench.disk.trap(operations, () => bench.machine[fault]());
      const publishing = async () => {
        while ((await bench.send({ bytes: 2000 })) !== undefined);
      };
      await bench.run(Promise.race([publishing(), bench.machine.stopped()]));
      await bench.world.advance(20);
      await bench.start();
    }
    expect(await bench.missing()).toEqual([]);
    const state = await bench.state();
    expect([state.messages, state.lost]).toEqual([state.last_seq, undefined]);
  },
);

test("a message larger than a journal file survives a power cut and a restart", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(3, (at) => ({ bytes: at === 2 ? 5 * SMALL.journalFileBytes : 200 }));
  bench.machine.powerCut();
  await bench.start();
  expect(await bench.audit()).toEqual([]);
  await bench.restart();
  expect(await bench.missing()).toEqual([]);
});

test("a failed sync stops the server unacknowledged, and what the next start serves is on the disk", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(3);
  await bench.world.advance(200);
  bench.disk.failSync();
  await bench.publish({ bytes: 3000 });
  expect(bench.acknowledged.size).toBe(3);
  expect(await bench.run(bench.server.closed)).toMatchObject({ code: "EIO" });
  expect(bench.failures).toHaveLength(1);

  await bench.start();
  const unacknowledged = await bench.get(4);
  await bench.publishEach(3);
  await bench.cutPowerWhenQuiet();
  await bench.start();
  expect(bench.complaints).toEqual([]);
  expect(await bench.get(4)).toBe(unacknowledged);
  expect(await bench.audit()).toEqual([]);
});
