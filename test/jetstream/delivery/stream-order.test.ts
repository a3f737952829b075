import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, MS, range, setUp } from "./harness.js";

const ORDERED = { ack_wait: LONG, metadata: { "holdfast.order": "stream" } };
const nakFor = (nanoseconds) => `-NAK {"delay":${nanoseconds}}`;
const sequences = (messages) => messages.map((message) => deliveryOf(message).sequence);
const counts = (messages) => messages.map((message) => deliveryOf(message).count);

async function withMessages(count, config = {}) {
  const t = await setUp();
  await t.consumer({ ...ORDERED, ...config });
  await t.publish(range(1, count));
  return t;
}

test("a nak goes back to the oldest unacknowledged message, and skips what is acknowledged", async () => {
  const t = await withMessages(7);
  const first = await t.take(5);
  await t.ack(first[1]);
  await t.ack(first[3], "-NAK");
  const again = await t.take(6);
  expect(sequences(again)).toEqual([1, 3, 4, 5, 6, 7]);
  expect(counts(again)).toEqual([2, 2, 2, 2, 1, 1]);
});

test("only the message that failed is charged against max_deliver", async () => {
  const t = await withMessages(3, { max_deliver: 2 });
  const exhausted = t.advisories("MAX_DELIVERIES");
  await t.ack((await t.take(3))[0], "-NAK");
  const second = await t.take(3);
  await t.ack(second[0], "-NAK");
  expect(await t.drain()).toEqual([]);
  await t.ack(second[1], "-NAK");
  const third = await t.take(2);
  expect(counts(third)).toEqual([3, 3]);
  await t.ack(third[0], "-NAK");
  await eventually(() => exhausted().map(({ stream_seq }) => stream_seq)).toEqual([1, 2]);
  expect(await t.info()).toMatchObject({ num_ack_pending: 1 });
});

test("when a batch's ack wait passes, only its oldest message is charged", async () => {
  const t = await withMessages(3, { max_deliver: 1, ack_wait: 50 * MS });
  const inbox = t.pull(100);
  await eventually(() => inbox.seen()).toEqual(["1", "2", "3", "2", "3", "3"]);
  await eventually(async () => (await t.info()).num_ack_pending).toBe(0);
});

test("a nak or progress report of a delivery that was taken back changes nothing", async () => {
  const t = await withMessages(3);
  const first = await t.take(3);
  await t.ack(first[0], "-NAK");
  await t.ack(first[1], "+WPI");
  expect(await t.drain()).toEqual(["1", "2", "3"]);
  await t.ack(first[2], "-NAK");
  expect(await t.drain()).toEqual([]);
});

test("a nak with a delay holds everything behind it, through a restart", async () => {
  const t = await withMessages(4);
  const first = await t.take(3);
  await t.ack(first[1], nakFor(LONG));
  expect(await t.drain()).toEqual([]);
  await t.restart();
  expect(await t.drain()).toEqual(["1"]);
  await t.ack(first[1]);
  expect(await t.drain()).toEqual(["3", "4"]);
});

test("when a delay ends, delivery goes on in sequence", async () => {
  const t = await withMessages(4);
  await t.ack((await t.take(3))[1], nakFor(50 * MS));
  expect(sequences(await t.take(4))).toEqual([1, 2, 3, 4]);
});

test("a backoff holds everything behind the message that is waiting it out", async () => {
  const t = await withMessages(2, { backoff: [50 * MS, LONG] });
  const inbox = t.pull(100);
  const status = async () => (await t.nc.request("$JS.API.CONSUMER.WHY.S.C")).json().status;
  await eventually(status).toBe("backing_off");
  await t.publish([3]);
  await t.info();
  expect(inbox.seen()).toEqual(["1", "2", "1", "2"]);
  await t.ack(inbox.messages[2]);
  await eventually(() => inbox.seen().slice(4, 6)).toEqual(["2", "3"]);
});

test("after a restart a full window is delivered again at once, uncharged, and no wider", async () => {
  const t = await withMessages(9, { max_ack_pending: 3, max_deliver: 1 });
  await t.ack((await t.take(3))[1]);
  await t.take(1);
  await t.restart();
  expect(await t.drain()).toEqual(["1", "3", "4"]);
});

test.for(["has left", "still seems to be there"])(
  "a push subscriber gets its backlog first when the last one %s",
  async (fate) => {
    const t = await withMessages(3, { deliver_subject: "out" });
    const first = t.listen("out");
    await eventually(() => first.seen()).toEqual(["1", "2", "3"]);
    await t.ack(first.messages[1]);
    if (fate === "has left") first.subscription.unsubscribe();
    const second = t.listen("out");
    await t.publish([4]);
    await eventually(() => second.seen()).toEqual(["1", "3", "4"]);
  },
);

test("one more member of a queue group sends nothing back", async () => {
  const t = await withMessages(2, { deliver_subject: "out", deliver_group: "g" });
  const first = t.listen("out", { queue: "g" });
  await eventually(() => first.seen()).toEqual(["1", "2"]);
  const second = t.listen("out", { queue: "g" });
  await t.publish([3]);
  await eventually(() => [...first.seen(), ...second.seen()]).toEqual(["1", "2", "3"]);
});

test.for([{}, { max_deliver: 1 }, { ack_policy: "none" }, ORDERED])(
  "a grant whose pull has gone comes back as a first delivery, with %j",
  async (config) => {
    const t = await setUp();
    await t.consumer({ ack_wait: LONG, ...config });
    await t.publish([1, 2]);
    // Both reach the server in one read, so the grant is asked for and then has nowhere to go.
    t.pull(2).subscription.unsubscribe();
    await eventually(async () => (await t.info()).delivered.consumer_seq).toBe(2);
    await t.restart();
    const messages = await t.take(2);
    expect([sequences(messages), counts(messages)]).toEqual([
      [1, 2],
      [1, 1],
    ]);
    expect(await t.drain()).toEqual([]);
  },
);

test.for([
  [{ metadata: { "holdfast.ordre": "stream" } }, "valid keys are holdfast.order, holdfast.dead_letter"],
  [{ metadata: { "Holdfast.Order": "stream" } }, "valid keys are"],
  [{ metadata: { "holdfast.order": "fifo" } }, "valid values are stream, subject"],
  [{ ...ORDERED, ack_policy: "none" }, "requires ack policy explicit or all"],
  [{ metadata: { "holdfast.order": "subject" }, ack_policy: "all" }, "requires ack policy explicit"],
  [{ metadata: { "holdfast.dead_letter": "dead.*" } }, "a subject without wildcards"],
] as const)("%j is refused", async ([config, words]) => {
  await expect((await setUp()).consumer(config)).rejects.toThrow(words);
});

test("an update can turn stream order on, and cannot turn subject order on", async () => {
  const t = await withMessages(3, { metadata: {} });
  await t.take(2);
  const update = (order) => t.jsm.consumers.update("S", "C", { metadata: { "holdfast.order": order } });
  await expect(update("subject")).rejects.toThrow("can not be updated to or from subject");
  await update("stream");
  expect(await t.drain()).toEqual(["1", "2", "3"]);
});
