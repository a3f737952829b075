import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { Server } from "../../src/server/server.js";
import { Bench, SMALL, STORE } from "../durability/bench.js";
import { EPOCH_MS } from "../sim/platform/index.js";
import { Rig, textOf } from "./rig.js";

const FIXTURE = fileURLToPath(new URL("../fixtures/format-1", import.meta.url));
const { writtenAt } = JSON.parse(readFileSync(join(FIXTURE, "contents.json"), "utf8"));
/** So small that the checkpoints of the fixture take several files. */
const TUNING = { checkpointFileBytes: 2048, checkpointFrameBytes: 256 };

describe.each(["standalone", "member"])("a %s store of format 1", (kind) => {
  const files = readdirSync(join(FIXTURE, kind), { recursive: true, encoding: "utf8" })
    .filter((name) => statSync(join(FIXTURE, kind, name)).isFile() && !name.startsWith("ballast"))
    .map(
      (name) => [`/data/${name.slice(0, -3)}`, gunzipSync(readFileSync(join(FIXTURE, kind, name)))] as const,
    );

  function copy(seed) {
    const rig = new Rig(TUNING, seed);
    for (const [path, bytes] of files) rig.disk.write(path, bytes);
    return rig;
  }

  async function start(rig) {
    await rig.opening();
    const carried = [...rig.recovery.entries].flatMap(([group, log]) =>
      log.map((entry) => ({ group, entry })),
    );
    await rig.store.journal.start(rig.recovery, carried);
  }

  async function contentsOf(rig) {
    const groups = {};
    for (const id of rig.store.groups()) {
      const log = rig.recovery.entries
        .get(id)
        ?.map(({ index, term, data }) => [index, term, data.toString("hex")]);
      groups[id] = { own: textOf(rig.store.superblock.records(id)), checkpoint: await rig.read(id), log };
    }
    return { groups, blindBefore: rig.recovery.blindBefore, damaged: rig.recovery.damagedFiles };
  }

  test("is upgraded whole, wherever the power fails", async () => {
    const expected = await contentsOf(await copy(1).open());
    for (const { own, checkpoint } of Object.values<{ own: object; checkpoint: object }>(expected.groups)) {
      expect(own).toHaveProperty("origin");
      expect(own).not.toHaveProperty("base");
      expect(checkpoint).toHaveProperty("base");
    }
    let cuts = 0;
    for (let operation = 1, wasCut = true; wasCut; operation++, cuts++) {
      const rig = copy(operation);
      wasCut = await rig.cutDuring(operation, () => start(rig));
      // The release that wrote the store must refuse it before anything has moved.
      const formats = [1, 2].map((copy) => rig.disk.read(`/data/manifest.${copy}`).readUInt32LE(8));
      if (rig.files().length > 0) expect(formats).toEqual([2, 2]);
      rig.machine.powerCut();
      await rig.cutDuring(rig.world.random.integer(1, 100), () => start(rig));
      expect(await contentsOf(await rig.reopen())).toEqual(expected);
    }
    expect(cuts).toBeGreaterThan(40);
  });

  test.runIf(kind === "standalone")("serves every message after a power cut in its first start", async () => {
    async function streamsAfterCut(operation) {
      const bench = new Bench(SMALL, operation);
      for (const [path, bytes] of files) bench.disk.write(path, bytes);
      bench.machine.clockOffsetMs = Date.parse(writtenAt) - EPOCH_MS;
      let wasCut = false;
      bench.disk.trap(operation, () => {
        wasCut = true;
        bench.machine.powerCut();
      });
      const options = { ...DEFAULT_OPTIONS, storeDir: STORE };
      const starting = Server.start({
        platform: bench.machine.boot(),
        logger: silentLogger,
        options,
        tuning: SMALL,
      });
      await bench.run(Promise.race([starting, bench.machine.stopped()]));
      bench.disk.cancelTrap();
      bench.machine.powerCut();
      await bench.start();
      const { streams } = await bench.api("STREAM.LIST");
      expect(bench.complaints).toEqual([]);
      return {
        wasCut,
        counts: streams.map(({ config, state }) => [config.name, state.messages, state.last_seq]),
      };
    }
    const { counts } = await streamsAfterCut(1);
    expect(counts).toContainEqual(["ORDERS", expect.any(Number), 20]);
    for (let operation = 2, wasCut = true; wasCut; operation += 7) {
      const outcome = await streamsAfterCut(operation);
      expect(outcome.counts).toEqual(counts);
      wasCut = outcome.wasCut;
    }
  });

  test("waits for free space, and is then upgraded", async () => {
    const expected = await contentsOf(await copy(1).open());
    const rig = copy(1);
    rig.disk.capacityBytes = rig.disk.usedBytes;
    const opening = rig.opening();
    await rig.world.advance(5000);
    expect([rig.store, rig.complaints.join()]).toEqual([undefined, expect.stringContaining("is full")]);
    rig.disk.capacityBytes = 2 ** 40;
    expect(await contentsOf(await rig.run(opening))).toEqual(expected);
  });
});
