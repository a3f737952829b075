import { expect, test } from "vitest";
import { withOrigin } from "./harness.js";

const FROM_S = { sources: [{ name: "S" }] };
const THROUGH_C = { sources: [{ name: "S", consumer: { name: "C", deliver_subject: "d" } }] };
const BY_FLOW = { ack_policy: "flow_control", deliver_subject: "d", max_ack_pending: 2 };

test.each(["workqueue", "interest"])(
  "a %s stream keeps a message until it has been copied",
  async (retention) => {
    const t = await withOrigin({ retention });
    await t.add("T", { ...FROM_S, max_msgs: 2, discard: "new" });
    await t.info("T");
    await t.publishAll("S.1", "S.2", "S.3");
    expect([await t.bodies("T"), await t.bodies("S")]).toEqual([["S.1", "S.2"], ["S.3"]]);
    await t.bench.restart();
    await t.update("T", FROM_S);
    expect([await t.bodies("T"), await t.bodies("S")]).toEqual([["S.1", "S.2", "S.3"], []]);
  },
);

test("the server's consumer can be seen, and goes with its mirror or source", async () => {
  const t = await withOrigin({ retention: "interest" });
  await t.add("M", { mirror: { name: "S" } });
  await t.add("T", FROM_S);
  const consumers = async () => (await t.info("S")) && (await t.api("CONSUMER.LIST.S")).consumers;
  expect(await consumers()).toMatchObject([
    {
      name: expect.stringMatching(/^JS_MIRROR_/),
      push_bound: true,
      config: { metadata: { "_nats.mirror.stream": "M" } },
    },
    { name: expect.stringMatching(/^JS_SRC_/), config: { ack_policy: "flow_control", sourcing: true } },
  ]);
  await t.api("STREAM.DELETE.M");
  expect(await consumers()).toHaveLength(1);
  await t.update("T", {});
  expect(await consumers()).toEqual([]);
});

test("a work queue that has a consumer already is not sourced, and the source says why", async () => {
  const t = await withOrigin({ retention: "workqueue" });
  await t.bench.createConsumer();
  await t.add("T", FROM_S);
  expect((await t.info("T")).sources[0].error.err_code).toBe(10099);
});

test("a user's own consumer chooses the messages, can pause them, and repeats none when it is reset", async () => {
  const t = await withOrigin();
  await t.add("T", THROUGH_C);
  expect((await t.info("T")).sources[0].error.err_code).toBe(10014);
  await t.bench.createConsumer({ ...BY_FLOW, filter_subject: "S.a.*", inactive_threshold: 5e9 });
  await t.publishAll("S.a.1", "S.b", "S.a.2", "S.a.3");
  expect(await t.bodies("T")).toEqual(["S.a.1", "S.a.2", "S.a.3"]);

  const pause_until = new Date(t.bench.platform.clock.nowMs() + 10_000).toISOString();
  await t.api("CONSUMER.PAUSE.S.C", { pause_until });
  expect((await t.api("CONSUMER.RESET.S.C", { seq: 1 })).error).toBeUndefined();
  await t.publishAll("S.a.4");
  expect(await t.bodies("T")).toHaveLength(3);
  await t.bench.world.advance(10_000);
  expect(await t.bodies("T")).toEqual(["S.a.1", "S.a.2", "S.a.3", "S.a.4"]);
  expect(await t.api("CONSUMER.INFO.S.C")).toMatchObject({
    ack_floor: { stream_seq: 5 },
    num_ack_pending: 0,
  });
});

test("a consumer with another ack policy is not used", async () => {
  const t = await withOrigin();
  await t.bench.createConsumer({ deliver_subject: "d" });
  await t.add("T", THROUGH_C);
  expect((await t.info("T")).sources[0].error.err_code).toBe(10217);
});

test("a subscriber acknowledges by answering flow control with how far it has got", async () => {
  const t = await withOrigin({ retention: "workqueue" });
  await t.publishAll("S.1", "S.2", "S.3");
  await t.bench.createConsumer(BY_FLOW);
  const heard = t.listen("d");
  const answer = async (sequence: number) => {
    await t.info("S");
    const { reply } = heard.findLast(({ block }) => block.includes("FlowControl"));
    const headerBlock = Buffer.from(`NATS/1.0\r\nNats-Last-Stream: ${sequence}\r\n\r\n`);
    t.bench.client.publish({ subject: reply, headerBlock, payload: "" });
    return t.bodies("S");
  };
  expect([await answer(2), await answer(3)]).toEqual([["S.3"], []]);
  expect(heard.map(({ body }) => body).filter(Boolean)).toEqual(["S.1", "S.2", "S.3"]);
});

test("a consumer that acknowledges by flow control is refused settings that do not go with it", async () => {
  const t = await withOrigin();
  const codes = [];
  for (const wrong of [
    { deliver_subject: "" },
    { max_ack_pending: -1 },
    { ack_wait: 1e9 },
    { max_deliver: 2 },
    { direct: true },
  ]) {
    const config = { durable_name: "C", ...BY_FLOW, ...wrong };
    codes.push((await t.api("CONSUMER.CREATE.S.C", { stream_name: "S", config })).error?.err_code);
  }
  expect(codes).toEqual([10218, 10220, 10221, 10222, 10091]);
});

test("damage to a mirror's journal costs only the copies that it hits, when the origin has given them up", async () => {
  const t = await withOrigin({ retention: "workqueue" });
  const { bench } = t;
  await t.add("M", { mirror: { name: "S" }, subject_transform: { dest: "copied.>" } });
  for (const subject of ["S.1", "S.2", "S.3", "S.4"]) {
    await t.info("M");
    await t.publishAll(subject);
  }
  expect(await t.bodies("S")).toEqual([]);
  await bench.cutPowerWhenQuiet();
  const path = bench.files(".journal").find((each) => bench.disk.read(each).includes("copied.S.2"));
  bench.disk.flipBit(path, bench.disk.read(path).indexOf("copied.S.2"));
  await bench.start();
  await t.publishAll("S.5");
  expect(await t.bodies("M")).toEqual(["S.1", "S.3", "S.4", "S.5"]);
  expect((await t.info("M")).state.lost.msgs).toEqual([2]);
});
