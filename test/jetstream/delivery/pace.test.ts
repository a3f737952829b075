import { expect, test } from "vitest";
import { RateLimit } from "../../../src/streams/delivery/push.js";
import { eventually, LONG, range, setUp } from "./harness.js";

test("a rate limit passes a burst, then holds delivery until it is lifted, and says so", async () => {
  const t = await setUp({ max_msg_size: 2500 });
  await t.publish(range(1, 6).map(() => "x".repeat(1000)));
  const { messages } = t.listen("out");
  await t.consumer({ ack_wait: LONG, deliver_subject: "out", rate_limit_bps: 8 });
  const why = async () => (await t.nc.request("$JS.API.CONSUMER.WHY.S.C")).json();
  await eventually(why).toMatchObject({ status: "rate_limited" });
  expect(messages.length).toBe(3);
  await t.jsm.consumers.update("S", "C", { rate_limit_bps: 0 });
  await eventually(() => messages.length).toBe(6);
});

test("over time a rate limit passes its rate, whatever the size of the messages", () => {
  for (const messageBytes of [10, 700, 50_000]) {
    let [nowMs, sentBytes, onTimer] = [0, 0, () => {}];
    const after = (delayMs: number, callback: () => void) => {
      onTimer = () => ((nowMs += delayMs), callback());
      return { cancel() {} };
    };
    const limit = new RateLimit({ monotonicMs: () => nowMs, after }, 80_000, 1000, () => {});
    for (; nowMs < 100_000; onTimer()) {
      while (!limit.isSpent) {
        const bytes = Math.ceil(limit.allowanceBytes() / messageBytes) * messageBytes;
        limit.spend(bytes);
        sentBytes += bytes;
      }
    }
    expect(sentBytes / nowMs).toBeCloseTo(10, 1);
  }
});

test("sample_freq reports that share of acks, and no repeated one", async () => {
  const t = await setUp();
  const { messages: metrics } = t.listen("$JS.EVENT.METRIC.CONSUMER.ACK.S.C");
  await t.publish(range(1, 8));
  expect((await t.consumer({ ack_wait: LONG, sample_freq: "25%" })).config.sample_freq).toBe("25%");
  const messages = await t.take(8);
  for (const message of [...messages, ...messages]) await t.ack(message);
  const type = "io.nats.jetstream.metric.v1.consumer_ack";
  expect(metrics.map((metric) => metric.json())).toMatchObject(
    [4, 8].map((stream_seq) => ({
      type,
      stream_seq,
      deliveries: 1,
      ack_time: expect.toSatisfy((time) => time > 0 && time < LONG),
    })),
  );
});
