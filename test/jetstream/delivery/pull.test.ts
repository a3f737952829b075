import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { deliveryOf, eventually, LONG, MS, range, setUp } from "./harness.js";

test("an empty body asks for one message, a number or a batch for that many", async () => {
  const t = await setUp();
  await t.consumer();
  await t.publish(range(1, 7));
  await eventually(t.pull("").seen).toEqual(["1"]);
  await eventually(t.pull(2).seen).toEqual(["2", "3"]);
  await eventually(t.pull({ batch: 3 }).seen).toEqual(["4", "5", "6"]);
  expect((await t.info()).num_pending).toBe(1);
});

test("a delivery shows its own subject, and its place and time in its reply subject", async () => {
  const t = await setUp();
  await t.publish([1], "s.other");
  await t.publish([2, 3]);
  await t.consumer({ filter_subject: "s.a" });
  const [message] = await t.take(1);
  const stored = await t.nc.request("$JS.API.STREAM.MSG.GET.S", '{"seq":2}');
  const [whole, fraction = ""] = stored.json().message.time.slice(0, -1).split(".");
  const time = `${Date.parse(`${whole}Z`) / 1000}${fraction.padEnd(9, "0")}`;
  expect([message.subject, message.reply]).toEqual(["s.a", `$JS.ACK.S.C.1.2.1.${time}.1`]);
});

test("a waiting pull gets messages as they are stored", async () => {
  const t = await setUp();
  await t.consumer();
  const inbox = t.pull({ batch: 2, expires: LONG });
  await eventually(async () => (await t.info()).num_waiting).toBe(1);
  await t.publish([1]);
  await eventually(inbox.seen).toEqual(["1"]);
  await t.publish([2, 3]);
  await eventually(inbox.seen).toEqual(["1", "2"]);
  expect(await t.info()).toMatchObject({ num_waiting: 0, num_pending: 1, num_ack_pending: 2 });
});

test("an expired pull says how much of it was left", async () => {
  const t = await setUp();
  await t.consumer();
  await t.publish([1]);
  await eventually(t.pull({ batch: 3, expires: 300 * MS }).seen).toEqual(["1", "408 Request Timeout (2, 0)"]);
  await eventually(t.pull({ batch: 3, max_bytes: 99, expires: MS }).seen).toEqual([
    "408 Request Timeout (3, 99)",
  ]);
});

test("no_wait takes what there is and ends with 404", async () => {
  const t = await setUp();
  await t.consumer();
  expect(await t.drain()).toEqual([]);
  await t.publish([1, 2]);
  expect(await t.drain()).toEqual(["1", "2"]);
});

test("no_wait with an expiry waits for its first message only", async () => {
  const t = await setUp();
  await t.consumer();
  const inbox = t.pull({ batch: 5, no_wait: true, expires: LONG });
  await eventually(async () => (await t.info()).num_waiting).toBe(1);
  await t.publish([1]);
  await eventually(inbox.seen).toEqual(["1", "404 No Messages"]);
});

test("no_wait is turned away when earlier pulls want all there is", async () => {
  const t = await setUp();
  await t.consumer({ max_ack_pending: 1 });
  await t.publish([1, 2]);
  await eventually(t.pull({ batch: 10, expires: LONG }).seen).toEqual(["1"]);
  await eventually(t.pull({ no_wait: true }).seen).toEqual(["408 Requests Pending"]);
});

test("no_wait sees the ack or nak that was sent just before it", async () => {
  const t = await setUp();
  await t.consumer({ max_ack_pending: 1 });
  await t.publish([1, 2]);
  const [first] = await t.take(1);
  first.respond("+ACK");
  const second = t.pull({ no_wait: true });
  await eventually(second.seen).toEqual(["2"]);
  second.messages[0].respond("-NAK");
  await eventually(t.pull({ no_wait: true }).seen).toEqual(["2"]);
});

test("no_wait ends at the ack limit", async () => {
  const t = await setUp();
  await t.consumer({ max_ack_pending: 2 });
  await t.publish([1, 2, 3]);
  expect(await t.drain()).toEqual(["1", "2"]);
  expect(await t.drain()).toEqual([]);
});

test.for([false, true])("max_bytes counts what clients count (headers only: %s)", async (headers_only) => {
  const t = await setUp();
  await t.consumer({ headers_only });
  await t.publish(range(1, 6).map(() => "x".repeat(100)));
  const size = (await t.take(1))[0].size();
  const payload = headers_only ? "" : "x".repeat(100);
  await eventually(t.pull({ batch: 9, max_bytes: size - 1 }).seen).toEqual([
    `409 Message Size Exceeds MaxBytes (9, ${size - 1})`,
  ]);
  await eventually(t.pull({ batch: 9, max_bytes: size + 5 }).seen).toEqual([
    payload,
    "409 Message Size Exceeds MaxBytes (8, 5)",
  ]);
  await eventually(t.pull({ batch: 1, max_bytes: size + 7 }).seen).toEqual([
    payload,
    "409 Batch Completed (0, 7)",
  ]);
  const exact = t.pull({ batch: 9, max_bytes: size * 2 });
  await eventually(exact.seen).toEqual([payload, payload]);
  expect(await t.info()).toMatchObject({ num_waiting: 0, num_pending: 1, num_redelivered: 0 });
  expect(exact.seen()).toHaveLength(2);
});

test("an idle pull gets heartbeats with the last delivery", async () => {
  const t = await setUp();
  await t.publish([1], "s.other");
  await t.publish([2]);
  await t.consumer({ filter_subject: "s.a" });
  const inbox = t.pull({ batch: 2, expires: LONG, idle_heartbeat: 50 * MS });
  const afterDelivery = () => inbox.seen().join();
  await eventually(afterDelivery).toContain("2,100 Idle Heartbeat,100 Idle Heartbeat");
  const { headers } = inbox.messages.at(-1);
  expect([headers.get("Nats-Last-Consumer"), headers.get("Nats-Last-Stream")]).toEqual(["1", "2"]);
});

test("a pull that is malformed or asks too much is refused", async () => {
  const t = await setUp();
  await t.consumer({ max_batch: 10, max_expires: 90_500 * MS, max_bytes: 1000 });
  const refusals = [
    [{ batch: 11 }, "409 Exceeded MaxRequestBatch of 10"],
    [11, "409 Exceeded MaxRequestBatch of 10"],
    [{ expires: LONG }, "409 Exceeded MaxRequestExpires of 1m30.5s"],
    [{ max_bytes: 1001 }, "409 Exceeded MaxRequestMaxBytes of 1000"],
    [{ expires: 10 * MS, idle_heartbeat: 6 * MS }, "400 Bad Request - heartbeat value too large"],
    [{ idle_heartbeat: MS }, "400 Bad Request - heartbeat value too large"],
    [{ min_pending: 1 }, "400 Bad Request - Not a Overflow Priority consumer"],
    [{ id: "pin" }, "400 Bad Request - Not a Pinned Client Priority consumer"],
    [{ priority: 10 }, "400 Bad Request - Priority must be between 0 and 9"],
    ['{"batch":', expect.stringMatching(/^400 Bad Request - /)],
    [{ batch: "ten" }, expect.stringMatching(/^400 Bad Request - /)],
    [{ batch: 1.5 }, expect.stringMatching(/^400 Bad Request - /)],
  ];
  for (const [request, status] of refusals) await eventually(t.pull(request).seen).toEqual([status]);
  expect((await t.info()).num_waiting).toBe(0);
});

test("a pull may ask for the largest int64 where that is the consumer's limit", async () => {
  const t = await setUp();
  await t.publish([1]);
  await t.consumer({ max_batch: 2 ** 63, max_expires: 2 ** 63, max_bytes: 2 ** 63 });
  await eventually(t.pull({ batch: 2 ** 63, expires: 2 ** 63, max_bytes: 2 ** 63 }).seen).toEqual(["1"]);
});

test("max_waiting bounds the pulls, and an abandoned one gives up its place", async () => {
  const t = await setUp();
  await t.consumer({ max_waiting: 1 });
  const first = t.pull();
  await eventually(t.pull().seen).toEqual(["409 Exceeded MaxWaiting"]);
  first.subscription.unsubscribe();
  expect((await t.info()).num_waiting).toBe(0);
  const last = t.pull();
  await t.publish([1]);
  await eventually(last.seen).toEqual(["1"]);
});

test("nothing is delivered to a pull whose inbox is gone", async () => {
  const t = await setUp();
  await t.consumer();
  t.pull({ batch: 10 }).subscription.unsubscribe();
  const live = t.pull({ batch: 10 });
  await t.publish([1, 2]);
  await eventually(live.seen).toEqual(["1", "2"]);
  expect(live.messages.map((message) => deliveryOf(message).count)).toEqual([1, 1]);
});

test("a message granted to a client that has just left goes to the next", async () => {
  const t = await setUp();
  await t.consumer({ ack_wait: LONG });
  await t.publish([1]);
  const leaving = t.pull();
  leaving.subscription.unsubscribe();
  await eventually(t.pull().seen).toEqual(["1"]);
});

test("waiting pulls take turns", async () => {
  const t = await setUp();
  await t.consumer();
  const workers = range(1, 3).map(() => t.pull({ batch: 100 }));
  await eventually(async () => (await t.info()).num_waiting).toBe(3);
  for (const n of range(1, 6)) {
    await t.publish([n]);
    await eventually(() => workers.flatMap((worker) => worker.messages).length).toBe(n);
  }
  expect(workers.map((worker) => worker.seen().join())).toEqual(["1,4", "2,5", "3,6"]);
});

test("waiting pulls share a backlog evenly", async () => {
  const t = await setUp();
  await t.consumer({ pause_until: new Date(Date.now() + 600_000).toISOString() });
  await t.publish(range(1, 30));
  const workers = range(1, 3).map(() => t.pull({ batch: 100 }));
  await t.jsm.consumers.resume("S", "C");
  await eventually(() => workers.map((worker) => worker.messages.length)).toEqual([10, 10, 10]);
});

test("hundreds of single pulls are each served once", async () => {
  const t = await setUp();
  await t.consumer();
  await t.publish(range(1, 400));
  const workers = range(1, 400).map(() => t.pull());
  await eventually(() => workers.flatMap((worker) => worker.seen())).toEqual(range(1, 400).map(String));
});

test("deleting the consumer or its stream ends the waiting pulls", async () => {
  const t = await setUp();
  await t.consumer();
  await t.consumer({}, "D");
  const [first, second] = [t.pull(), t.pull("", "D")];
  await eventually(async () => (await t.info("D")).num_waiting).toBe(1);
  await t.jsm.consumers.delete("S", "C");
  await eventually(first.seen).toEqual(["409 Consumer Deleted"]);
  await t.jsm.streams.delete("S");
  await eventually(second.seen).toEqual(["409 Consumer Deleted"]);
});

test("a shutdown ends the waiting pulls", async () => {
  const t = await setUp();
  await t.consumer();
  const inbox = t.pull({ batch: 4 });
  await eventually(async () => (await t.info()).num_waiting).toBe(1);
  await t.server.close();
  await eventually(inbox.seen).toEqual(["409 Server Shutdown (4, 0)"]);
});

test("a push consumer refuses pulls", async () => {
  const t = await setUp();
  await t.consumer({ deliver_subject: "out" });
  await eventually(t.pull().seen).toEqual(["409 Consumer is push based"]);
});

test("the official client consumes in order, by messages and by bytes", async () => {
  const t = await setUp();
  await t.publish(range(1, 3000));
  for (const [name, options] of Object.entries({ M: { max_messages: 50 }, B: { max_bytes: 4000 } })) {
    await t.consumer({}, name);
    const seen = [];
    for await (const message of await (await t.js.consumers.get("S", name)).consume(options)) {
      message.ack();
      if (seen.push(message.json()) === 3000) break;
    }
    expect(seen).toEqual(range(1, 3000));
    await eventually(async () => (await t.info(name)).ack_floor.stream_seq).toBe(3000);
  }
});

test("a pull consumer lives while a pull waits, and is deleted once it is left alone", async () => {
  const t = await setUp();
  const deletions = t.advisories("DELETED");
  await t.consumer({ inactive_threshold: 1000 * MS });
  const inbox = t.pull();
  await sleep(2600);
  expect((await t.info()).num_waiting).toBe(1);
  inbox.subscription.unsubscribe();
  await eventually(deletions).toMatchObject([{ consumer: "C", action: "delete" }]);
  await expect(t.info()).rejects.toThrow("consumer not found");
});

test("a pull consumer is not deleted under a client that is still working", async () => {
  const t = await setUp();
  const deletions = t.advisories("DELETED");
  await t.publish([1]);
  await t.consumer({ inactive_threshold: 1000 * MS, ack_wait: LONG });
  const [message] = await t.take(1);
  await sleep(2600);
  expect(deletions()).toEqual([]);
  await t.ack(message);
  await eventually(deletions).toHaveLength(1);
});
