import { describe, expect, test } from "vitest";
import { FileAccessError } from "../../src/store/errors.js";
import { fileHeader } from "../../src/store/frames.js";
import { Rig, textOf } from "./rig.js";

const COPIES = ["/data/manifest.1", "/data/manifest.2"];
const OWNER = 7;
const SAVED = { a: "first", b: "second", c: "third" };

const outOfHandles = (path) =>
  Promise.reject(new FileAccessError(path, Object.assign(new Error("too many files"), { code: "EMFILE" })));

/** A store that has made three saves. */
async function saved(tuning = {}) {
  const rig = new Rig(tuning);
  const { disk } = rig;
  const warnings = [];

  /** Opens the store, saves each record by itself, cuts the power, and gives the records it had by then. */
  async function session(records = {}) {
    const { superblock } = (await rig.open()).store;
    warnings.push(...rig.complaints);
    for (const [key, value] of Object.entries(records))
      await rig.run(superblock.save([{ owner: OWNER, key, value: Buffer.from(value) }]));
    rig.machine.powerCut();
    return textOf(superblock.records(OWNER));
  }

  await session({ a: SAVED.a, b: SAVED.b });
  const behind = disk.read(COPIES[0]);
  await session({ c: SAVED.c });
  const flip = (path, text) => rig.flip(path, text);
  return { disk, warnings, session, behind, flip };
}

describe.each(COPIES)("with %s", (path) => {
  const faults = {
    "flipped in its header": ({ disk }) => disk.flipBit(path, 9),
    "flipped in an early save": ({ flip }) => flip(path, "first"),
    "flipped in the last save": ({ flip }) => flip(path, "third"),
    truncated: ({ disk }) => disk.truncate(path, disk.read(path).indexOf("second")),
    emptied: ({ disk }) => disk.empty(path),
    deleted: ({ disk }) => disk.delete(path),
    "one save behind": ({ disk, behind }) => disk.write(path, behind),
  };

  test.each(Object.keys(faults))("%s, nothing is lost and the copy is restored", async (fault) => {
    const store = await saved();
    faults[fault](store);
    expect(await store.session()).toEqual(SAVED);
    store.disk.delete(COPIES.find((other) => other !== path));
    expect(await store.session()).toEqual(SAVED);
    expect(store.warnings.filter((line) => !line.includes("Nothing was lost"))).toEqual([]);
  });
});

test("the scrub writes damaged copies anew, and later saves go to them", async () => {
  const rig = await new Rig().open();
  const { superblock } = rig.store;
  const save = (key) => rig.run(superblock.save([{ owner: OWNER, key, value: Buffer.from(SAVED[key]) }]));
  await save("a");
  await save("b");
  await rig.run(superblock.scrub());
  expect(rig.complaints).toEqual([]);
  rig.flip(COPIES[0], "first");
  rig.disk.delete(COPIES[1]);
  await rig.run(superblock.scrub());
  expect(rig.complaints).toEqual(COPIES.map((path) => expect.stringContaining(`${path} is damaged`)));
  await save("c");
  await rig.reopen();
  expect([textOf(rig.store.superblock.records(OWNER)), rig.complaints]).toEqual([SAVED, []]);
});

describe("with both copies damaged", () => {
  test("in different saves, nothing is lost", async () => {
    const { flip, session } = await saved();
    flip(COPIES[0], "first");
    flip(COPIES[1], "third");
    expect(await session()).toEqual(SAVED);
  });

  const lastSaveFaults = {
    "in its body": ({ flip }, path) => flip(path, "third"),
    "in its salt": ({ disk }, path) => disk.flipBit(path, disk.read(path).lastIndexOf(0xff)),
    "in one, while the other is gone": ({ disk, flip }, path) =>
      path === COPIES[0] ? disk.delete(path) : flip(path, "third"),
  };

  test.each(Object.keys(lastSaveFaults))(
    "in the last save, %s, it is reported once, and every group has amnesia",
    async (fault) => {
      const store = await saved();
      for (const path of COPIES) lastSaveFaults[fault](store, path);
      const left = { a: "first", b: "second", repair: '"amnesia"' };
      expect([await store.session(), await store.session()]).toEqual([left, left]);
      expect(store.warnings.filter((line) => line.includes("damaged at their end"))).toHaveLength(1);
    },
  );

  test("in the last save of format 1, which a power cut could do, no group has amnesia", async () => {
    const { disk, flip, session, warnings } = await saved();
    for (const path of COPIES) {
      flip(path, "third");
      disk.write(path, Buffer.concat([fileHeader("superblock", 1), disk.read(path).subarray(16)]));
    }
    const left = { a: "first", b: "second" };
    expect([await session(), await session()]).toEqual([left, left]);
    expect(warnings).toEqual([expect.stringContaining("as after a power cut")]);
  });

  test("alike in an early save, the store is refused", async () => {
    const { disk, flip, session } = await saved();
    disk.write("/data/journal/000001.journal", Buffer.alloc(0));
    for (const path of COPIES) flip(path, "first");
    await expect(session()).rejects.toThrow(/no superblock that can be read/);
  });
});

describe("with the last change to the journal's list undone by damage", () => {
  const writer = { id: OWNER, collect() {}, onSaved() {} };
  const started = async (rig) => {
    await rig.reopen();
    await rig.run(rig.store.journal.start(rig.recovery, []));
    await rig.run(rig.store.journal.files.idle());
    return rig.store.journal;
  };
  const append = (rig, index) => {
    rig.store.journal.append(writer, [{ index, term: 1, kind: "command", data: Buffer.alloc(1000) }]);
    return rig.run(rig.store.journal.flushed());
  };
  const recovered = async (rig) => {
    rig.machine.powerCut();
    for (const path of COPIES) rig.disk.flipBit(path, rig.disk.read(path).lastIndexOf('"empty"'));
    return (await rig.open()).recovery;
  };

  test("the journal is read, though the change before says that it is empty", async () => {
    const rig = await new Rig().open();
    const journal = await started(rig);
    await rig.run(journal.release(journal.position, 1, true));
    await started(rig);
    await append(rig, 1);
    expect((await recovered(rig)).entries.get(OWNER)).toMatchObject([{ index: 1, lost: false }]);
  });

  test("a journal that goes on in a file which is no longer listed has lost its tail", async () => {
    const rig = await new Rig({ firstJournalFileBytes: 8192 }).open();
    const journal = await started(rig);
    rig.store.context.platform.disk.create = outOfHandles;
    for (let index = 1; journal.position.file === 1; index++) await append(rig, index);
    expect(await recovered(rig)).toMatchObject({ blindBefore: Infinity, replacesFiles: true });
  });
});

test("no save is acknowledged in a file that a rewrite has replaced", async () => {
  const rig = await new Rig({ superblockGarbageBytes: 0 }).open();
  const { superblock, context } = rig.store;
  const isAcknowledged = (change) =>
    rig.run(
      superblock.save([{ owner: OWNER, ...change }]).then(
        () => true,
        () => false,
      ),
    );
  await isAcknowledged({ key: "a", value: Buffer.alloc(1000) });
  context.platform.disk.open = outOfHandles;
  await isAcknowledged({ key: "a" });
  context.platform.disk.create = outOfHandles;
  const voted = await isAcknowledged({ key: "vote", value: Buffer.from("n1") });
  expect((await rig.reopen()).store.superblock.records(OWNER).has("vote")).toBe(voted);
});

test("a record that is saved again and again does not make the files grow", async () => {
  const { disk, session } = await saved({ superblockGarbageBytes: 4096 });
  for (let round = 0; round < 40; round++) await session({ a: String(round).padEnd(4000) });
  expect(disk.read(COPIES[0]).length).toBeLessThan(90_000);
  expect(await session()).toEqual({ ...SAVED, a: "39".padEnd(4000) });
});

test("no series of power cuts is taken for damage", async () => {
  const rig = new Rig({ superblockGarbageBytes: 32 * 1024 });
  const { random } = rig.world;
  const saveForever = async () => {
    const { superblock } = (await rig.opening()).store;
    expect(rig.complaints).toEqual([]);
    for (;;)
      await superblock.save([{ owner: OWNER, key: "a", value: Buffer.alloc(random.integer(1, 4000), 1) }]);
  };
  for (let cuts = 0; cuts < 300; cuts++) await rig.cutDuring(random.integer(15, 70), saveForever);
  expect([...(await rig.open()).store.superblock.records(OWNER).keys()]).toEqual(["a"]);
});

test("a feature that this release does not know refuses the store, and is not taken for damage", async () => {
  const { disk, session } = await saved();
  for (const path of COPIES) disk.write(path, fileHeader("superblock", 0x10002));
  await expect(session()).rejects.toThrow(/uses features \(0x1\).*Upgrade Holdfast/);
});
