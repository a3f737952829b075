import { describe, expect, test } from "vitest";
import { Bench, range } from "./bench.js";

const withId = (id) => ({ headers: { "Nats-Msg-Id": `id-${id}` } });

const faults = {
  emptied: (disk, path) => disk.empty(path),
  deleted: (disk, path) => disk.delete(path),
  truncated: (disk, path) => disk.truncate(path, middleOf(disk.read(path))),
  flipped: (disk, path) => disk.read(path).length > 0 && disk.flipBit(path, middleOf(disk.read(path))),
};

/** Of what has been written, since some files are mostly zeros. */
function middleOf(bytes) {
  return (bytes.findLastIndex((byte) => byte !== 0) + 1) >> 1;
}

/** Sequences 1 to 60 are in segments and 61 to 65 only in the journal. The consumer has acknowledged 10. */
async function populated(ending) {
  const bench = await Bench.withStream();
  await bench.createConsumer();
  for (const batch of range(0, 5))
    await bench.publishTogether(range(10 * batch + 1, 10 * batch + 10).map(withId));
  await bench.consume(10);
  await bench.restart();
  await bench.publishEach(5, (at) => withId(60 + at));
  await (ending === "a clean stop" ? bench.stop() : bench.cutPowerWhenQuiet());
  return bench;
}

describe.each(["a clean stop", "a power cut"])("after %s", (ending) => {
  test.each(Object.keys(faults))("any one file %s costs at most the messages in it", async (fault) => {
    const paths = (await populated(ending)).files("");
    expect(paths.map((path) => /[a-z]+(?=(\.\d)?$)/.exec(path)[0])).toEqual(
      expect.arrayContaining(["manifest", "journal", "segment", "ids", "ballast", "lock"]),
    );
    for (const path of paths) {
      const bench = await populated(ending);
      const holds = (sequence) => bench.disk.read(path).includes(bench.acknowledged.get(sequence));
      const candidates = path.endsWith(".journal")
        ? range(61, ending === "a clean stop" ? 60 : 65)
        : range(1, 65);
      const atRisk = candidates.filter(holds);
      faults[fault](bench.disk, path);
      await bench.start();

      const missing = await bench.audit();
      expect(atRisk, path).toEqual(expect.arrayContaining(missing));
      const expected = [...bench.acknowledged.keys()].filter((at) => at > 10 && !missing.includes(at));
      expect(await bench.consume(100), path).toEqual(expected);
      expect(await bench.api("CONSUMER.INFO.S.C")).toMatchObject({ num_pending: 0, num_ack_pending: 0 });
      await bench.restart();
      expect(await bench.missing(), path).toEqual(missing);
    }
  });
});

describe("the journal is replayed over a checkpoint that has lost a file", () => {
  async function restartWithout(bench, suffix) {
    await bench.cutPowerWhenQuiet();
    bench.disk.delete(suffix === ".ids" ? bench.files(suffix)[0] : bench.locate(suffix, 1).path);
    await bench.start();
  }

  test("a publish that expected a lost message keeps its sequence", async () => {
    const bench = await Bench.withStream();
    await bench.publish();
    await bench.restart();
    await bench.publish({ headers: { "Nats-Expected-Last-Subject-Sequence": 1 } });
    await bench.publishEach(3);
    await restartWithout(bench, ".segment");
    expect(await bench.audit()).toEqual([1]);
  });

  test("a publish that a lost message had kept out stays out", async () => {
    const bench = await Bench.withStream();
    await bench.publish();
    await bench.restart();
    await bench.publish({ headers: { "Nats-Expected-Last-Subject-Sequence": 0 } });
    await bench.publishEach(3);
    await restartWithout(bench, ".segment");
    expect(await bench.audit()).toEqual([1]);
  });

  test("a repeat of a forgotten id stays a repeat, and acks stand", async () => {
    const bench = await Bench.withStream();
    await bench.createConsumer();
    await bench.publish(withId(1));
    await bench.restart();
    await bench.publishEach(4, withId);
    await bench.consume(2);
    await bench.publishTogether([5, 6, 7].map(withId));
    await restartWithout(bench, ".ids");
    expect(await bench.audit()).toEqual([]);
    expect(await bench.consume(10)).toEqual(range(3, 8));
  });

  test("deliveries of lost messages do not use up others", async () => {
    const bench = await Bench.withStream({ retention: "interest" });
    await bench.createConsumer({ ack_policy: "none" });
    await bench.publishEach(3);
    await bench.restart();
    await bench.publishEach(3);
    await bench.fetch(3);
    await restartWithout(bench, ".segment");
    expect((await bench.fetch(10)).map(({ sequence }) => sequence)).toEqual([4, 5, 6]);
  });
});

describe("damage in a cold block", () => {
  async function damaged() {
    const bench = await populated("a clean stop");
    bench.flipMessage(".segment", 20);
    await bench.start();
    expect(bench.complaints).toEqual([]);
    return bench;
  }

  test("is found by a read, costs that block, and the file is set aside", async () => {
    const bench = await damaged();
    const missing = await bench.audit();
    expect(missing).toContain(20);
    expect(missing.length).toBeLessThanOrEqual(4);
    await bench.world.advance(5000);
    expect(bench.disk.list("/data/damaged")).toHaveLength(1);
    await bench.restart();
    expect(bench.complaints).toEqual([]);
    expect((await bench.state()).lost.msgs).toEqual(missing);
    expect(await bench.missing()).toEqual(missing);
  });

  test("does not hold up the consumer that finds it", async () => {
    const bench = await damaged();
    const consumed = await bench.consume(100);
    const missing = await bench.missing();
    expect(consumed).toEqual(range(11, 65).filter((sequence) => !missing.includes(sequence)));
    expect(await bench.api("CONSUMER.INFO.S.C")).toMatchObject({ num_pending: 0, num_ack_pending: 0 });
  });
});
