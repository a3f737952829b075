import { describe, expect, test } from "vitest";
import { SECTOR_BYTES, blankSectors } from "../../src/store/journal/sectors.js";
import { Bench, KIB, SMALL, range } from "./bench.js";

const JOURNAL = ".journal";
const written = (bench) => bench.locate(JOURNAL, 1).path;
const spare = (bench) => bench.files(JOURNAL).at(-1);
const withId = (id) => ({ headers: { "Nats-Msg-Id": `id-${id}` } });

function zeroFrom(bench, path, at) {
  bench.disk.write(path, bench.disk.read(path).fill(0, at));
}

const sectorAt = (at) => at - (at % SECTOR_BYTES);

/** Leaves `count` sectors, from the one that holds `at`, as they were before any batch was written to them. */
function unwrite(bench, path, at, count) {
  const bytes = bench.disk.read(path);
  const from = sectorAt(at);
  bytes.set(Buffer.concat(blankSectors(from, count * SECTOR_BYTES)), from);
  bench.disk.write(path, bytes);
}

describe("recovery of ten messages, each in its own batch", () => {
  // `gap`: the stream resumes above its ceiling. `quiet`: nothing is logged.
  const rows = {
    "1: whole batches are all kept": { damage: () => {}, missing: [], quiet: true },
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
    "4: a batch that the disk took back is known by a torn one after it": {
      bytes: 1000,
      damage: (bench) => {
        const [ninth, tenth] = [bench.locate(JOURNAL, 9), bench.locate(JOURNAL, 10)];
        unwrite(bench, ninth.path, ninth.at, 1);
        unwrite(bench, tenth.path, tenth.at + SECTOR_BYTES, 8);
      },
      missing: [9, 10],
      gap: true,
    },
    "5: bytes that are no batch, well after the last": {
      damage: (bench) => bench.disk.write(written(bench), bench.disk.read(written(bench)).fill(7, 32 * KIB)),
      missing: [],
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
    async (_, { damage, missing, stop, bytes, gap = false, quiet = false }) => {
      const bench = await Bench.withStream();
      await bench.publishEach(10, () => ({ bytes }));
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
});

describe("a last batch that nothing vouches for", () => {
  /** The power goes as the third message is acknowledged. Its batch takes three sectors. */
  async function cutAfterAck(bytes = 1100) {
    const bench = await Bench.withStream();
    await bench.publishEach(3, (at) => ({ bytes: at === 3 ? bytes : 1100 }));
    bench.machine.powerCut();
    const { path, position } = bench.disk.lastWriteThrough;
    expect(sectorAt(bench.locate(JOURNAL, 3).at)).toBe(position);
    return { bench, path, position };
  }

  test.each(range(1, 7))("is dropped without a word or a gap if it is torn, in way %i of 7", async (way) => {
    const { bench, path, position } = await cutAfterAck();
    for (const sector of range(0, 2))
      if (way & (1 << sector)) unwrite(bench, path, position + sector * SECTOR_BYTES, 1);
    bench.acknowledged.delete(3);
    await bench.start();
    expect(bench.complaints).toEqual([]);
    expect((await bench.publish()).seq).toBe(3);
    expect(await bench.missing()).toEqual([]);
  });

  const flip = (at) => (bench, path, position) => bench.disk.flipBit(path, position + at, 3);
  const fill = (value, sector, count) => (bench, path, position) => {
    const from = position + sector * SECTOR_BYTES;
    bench.disk.write(path, bench.disk.read(path).fill(value, from, from + count * SECTOR_BYTES));
  };

  const move =
    (to, ...sectors) =>
    (bench, path, position) => {
      const bytes = bench.disk.read(path);
      const startOf = (sector) => position + sector * SECTOR_BYTES;
      const moved = sectors.map((sector) => bytes.subarray(startOf(sector), startOf(sector + 1)));
      Buffer.concat(moved).copy(bytes, startOf(to));
      bench.disk.write(path, bytes);
    };
  const cut = (at) => (bench, path, position) => bench.disk.truncate(path, position + at);

  test.each([
    ["a flipped bit in its salt", flip(17)],
    ["a flipped bit in its length", flip(25)],
    ["a flipped bit in its checksum", flip(29)],
    ["a flipped bit in its directory", flip(42)],
    ["a flipped bit in its last sector", flip(2 * SECTOR_BYTES + 30)],
    ["a zeroed first sector", fill(0, 0, 1)],
    ["a zeroed middle sector", fill(0, 1, 1)],
    ["a zeroed last sector", fill(0, 2, 1)],
    ["a sector of other bytes", fill("other", 1, 1)],
    ["every sector zeroed", fill(0, 0, 3)],
    ["its first two sectors changing places", move(0, 1, 0)],
    ["its last two sectors changing places", move(1, 2, 1)],
    ["a sector of the batch before, in place of its first", move(0, -1)],
    ["a sector of the batch before, in place of its second", move(1, -1)],
    ["a cut at its start", cut(0)],
    ["a cut in a stamp", cut(SECTOR_BYTES + 8)],
    ["a cut before its last sector", cut(2 * SECTOR_BYTES)],
    ["the deletion of its file", (bench, path) => bench.disk.delete(path)],
  ])("is reported lost after %s, and its sequence is not used again", async (_, damage) => {
    const { bench, path, position } = await cutAfterAck();
    damage(bench, path, position);
    await bench.start();
    expect(await bench.audit()).toContain(3);
    expect((await bench.publish()).seq).toBeGreaterThan(3);
  });

  test("is reported lost if a copy of the whole batch before takes its place", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(3, () => ({ bytes: 20 }));
    bench.machine.powerCut();
    const { path, position, length } = bench.disk.lastWriteThrough;
    expect(length).toBe(SECTOR_BYTES);
    move(0, -1)(bench, path, position);
    await bench.start();
    expect(await bench.audit()).toContain(3);
    expect((await bench.publish()).seq).toBeGreaterThan(3);
  });

  test.each([
    ["cut", cut(4 * SMALL.journalFileBytes)],
    ["zeroed", fill(0, (4 * SMALL.journalFileBytes) / SECTOR_BYTES, 1)],
  ])("is reported lost if it made its file grow, and is %s in the new part", async (_, damage) => {
    const { bench, path, position } = await cutAfterAck(5 * SMALL.journalFileBytes);
    damage(bench, path, position);
    await bench.start();
    expect(await bench.audit()).toEqual([3]);
  });

  test.each([0, 4, 8, 12, SECTOR_BYTES + 4])("is kept after a flipped bit in a stamp, at %i", async (at) => {
    const { bench, path, position } = await cutAfterAck();
    flip(at)(bench, path, position);
    await bench.start();
    expect(bench.complaints).toEqual([expect.stringContaining("The journal is damaged")]);
    expect(await bench.missing()).toEqual([]);
    expect((await bench.publish()).seq).toBe(4);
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

test.each([
  ["powerCut", 2000],
  ["kill", 2000],
  ["powerCut", 2 * SMALL.journalFileBytes],
])(
  "a %s at any moment, among messages of %i bytes, loses nothing acknowledged and leaves no gap",
  async (fault, bytes) => {
    const bench = await Bench.withStream({}, { ...SMALL, checkpointJournalBytes: 16 * KIB });
    for (const operations of range(1, 30)) {
      bench.disk.trap(operations, () => bench.machine[fault]());
      const publishing = async () => {
        while ((await bench.send({ bytes })) !== undefined);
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
