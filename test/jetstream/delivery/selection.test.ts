// Which messages a consumer delivers, and its count of those still to come.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, MS, range, setUp } from "./harness.js";

/** Messages 1 to 6, on s.a, s.b, s.c, s.a, s.b and s.c. */
async function withSixMessages(streamConfig = {}) {
  const t = await setUp(streamConfig);
  for (const n of range(1, 6)) await t.publish([n], `s.${"cab"[n % 3]}`);
  return t;
}

test.for([
  [{ deliver_policy: "all" }, "123456"],
  [{ deliver_policy: "new" }, ""],
  [{ deliver_policy: "last" }, "6"],
  [{ deliver_policy: "last", filter_subject: "s.b" }, "5"],
  [{ deliver_policy: "by_start_sequence", opt_start_seq: 4 }, "456"],
  [{ deliver_policy: "last_per_subject", filter_subject: "s.*" }, "456"],
  [{ deliver_policy: "last_per_subject", filter_subjects: ["s.a", "s.c"] }, "46"],
  [{ filter_subject: "s.b" }, "25"],
  [{ filter_subjects: ["s.c", "s.a"] }, "1346"],
])("%j delivers %j, and then what is new", async ([config, expected]) => {
  const t = await withSixMessages();
  await t.consumer(config);
  expect((await t.info()).num_pending).toBe(expected.length);
  expect((await t.drain()).join("")).toBe(expected);
  await t.publish([7], config.filter_subject === "s.b" ? "s.b" : "s.a");
  expect(await t.drain()).toEqual(["7"]);
});

test("a start time is met by the first message stored at or after it", async () => {
  const t = await setUp();
  await t.publish([1]);
  await sleep(5);
  await t.publish([2, 3]);
  const { message } = (await t.nc.request("$JS.API.STREAM.MSG.GET.S", '{"seq":2}')).json();
  await t.consumer({ deliver_policy: "by_start_time", opt_start_time: message.time });
  expect(await t.drain()).toEqual(["2", "3"]);
});

test("each delivery counts down what is pending", async () => {
  const t = await withSixMessages();
  await t.consumer({ filter_subjects: ["s.a", "s.b"] });
  expect((await t.take(4)).map((message) => deliveryOf(message).pending)).toEqual([3, 2, 1, 0]);
});

test("num_pending follows purges, deletes and a change of filter", async () => {
  const t = await withSixMessages();
  await t.consumer({ filter_subjects: ["s.a", "s.b"] });
  const pending = async () => (await t.info()).num_pending;
  await t.jsm.streams.purge("S", { filter: "s.b", keep: 1 });
  await eventually(pending).toBe(3);
  await t.jsm.streams.deleteMessage("S", 4);
  await eventually(pending).toBe(2);
  await t.jsm.consumers.update("S", "C", { filter_subjects: ["s.b", "s.c"] });
  await eventually(pending).toBe(3);
  expect(await t.drain()).toEqual(["3", "5", "6"]);
  await t.publish([7], "s.b");
  await t.jsm.streams.purge("S");
  await eventually(t.info).toMatchObject({ num_pending: 0, num_ack_pending: 0 });
});

test.for([{ max_msgs: 3 }, { max_msgs_per_subject: 1 }])(
  "num_pending follows the limit %j",
  async (limit) => {
    const t = await withSixMessages(limit);
    await t.consumer({ filter_subject: "s.a" });
    await t.publish([7]);
    await eventually(async () => (await t.info()).num_pending).toBe(1);
    expect(await t.drain()).toEqual(["7"]);
  },
);

test("num_pending follows expiry", async () => {
  const t = await setUp({ max_age: 200 * MS });
  await t.consumer();
  await t.publish([1, 2]);
  await eventually(async () => (await t.info()).num_pending).toBe(0);
});

test("the original replay policy keeps the gaps between messages", async () => {
  const t = await setUp();
  await t.publish([1]);
  await sleep(300);
  await t.publish([2, 3]);
  await t.consumer({ replay_policy: "original" });
  const start = Date.now();
  const inbox = t.pull(4);
  await eventually(inbox.seen).toEqual(["1", "2", "3"]);
  expect(Date.now() - start).toBeGreaterThanOrEqual(290);
  await t.publish([4]);
  await eventually(inbox.seen).toEqual(["1", "2", "3", "4"]);
});

test("after a restart a consumer resumes, and takes acks for earlier deliveries", async () => {
  const t = await setUp();
  await t.consumer({ ack_wait: LONG });
  await t.publish(range(1, 5));
  const messages = await t.take(3);
  await t.ack(messages[0]);
  await t.restart();
  expect(await t.info()).toMatchObject({ num_pending: 2, num_ack_pending: 2, ack_floor: { stream_seq: 1 } });
  await t.ack(messages[1]);
  await t.ack(messages[2], "-NAK");
  expect(await t.drain()).toEqual(["3", "4", "5"]);
});

test("after a restart ack waits, pauses and push delivery carry on", async () => {
  const t = await setUp();
  await t.publish([1]);
  await t.consumer({ ack_wait: 500 * MS });
  await t.consumer({ deliver_subject: "out", pause_until: new Date(Date.now() + 1000).toISOString() }, "P");
  await t.take(1);
  await t.restart();
  const pushed = t.listen("out");
  expect(deliveryOf((await t.take(1))[0])).toMatchObject({ sequence: 1, count: 2 });
  await eventually(pushed.seen).toEqual(["1"]);
});
