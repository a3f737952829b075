import fc from "fast-check";
import { expect, test } from "vitest";
import { isValidName } from "../../src/streams/api/config.js";
import { channelOf, isChannel, streamOf } from "../../src/protocols/stan/names.js";
import { jetstreamClient, until } from "../support/server.js";
import { limits, open, publish, range, streamingServer, subscribe } from "./harness.js";

test.each([
  ["orders", "STAN_orders"],
  ["orders.created_v2", "STAN_orders~created_v2"],
  ["ticket:créé", "STAN_ticket:créé"],
  ["50%~\\", "STAN_50%25%7E%5C"],
])("channel %j is stream %j", (channel, stream) => {
  expect(streamOf(channel)).toBe(stream);
});

test("every channel has a valid stream name, from which it can be read back", () => {
  const unit = fc.constantFrom("a", "7", "E", ".", "~", "%", "\\", "_", "é", "\u00a0", "\u0001", "😀");
  fc.assert(
    fc.property(fc.string({ unit, minLength: 1 }).filter(isChannel), (channel) => {
      expect(isValidName(streamOf(channel))).toBe(true);
      expect(channelOf(streamOf(channel))).toBe(channel);
    }),
  );
  expect(["orders", "STAN-registry", "STAN_", "STAN_%"].map(channelOf)).toEqual(Array(4).fill(undefined));
});

test("a JetStream client reads and writes the same channel", async () => {
  const server = await streamingServer();
  const client = await open(server, "one");
  const { js } = await jetstreamClient(server);
  await publish(client, "orders.created", 1, 2);
  const subscription = await subscribe(client, "orders.created");
  await js.publish("_STAN.channel.orders.created", "3", { msgID: "with headers" });
  await subscription.received(1);
  expect(subscription.messages[0]!.getData()).toBe("3");

  const reader = await js.consumers.get("STAN_orders~created");
  const read = [];
  for await (const message of await reader.fetch({ max_messages: 3 }))
    read.push([message.seq, message.string()]);
  expect(read).toEqual([1, 2, 3].map((number) => [number, String(number)]));
});

test("publishes that wait for their channel to be created keep their order", async () => {
  const client = await open(await streamingServer(), "one");
  await publish(client, "log", 1, 500);
  const subscription = await subscribe(client, "log", (o) => o.setDeliverAllAvailable());
  await subscription.received(500);
  expect(subscription.messages.map((message) => Number(message.getData()))).toEqual(range(1, 500));
});

test("a publish that is not stored gets an error", async () => {
  const server = await streamingServer();
  const client = await open(server, "one");
  await expect(publish(client, "a.*")).rejects.toThrow("stan: invalid publish request");
  await publish(client, "log");
  await (await jetstreamClient(server)).jsm.streams.update("STAN_log", { sealed: true });
  await expect(publish(client, "log")).rejects.toThrow("stan: invalid operation on sealed stream");
});

test("channels beyond the limit are refused, even when asked for at once", async () => {
  const client = await open(await streamingServer(limits({ channelsMax: 2 })), "one");
  const outcomes = await Promise.allSettled(["a", "b", "c"].map((channel) => publish(client, channel)));
  expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "fulfilled", "rejected"]);
  await expect(subscribe(client, "d")).rejects.toThrow(/^too many channels$/);
});

test("a full channel drops its oldest messages", async () => {
  const channels = new Map([["small.*", { messagesMax: 2 }]]);
  const client = await open(await streamingServer(limits({ messagesMax: 4, channels })), "one");
  for (const [channel, kept] of [
    ["log", 4],
    ["small.log", 2],
  ] as const) {
    await publish(client, channel, 1, 6);
    const subscription = await subscribe(client, channel, (o) => o.setStartAtSequence(1));
    expect(await subscription.received(kept)).toEqual(range(7 - kept, 6));
  }
});

test("a start applies limits that were changed in the configuration, and leaves an edited stream alone otherwise", async () => {
  const server = await streamingServer();
  const client = await open(server, "one");
  for (const channel of ["a", "b"]) await publish(client, channel);
  await (await jetstreamClient(server)).jsm.streams.update("STAN_a", { max_msgs: 7 });
  await server.restart(limits({ channels: new Map([["b", { messagesMax: 9, ageMsMax: 60_000 }]]) }));
  const { jsm } = await jetstreamClient(server);
  await until(async () => (await jsm.streams.info("STAN_b")).config.max_msgs === 9);
  expect((await jsm.streams.info("STAN_b")).config.max_age).toBe(60e9);
  expect((await jsm.streams.info("STAN_a")).config.max_msgs).toBe(7);
});
