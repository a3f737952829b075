import { describe, expect, test } from "vitest";
import { FORMAT_VERSION, fileHeader } from "../../src/store/frames.js";
import { Bench } from "./bench.js";

const HOUR_MS = 3_600_000;

function contentsOf(bench) {
  return bench.disk.list().map((path) => [path, bench.disk.read(path).toString("latin1")]);
}

describe("a store is refused", () => {
  test("while another server has it, which carries on", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(2);
    await expect(bench.launch(bench.platform, 4223)).rejects.toThrow(
      /in use by another Holdfast server. Stop/,
    );
    expect(await bench.audit()).toEqual([]);
  });

  test.each([
    ["superblock", "manifest.2"],
    ["journal", ".journal"],
    ["segment", ".segment"],
    ["ids", ".ids"],
  ])("unchanged, if a %s file has a newer format", async (kind, suffix) => {
    const bench = await Bench.withStream();
    await bench.publish({ headers: { "Nats-Msg-Id": "one" } });
    await bench.stop();
    const [path] = bench.files(suffix);
    const bytes = bench.disk.read(path);
    fileHeader(kind, FORMAT_VERSION + 1).copy(bytes);
    bench.disk.write(path, bytes);
    const before = contentsOf(bench);
    await expect(bench.start()).rejects.toThrow(
      new RegExp(`has store format ${FORMAT_VERSION + 1}.*Upgrade Holdfast`),
    );
    expect(contentsOf(bench)).toEqual(before);
    expect(bench.disk.openFiles.size).toBe(0);
  });

  test.each(["/data/jetstream", "/data"])(
    "unchanged, if nats-server keeps its accounts in %s",
    async (folder) => {
      const bench = new Bench();
      bench.disk.write(`${folder}/$G/streams/ORDERS/meta.inf`, Buffer.from("{}"));
      const before = contentsOf(bench);
      await expect(bench.start()).rejects.toThrow(/holds nats-server's data.*Give Holdfast an empty/);
      expect(contentsOf(bench)).toEqual(before);
    },
  );

  test("unchanged, if both manifests are gone", async () => {
    const bench = await Bench.withStream();
    await bench.publish();
    await bench.stop();
    for (const copy of [1, 2]) bench.disk.delete(`/data/manifest.${copy}`);
    const before = contentsOf(bench);
    await expect(bench.start()).rejects.toThrow(/no superblock that can be read.*Restore/);
    expect(contentsOf(bench)).toEqual(before);
  });
});

describe.each(["while it runs", "while it is down"])("a clock set back an hour %s", (when) => {
  async function setBack(bench) {
    if (when === "while it is down") await bench.cutPowerWhenQuiet();
    bench.machine.clockOffsetMs = -HOUR_MS;
    if (when === "while it is down") await bench.start();
  }

  test("stamps later messages with the new time, through a restart", async () => {
    const bench = await Bench.withStream();
    await bench.publish();
    await setBack(bench);
    await bench.publish();
    await bench.restart();
    const timeOf = async (seq) => Date.parse((await bench.api("STREAM.MSG.GET.S", { seq })).message.time);
    expect(Math.round(((await timeOf(1)) - (await timeOf(2))) / HOUR_MS)).toBe(1);
    expect(await bench.audit()).toEqual([]);
  });

  test("does not hold a redelivery up for that hour", async () => {
    const bench = await Bench.withStream();
    await bench.createConsumer({ ack_wait: 2e9 });
    await bench.publish();
    await bench.fetch(1);
    await setBack(bench);
    await bench.world.advance(5000);
    expect(await bench.consume(1)).toEqual([1]);
  });
});
