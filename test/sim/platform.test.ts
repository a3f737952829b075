import { describe, expect, test } from "vitest";
import { SECTOR_BYTES, World } from "./platform/index.js";

const SEEDS = Array.from({ length: 100 }, (_, index) => index + 1);
const sectors = (letters) => [...letters].map((letter) => Buffer.alloc(SECTOR_BYTES, letter));
const lettersOf = (bytes) => bytes.filter((_, index) => index % SECTOR_BYTES === 0).toString();

/** A machine with a synced file `/file` of two sectors, `aa`. */
async function withFile(seed) {
  const world = new World(seed);
  const machine = world.machine("m");
  machine.disk.write("/file", Buffer.concat(sectors("aa")));
  const platform = machine.boot();
  const file = await world.run(platform.disk.open("/file"));
  return { world, machine, ...platform, file, letters: () => lettersOf(machine.disk.read("/file")) };
}

/** Every different result that the scenario has over many seeds. */
async function outcomes(scenario) {
  const seen = new Set();
  for (const seed of SEEDS) seen.add(await scenario(await withFile(seed)));
  return [...seen].map(String).toSorted((a, b) => a.localeCompare(b));
}

describe("the simulated disk", () => {
  test("a power cut leaves each unsynced sector at any of its versions", async () => {
    const seen = await outcomes(async ({ world, machine, file, letters }) => {
      await world.run(file.write(0, sectors("bb")));
      await world.run(file.write(0, sectors("c")));
      machine.powerCut();
      return letters();
    });
    expect(seen).toEqual(["aa", "ab", "ba", "bb", "ca", "cb"]);
  });

  test("a sync covers the writes that had finished, and no write still in flight", async () => {
    const seen = await outcomes(async ({ world, machine, file, letters }) => {
      await world.run(file.write(0, sectors("b")));
      await world.run(Promise.all([file.write(SECTOR_BYTES, sectors("c")), file.sync()]));
      machine.powerCut();
      return letters();
    });
    expect(seen).toEqual(["ba", "bc"]);
  });

  test("a write-through tears while it is in flight and lasts once it has finished", async () => {
    const seen = await outcomes(async ({ world, machine, file, letters }) => {
      await world.run(file.writeThrough(0, sectors("bb")));
      machine.powerCutAtOperation(1);
      await world.run(Promise.race([file.writeThrough(0, sectors("cc")), machine.stopped()]));
      return letters();
    });
    expect(seen).toEqual(["bb", "bc", "cb", "cc"]);
  });

  test.each([
    [false, ["/file", "/moved"]],
    [true, ["/moved"]],
  ])("a rename is certain only if its folder was synced (%s)", async (synced, expected) => {
    const seen = await outcomes(async ({ world, machine, disk }) => {
      await world.run(disk.rename("/file", "/moved"));
      if (synced) await world.run(disk.syncFolder("/"));
      machine.powerCut();
      return machine.disk.list().join();
    });
    expect(seen).toEqual(expected);
  });

  test("after a failed sync the bytes read back, but a second sync does not store them", async () => {
    const { world, machine, file, letters } = await withFile(1);
    await world.run(file.write(0, sectors("bb")));
    machine.disk.failSync();
    await expect(world.run(file.sync())).rejects.toMatchObject({ code: "EIO" });
    await world.run(file.write(0, sectors("c")));
    await world.run(file.sync());
    expect(letters()).toBe("cb");
    machine.powerCut();
    expect(letters()).toBe("ca");
  });

  test("a full disk takes an overwrite, and as much of a longer write as fits", async () => {
    const { world, machine, file, letters } = await withFile(1);
    machine.disk.capacityBytes = 3 * SECTOR_BYTES;
    await expect(world.run(file.write(0, sectors("bbbb")))).rejects.toMatchObject({ code: "ENOSPC" });
    expect(letters()).toBe("bbb");
    await world.run(file.write(0, sectors("ccc")));
    expect(letters()).toBe("ccc");
  });
});

test("a killed process runs nothing more, frees its locks and keeps its page cache", async () => {
  const { world, machine, disk, clock, file, letters } = await withFile(1);
  await world.run(disk.lock("/lock"));
  expect(await world.run(disk.lock("/lock"))).toBeUndefined();
  await world.run(file.write(0, sectors("b")));
  const ran = [];
  clock.after(5, () => ran.push("timer"));
  void file.size().then(() => ran.push("disk"));
  machine.kill();
  await world.advance(100);
  expect(ran).toEqual([]);
  expect(letters()).toBe("ba");
  expect(await world.run(machine.boot().disk.lock("/lock"))).toBeDefined();
});

test("a paused process catches up in order", async () => {
  const { world, machine, clock } = await withFile(1);
  const ran = [];
  for (const delayMs of [20, 10]) clock.after(delayMs, () => ran.push(delayMs));
  machine.pause(100);
  await world.advance(99);
  expect(ran).toEqual([]);
  await world.advance(2);
  expect(ran).toEqual([10, 20]);
});

describe("the simulated network", () => {
  async function connect() {
    const world = new World(1);
    const far = { chunks: [], closed: false };
    const accept = (connection) =>
      connection.start({ onData: (bytes) => far.chunks.push(bytes), onClose: () => (far.closed = true) });
    await world.run(world.machine("b").boot().network.listen({ host: "0.0.0.0", port: 1 }, accept));
    const near = await world.run(world.machine("a").boot().network.connect({ host: "b", port: 1 }));
    return { world, near, far };
  }

  test("a partition holds the writer back, and every byte arrives in order once it heals", async () => {
    const { world, near, far } = await connect();
    const bytes = world.random.bytes(world.network.windowBytes + 1000);
    world.network.block("a", "b");
    near.write(bytes);
    near.end();
    await world.advance(1000);
    expect([far.chunks.length, near.pendingBytes]).toEqual([0, 1000]);
    world.network.heal();
    await world.advance(1000);
    expect(Buffer.concat(far.chunks).equals(bytes)).toBe(true);
    expect(far.closed).toBe(true);
  });

  test("a peer hears of a power cut only when the machine is back", async () => {
    const { world, far } = await connect();
    world.machine("a").powerCut();
    await world.advance(1000);
    expect(far.closed).toBe(false);
    world.machine("a").boot();
    await world.advance(1000);
    expect(far.closed).toBe(true);
  });

  test("a reset loses what was on its way", async () => {
    const { world, near, far } = await connect();
    await world.advance(1);
    near.write(Buffer.from("lost"));
    world.network.reset("a", "b");
    await world.advance(1000);
    expect(far).toEqual({ chunks: [], closed: true });
  });
});
