import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, range, setUp } from "./harness.js";

const reset = async (t, seq?: number) =>
  (await t.nc.request("$JS.API.CONSUMER.RESET.S.C", seq ? JSON.stringify({ seq }) : "")).json();

test("a bare reset goes back to the oldest unacknowledged message, and outlasts a restart", async () => {
  const t = await setUp();
  await t.publish(range(1, 4));
  await t.consumer({ ack_wait: LONG });
  const [first, , third] = await t.take(3);
  await Promise.all([t.ack(first), t.ack(third)]);
  expect(await reset(t)).toMatchObject({
    reset_seq: 2,
    delivered: { consumer_seq: 0, stream_seq: 1 },
    ack_floor: { consumer_seq: 0, stream_seq: 1 },
    num_ack_pending: 0,
    num_pending: 3,
  });
  await t.restart();
  expect(deliveryOf((await t.take(1))[0])).toEqual({
    count: 1,
    sequence: 2,
    consumerSequence: 1,
    pending: 2,
  });
});

test.for([{}, { durable_name: undefined, name: "C", ack_policy: "none" }])(
  "a reset moves %j either way, and past the end",
  async (config) => {
    const t = await setUp();
    await t.publish(range(1, 4));
    await t.consumer({ inactive_threshold: LONG, ...config });
    await reset(t, 3);
    expect(await t.drain()).toEqual(["3", "4"]);
    await reset(t, 2);
    expect(await t.drain()).toEqual(["2", "3", "4"]);
    expect(await reset(t, 6)).toMatchObject({ reset_seq: 6, delivered: { stream_seq: 4 } });
    await t.publish([5, 6]);
    expect(await t.drain()).toEqual(["6"]);
  },
);

test("a reset wakes a pull that the ack limit held up", async () => {
  const t = await setUp();
  await t.publish([1, 2]);
  await t.consumer({ ack_wait: LONG, max_ack_pending: 1 });
  const inbox = t.pull(5);
  await eventually(inbox.seen).toEqual(["1"]);
  await reset(t, 2);
  await eventually(inbox.seen).toEqual(["1", "2"]);
});

test("an interest stream drops what a reset skips, and keeps what ran out of deliveries", async () => {
  const t = await setUp({ retention: "interest" });
  await t.consumer({ ack_wait: LONG, max_deliver: 1 });
  await t.publish(range(1, 4));
  await t.ack((await t.take(1))[0], "-NAK");
  await reset(t, 4);
  expect(await t.state()).toMatchObject({ messages: 2, first_seq: 1, last_seq: 4 });
});

test("a reset reaches nothing that the deliver policy excludes", async () => {
  const t = await setUp();
  for (const [index, subject] of ["s.a", "s.b", "s.b", "s.c"].entries())
    await t.publish([index + 1], subject);
  await t.consumer({ ack_wait: LONG, deliver_policy: "last_per_subject", filter_subject: "s.*" });
  await t.take(2);
  expect(await reset(t, 2)).toMatchObject({
    error: { err_code: 10204, description: "invalid reset: not allowed" },
  });
  await reset(t);
  expect(await t.drain()).toEqual(["1", "3", "4"]);

  await t.jsm.consumers.delete("S", "C");
  await t.consumer({ deliver_policy: "by_start_sequence", opt_start_seq: 3 });
  expect(await reset(t, 2)).toMatchObject({ error: { description: "invalid reset: below start seq" } });
});
