import { expect } from "vitest";
import { inBatch } from "../../sim/client/visitor.js";
import { scenario } from "./harness.js";

const COUNTERS = { allow_msg_counter: true, max_msgs_per_subject: 1 };
const add = (amount: string, more = {}) => ({ "Nats-Incr": amount, ...more });

scenario("increments in flight together are each told their own total", COUNTERS, async (t) => {
  const acks = await Promise.all(Array.from({ length: 200 }, (_, at) => t.publish(`S.${at % 2}`, add("+1"))));
  expect(acks.map(({ val }) => val)).toEqual(acks.map((_, at) => `${1 + (at >> 1)}`));
});

scenario("a total is exact at any size, and is read back after a restart", COUNTERS, async (t) => {
  await t.publish("S.a", add(`-1${"0".repeat(30)}`));
  await t.restart("stop");
  expect((await t.publish("S.a", add("1"))).val).toBe(`-${"9".repeat(30)}`);
});

scenario("a repeat or a refusal among increments adds nothing", COUNTERS, async (t) => {
  const once = add("10", { "Nats-Msg-Id": "x" });
  const sent = [once, once, add("1.5"), {}, add("5", { "Nats-Rollup": "sub" }), add("1")];
  const acks = await Promise.all(sent.map((fields) => t.publish("S.a", fields)));
  expect(acks.map(({ val, error }) => val ?? error?.err_code)).toEqual([
    "10",
    undefined,
    10171,
    10169,
    10171,
    "11",
  ]);
  expect(await t.code("S.a", add("1"), "payload")).toBe(10170);
});

scenario("a counter that is purged while it is being read starts again", COUNTERS, async (t) => {
  await t.publish("S.a", add("100"));
  t.host.machine.disk.stall(200);
  const purging = t.publish("$JS.API.STREAM.PURGE.S");
  await t.world.sleep(50);
  expect((await t.publish("S.a", add("1"))).val).toBe("1");
  await purging;
});

scenario(
  "an atomic batch of increments counts wholly or not at all",
  { ...COUNTERS, allow_atomic: true },
  async (t) => {
    await t.publish("S.a", add("1", inBatch("bad", 1)));
    expect(await t.code("S.a", add("x", inBatch("bad", 2, "1")))).toBe(10171);
    await t.publish("S.a", add("2", inBatch("good", 1)));
    expect(await t.publish("S.a", add("3", inBatch("good", 2, "1")))).toMatchObject({ val: "5", count: 2 });
  },
);
