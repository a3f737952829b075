import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, range, setUp } from "./harness.js";

/** A message named `a1` is on subject `s.a`. */
async function withMessages(names: string, config = {}, streamConfig = {}) {
  const t = await setUp(streamConfig);
  await t.consumer({ ack_wait: LONG, metadata: { "holdfast.order": "subject" }, ...config });
  await Promise.all(names.split(" ").map((name) => t.publish([name], `s.${name[0]}`)));
  return t;
}

test("each subject has one message out, and the figures are exact through a restart", async () => {
  const t = await withMessages("a1 a2 a3 b1 b2 c1");
  const [a1, b1, c1] = await t.take(3);
  expect([a1, b1, c1].map((message) => deliveryOf(message).pending)).toEqual([5, 4, 3]);
  expect(await t.drain()).toEqual([]);
  for (const message of [b1, a1]) await t.ack(message);
  await t.restart();
  expect(await t.info()).toMatchObject({
    num_pending: 3,
    num_ack_pending: 1,
    delivered: { stream_seq: 6, consumer_seq: 3 },
    ack_floor: { stream_seq: 1, consumer_seq: 2 },
  });
  expect(await t.drain()).toEqual(["a2", "b2"]);
});

test("a nak keeps the subject, and running out of deliveries frees it", async () => {
  const t = await withMessages("a1 a2", { max_deliver: 2 }, { retention: "workqueue" });
  await t.ack((await t.take(1))[0], "-NAK");
  const [again] = await t.take(1);
  expect([again.string(), await t.drain()]).toEqual(["a1", []]);
  await t.ack(again, "-NAK");
  expect(await t.drain()).toEqual(["a2"]);
});

test("max_ack_pending limits how many subjects are at work", async () => {
  const t = await withMessages("a1 a2 b1 c1", { max_ack_pending: 2 });
  const [, b1] = await t.take(2);
  expect(await t.drain()).toEqual([]);
  await t.ack(b1);
  expect(await t.drain()).toEqual(["c1"]);
});

test("an interest stream keeps the messages that wait", async () => {
  const t = await withMessages("a1 a2 b1", {}, { retention: "interest" });
  await t.consumer({}, "other");
  await t.take(2);
  for (const message of await t.take(3, "other")) await t.ack(message);
  await t.jsm.consumers.delete("S", "other");
  expect(await t.state()).toMatchObject({ messages: 3 });
});

test.for([
  ["deleting the message that is out", (t) => t.jsm.streams.deleteMessage("S", 1), ["a2"], 1],
  ["deleting one that waits", (t) => t.jsm.streams.deleteMessage("S", 2), [], 1],
  ["a purge of the subject", (t) => t.jsm.streams.purge("S", { filter: "s.a", keep: 1 }), ["a3"], 0],
  ["a limit", (t) => t.jsm.streams.update("S", { max_msgs_per_subject: 2 }), ["a2"], 1],
  ["a purge of everything", (t) => t.jsm.streams.purge("S").then(() => t.publish(["a4"])), ["a4"], 0],
  ["a narrower filter", (t) => t.jsm.consumers.update("S", "C", { filter_subject: "s.b" }), [], 0],
] as const)("%s leaves the right messages to come", async ([, remove, delivered, left]) => {
  const t = await withMessages("a1 a2 a3 b1");
  await t.take(2);
  await remove(t);
  expect(await t.drain()).toEqual(delivered);
  expect(await t.info()).toMatchObject({ num_pending: left });
});

test("a blocked subject with a long backlog holds up no other", async () => {
  const backlog = 120_000;
  const t = await setUp({ storage: "memory" });
  for (const _ of range(1, backlog / 10_000)) {
    for (let count = 1; count < 10_000; count++) t.nc.publish("s.a", "a");
    await t.publish(["a"]);
  }
  await t.publish(["b"], "s.b");
  await t.consumer({ ack_wait: LONG, metadata: { "holdfast.order": "subject" } });
  const inbox = t.pull(10);
  await eventually(() => inbox.seen()).toEqual(["a", "b"]);
  expect(await t.info()).toMatchObject({ num_pending: backlog - 1, num_ack_pending: 2 });
  await t.ack(inbox.messages[0]);
  await eventually(() => inbox.messages[2] && deliveryOf(inbox.messages[2]).sequence).toBe(2);
});
