import { headers } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { eventually, range, setUp } from "./harness.js";

test("a publish is answered with its sequence, and a repeat is marked", async () => {
  const t = await setUp();
  const id = headers();
  id.set("Nats-Msg-Id", "one");
  const publish = async () => (await t.nc.request("s.a", "", { headers: id, timeout: 20_000 })).string();
  expect(await publish()).toBe('{"stream":"S","seq":1}');
  expect(await publish()).toBe('{"stream":"S","seq":1,"duplicate": true}');
});

test("pipelined publishes are answered in order", async () => {
  const t = await setUp();
  expect((await t.publish(range(1, 1200))).map((ack) => ack.seq)).toEqual(range(1, 1200));
});

test("the largest sequences are written exactly", async () => {
  const t = await setUp({ first_seq: 999_999_999_999_999 });
  expect((await t.publish([1, 2])).map((ack) => ack.seq)).toEqual([999_999_999_999_999, 1e15]);
});

test("a refusal names the error and the stream", async () => {
  const t = await setUp({ max_msg_size: 4 });
  expect((await t.nc.request("s.a", "too long", { timeout: 20_000 })).string()).toBe(
    '{"error":{"code":400,"err_code":10054,"description":"message size exceeds maximum allowed"},"stream":"S","seq":0}',
  );
});

test("a message of a fast-ingest batch is refused, and not stored as a plain one", async () => {
  const t = await setUp();
  const reply = "inbox.batch.10.fail.1.0.$FI";
  const answer = await t.nc.request("s.a", "", { noMux: true, reply, timeout: 20_000 });
  expect(answer.json().error.err_code).toBe(10205);
  expect((await t.state()).last_seq).toBe(0);
});

test("a no_ack stream stores without answering", async () => {
  const t = await setUp({ no_ack: true });
  const inbox = t.listen();
  t.nc.publish("s.a", "", { reply: inbox.subject });
  await eventually(async () => (await t.state()).messages).toBe(1);
  expect(inbox.seen()).toEqual([]);
});

test("capture follows a change of subjects", async () => {
  const t = await setUp({ subjects: ["old", "kept"] });
  await t.jsm.streams.update("S", { subjects: ["kept", "new"] });
  expect((await t.js.publish("kept")).seq).toBe(1);
  expect((await t.js.publish("new")).seq).toBe(2);
  await expect(t.nc.request("old")).rejects.toThrow(/no responders/);
});
