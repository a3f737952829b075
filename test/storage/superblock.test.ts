import { describe, expect, test } from "vitest";
import { Rig, textOf } from "./rig.js";

const COPIES = ["/data/manifest.1", "/data/manifest.2"];
const OWNER = 7;
const SAVED = { a: "first", b: "second", c: "third" };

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
  });
});

describe("with both copies damaged", () => {
  test("in different saves, nothing is lost", async () => {
    const { flip, session } = await saved();
    flip(COPIES[0], "first");
    flip(COPIES[1], "third");
    expect(await session()).toEqual(SAVED);
  });

  test("alike in the last save, the one before is used with a warning", async () => {
    const { flip, session, warnings } = await saved();
    for (const path of COPIES) flip(path, "third");
    expect(await session()).toEqual({ a: "first", b: "second" });
    expect(warnings.join()).toMatch(/last save is whole in neither/);
  });

  test("alike in an early save, the store is refused", async () => {
    const { disk, flip, session } = await saved();
    disk.write("/data/journal/000001.journal", Buffer.alloc(0));
    for (const path of COPIES) flip(path, "first");
    await expect(session()).rejects.toThrow(/no superblock that can be read/);
  });
});

test("a record that is saved again and again does not make the files grow", async () => {
  const { disk, session } = await saved({ superblockGarbageBytes: 4096 });
  for (let round = 0; round < 40; round++) await session({ a: String(round).padEnd(4000) });
  expect(disk.read(COPIES[0]).length).toBeLessThan(90_000);
  expect(await session()).toEqual({ ...SAVED, a: "39".padEnd(4000) });
});
