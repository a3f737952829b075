import { expect, test } from "vitest";
import { parseTimetable } from "../../../src/streams/features/schedules/timetable.js";
import { scenario } from "./harness.js";

const SCHEDULES = { allow_msg_schedules: true, allow_msg_ttl: true };
const PAST = "@at 2001-01-01T00:00:00Z";
const on = (pattern: string, more = {}) => ({
  "Nats-Schedule": pattern,
  "Nats-Schedule-Target": "S.out",
  ...more,
});

scenario("a delayed message takes its schedule's place, with its headers", SCHEDULES, async (t) => {
  await t.publish("S.job", on(PAST, { "Nats-Schedule-TTL": "1m", "Nats-Msg-Id": "x", Own: "kept" }), "body");
  await t.world.sleep(100);
  const [only, ...more] = await t.messages();
  expect([only.subject, only.payload, more]).toEqual(["S.out", "body", []]);
  expect(only.headers).toEqual({
    Own: "kept",
    "Nats-Scheduler": "S.job",
    "Nats-Schedule-Next": "purge",
    "Nats-TTL": "1m",
  });
  await t.world.sleep(60_000);
  expect(await t.subjects()).toEqual([]);
});

scenario("firings missed while the server was down are made as one", SCHEDULES, async (t) => {
  await t.publish("S.job", on("@every 1m"));
  await t.world.sleep(150_000);
  expect(await t.subjects()).toEqual(["S.job", "S.out", "S.out"]);
  await t.restart("stop", 3_600_000);
  await t.world.sleep(1000);
  expect(await t.subjects()).toHaveLength(4);
});

scenario("a schedule samples its source, and rolls its target up", SCHEDULES, async (t) => {
  await t.publish(
    "S.job",
    on("@every 10s", { "Nats-Schedule-Source": "S.in", "Nats-Schedule-Rollup": "sub" }),
    "none",
  );
  const sampled = async () => {
    await t.world.sleep(10_500);
    return (await t.messages()).filter(({ subject }) => subject === "S.out").map(({ payload }) => payload);
  };
  expect(await sampled()).toEqual(["none"]);
  await t.publish("S.in", {}, "21");
  expect(await sampled()).toEqual(["21"]);
});

scenario("a schedule ends when it is cancelled, replaced, purged or followed", SCHEDULES, async (t) => {
  for (const name of ["cancelled", "replaced", "purged", "followed"])
    await t.publish(`S.${name}`, on("@every 1m"));
  await t.publish("S.note", { "Nats-Scheduler": "S.cancelled", "Nats-Schedule-Next": "purge" });
  await t.publish("S.replaced", on("@every 24h"));
  await t.visitor.api("STREAM.PURGE.S", { filter: "S.purged" });
  await t.publish("S.followed");
  await t.world.sleep(300_000);
  expect(await t.subjects()).toEqual(["S.followed", "S.note", "S.replaced", "S.followed"]);
});

scenario("more schedules than one round holds all fire", SCHEDULES, async (t) => {
  await Promise.all(Array.from({ length: 1200 }, (_, at) => t.publish(`S.job.${at}`, on("@every 1m"))));
  await t.world.sleep(70_000);
  expect((await t.visitor.api("STREAM.INFO.S")).state.messages).toBe(2400);
});

scenario("a schedule that could not be kept is refused", SCHEDULES, async (t) => {
  await t.publish("S.data");
  const faults = [
    [on("@every 999ms"), 10189],
    [on("* * * * *"), 10189],
    [on("0 0 0 30 2 *"), 10189],
    ...["7", "5-1", "*/0", "L", "5#2", "1-", "jan", "1/2/3"].map(
      (days) => [on(`0 0 0 * * ${days}`), 10189] as const,
    ),
    [on(PAST, { "Nats-Schedule-Time-Zone": "UTC" }), 10189],
    [on("@daily", { "Nats-Schedule-Time-Zone": "+02:00" }), 10223],
    [on(PAST, { "Nats-Schedule-Target": "elsewhere" }), 10190],
    [on(PAST, { "Nats-Schedule-Target": "S.job" }), 10190],
    [on(PAST, { "Nats-Schedule-Source": "S.*" }), 10203],
    [on(PAST, { "Nats-Schedule-TTL": "soon" }), 10191],
    [on(PAST, { "Nats-Rollup": "all" }), 10192],
    [{ "Nats-Scheduler": "S.data", "Nats-Schedule-Next": "purge" }, 10212],
  ] as const;
  for (const [fields, code] of faults) expect(await t.code("S.job", fields)).toBe(code);
  expect(await t.subjects()).toEqual(["S.data"]);
});

scenario(
  "a schedule whose firing would not fit the stream is refused",
  { ...SCHEDULES, max_bytes: 1000 },
  async (t) => {
    expect(await t.code("S.job", on("@every 1s"), "x".repeat(870))).toBe(10077);
    expect(await t.code("S.job", on("@every 1s"), "x".repeat(800))).toBeUndefined();
  },
);

scenario(
  "a target is never one of the server's subjects",
  { ...SCHEDULES, subjects: ["S.>", "$JS.EVENT.>"] },
  async (t) => {
    expect(await t.code("S.job", on(PAST, { "Nats-Schedule-Target": "$JS.EVENT.ADVISORY.x" }))).toBe(10190);
  },
);

test.each([
  ["@hourly", undefined, "2026-03-01T10:00:00Z", "2026-03-01T11:00:00Z"],
  ["0 5/20 * ? * *", undefined, "2026-03-01T10:06:00Z", "2026-03-01T10:25:00Z"],
  ["0 30 4 1,15 * fri", undefined, "2026-03-02T00:00:00Z", "2026-03-06T04:30:00Z"],
  ["0 0 9 * * *", "America/New_York", "2026-03-07T15:00:00Z", "2026-03-08T13:00:00Z"],
  ["@daily", "Asia/Tokyo", "2026-03-01T00:00:00Z", "2026-03-01T15:00:00Z"],
  ["0 30 1 * * *", "America/New_York", "2026-11-01T06:31:00Z", "2026-11-02T06:30:00Z"],
  // A step of 1 restricts nothing, so only weekdays are left. A larger one does, and then either field is enough.
  ["0 0 3 */1 * 1-5", undefined, "2026-03-06T04:00:00Z", "2026-03-09T03:00:00Z"],
  ["0 0 3 */2 * 1-5", undefined, "2026-03-06T04:00:00Z", "2026-03-07T03:00:00Z"],
  ["0 0 3 15 * ?/1", undefined, "2026-03-06T04:00:00Z", "2026-03-15T03:00:00Z"],
  ["0 0 3 * * mon/2", undefined, "2026-03-06T04:00:00Z", "2026-03-09T03:00:00Z"],
  ["0 0 3 * * mon/2", undefined, "2026-03-02T04:00:00Z", "2026-03-04T03:00:00Z"],
  ["0 0 0 1 FEB/3 *", undefined, "2026-03-02T04:00:00Z", "2026-05-01T00:00:00Z"],
  ["0 0 3 * * fri-sun", undefined, "2026-03-07T04:00:00Z", "2026-03-08T03:00:00Z"],
  ["+0 */100 03, * * *", undefined, "2026-03-07T03:00:00Z", "2026-03-08T03:00:00Z"],
  ["0 0 0 29 2 *", undefined, "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"],
  // A time that daylight saving skips does not fire, and one that comes twice fires twice.
  ["0 30 2 * * *", "America/New_York", "2026-03-07T15:00:00Z", "2026-03-09T06:30:00Z"],
  ["0 30 1 * * *", "America/New_York", "2026-11-01T05:30:00Z", "2026-11-01T06:30:00Z"],
  ["0 */20 * * * *", "Europe/Paris", "2026-10-25T00:40:00Z", "2026-10-25T01:00:00Z"],
  ["0 0 12 1 7 *", "Europe/Paris", "2026-01-01T00:00:00Z", "2026-07-01T10:00:00Z"],
  ["@daily", "Asia/Kathmandu", "2026-03-01T00:00:00Z", "2026-03-01T18:15:00Z"],
])("%s in %s after %s is %s", (pattern, zone, after, expected) => {
  expect(parseTimetable(pattern, zone).first(Date.parse(after))).toBe(Date.parse(expected));
});
