import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { jetstreamClient, until } from "../support/server.js";
import {
  close,
  durable,
  limits,
  manual,
  open,
  publish,
  range,
  streamingServer,
  subscribe,
  vanish,
} from "./harness.js";

async function setUp(overrides = {}) {
  const server = await streamingServer(overrides);
  return { server, client: await open(server, "one"), ...(await jetstreamClient(server)) };
}

test("each start position begins where it says, or at the nearer end of the channel", async () => {
  const { client } = await setUp();
  await publish(client, "log", 1, 5);
  const starts = [
    [1, await subscribe(client, "log", (o) => o.setDeliverAllAvailable())],
    [5, await subscribe(client, "log", (o) => o.setStartWithLastReceived())],
    [3, await subscribe(client, "log", (o) => o.setStartAtSequence(3))],
    [1, await subscribe(client, "log", (o) => o.setStartAtSequence(0))],
    [6, await subscribe(client, "log", (o) => o.setStartAtSequence(99))],
    [1, await subscribe(client, "log", (o) => o.setStartAtTimeDelta(3_600_000))],
    [6, await subscribe(client, "log")],
  ] as const;
  await publish(client, "log", 6);
  for (const [first, subscription] of starts)
    expect(await subscription.received(7 - first)).toEqual(range(first, 6));
  const [message] = starts[0][1].messages;
  expect([message!.getSubject(), message!.getData(), message!.isRedelivered()]).toEqual(["log", "1", false]);
});

test("a start in time leaves out what is older", async () => {
  const { client } = await setUp();
  const all = await subscribe(client, "log");
  await publish(client, "log", 1);
  await sleep(1200);
  await publish(client, "log", 2);
  await all.received(2);
  const between = new Date(all.messages[0]!.getTimestamp().getTime() + 5);
  expect(await (await subscribe(client, "log", (o) => o.setStartTime(between))).received(1)).toEqual([2]);
});

test("no more than MaxInflight messages are out, and each ack lets one more go", async () => {
  const { client, jsm } = await setUp();
  const subscription = await subscribe(client, "log", durable(3));
  await publish(client, "log", 1, 10);
  expect(await subscription.received(3)).toEqual([1, 2, 3]);
  subscription.messages[1]!.ack();
  expect(await subscription.received(4)).toEqual([1, 2, 3, 4]);
  expect(await jsm.consumers.info("STAN_log", "durable:one:kept")).toMatchObject({
    num_ack_pending: 3,
    num_pending: 6,
  });
});

test("what is not acknowledged within AckWait comes again, in order and marked", async () => {
  const { client } = await setUp();
  await publish(client, "log", 1, 2);
  const subscription = await subscribe(client, "log", (o) =>
    manual(5)(o).setAckWait(1000).setDeliverAllAvailable(),
  );
  expect((await subscription.received(4)).slice(0, 4)).toEqual([1, 2, 1, 2]);
  expect(subscription.messages.slice(0, 4).map((m) => m.isRedelivered())).toEqual([false, false, true, true]);
  expect(subscription.messages[2]!.getRedeliveryCount()).toBe(1);
});

test.each(["", "workers"])(
  "closing keeps a durable's place and unsubscribing gives it up (group %j)",
  async (group) => {
    const { client } = await setUp();
    const first = await subscribe(client, "log", durable(10), group);
    await publish(client, "log", 1, 3);
    await first.received(3);
    first.messages[1]!.ack();
    await first.close();
    await publish(client, "log", 4);

    const second = await subscribe(client, "log", durable(10), group);
    expect(await second.received(3)).toEqual([1, 3, 4]);
    expect(second.messages.map((message) => message.isRedelivered())).toEqual([true, true, false]);
    await second.unsubscribe();

    const third = await subscribe(client, "log", durable(10), group);
    await publish(client, "log", 5);
    expect(await third.received(1)).toEqual([5]);
  },
);

test("a client that closes leaves only its durables behind", async () => {
  const { client, jsm } = await setUp();
  await subscribe(client, "log");
  await subscribe(client, "log", manual(1), "passing");
  await subscribe(client, "log", durable(1));
  await subscribe(client, "log", durable(1), "a.b");
  await close(client);
  const names = (await jsm.consumers.list("STAN_log").next()).map(({ name }) => name);
  expect(names).toEqual(["durable-queue:kept:a~b", "durable:one:kept"]);
  expect((await jsm.streams.info("STAN-registry")).state.messages).toBe(0);
});

test("each member of a queue group is kept within its own window", async () => {
  const { server, client } = await setUp();
  const slow = await subscribe(client, "jobs", manual(2), "g");
  const quick = await subscribe(await open(server, "two"), "jobs", (o) => o.setMaxInFlight(5), "g");
  await publish(client, "jobs", 1, 100);
  await until(() => slow.messages.length + quick.messages.length >= 100);
  expect(slow.messages).toHaveLength(2);
  expect([...slow.sequences(), ...quick.sequences()].toSorted((a, b) => a - b)).toEqual(range(1, 100));
});

test.each([close, vanish])(
  "a member's unacknowledged messages, and only those, pass on after %o",
  async (leave) => {
    const { server, client } = await setUp();
    const other = await open(server, "two");
    const stays = await subscribe(client, "jobs", manual(10), "g");
    const leaves = await subscribe(other, "jobs", manual(10), "g");
    await publish(client, "jobs", 1, 6);
    await until(() => stays.messages.length + leaves.messages.length === 6);
    const own = stays.sequences();
    await Promise.resolve(leave(other));
    await stays.received(6);
    await publish(client, "jobs", 7);
    expect(await stays.received(7)).toEqual([...own, ...leaves.sequences(), 7]);
  },
);

test("a message that times out on one member goes to another", async () => {
  const { client } = await setUp();
  const stuck = await subscribe(client, "jobs", (o) => manual(5)(o).setAckWait(1000), "g");
  await publish(client, "jobs", 1);
  await stuck.received(1);
  const other = await subscribe(client, "jobs", undefined, "g");
  expect(await other.received(1)).toEqual([1]);
  expect(other.messages[0]!.isRedelivered()).toBe(true);
});

test("a client that reconnects by itself across a restart gets its backlog first", async () => {
  const { server } = await setUp();
  const reader = await open(server, "reader", { reconnect: true });
  const subscription = await subscribe(reader, "log", manual(10));
  await publish(reader, "log", 1, 3);
  await subscription.received(3);
  await server.restart();
  await publish(await open(server, "writer"), "log", 4, 5);
  expect(await subscription.received(8)).toEqual([1, 2, 3, 1, 2, 3, 4, 5]);
  await publish(reader, "log", 6);
  await subscription.unsubscribe();
});

test("a second subscription under a durable name is refused, or replaces the first if so configured", async () => {
  const { server, client } = await setUp();
  await subscribe(client, "log", durable(1));
  await expect(subscribe(client, "log", durable(1))).rejects.toThrow("stan: duplicate durable registration");

  await server.restart({ streamingReplacesDurables: true });
  const again = await open(server, "two");
  await subscribe(again, "log", durable(1));
  const second = await subscribe(again, "log", durable(1));
  await publish(again, "log");
  expect(await second.received(1)).toEqual([1]);
});

test("a bad subscription is refused in the words that clients know", async () => {
  const { client } = await setUp(limits({ subscriptionsMax: 2 }));
  for (const channel of ["a.*", "a.>", "a..b", "a/b", "x".repeat(251)]) {
    await expect(subscribe(client, channel)).rejects.toThrow("stan: invalid subject");
  }
  await expect(subscribe(client, "a", (o) => o.setAckWait(0))).rejects.toThrow("stan: invalid ack wait time");
  await expect(subscribe(client, "a", manual(0))).rejects.toThrow("stan: invalid MaxInflight");
  await expect(subscribe(client, "a", (o) => o.setDurableName("x:y"), "g")).rejects.toThrow(
    "the character ':'",
  );
  await expect(subscribe(client, "a", (o) => o.setDurableName("x".repeat(255)))).rejects.toThrow("too long");

  const [first] = [
    await subscribe(client, "a", undefined, "g"),
    await subscribe(client, "a", undefined, "g"),
  ];
  await expect(subscribe(client, "a")).rejects.toThrow("too many subscriptions per channel");
  await first.unsubscribe();
  await subscribe(client, "a");
});

test("a client whose channel is deleted is told that it is no longer registered", async () => {
  const { server, jsm } = await setUp();
  const client = await open(server, "reader", { stanPingInterval: 1000 });
  const lost = new Promise((resolve) => client.on("connection_lost", resolve));
  await subscribe(client, "log");
  await jsm.streams.delete("STAN_log");
  expect(await lost).toBe("client has been replaced or is no longer registered");
});
