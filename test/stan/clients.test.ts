import fc from "fast-check";
import { expect, test } from "vitest";
import { jetstreamClient, testClient, testServer, until } from "../support/server.js";
import { close, CLUSTER_ID, open, publish, streamingServer, subscribe, vanish } from "./harness.js";

test.each([{ clusterId: CLUSTER_ID }, { cluster_id: CLUSTER_ID }, {}])(
  "startServer serves streaming: %j",
  async (streaming) => {
    const client = await open(await testServer({ streaming }), "one");
    const subscription = await subscribe(client, "log");
    await publish(client, "log");
    expect(await subscription.received(1)).toEqual([1]);
  },
);

test("an id is refused while its holder answers, and free once that has closed or crashed", async () => {
  const server = await streamingServer();
  const first = await open(server, "one");
  await expect(open(server, "one")).rejects.toThrow("stan: clientID already registered");
  await close(first);
  vanish(await open(server, "one"));
  await publish(await open(server, "one"), "log");
  await expect(open(server, "no.dots")).rejects.toThrow("stan: invalid clientID");
});

test("a client that was replaced while it did not answer can no longer publish, and its ping says so", async () => {
  const server = await streamingServer();
  const old = await open(server, "one", { stanPingInterval: 3000 });
  const lost = new Promise((resolve) => old.on("connection_lost", resolve));
  const inner = old as unknown as { nc: { unsubscribe(id: number): void }; hbSubscription: number };
  inner.nc.unsubscribe(inner.hbSubscription);
  await publish(old, "log");
  await open(server, "one");
  await expect(publish(old, "log")).rejects.toThrow(/invalid publish request|has been replaced/);
  expect(await lost).toBe("client has been replaced or is no longer registered");
});

test("a client that misses its heartbeats is closed, and one that answers them is not", async () => {
  const server = await streamingServer({
    streamingHeartbeatIntervalMs: 20,
    streamingHeartbeatTimeoutMs: 300,
    streamingHeartbeatsMissedMax: 3,
  });
  const { jsm } = await jetstreamClient(server);
  const [stays, crashes] = [await open(server, "stays"), await open(server, "crashes")];
  const subscription = await subscribe(stays, "log");
  await subscribe(crashes, "log");
  vanish(crashes);
  await until(async () => (await jsm.streams.info("STAN_log")).state.consumer_count === 1);
  await publish(stays, "log");
  expect(await subscription.received(1)).toEqual([1]);
});

test("malformed requests get an error and disturb nobody", async () => {
  const server = await streamingServer();
  const client = await open(server, "one");
  const subscription = await subscribe(client, "log");
  const nc = await testClient(server);
  const answered = new Map([
    [`_STAN.discover.${CLUSTER_ID}`, "stan: invalid connection request"],
    [`_STAN.pub.${CLUSTER_ID}.log`, "stan: invalid publish request"],
    [`_STAN.sub.${CLUSTER_ID}`, "stan: invalid subscription request"],
    [`_STAN.unsub.${CLUSTER_ID}`, "stan: invalid unsubscribe request"],
    [`_STAN.subclose.${CLUSTER_ID}`, "stan: invalid unsubscribe request"],
    [`_STAN.close.${CLUSTER_ID}`, "stan: invalid close request"],
  ]);
  const cutShort = Buffer.from([0x0a, 0x7f, 0x61]);
  for (const [subject, error] of answered)
    expect((await nc.request(subject, cutShort)).string()).toContain(error);

  const subjects = [...answered.keys(), `_STAN.discover.${CLUSTER_ID}.pings`, `_STAN.ack.${CLUSTER_ID}.x`];
  for (const bytes of fc.sample(fc.uint8Array({ maxLength: 40 }), { numRuns: 300, seed: 1 })) {
    for (const subject of subjects) nc.publish(subject, bytes, { reply: "nowhere" });
  }
  await nc.flush();
  await publish(client, "log");
  expect(await subscription.received(1)).toEqual([1]);
});

test("a record in the registry that is not one is skipped", async () => {
  const server = await streamingServer();
  await open(server, "one");
  await (await jetstreamClient(server)).js.publish("_STAN.registry.x.client", "not JSON");
  await server.restart();
  await expect(open(server, "two")).resolves.toBeDefined();
});
