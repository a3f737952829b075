// A long stream's index stays on disk, and every answer about it is as if it did not.
import { describe, expect, test } from "vitest";
import { checkStore } from "../../src/server/offline.js";
import { FILE_HEADER_BYTES, scanFrames } from "../../src/store/frames.js";
import { filesOf, Rig, TUNING } from "../cluster/repair-fixture.js";
import { backUp, restore } from "../sim/client/backup.js";
import { filesHolding } from "../sim/remains.js";
import { Bench, range, SMALL, STORE } from "./bench.js";

const COLD = {
  ...SMALL,
  hotIndexBytes: 0,
  hotBytesPerSubject: 0,
  postingsFrameBytes: 64,
  rowsPerTurn: 16,
  subjectsScannedMax: 4,
};
const COUNT = 400;
const [INDEX_FRAME, POSTINGS_FRAME] = [2, 4];

const subjectOf = (sequence) => `S.${sequence % 20}.${sequence % 3 === 0 ? "paid" : "made"}`;
const matching = (pattern, from = 1) => range(from, COUNT).filter((at) => pattern.test(subjectOf(at)));

async function fill(bench, first, last) {
  for (let from = first; from <= last; from += 50)
    await bench.publishTogether(
      range(from, Math.min(last, from + 49)).map((at) => ({ subject: subjectOf(at) })),
    );
  // A checkpoint makes only so many segments cold.
  for (let left = 2 + (last - first) / 300; left > 0; left--) await bench.restart();
}

async function long(config = {}, tuning = COLD) {
  const bench = await Bench.withStream(config, tuning);
  await fill(bench, 1, COUNT);
  expect(framesOf(bench, 1, POSTINGS_FRAME).length).toBeGreaterThan(1);
  return bench;
}

/** The frames of one kind in the segment that has the message. */
function framesOf(bench, sequence, kind) {
  const { path } = bench.locate(".segment", sequence);
  const salt = Buffer.from(/([0-9a-f]{16})\.segment$/.exec(path)[1], "hex");
  return [...scanFrames(salt, bench.disk.read(path), FILE_HEADER_BYTES)]
    .filter(({ body }) => body[0] === kind)
    .map(({ offset, end }) => ({ path, offset, end }));
}

const find = async (bench, query) => (await bench.api("STREAM.MSG.GET.S", query)).message?.seq;

async function pendingFor(bench, config) {
  await bench.api("CONSUMER.DELETE.S.C");
  await bench.createConsumer(config);
  return (await bench.api("CONSUMER.INFO.S.C")).num_pending;
}

async function segmentBytesReadByAStart(bench) {
  await bench.stop();
  let bytes = 0;
  bench.disk.onOperation = (operation) =>
    (bytes += Number(/^read \d+\+(\d+).*\.segment$/.exec(operation)?.[1] ?? 0));
  await bench.start();
  bench.disk.onOperation = undefined;
  return bytes;
}

describe("a start", () => {
  test("reads only the header of a cold segment, whatever its consumers have yet to deliver", async () => {
    const bench = await long();
    await bench.createConsumer({ filter_subject: "S.*.paid" });
    await bench.consume(60);
    await fill(bench, COUNT + 1, 5 * COUNT);
    const lastSegmentBytesMax = COLD.segmentBytes;
    expect(await segmentBytesReadByAStart(bench)).toBeLessThan(
      FILE_HEADER_BYTES * bench.files(".segment").length + lastSegmentBytesMax / 4,
    );
    expect((await bench.api("CONSUMER.INFO.S.C")).num_pending).toBe(Math.floor((5 * COUNT) / 3) - 60);
    expect(await bench.state()).toMatchObject({ messages: 5 * COUNT, num_subjects: 40 });
  });

  test("holds far less of the index in memory", async () => {
    const indexBytes = async (tuning) => {
      const bench = await Bench.withStream({}, { ...tuning, segmentBytes: 100_000, unwrittenBytes: 30_000 });
      for (let left = 20; left > 0; left--)
        await bench.publishTogether(range(1, 1000).map(() => ({ bytes: 10 })));
      await bench.restart();
      return bench.platform.budget.bytesOf("index");
    };
    expect(3 * (await indexBytes({ ...COLD, rowsPerTurn: 4096 }))).toBeLessThan(await indexBytes(SMALL));
  });

  test.each(["flipBit", "delete"])("counts the subjects again after a %s of the census", async (how) => {
    const bench = await long();
    const before = await bench.api("STREAM.INFO.S", { subjects_filter: ">" });
    await bench.stop();
    const [damaged] = bench.files(".census");
    bench.disk[how](damaged, bench.disk.read(damaged).length - 3);
    await bench.start();
    expect((await bench.api("STREAM.INFO.S", { subjects_filter: ">" })).state).toEqual(before.state);
    await bench.restart();
    expect(bench.files(".census")).toHaveLength(1);
    expect(bench.files(".census")).not.toContain(damaged);
  });
});

describe("of cold messages", () => {
  test("gets by sequence, subject and time are right, and never make the node wait", async () => {
    const bench = await long();
    expect(await bench.missing()).toEqual([]);
    await bench.restart();
    const { time } = (await bench.api("STREAM.MSG.GET.S", { seq: 151 })).message;
    expect(await find(bench, { start_time: time })).toBe(151);
    expect(await find(bench, { seq: 100, next_by_subj: "S.7.paid" })).toBe(matching(/\.7\.paid/, 100)[0]);
    expect(await find(bench, { seq: 208, next_by_subj: "*.7.*" })).toBe(227);
    expect(await find(bench, { last_by_subj: "S.1.paid" })).toBe(matching(/\.1\.paid/).at(-1));
    expect(bench.disk.counts.readsAtOnce).toBe(0);
  });

  test.each([
    ["S.7.paid", /\.7\.paid/],
    ["S.7.*", /\.7\./],
    ["*.*.paid", /paid/],
    ["S.>", /S/],
  ])(
    "a consumer of %s counts and delivers exactly its own, and never makes the node wait",
    async (filter, pattern) => {
      const bench = await long();
      for (const from of [330, 70]) {
        const config = { filter_subject: filter, deliver_policy: "by_start_sequence", opt_start_seq: from };
        expect(await pendingFor(bench, config)).toBe(matching(pattern, from).length);
      }
      const delivered = [];
      for (let some; (some = await bench.consume(7)).length > 0;) delivered.push(...some);
      expect(delivered).toEqual(matching(pattern, 70));
      expect(bench.disk.counts.readsAtOnce).toBe(0);
    },
  );

  test("deletes, purges and limits leave exact counts and ends, through compaction and a power cut", async () => {
    const bench = await long();
    await bench.api("STREAM.PURGE.S", { filter: "S.*.made" });
    for (const seq of matching(/\.7\.paid/).slice(-4))
      await bench.api("STREAM.MSG.DELETE.S", { seq, no_erase: true });
    const gone = new Set(matching(/\.7\.paid/).slice(-4));
    const left = matching(/paid/)
      .filter((at) => !gone.has(at))
      .slice(-110);
    await bench.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], max_msgs: left.length });
    const sevens = left.filter((at) => at % 20 === 7);
    const segmentCount = bench.files(".segment").length;
    for (const change of [
      () => Promise.resolve(),
      () => bench.world.advance(10_000),
      () => bench.cutPowerWhenQuiet().then(() => bench.start()),
    ]) {
      await change();
      expect(await bench.state()).toMatchObject({
        messages: left.length,
        first_seq: left[0],
        num_subjects: 20,
      });
      expect(await find(bench, { last_by_subj: "S.7.paid" })).toBe(sevens.at(-1));
      expect(await find(bench, { seq: 1, next_by_subj: "S.7.*" })).toBe(sevens[0]);
      const config = {
        filter_subject: "S.7.*",
        deliver_policy: "by_start_sequence",
        opt_start_seq: sevens[0] + 1,
      };
      expect(await pendingFor(bench, config)).toBe(sevens.length - 1);
    }
    expect(await bench.missing()).toEqual(range(1, COUNT).filter((at) => !left.includes(at)));
    expect(bench.files(".segment").length).toBeLessThan(segmentCount);
  });

  test("an erased one is in no file, and nor is its subject", async () => {
    const bench = await Bench.withStream({}, COLD);
    await bench.publish({ subject: "S.secret-name" });
    await fill(bench, 2, COUNT);
    expect(filesHolding(bench.disk, "secret-name").some((path) => path.endsWith(".census"))).toBe(true);
    expect(await bench.api("STREAM.MSG.DELETE.S", { seq: 1 })).toMatchObject({ success: true });
    expect([
      filesHolding(bench.disk, "secret-name"),
      filesHolding(bench.disk, bench.acknowledged.get(1)),
    ]).toEqual([[], []]);
    expect(await bench.missing()).toEqual([1]);
  });

  test("a backup has every one that exists", async () => {
    const bench = await long();
    await bench.api("STREAM.PURGE.S", { filter: "S.7.*" });
    const backup = await bench.run(backUp(bench.client, "S"));
    const other = new Bench();
    await other.start();
    await other.run(restore(other.client, backup));
    other.acknowledged = bench.acknowledged;
    expect(await other.missing()).toEqual(matching(/\.7\./));
  });
});

describe("of cold messages that lie on more pages than the cache holds", () => {
  const TIGHT = { ...COLD, indexCacheBytes: 60_000, indexFrameRows: 16 };
  const LENGTH = 3000;
  const rare = range(1, LENGTH / 40).map((at) => 40 * at);

  async function scattered() {
    const bench = await Bench.withStream({ allow_direct: true }, TIGHT);
    for (let from = 1; from < LENGTH; from += 100) {
      const subjectAt = (at) => (at % 40 === 0 ? `S.rare.${at}` : "S.common");
      await bench.publishTogether(
        range(from, from + 99).map((at) => ({ subject: subjectAt(at), bytes: 10 })),
      );
    }
    for (let left = 3; left > 0; left--) await bench.restart();
    return bench;
  }

  test.each([
    ["a filter", { filter_subject: "S.rare.*" }, rare],
    [
      "the last of each subject",
      { deliver_policy: "last_per_subject", filter_subject: "S.>" },
      [...rare.slice(0, -1), LENGTH - 1, LENGTH],
    ],
  ])("a consumer of %s never makes the node wait", async (_, config, expected) => {
    const bench = await scattered();
    await bench.createConsumer(config);
    expect(await bench.consume(1000)).toEqual(expected);
    expect(bench.disk.counts.readsAtOnce).toBe(0);
  });

  test("nor does a mirror", async () => {
    const bench = await scattered();
    await bench.api("STREAM.CREATE.M", { name: "M", mirror: { name: "S", filter_subject: "S.rare.*" } });
    await bench.world.advance(3000);
    expect((await bench.api("STREAM.INFO.M")).state.messages).toBe(rare.length);
    expect(bench.disk.counts.readsAtOnce).toBe(0);
  });

  test("nor does a batch of direct gets", async () => {
    const bench = await scattered();
    const [inbox, payloads] = [bench.client.newInbox(), []];
    bench.client.subscribe(inbox, ({ payload }) => payload.length > 0 && payloads.push(payload.toString()));
    const payload = JSON.stringify({ multi_last: ["S.rare.*"] });
    bench.client.publish({ subject: "$JS.API.DIRECT.GET.S", payload }, inbox);
    await bench.world.advance(3000);
    expect(payloads).toEqual(rare.map((at) => bench.acknowledged.get(at)));
    expect(bench.disk.counts.readsAtOnce).toBe(0);
  });
});

describe("damage to a cold segment", () => {
  const flipAll = (bench, kind) =>
    framesOf(bench, 100, kind).forEach(({ path, end }) => bench.disk.flipBit(path, end - 1));

  test.each([
    ["an index frame", INDEX_FRAME, { seq: 100 }],
    ["its postings", POSTINGS_FRAME, { seq: 100, next_by_subj: "S.0.made" }],
  ])("in %s costs no message, and the stream goes on by itself", async (_, kind, query) => {
    const bench = await long();
    await bench.publishEach(3);
    flipAll(bench, kind);
    expect((await bench.api("STREAM.MSG.GET.S", query)).error).toBeDefined();
    await bench.world.advance(3000);
    expect(await find(bench, query)).toBe(100);
    expect(await bench.audit()).toEqual([]);
    expect([bench.server.store.unhealthy(), bench.failures]).toEqual([undefined, []]);
  });

  test("is found before the segment becomes cold, if it is there already", async () => {
    const bench = await Bench.withStream({}, COLD);
    await bench.publishEach(100);
    await bench.world.advance(100);
    for (const { path, end } of framesOf(bench, 5, INDEX_FRAME)) bench.disk.flipBit(path, end - 1);
    await bench.createConsumer();
    expect(bench.complaints.join()).toMatch(/is damaged. It is written anew/);
    await bench.restart();
    expect([await bench.missing(), bench.complaints]).toEqual([[], []]);
  });

  test("that a command meets half way costs nothing of that command, nor of those before it", async () => {
    const bench = await long();
    await bench.publishEach(3);
    flipAll(bench, INDEX_FRAME);
    await bench.api("STREAM.PURGE.S", { filter: "S.*.made" });
    await bench.world.advance(3000);
    expect(bench.disk.counts.readsAtOnce).toBeGreaterThan(0);
    expect(await bench.missing()).toEqual(matching(/made/));
    expect((await bench.state()).lost).toBeUndefined();
  });

  test("is not taken for a crash by a stream whose acks do not wait for a sync", async () => {
    const bench = await long({ persist_mode: "async" });
    await bench.publishEach(3);
    flipAll(bench, INDEX_FRAME);
    await bench.api("STREAM.MSG.GET.S", { seq: 100 });
    await bench.world.advance(3000);
    expect([(await bench.publish()).seq, (await bench.state()).lost]).toEqual([COUNT + 4, undefined]);
  });

  test("costs no message if the server is stopped while it cannot load the stream again", async () => {
    const bench = await long();
    await bench.publishEach(3);
    flipAll(bench, INDEX_FRAME);
    bench.disk.readFault = (inquiry) => (inquiry === "list" ? "EIO" : undefined);
    await bench.api("STREAM.MSG.GET.S", { seq: 100 });
    await bench.world.advance(3000);
    await bench.run(bench.server.close().catch(() => {}));
    bench.machine.kill();
    bench.disk.readFault = undefined;
    await bench.start();
    await bench.api("STREAM.MSG.GET.S", { seq: 100 });
    await bench.world.advance(3000);
    expect(await bench.missing()).toEqual([]);
  });

  test("that the journal's replay meets does not stop a start, nor a check", async () => {
    const bench = await long();
    await bench.api("STREAM.MSG.DELETE.S", { seq: 100, no_erase: true });
    await bench.cutPowerWhenQuiet();
    flipAll(bench, INDEX_FRAME);
    const setup = { platform: bench.machine.boot(), storeDir: STORE, onProgress: () => {} };
    expect((await bench.run(checkStore(setup))).verdict).toBe("repairable");
    bench.machine.kill();
    await bench.start();
    expect(await bench.missing()).toEqual([100]);
  });

  test.each(["runs", "is stopped"])(
    "by its loss while the server %s is reported, and leaves exact counts",
    async (when) => {
      const bench = await long();
      await bench.createConsumer({ filter_subject: "S.*.paid" });
      if (when !== "runs") await bench.stop();
      bench.disk.delete(bench.locate(".segment", 100).path);
      if (when !== "runs") await bench.start();
      await bench.api("STREAM.MSG.GET.S", { seq: 100 });
      await bench.world.advance(3000);
      const lost = await bench.audit();
      expect(lost).toContain(100);
      const left = matching(/paid/).filter((at) => !lost.includes(at));
      expect((await bench.api("CONSUMER.INFO.S.C")).num_pending).toBe(left.length);
      expect(await bench.consume(COUNT)).toEqual(left);
    },
  );
});

describe("a cold segment that cannot be read", () => {
  function spoil(bench, sequence) {
    const { path } = bench.locate(".segment", sequence);
    bench.disk.readFault = (_, asked) => (asked === path ? "EIO" : undefined);
  }

  test("holds up the consumer that needs it, and no publish", async () => {
    const bench = await long();
    await bench.createConsumer();
    spoil(bench, 100);
    const seen = [];
    const inbox = bench.client.newInbox();
    bench.client.subscribe(inbox, ({ reply }) => reply !== "" && seen.push(Number(reply.split(".")[5])));
    bench.client.publish(
      { subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: JSON.stringify({ batch: COUNT }) },
      inbox,
    );
    await bench.world.advance(3000);
    expect((await bench.publish()).seq).toBe(COUNT + 1);
    expect(seen).not.toContain(100);
    expect(bench.server.store.unhealthy()).toMatch(/cannot be read/);
    bench.disk.readFault = undefined;
    await bench.world.advance(3000);
    expect(seen).toEqual(range(1, COUNT));
  });

  test("is no longer blamed by a consumer that has stopped asking for it", async () => {
    const bench = await long();
    await bench.createConsumer();
    await bench.restart();
    spoil(bench, 100);
    const payload = JSON.stringify({ batch: COUNT, expires: 2e9 });
    bench.client.subscribe("puller", () => {});
    bench.client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload }, "puller");
    const status = async () => (await bench.api("CONSUMER.WHY.S.C")).status;
    await bench.world.advance(1000);
    expect(await status()).toBe("unreadable");
    await bench.world.advance(3000);
    bench.disk.readFault = undefined;
    await bench.world.advance(3000);
    expect(await status()).toBe("no_subscriber");
  });

  test("as it is about to become cold is reported, and keeps no other hot", async () => {
    const bench = await Bench.withStream({}, COLD);
    await bench.publishEach(200);
    await bench.world.advance(100);
    const { path } = bench.locate(".segment", 1);
    bench.disk.readFault = (inquiry, asked) => (inquiry === "read" && asked === path ? "EIO" : undefined);
    await bench.createConsumer();
    await bench.world.advance(10_000);
    expect(framesOf(bench, 100, POSTINGS_FRAME)).not.toEqual([]);
    expect(bench.server.store.unhealthy()).toMatch(/cannot be read/);
  });

  test("stops the stream whose command needs it, with the cause, until it can be", async () => {
    const bench = await long();
    spoil(bench, 100);
    await bench.api("STREAM.PURGE.S", { filter: "S.*.made" });
    await bench.world.advance(3000);
    expect((await bench.publish()).error.description).toMatch(/the index in .* cannot be read \(EIO/);
    bench.disk.readFault = undefined;
    await bench.world.advance(3000);
    expect(await bench.missing()).toEqual(matching(/made/));
    expect([bench.server.store.unhealthy(), (await bench.state()).lost]).toEqual([undefined, undefined]);
  });
});

describe("in a cluster", () => {
  const run = (story) => Rig.run(story, {}, { ...TUNING, hotIndexBytes: 0, hotBytesPerSubject: 0 });
  const isCold = (host) => filesOf(host, "streams").some((path) => path.endsWith(".census"));

  test("a follower catches up from cold segments, which overlap its own", () =>
    run(async (rig) => {
      await rig.create();
      await rig.publish(90);
      await rig.world.sleep(8000);
      const [, follower] = rig.cast();
      await follower.stop();
      await rig.api("STREAM.PURGE.S", { seq: 30 });
      await rig.publish(150);
      await rig.world.sleep(8000);
      await rig.start(follower);
      await rig.whole();
      expect(isCold(follower)).toBe(true);
      expect(await rig.missingOn(follower)).toEqual(range(1, 29));
    }));

  test("a replica that cannot read the index of its oldest message is repaired from another", () =>
    run(async (rig) => {
      await rig.create();
      await rig.publish(200);
      await rig.world.sleep(8000);
      const [, follower] = rig.cast();
      const { disk } = follower.machine;
      const path = filesHolding(disk, "message 1 ").find((each) => each.endsWith(".segment"));
      const { id } = rig.served(rig.leader());
      await follower.stop();
      // As with a bad sector, the file's header can still be read.
      disk.readFault = (_, asked, part) =>
        asked === path && part?.[1] > FILE_HEADER_BYTES ? "EIO" : undefined;
      await rig.start(follower);
      expect(follower.server.directory.replicaOf(id).summary().messages).toBe(200);
      await rig.until("a repair", () => !filesOf(follower, "streams").includes(path));
      await rig.whole();
      expect(await rig.missingOn(follower)).toEqual([]);
    }));

  test("a leader whose cold segment is gone is repaired from another", () =>
    run(async (rig) => {
      await rig.create();
      await rig.publish(200);
      await rig.world.sleep(8000);
      const [leader] = rig.cast();
      expect(isCold(leader)).toBe(true);
      const { disk } = leader.machine;
      disk.delete(filesHolding(disk, "message 50 ").find((path) => path.endsWith(".segment")));
      await rig.api("STREAM.MSG.GET.S", { seq: 50 });
      await rig.world.sleep(3000);
      await rig.whole();
      expect(leader.complaints.join()).toMatch(/is damaged/);
      expect(await rig.missingOn(leader)).toEqual([]);
    }));
});

test("a replay gives way to publishers on a busy server, and has all of it once they stop", async () => {
  const bench = await long({}, { ...COLD, grantMessagesMax: 8 });
  await bench.createStream({}, "LIVE");
  bench.machine.idleShare = 0;
  let [deliveredCount, publishedCount, isPublishing] = [0, 0, true];
  const publishing = (async () => {
    while (isPublishing && (await bench.send({ subject: "LIVE.a" }))) publishedCount++;
  })();
  bench.client.subscribe("push", () => deliveredCount++);
  await bench.createConsumer({ ack_policy: "none", deliver_subject: "push", max_ack_pending: undefined });
  while (publishedCount < 1000) await bench.world.advance(10);
  expect(deliveredCount).toBeGreaterThan(20);
  expect(deliveredCount).toBeLessThan(100);
  isPublishing = false;
  await bench.run(publishing);
  await bench.world.advance(1000);
  expect(deliveredCount).toBe(COUNT);
});
