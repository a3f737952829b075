import { describe, expect, test } from "vitest";
import { GroupStore } from "../../src/replica/group-store.js";
import { recoveredLog } from "../../src/replica/recovered-log.js";
import type { RecoveredEntry } from "../../src/store/journal/recovery.js";
import { Rig, textOf } from "./rig.js";

const KIB = 1024;
/** Nothing is kept from the start, so every read goes to the disk. */
const TINY = { checkpointFileBytes: 2 * KIB, checkpointFrameBytes: 128, cacheBytes: 0 };
const GROUP = 7;

function recordsOf(count, bytes, label = "page") {
  return Object.fromEntries(
    Array.from({ length: count }, (_, at) => [`${label}/${at}`, `<${label} ${at}>`.padEnd(bytes, ".")]),
  );
}

test("wherever the power fails, each save is there whole or not at all, with what went along", async () => {
  let lastFile = "";
  for (let seed = 1; seed <= 12; seed++) {
    const rig = await new Rig(TINY, seed).open();
    const { random } = rig.world;
    /** By the number of the save: each group's records. */
    let states: Record<string, string>[][] = [[{}, {}, {}]];
    let acknowledged = 0;
    const saveForever = async () => {
      for (;;) {
        const next = structuredClone(states.at(-1)!);
        const group = random.integer(0, 2);
        const owner = group + 1;
        const along = [{ owner: 9, key: "count", value: Buffer.from(`${states.length}`) }];
        const changes = {};
        for (let left = random.integer(1, 12); left > 0; left--) {
          const text = `${states.length}`.padEnd(random.integer(1, 400), ".");
          changes[`key/${random.integer(0, 15)}`] = random.chance(0.3) ? undefined : text;
        }
        const drops = random.chance(0.1);
        next[group] = drops ? {} : JSON.parse(JSON.stringify({ ...next[group], ...changes }));
        states.push(next);
        await (drops ? rig.store.checkpoints.save([{ owner }], along) : rig.saving(owner, changes, along));
        acknowledged = states.length - 1;
      }
    };
    for (let cuts = 0; cuts < 25; cuts++) {
      await rig.cutDuring(random.integer(1, 80), saveForever);
      await rig.open();
      const count = Number(rig.store.superblock.records(9).get("count") ?? 0);
      expect(count).toBeGreaterThanOrEqual(acknowledged);
      expect([await rig.read(1), await rig.read(2), await rig.read(3)]).toEqual(states[count]);
      expect(rig.complaints).toEqual([]);
      states = states.slice(0, count + 1);
    }
    lastFile = rig.files()[0];
  }
  // The files had been cleaned many times over.
  expect(lastFile > "/data/checkpoints/000010").toBe(true);
});

describe("damage", () => {
  const SAVED = recordsOf(30, 150);

  async function saved() {
    const rig = await new Rig(TINY).open();
    await rig.save(GROUP, SAVED);
    expect(rig.files().length).toBeGreaterThan(4);
    return rig;
  }

  const faults = {
    "flipped in its header": ({ disk }, path) => disk.flipBit(path, 9),
    "flipped in a frame's length": ({ disk }, path) => disk.flipBit(path, 24),
    "flipped in a record": (rig, path) => rig.flip(path, "<page"),
    truncated: ({ disk }, path) => disk.truncate(path, 100),
    emptied: ({ disk }, path) => disk.empty(path),
    deleted: ({ disk }, path) => disk.delete(path),
  };

  test.each(Object.keys(faults))("any one file %s costs nothing, and is restored", async (fault) => {
    const rig = await saved();
    const files = rig.files();
    // Each is damaged after its twin, which by then has to be whole again.
    for (const path of files) {
      rig.machine.powerCut();
      faults[fault](rig, path);
      await rig.open();
      expect(rig.complaints).toEqual([expect.stringContaining(`${path} was damaged or missing`)]);
      expect(await rig.read(GROUP)).toEqual(SAVED);
    }
    expect((await rig.reopen()).complaints).toEqual([]);
  });

  test("to both copies in different frames costs nothing", async () => {
    const rig = await saved();
    const [one, other] = rig.files();
    rig.flip(one, "<page 1>");
    rig.flip(other, "<page 5>");
    expect(await (await rig.reopen()).read(GROUP)).toEqual(SAVED);
  });

  test("that is met while the store is open is read around, and restored", async () => {
    const rig = await saved();
    const [one, other] = rig.files();
    rig.flip(one, "<page 1>");
    expect(await rig.read(GROUP)).toEqual(SAVED);
    await rig.world.advance(1000);
    rig.disk.delete(other);
    expect(await rig.read(GROUP)).toEqual(SAVED);
  });

  test.each(Object.keys(faults))(
    "a file %s while the store is open is restored by the scrub",
    async (fault) => {
      const rig = await saved();
      for (const path of rig.files()) {
        faults[fault](rig, path);
        await rig.run(rig.store.checkpoints.scrub());
        expect(rig.complaints.splice(0)).toEqual([expect.stringContaining(`${path} was damaged or missing`)]);
      }
      await rig.save(GROUP, { later: "save" });
      expect(await (await rig.reopen()).read(GROUP)).toEqual({ ...SAVED, later: "save" });
      expect(rig.complaints).toEqual([]);
    },
  );

  test("to one frame in both copies is reported by the scrub", async () => {
    const rig = await saved();
    for (const path of rig.files().slice(0, 2)) rig.flip(path, "<page 1>");
    await rig.run(rig.store.checkpoints.scrub());
    expect(rig.complaints).toEqual([expect.stringContaining("are both damaged")]);
  });

  test("to one frame in both copies refuses a start, or has a member start over", async () => {
    const rig = await saved();
    for (const path of rig.files().slice(0, 2)) rig.flip(path, "<page 1>");
    await expect(rig.reopen()).rejects.toThrow(/000001-2.checkpoint are both damaged.*Restore/);
    await rig.reopen({ mayStartOver: true });
    expect([rig.store.groups(), rig.files()]).toEqual([[], []]);
    expect(rig.disk.list("/data/damaged").length).toBeGreaterThan(4);
  });
});

test("a vote is saved while a checkpoint waits for free space", async () => {
  const rig = await new Rig({ marginBytes: 0, ballastBytes: KIB }).open();
  await rig.save(GROUP, { first: "small" });
  rig.disk.capacityBytes = rig.disk.usedBytes;
  let isSaved = false;
  const saving = rig.saving(GROUP, recordsOf(200, KIB)).then(() => (isSaved = true));
  await rig.world.advance(1000);
  await rig.run(new GroupStore(rig.store, GROUP, false).saveVote({ term: 3, votedFor: "a" }));
  expect(isSaved).toBe(false);
  rig.disk.capacityBytes = 2 ** 40;
  await rig.run(saving);
  expect(await (await rig.reopen()).read(GROUP)).toEqual({ first: "small", ...recordsOf(200, KIB) });
});

test("a vote is saved while little of a large checkpoint has been written", async () => {
  const rig = await new Rig({ checkpointFileBytes: 64 * KIB }).open();
  const began = rig.writtenBytes;
  const saving = rig.saving(GROUP, recordsOf(400, 16 * KIB));
  await rig.run(new GroupStore(rig.store, GROUP, false).saveVote({ term: 3, votedFor: "a" }));
  const byVoteBytes = rig.writtenBytes - began;
  await rig.run(saving);
  expect(byVoteBytes).toBeLessThan((rig.writtenBytes - began) / 10);
});

test("what is being saved or loaded counts against the budget, and a load holds one part at a time", async () => {
  const rig = await new Rig(TINY).open();
  const heldBytes = () => rig.store.context.platform.budget.bytesOf("checkpoints");
  const records = recordsOf(40, 500);
  const saving = rig.saving(GROUP, records);
  expect(heldBytes()).toBe(40 * 500);
  await rig.run(saving);
  const keys = Object.keys(records).reverse();
  const load = async () => {
    const loaded = [];
    for await (const part of new GroupStore(rig.store, GROUP, false).readInParts(keys)) {
      expect([heldBytes(), part.size <= 4]).toEqual([TINY.checkpointFileBytes, true]);
      loaded.push(...part.keys());
    }
    return loaded;
  };
  expect([await rig.run(load()), heldBytes()]).toEqual([keys, 0]);
});

test("small checkpoints go on being saved on a full disk", async () => {
  const rig = await new Rig({ ...TINY, checkpointFileBytes: 8 * KIB }).open();
  await rig.save(GROUP, { hot: "".padEnd(6 * KIB, ".") });
  await rig.world.advance(1000);
  rig.disk.capacityBytes = 0;
  for (let round = 0; round < 8; round++) await rig.save(GROUP, { small: `${round}`.padEnd(400) });
  expect((await rig.read(GROUP)).small).toBe("7".padEnd(400));
});

test("beside a large state, each small save writes little, and the files stay in proportion", async () => {
  const fileBytes = 16 * KIB;
  const rig = await new Rig({ ...TINY, checkpointFileBytes: fileBytes }).open();
  const cold = recordsOf(400, KIB);
  await rig.save(GROUP, cold);
  const [began, saves] = [rig.writtenBytes, 1000];
  let [mostBytes, largestBytes] = [0, 0];
  for (let round = 0; round < saves; round++) {
    const before = rig.writtenBytes;
    await rig.save(GROUP + 1, { hot: `${round}`.padEnd(2 * KIB) });
    await rig.world.advance(500);
    mostBytes = Math.max(mostBytes, rig.writtenBytes - before);
    largestBytes = Math.max(largestBytes, (rig.files().length / 2) * fileBytes);
  }
  // Both copies of the state take 800 KB. A save may also write a file's zeros, or the superblock's.
  expect(mostBytes).toBeLessThan(300 * KIB);
  expect((rig.writtenBytes - began) / saves).toBeLessThan(12 * 2 * KIB);
  expect(largestBytes).toBeLessThan(3 * 400 * KIB);
  expect(await (await rig.reopen()).read(GROUP)).toEqual(cold);
});

test("a group that is dropped gives its space back", async () => {
  const rig = await new Rig(TINY).open();
  await rig.save(GROUP, recordsOf(100, 500));
  await rig.save(GROUP + 1, { kept: "yes" });
  await rig.run(rig.store.dropGroup(GROUP));
  await rig.world.advance(5000);
  expect(rig.files().length).toBeLessThanOrEqual(4);
  await rig.reopen();
  expect([rig.store.groups(), await rig.read(GROUP + 1)]).toEqual([[GROUP + 1], { kept: "yes" }]);
});

test("the checkpoints of a thousand groups share their syncs", async () => {
  const rig = await new Rig().open();
  await rig.save(GROUP, { first: "" });
  const before = rig.disk.counts.syncs;
  await rig.run(Promise.all(Array.from({ length: 1000 }, (_, at) => rig.saving(at + 1, recordsOf(3, 100)))));
  expect(rig.disk.counts.syncs - before).toBe(4);
});

test("a reader keeps its checkpoint while later ones are saved and its files are cleaned", async () => {
  const rig = await new Rig(TINY).open();
  const first = { ...recordsOf(20, 300), base: "{}" };
  await rig.save(GROUP, first);
  const held = rig.files();
  const reader = rig.store.checkpoints.openReader(GROUP);
  const parts = [textOf(await rig.run(reader.next(1)))];
  expect(parts).toEqual([{ base: "{}" }]);
  for (let round = 0; round < 10; round++) await rig.save(GROUP, recordsOf(20, 301 + round));
  while (!reader.done) parts.push(textOf(await rig.run(reader.next(1000))));
  expect(Object.assign({}, ...parts)).toEqual(first);
  expect(Math.max(...parts.map((part) => Object.keys(part).length))).toBe(3);
  reader.close();
  await rig.world.advance(1000);
  expect(rig.files().filter((path) => held.includes(path))).toEqual([]);
});

describe("a log's tail", () => {
  const entry = (index, term, batch = index) =>
    ({ index, term, batch, kind: "command", lost: false, data: Buffer.from(`<${index}/${term}>`) }) as const;
  const TAIL = [entry(1, 1), entry(2, 1), entry(3, 2), entry(4, 2)];
  const baseAt = (index, term) => ({ index, term, membership: { voters: ["a"], learners: [] } });
  const storeOf = (rig) => new GroupStore(rig.store, GROUP, false);

  async function withTail(entries: readonly RecoveredEntry[] = TAIL, openEnded = false) {
    const rig = await new Rig().open();
    await rig.run(storeOf(rig).saveTail({ entries, openEnded }));
    return rig;
  }

  async function recovered(rig, journalled = []) {
    await rig.reopen();
    rig.recovery.entries.set(GROUP, journalled);
    return rig.run(recoveredLog(rig.recovery, storeOf(rig)));
  }

  test("comes ahead of the journal, which may repeat it or replace its end", async () => {
    const rig = await withTail();
    expect(await recovered(rig)).toMatchObject({ entries: TAIL, intactCount: 4, openEnded: false });
    const repeated = await recovered(rig, [entry(3, 1, 2), ...TAIL.slice(2), entry(5, 2)]);
    expect(repeated.entries).toEqual([...TAIL, entry(5, 2)]);
    expect((await recovered(rig, [entry(3, 3, 9)])).entries).toEqual([...TAIL.slice(0, 2), entry(3, 3, 9)]);
  });

  test("keeps what was known of damage", async () => {
    const entries = [entry(1, 1), { ...entry(2, 1), lost: true }, entry(4, 1)];
    const log = await recovered(await withTail(entries, true));
    expect(log).toMatchObject({ entries, intactCount: 1, openEnded: true });
  });

  test("says so if it is damaged itself", async () => {
    const rig = await withTail();
    rig.flip(rig.files(".tail")[0], "<2/1>");
    expect(await recovered(rig)).toMatchObject({ intactCount: 1, openEnded: false });
    rig.flip(rig.files(".tail")[0], "<4/2>");
    expect(await recovered(rig)).toMatchObject({ intactCount: 1, openEnded: true });
    expect(rig.complaints.join()).toMatch(/has lost 2 of its log's entries/);
  });

  test("is not written again unless it has changed", async () => {
    const rig = await withTail();
    const before = rig.writtenBytes;
    await rig.run(storeOf(rig).saveTail({ entries: TAIL, openEnded: false }));
    expect(rig.writtenBytes).toBe(before);
    await rig.run(storeOf(rig).saveTail({ entries: [...TAIL, entry(5, 2)], openEnded: false }));
    expect([rig.files(".tail").length, (await recovered(rig)).intactCount]).toEqual([1, 5]);
  });

  test("stays until a checkpoint has reached its end", async () => {
    const rig = await withTail();
    await rig.run(storeOf(rig).saveCheckpoint(baseAt(2, 1)));
    expect((await recovered(rig)).entries).toEqual(TAIL.slice(2));
    await rig.run(storeOf(rig).saveCheckpoint(baseAt(4, 2)));
    rig.machine.powerCut();
    expect(rig.files(".tail")).toEqual([]);
  });

  test.each([
    [3, 3],
    [3, 1],
  ])("is void once another leader's entry %i of term %i is in a checkpoint", async (index, term) => {
    const rig = await withTail();
    await rig.run(storeOf(rig).saveCheckpoint(baseAt(index, term)));
    expect((await recovered(rig)).entries).toEqual([]);
  });

  test("goes with its group", async () => {
    const rig = await withTail();
    await rig.run(storeOf(rig).destroy());
    expect([rig.files(".tail"), rig.store.groups()]).toEqual([[], []]);
  });
});

test("a save that is entered over several turns is seen whole or not at all", async () => {
  const rig = await new Rig({ directoryRecordsPerTurn: 4 }).open();
  const { checkpoints, context } = rig.store;
  const seen = new Set<number>();
  const defer = context.platform.clock.defer.bind(context.platform.clock);
  context.platform.clock.defer = (callback) =>
    defer(() => {
      seen.add([...checkpoints.keysOf(GROUP)].length);
      callback();
    });
  await rig.save(GROUP, recordsOf(30, 10));
  seen.delete(0);
  expect([...seen]).toEqual([30]);
});
