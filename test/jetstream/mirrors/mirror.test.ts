import { expect, test } from "vitest";
import { range, withOrigin } from "./harness.js";

const MIRROR = { mirror: { name: "S" } };

test("a mirror keeps its origin's sequences, gaps, times and headers", async () => {
  const t = await withOrigin({ first_seq: 1_000_000 });
  await t.publishAll("S.a", "S.b", "S.c");
  await t.api("STREAM.MSG.DELETE.S", { seq: 1_000_001, no_erase: true });
  await t.add("M", MIRROR);
  await t.publish("S.d", "later", { Colour: "red", "Nats-Msg-Id": "1" });
  expect(await t.sequences("M")).toEqual([1_000_000, 1_000_002, 1_000_003]);
  expect(await t.contents("M")).toEqual(await t.contents("S"));
  const { config, mirror } = await t.info("M");
  expect(mirror).toEqual({ name: "S", lag: 0, active: 1 });
  expect([config.subjects, config.duplicate_window]).toEqual([undefined, undefined]);
});

test("it drops a publisher's expectations, and obeys a roll-up only if it permits them", async () => {
  const t = await withOrigin({ allow_rollup_hdrs: true });
  await t.add("M", MIRROR);
  await t.add("ROLLING", { ...MIRROR, allow_rollup_hdrs: true });
  await t.publish("S.a", "old", { "Nats-Expected-Stream": "S" });
  await t.info("M");
  await t.publish("S.a", "new", { "Nats-Rollup": "sub" });
  expect((await t.contents("M")).map(({ headers }) => headers)).toEqual([{}, { "Nats-Rollup": "sub" }]);
  expect(await t.bodies("ROLLING")).toEqual(["new"]);
});

test("a message's TTL runs in a mirror that allows it, and is only text in another", async () => {
  const t = await withOrigin({ allow_msg_ttl: true });
  await t.add("M", MIRROR);
  await t.add("EXPIRING", { ...MIRROR, allow_msg_ttl: true });
  await t.publish("S.a", "brief", { "Nats-TTL": "10s" });
  expect(await t.bodies("EXPIRING")).toEqual(["brief"]);
  await t.bench.world.advance(10_000);
  expect([await t.bodies("M"), await t.bodies("EXPIRING")]).toEqual([["brief"], []]);
});

test("it takes what its filter, transforms and start choose", async () => {
  const t = await withOrigin();
  await t.publishAll("S.a", "S.b", "S.a", "S.c");
  const { time } = (await t.contents("S"))[2];
  const subject_transforms = [{ src: "S.b", dest: "bee" }, { src: "S.c" }];
  await t.add("FILTERED", { mirror: { name: "S", filter_subject: "S.a" } });
  await t.add("RENAMED", { mirror: { name: "S", subject_transforms }, subject_transform: { dest: "m.>" } });
  await t.add("FROM", { mirror: { name: "S", opt_start_seq: 2 } });
  await t.add("SINCE", { mirror: { name: "S", opt_start_time: time } });
  expect(await t.sequences("FILTERED")).toEqual([1, 3]);
  expect((await t.contents("RENAMED")).map(({ subject }) => subject)).toEqual(["m.bee", "m.S.c"]);
  expect([await t.sequences("FROM"), await t.sequences("SINCE")]).toEqual([
    [2, 3, 4],
    [3, 4],
  ]);
  expect((await t.info("SINCE")).config.mirror.opt_start_time).toBe(time);
});

test("it says that its origin is missing, and starts when there is one", async () => {
  const t = await withOrigin();
  await t.add("M", { mirror: { name: "LATE" } });
  expect((await t.info("M")).mirror).toMatchObject({ active: -1, error: { err_code: 10059 } });
  await t.add("LATE", {});
  await t.publishAll("LATE");
  expect(await t.bodies("M")).toEqual(["LATE"]);
  expect((await t.info("M")).mirror.error).toBeUndefined();
});

test("it never mixes in an origin that has begun again, and says so until that is put right", async () => {
  const t = await withOrigin();
  await t.add("M", MIRROR);
  await t.publishAll("S.old", "S.old");
  await t.info("M");
  await t.api("STREAM.DELETE.S");
  await t.bench.createStream();
  await t.publishAll("S.new", "S.new", "S.new");
  expect((await t.info("M")).mirror.error.description).toMatch(/has begun again.*through 2/);
  expect(t.bench.complaints.join()).toMatch(/> M': the mirror 'S' is held up/);
  expect(await t.bodies("M")).toEqual(["S.old", "S.old"]);
  await t.api("STREAM.PURGE.S", { seq: 3 });
  expect(await t.bodies("M")).toEqual(["S.old", "S.old", "S.new"]);
});

test("once promoted it takes publishes where its origin left off, and no more copies", async () => {
  const t = await withOrigin();
  await t.add("M", MIRROR);
  await t.publishAll("S.a", "S.a");
  await t.info("M");
  expect((await t.update("M", { subjects: ["M.>"] })).mirror).toBeUndefined();
  await t.publishAll("S.a", "M.a");
  expect((await t.contents("M")).map(({ seq, subject }) => `${seq} ${subject}`)).toEqual([
    "1 S.a",
    "2 S.a",
    "3 M.a",
  ]);
});

test("after damage to its journal it fetches again, and skips no sequence", async () => {
  const t = await withOrigin();
  const { bench } = t;
  await bench.publishEach(10);
  // The restart leaves the origin's messages in its segments, so the journal has only the mirror's.
  await bench.restart();
  await t.add("M", { mirror: { name: "S" }, subject_transform: { dest: "copied.>" } });
  await t.info("M");
  await bench.publishEach(1);
  await t.info("M");
  await bench.cutPowerWhenQuiet();
  const journals = bench.disk.list("/data").filter((path) => path.includes("journal"));
  const path = journals.find((each) => bench.disk.read(each).includes("copied.S.a"));
  bench.disk.flipBit(path, bench.disk.read(path).indexOf("copied.S.a"));
  await bench.start();
  expect(await t.sequences("M")).toEqual(range(1, 11));
  expect(bench.complaints.join()).toMatch(/> M': damage in the journal/);
  const { state, mirror } = await t.info("M");
  expect([state.last_seq, state.lost, mirror.error]).toEqual([11, undefined, undefined]);
});

test("a mirror that answers direct gets stands in for an origin that is gone", async () => {
  const t = await withOrigin({ allow_direct: true });
  expect((await t.create("M", MIRROR)).config.mirror_direct).toBe(true);
  await t.publishAll("S.a");
  await t.info("M");
  const get = async () => {
    const reply = await t.bench.run(
      t.bench.client.request({ subject: "$JS.API.DIRECT.GET.S.S.a", payload: "" }),
    );
    return /Nats-Stream: (\w+)/.exec(reply.headerBlock.toString())?.[1];
  };
  expect(await get()).toBe("S");
  await t.api("STREAM.DELETE.S");
  expect(await get()).toBe("M");
});

test.each(["limits", "interest"])("idle copies set no timer, with %s retention", async (retention) => {
  const t = await withOrigin({ retention });
  await t.publishAll("S.a");
  await t.bench.world.advance(60_000);
  const timers = t.bench.machine.liveTimers;
  await t.add("M", MIRROR);
  await t.add("T", { sources: [{ name: "S" }, { name: "MISSING" }] });
  await t.publishAll("S.b");
  await t.bench.world.advance(60_000);
  expect(t.bench.machine.liveTimers).toBeLessThanOrEqual(timers);
  expect((await t.bodies("T")).at(-1)).toBe("S.b");
  await t.bench.stop();
});
