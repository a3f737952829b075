// A read that fails says nothing of the bytes, so no message may be lost, skipped or reported lost because of one.
import { describe, expect, test } from "vitest";
import { checkStore } from "../../src/server/offline.js";
import { STORE_HANDLES_MAX } from "../../src/store/tuning.js";
import { Fleet } from "../sessions/fleet.js";
import { backUp } from "../sim/client/backup.js";
import { filesHolding } from "../sim/remains.js";
import { Bench, range, SMALL, STORE } from "./bench.js";

const COLD = { ...SMALL, cacheBytes: 0 };
const COUNT = 60;
const ALL = range(1, COUNT);

const trouble = (bench) => bench.server.store.unhealthy();
const heal = (bench) => (bench.disk.readFault = undefined);
const failSegments = (bench, code = "EIO", during = "read") =>
  (bench.disk.readFault = (inquiry, path) =>
    inquiry === during && path.endsWith(".segment") ? code : undefined);

/** The sector that holds the message cannot be read, for as long as its file is there. */
function spoilSector(bench, sequence) {
  const { path, at } = bench.locate(".segment", sequence);
  bench.disk.readFault = (_, asked, [from, to] = [0, 0]) =>
    asked === path && from <= at && at < to ? "EIO" : undefined;
  return path;
}

async function stored(config = {}, consumer = {}) {
  const bench = await Bench.withStream(config, COLD);
  await bench.createConsumer(consumer);
  await bench.publishEach(COUNT, (at) => ({ headers: { "Nats-Msg-Id": at } }));
  await bench.restart();
  return bench;
}

async function expectWhole(bench) {
  heal(bench);
  await bench.world.advance(5000);
  expect(await bench.missing()).toEqual([]);
  expect((await bench.state()).lost).toBeUndefined();
  expect([trouble(bench), bench.failures, bench.disk.list(`${STORE}/damaged`)]).toEqual([undefined, [], []]);
  expect(bench.complaints.join()).not.toMatch(/damage/);
}

/** Gives the deliveries as they come, as sequence and delivery count. */
function receive(bench, subject) {
  const seen = [];
  bench.client.subscribe(subject, ({ reply }) => {
    const [count, sequence] = reply.split(".").slice(4, 6).map(Number);
    if (!reply.startsWith("$JS.ACK")) return;
    seen.push([sequence, count]);
    bench.client.publish({ subject: reply, payload: "" });
  });
  return seen;
}

describe("at a start", () => {
  async function crashed() {
    const bench = await stored({ compression: "s2" });
    await bench.publishEach(5);
    await bench.cutPowerWhenQuiet();
    return bench;
  }

  test("whichever operation fails once, the server starts with everything", async () => {
    const bench = await crashed();
    const failed = new Set();
    bench.disk.readFault = (inquiry, path, bytes) => {
      const key = `${inquiry} ${path} ${bytes}`;
      return !failed.has(key) && failed.add(key) ? "EIO" : undefined;
    };
    await bench.launch(bench.machine.boot());
    bench.machine.kill();
    expect(failed.size).toBeGreaterThan(20);
    await bench.start();
    await expectWhole(bench);
  });

  test.each(["manifest.1", "manifest.2", ".journal", ".segment", ".ids", "/streams"])(
    "a lasting fault in %s refuses it, says what to do, and costs nothing",
    async (suffix) => {
      const bench = await crashed();
      bench.disk.readFault = (_, path) => (path.endsWith(suffix) ? "EIO" : undefined);
      await expect(bench.start()).rejects.toThrow(/cannot be read \(EIO.*move the file away/);
      expect([bench.machine.liveTimers, bench.disk.openFiles.size]).toEqual([0, 0]);
      heal(bench);
      await bench.start();
      await expectWhole(bench);
      expect(await bench.publish({ headers: { "Nats-Msg-Id": 1 } })).toMatchObject({ duplicate: true });
    },
  );

  test("a check fails, and reports no damage", async () => {
    const bench = await stored();
    await bench.stop();
    spoilSector(bench, 30);
    const checking = checkStore({ platform: bench.machine.boot(), storeDir: STORE, onProgress: () => {} });
    await expect(bench.run(checking)).rejects.toThrow(/\.segment cannot be read/);
  });
});

describe("a get", () => {
  test.each([
    ["EIO", "read"],
    ["ESTALE", "read"],
    ["ETIMEDOUT", "read"],
    ["ENOMEM", "read"],
    ["EACCES", "open"],
    ["EMFILE", "open"],
    ["ENOENT", "open"],
  ])("is refused while %s on %s lasts, and the message stays", async (code, during) => {
    const bench = await stored({ allow_direct: true });
    failSegments(bench, code, during);
    expect((await bench.api("STREAM.MSG.GET.S", { seq: 7 })).error).toMatchObject({ code: 503 });
    const direct = await bench.run(
      bench.client.request({ subject: "$JS.API.DIRECT.GET.S", payload: '{"seq":7}' }),
    );
    expect(direct.headerBlock.toString()).toMatch(/^NATS\/1.0 503/);
    expect(trouble(bench)).toMatch(/cannot be read|out of file handles/);
    expect(bench.complaints).toHaveLength(1);
    await expectWhole(bench);
  });

  test("is answered if the fault passes at once", async () => {
    const bench = await stored();
    bench.disk.failReads(1, 2);
    expect(await bench.missing()).toEqual([]);
    expect(bench.disk.counts.failedReads).toBeGreaterThan(0);
    expect(bench.complaints).toEqual([]);
  });

  test("is refused while there is no memory to inflate its block", async () => {
    const bench = await stored({ compression: "s2" });
    const { compression } = bench.platform;
    const { inflate } = compression;
    compression.inflate = () =>
      Promise.reject(Object.assign(new Error("insufficient memory"), { code: "Z_MEM_ERROR" }));
    expect((await bench.api("STREAM.MSG.GET.S", { seq: 7 })).error).toMatchObject({ code: 503 });
    compression.inflate = inflate;
    await expectWhole(bench);
  });
});

describe("a consumer", () => {
  const IMPATIENT = { ack_wait: 1e9, max_deliver: 1 };

  test.each([
    ["with one delivery and a short ack wait", {}, IMPATIENT],
    ["in a work queue", { retention: "workqueue" }, IMPATIENT],
    ["without acks", {}, { ack_policy: "none", max_ack_pending: 0 }],
    [
      "whose deliveries remove the messages",
      { retention: "interest" },
      { ack_policy: "none", max_ack_pending: 0 },
    ],
  ])("%s waits, says why, and then gets each message once and in order", async (_, config, consumer) => {
    const bench = await stored(config, { ...consumer, deliver_subject: "push" });
    failSegments(bench);
    const seen = receive(bench, "push");
    await bench.world.advance(40_000);
    expect(seen).toEqual([]);
    expect(await bench.api("CONSUMER.WHY.S.C")).toMatchObject({ status: "unreadable" });
    expect(bench.complaints.join()).toMatch(/S > C has made no progress.*unreadable/);
    heal(bench);
    await bench.world.advance(2000);
    expect(seen).toEqual(ALL.map((sequence) => [sequence, 1]));
    expect(trouble(bench)).toBeUndefined();
  });

  test("whose pulls come and go meanwhile skips nothing", async () => {
    const bench = await stored({}, IMPATIENT);
    failSegments(bench);
    const seen = receive(bench, "pulled");
    for (const second of range(1, 20)) {
      if (second === 10) heal(bench);
      const payload = JSON.stringify({ batch: 10, expires: 0.9e9 });
      bench.client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload }, "pulled");
      await bench.world.advance(1000);
    }
    expect(seen).toEqual(ALL.map((sequence) => [sequence, 1]));
  });

  test("goes on once the operator has erased the messages that the log names", async () => {
    const bench = await stored({}, { deliver_subject: "push" });
    const path = spoilSector(bench, 30);
    const seen = receive(bench, "push");
    await bench.world.advance(5000);
    const [first, last] = /messages (\d+) to (\d+) of stream '\$G > S'/
      .exec(trouble(bench))
      .slice(1)
      .map(Number);
    for (const seq of range(first, last))
      await bench.api("STREAM.MSG.DELETE.S", { seq, no_erase: seq < last });
    await bench.world.advance(2000);
    expect(seen.map(([sequence]) => sequence)).toEqual(ALL.filter((at) => at < first || at > last));
    expect([trouble(bench), bench.disk.list().includes(path)]).toEqual([undefined, false]);
  });

  test("that waits does not hold up a stop", async () => {
    const bench = await stored({}, { deliver_subject: "push" });
    failSegments(bench);
    receive(bench, "push");
    await bench.world.advance(2000);
    await bench.stop();
    heal(bench);
    await bench.start();
    await expectWhole(bench);
  });
});

test("a compaction waits for its file and writes nothing meanwhile", async () => {
  const bench = await Bench.withStream({}, COLD);
  await bench.publishEach(COUNT, (at) => ({ subject: at % 10 === 0 ? "S.kept" : "S.purged" }));
  await bench.restart();
  const before = bench.files(".segment");
  failSegments(bench);
  await bench.api("STREAM.PURGE.S", { filter: "S.purged" });
  await bench.world.advance(5000);
  const { writes } = bench.disk.counts;
  await bench.world.advance(20_000);
  expect(bench.disk.counts.writes).toBe(writes);
  heal(bench);
  await bench.world.advance(5000);
  expect(bench.files(".segment")).not.toContain(before[0]);
  expect(await bench.missing()).toEqual(ALL.filter((at) => at % 10 !== 0));
});

test("an erasure waits for its file, and takes no other message with it", async () => {
  const bench = await stored();
  failSegments(bench);
  expect((await bench.api("STREAM.MSG.DELETE.S", { seq: 3 })).error.description).toMatch(/not yet erased/);
  const { writes } = bench.disk.counts;
  await bench.world.advance(20_000);
  expect(bench.disk.counts.writes).toBe(writes);
  heal(bench);
  await bench.world.advance(5000);
  expect(filesHolding(bench.disk, bench.acknowledged.get(3))).toEqual([]);
  expect(await bench.missing()).toEqual([3]);
});

test("a backup fails, and the next is whole", async () => {
  const bench = await stored();
  spoilSector(bench, 30);
  expect(await bench.run(backUp(bench.client, "S"))).toMatch(/^500 .*cannot be read/);
  await expectWhole(bench);
  expect((await bench.run(backUp(bench.client, "S"))).state.messages).toBe(COUNT);
});

test("a mirror says why it waits, and ends with every message", async () => {
  const bench = await stored();
  spoilSector(bench, 30);
  await bench.createStream({ subjects: undefined, mirror: { name: "S" } }, "M");
  await bench.world.advance(10_000);
  expect((await bench.api("STREAM.INFO.M")).mirror.error.description).toMatch(/origin's disk/);
  heal(bench);
  await bench.world.advance(30_000);
  expect((await bench.api("STREAM.INFO.M")).state.messages).toBe(COUNT);
});

test("a dead letter waits for its message, and says why", async () => {
  const bench = await stored({}, { metadata: { "holdfast.dead_letter": "D.a" } });
  await bench.createStream({}, "D");
  const [{ reply }] = await bench.fetch(1);
  failSegments(bench);
  await bench.run(bench.client.request({ subject: reply, payload: "+TERM" }));
  await bench.world.advance(10_000);
  const { status, detail } = await bench.api("CONSUMER.WHY.S.C");
  expect([status, detail]).toEqual([
    "dead_letter_blocked",
    expect.stringMatching(/because the disk will not give/),
  ]);
  heal(bench);
  await bench.world.advance(10_000);
  expect((await bench.api("STREAM.INFO.D")).state.messages).toBe(1);
});

test("a device's queued messages wait for their file, and none is passed over", () =>
  new Fleet(1, 1).run(async (fleet) => {
    const [host] = fleet.hosts;
    const reader = await fleet.connected("reader", host);
    await reader.subscribe("t", 2);
    reader.drop();
    const writer = await fleet.connected("writer", host);
    for (const at of ALL) writer.publish("t", `${at}`, 2);
    await fleet.until("the publishes are finished", () => writer.unfinished === 0);
    await host.stop();
    await host.start();
    failSegments(host.machine);
    void reader.connect(host.machine.name);
    await fleet.world.sleep(3000);
    expect([reader.payloads, host.server.store.unhealthy()]).toEqual([
      [],
      expect.stringMatching(/cannot be read/),
    ]);
    heal(host.machine);
    await fleet.until("all are delivered", () => reader.payloads.length === COUNT);
    expect(reader.payloads).toEqual(ALL.map(String));
  }));

test("an increment is refused while its counter cannot be read, and none is lost", async () => {
  const bench = await Bench.withStream({ allow_msg_counter: true }, COLD);
  const headerBlock = Buffer.from("NATS/1.0\r\nNats-Incr: +1\r\n\r\n");
  const add = async () =>
    JSON.parse((await bench.run(bench.client.request({ subject: "S.a", headerBlock, payload: "" }))).payload);
  await add();
  await bench.restart();
  failSegments(bench);
  expect((await add()).error).toMatchObject({ code: 503 });
  heal(bench);
  expect([(await add()).val, bench.failures]).toEqual(["2", []]);
});

test.each(["open", "list", "freeBytes"])(
  "writing outlasts a spell in which every %s fails",
  async (failing) => {
    const bench = await stored();
    await bench.world.advance(2000);
    bench.disk.readFault = (inquiry) => (inquiry === failing ? "ESTALE" : undefined);
    // One burst may be unapplied when its round begins, which then leaves the journal's folder alone.
    const publishing = [];
    for (let burst = 0; burst < 4; burst++) {
      publishing.push(...range(1, 200).map(() => bench.send({ bytes: 2000 })));
      await bench.world.advance(2500);
    }
    expect(bench.complaints.join()).toMatch(/out of reach \(ESTALE/);
    heal(bench);
    await bench.run(Promise.all(publishing));
    expect(bench.acknowledged.size).toBe(COUNT + 800);
    await expectWhole(bench);
  },
);

describe("file handles", () => {
  test("stay within their bound however many streams are written and read at once", async () => {
    const bench = new Bench({ ...COLD, checkpointJournalBytes: 2 ** 24 });
    const names = range(1, 2 * STORE_HANDLES_MAX).map((at) => `T${at}`);
    await bench.start();
    for (const name of names) await bench.createStream({}, name);
    await bench.publishTogether(names.map((name) => ({ subject: `${name}.a`, bytes: 3000 })));
    await bench.restart();
    bench.disk.latencyMs = { min: 1, max: 1 };
    const replies = await bench.run(
      Promise.all(names.map((name) => bench.server.directory.streams("$G").get(name).messages.read([1]))),
    );
    expect(replies.map(([message]) => message.subject)).toEqual(names.map((name) => `${name}.a`));
    // The lock, a second descriptor for each of two journal files, and two folders are not simulated.
    expect(bench.disk.openFilesPeak).toBeLessThanOrEqual(STORE_HANDLES_MAX - 5);
  });

  test("that run out are named once in the log and by the health check, until they are back", async () => {
    const bench = await stored();
    bench.disk.readFault = (inquiry) => (inquiry === "open" || inquiry === "list" ? "EMFILE" : undefined);
    const publishing = Promise.all(range(1, 100).map(() => bench.send({ bytes: 2000 })));
    for (let seconds = 0; seconds < 10; seconds++) {
      await bench.world.advance(1000);
      expect(trouble(bench)).toBe("the store is out of file handles (EMFILE)");
    }
    expect(bench.complaints).toEqual([expect.stringMatching(/out of file handles.*ulimit/)]);
    heal(bench);
    await bench.run(publishing);
    await expectWhole(bench);
  });
});
