import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, MS, range, setUp } from "./harness.js";

async function withDeliveries(count, consumerConfig = {}, streamConfig = {}) {
  const t = await setUp(streamConfig);
  await t.consumer({ ack_wait: LONG, ...consumerConfig });
  await t.publish(range(1, count));
  return { t, messages: await t.take(count) };
}

test.for(["", "+ACK", "+OK"])("%j acknowledges, and is confirmed with an empty message", async (body) => {
  const { t, messages } = await withDeliveries(1);
  expect((await t.ack(messages[0], body)).string()).toBe("");
  expect(await t.info()).toMatchObject({ num_ack_pending: 0, ack_floor: { stream_seq: 1, consumer_seq: 1 } });
});

test("explicit acks move the floor only over an unbroken run", async () => {
  const { t, messages } = await withDeliveries(3);
  await t.ack(messages[1]);
  expect(await t.info()).toMatchObject({ num_ack_pending: 2, ack_floor: { consumer_seq: 0 } });
  await t.ack(messages[0]);
  await t.ack(messages[0]);
  expect(await t.info()).toMatchObject({ num_ack_pending: 1, ack_floor: { stream_seq: 2, consumer_seq: 2 } });
});

test("with the policy all, an ack covers everything before it", async () => {
  const { t, messages } = await withDeliveries(5, { ack_policy: "all" });
  await t.ack(messages[3]);
  expect(await t.info()).toMatchObject({ num_ack_pending: 1, ack_floor: { stream_seq: 4 } });
});

test("with the policy none, delivery is enough", async () => {
  const { t } = await withDeliveries(3, { ack_policy: "none", ack_wait: undefined });
  expect(await t.info()).toMatchObject({ num_ack_pending: 0, ack_floor: { stream_seq: 3 } });
});

test("a nak brings the message back ahead of new ones, with an advisory", async () => {
  const { t, messages } = await withDeliveries(2);
  const naks = t.advisories("MSG_NAKED");
  await t.publish([3]);
  await t.ack(messages[1], "-NAK");
  expect((await t.take(2)).map(deliveryOf)).toEqual([
    { count: 2, sequence: 2, consumerSequence: 3, pending: 1 },
    { count: 1, sequence: 3, consumerSequence: 4, pending: 0 },
  ]);
  expect(naks()).toMatchObject([{ stream_seq: 2, consumer_seq: 2, deliveries: 1 }]);
  expect((await t.info()).num_redelivered).toBe(1);
});

test.for(['-NAK {"delay":300000000}', "-NAK 0.3s"])("%s delays the redelivery", async (body) => {
  const { t, messages } = await withDeliveries(1);
  const start = Date.now();
  await t.ack(messages[0], body);
  expect(deliveryOf((await t.take(1))[0]).count).toBe(2);
  expect(Date.now() - start).toBeGreaterThanOrEqual(290);
});

test("a nak with an unreadable delay is a plain nak", async () => {
  const { t, messages } = await withDeliveries(2);
  await t.ack(messages[0], "-NAK soon");
  await t.ack(messages[1], "-NAK {");
  expect(await t.drain()).toEqual(["1", "2"]);
});

test("a message comes back after its ack wait, which progress starts again", async () => {
  const { t, messages } = await withDeliveries(2, { ack_wait: 2000 * MS });
  await t.ack(messages[0], "+WPI");
  const start = Date.now();
  const ticker = setInterval(() => messages[0].respond("+WPI"), 50);
  const [silent] = await t.take(1).finally(() => clearInterval(ticker));
  await t.ack(silent);
  const [busy] = await t.take(1);
  expect([silent.string(), busy.string()]).toEqual(["2", "1"]);
  expect(Date.now() - start).toBeGreaterThan(2000);
});

test("a term ends the message, and its advisory carries the reason", async () => {
  const { t, messages } = await withDeliveries(2);
  const terms = t.advisories("MSG_TERMINATED");
  await t.ack(messages[0], '+TERM cannot "parse"');
  await t.ack(messages[1], "+TERM");
  await eventually(terms).toMatchObject([{ stream_seq: 1, reason: 'cannot "parse"' }, { stream_seq: 2 }]);
  expect(terms()[1]).not.toHaveProperty("reason");
  expect((await t.info()).num_ack_pending).toBe(0);
});

test("+NXT acknowledges and pulls", async () => {
  const { t, messages } = await withDeliveries(1, { max_ack_pending: 2 });
  await t.publish([2, 3, 4]);
  const inbox = t.listen();
  t.nc.publish(messages[0].reply, '+NXT {"batch":2}', { reply: inbox.subject });
  await eventually(inbox.seen).toEqual(["2", "3"]);
  expect((await t.info()).ack_floor.stream_seq).toBe(1);
});

test("malformed acks change nothing", async () => {
  const { t, messages } = await withDeliveries(2);
  for (const tail of [
    "1.x.1.1.1",
    "1.0.1.1.1",
    "1.-1.1.1.1",
    "1.1",
    "1.99.1.1.1",
    `1.${"9".repeat(30)}.1.1.1`,
  ]) {
    t.nc.publish(`$JS.ACK.S.C.${tail}`);
  }
  for (const body of ["ACK", "+ACKNOWLEDGE", "\0"]) messages[0].respond(body);
  await t.ack(messages[1]);
  expect(await t.info()).toMatchObject({ num_ack_pending: 1, ack_floor: { consumer_seq: 0 } });
});

test("backoff spaces the redeliveries, and max_deliver ends them with an advisory", async () => {
  const t = await setUp();
  const exhausted = t.advisories("MAX_DELIVERIES");
  await t.consumer({ max_deliver: 3, backoff: [100 * MS, 400 * MS] });
  await t.publish([1]);
  const start = Date.now();
  const inbox = t.pull(10);
  await eventually(inbox.seen).toEqual(["1", "1", "1"]);
  expect(Date.now() - start).toBeGreaterThanOrEqual(490);
  await eventually(exhausted).toMatchObject([{ stream_seq: 1, deliveries: 3 }]);
  await eventually(async () => (await t.info()).num_ack_pending).toBe(0);
  expect(inbox.messages.map((message) => deliveryOf(message).count)).toEqual([1, 2, 3]);
});

test("a message that the stream's limits take while it awaits an ack frees its place", async () => {
  const { t } = await withDeliveries(1, { max_ack_pending: 1 }, { max_msgs: 1 });
  const terms = t.advisories("MSG_TERMINATED");
  const inbox = t.pull();
  await t.publish([2]);
  await eventually(inbox.seen).toEqual(["2"]);
  await eventually(terms).toMatchObject([{ stream_seq: 1, reason: "Unacknowledged message was deleted" }]);
});

test("a work queue drops a message when it is acknowledged or terminated", async () => {
  const { t, messages } = await withDeliveries(3, {}, { retention: "workqueue" });
  await t.ack(messages[0]);
  await t.ack(messages[2], "+TERM");
  await eventually(t.state).toMatchObject({ messages: 1, first_seq: 2 });
});

test("an interest stream keeps a message until every consumer that wants it is done", async () => {
  const { t, messages } = await withDeliveries(1, {}, { retention: "interest" });
  await t.ack(messages[0]);
  await t.consumer({ filter_subject: "s.a" }, "D");
  await t.publish([2, 3]);
  await t.publish([4], "s.b");
  for (const message of await t.take(3)) await t.ack(message);
  await eventually(async () => (await t.state()).messages).toBe(2);
  await t.ack((await t.take(1, "D"))[0]);
  await eventually(async () => (await t.state()).messages).toBe(1);
  await t.jsm.consumers.delete("S", "D");
  await eventually(async () => (await t.state()).messages).toBe(0);
});

test("a consumer that takes no acks confirms none", async () => {
  const t = await setUp();
  await t.publish([1]);
  await t.consumer({ ack_policy: "none" });
  const message = await (await t.js.consumers.get("S", "C")).next();
  await expect(message?.ackAck({ timeout: 20_000 })).rejects.toThrow(/no responders/);
});
