// Corners in which the differential test found nats-server to answer otherwise, and to be right.
import { expect, test } from "vitest";
import { errorCode, withStream } from "./api-client.js";

test.for([{ max_msgs: 1 }, { max_bytes: 40 }])(
  "a stream that discards new messages keeps its old ones at %o",
  async (limit) => {
    const { updateStream, publish, state } = await withStream({ discard: "new" }, ["s.a", "s.b", "s.c"]);
    await updateStream({ discard: "new", ...limit });
    expect(errorCode(await publish("s.d"))).toBe(10077);
    expect((await state()).messages).toBe(3);
    await updateStream({ discard: "old", ...limit });
    expect((await state()).messages).toBe(1);
  },
);

test("a stream that is over its lowered max_bytes lets a message be replaced by one no larger", async () => {
  const config = { discard: "new", max_msgs_per_subject: 1 };
  const { updateStream, publish } = await withStream(config, ["s.a", "s.b"]);
  await updateStream({ ...config, max_bytes: 40 });
  expect(errorCode(await publish("s.a", "22"))).toBe(10077);
  expect(await publish("s.a", "2")).toMatchObject({ seq: 3 });
});

test("sealing deletes nothing, and a later update must keep the deny flags", async () => {
  const { updateStream } = await withStream({}, ["s.a", "s.b"]);
  const sealed = await updateStream({ sealed: true, max_msgs: 1 });
  expect(sealed.state.messages).toBe(2);
  expect((await updateStream({ sealed: true })).error.description).toMatch(/cancel deny message deletes/);
  expect((await updateStream(sealed.config)).config).toEqual(sealed.config);
});

test("a direct consumer is in no list", async () => {
  const { api, putConsumer } = await withStream();
  await putConsumer("plain");
  await putConsumer("copier", { durable_name: "", direct: true, deliver_subject: "to", ack_policy: "none" });
  expect(await api("CONSUMER.NAMES.S")).toMatchObject({ total: 1, consumers: ["plain"] });
  expect(await api("CONSUMER.LIST.S")).toMatchObject({ total: 1, consumers: [{ name: "plain" }] });
  expect((await api("CONSUMER.INFO.S.copier")).name).toBe("copier");
});

test("a consumer that is reset has never been active", async () => {
  const { api, js, putConsumer } = await withStream({}, ["s.a"]);
  await putConsumer("C");
  const message = await (await js.consumers.get("S", "C")).next();
  await message!.ackAck();
  const { delivered, ack_floor } = await api("CONSUMER.RESET.S.C", { seq: 1 });
  expect([delivered, ack_floor]).toEqual(Array(2).fill({ consumer_seq: 0, stream_seq: 0 }));
});

test("the fault that is named is the one that nats-server names", async () => {
  const { createStream, putConsumer, publish } = await withStream();
  expect((await createStream({ sealed: true, max_age: -1 })).error.description).toMatch(/can not be sealed/);
  expect(errorCode(await putConsumer("C", { filter_subject: "s..a", flow_control: true }))).toBe(10089);
  expect(errorCode(await publish("s.a", "", { "Nats-TTL": "soon" }))).toBe(10165);
});

test("a batch is refused at the first message that is too large, or that meets a seal", async () => {
  const config = { allow_atomic: true, max_msg_size: 100 };
  const { updateStream, publish } = await withStream(config);
  const first = { "Nats-Batch-Id": "x", "Nats-Batch-Sequence": "1" };
  expect(errorCode(await publish("s.a", "x".repeat(100), first))).toBe(10054);
  await updateStream({ ...config, sealed: true });
  expect(errorCode(await publish("s.a", "", first))).toBe(10109);
});

test("the advisory of a snapshot gives the stream's state", async () => {
  const { nc, api } = await withStream({}, ["s.a"]);
  const advisories = nc.subscribe("$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_CREATE.S");
  const { state } = await api("STREAM.SNAPSHOT.S", { deliver_subject: "chunks" });
  const { value } = await advisories[Symbol.asyncIterator]().next();
  expect(value.json().state).toEqual(state);
});

test("a backoff stands in for any ack_wait", async () => {
  const { putConsumer } = await withStream();
  expect((await putConsumer("C", { ack_wait: -1, backoff: [5000] })).config.ack_wait).toBe(5000);
});
