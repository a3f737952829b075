import { wsconnect } from "@nats-io/transport-node";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { SITE } from "../../src/monitor/monitor.js";
import { device } from "../mqtt/harness.js";
import { freePort } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";
import { ACCOUNTS, login, optionsOf, watchedServer } from "./harness.js";

const names = ({ connections }) => connections.map(({ name }) => name);

test("/connz sorts, pages and filters, and gives each client's own figures", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  const { page } = watched;
  const listener = await testClient(watched, { ...login("ann"), name: "listener" });
  const talker = await testClient(watched, { ...login("ann"), name: "talker" });
  await testClient(watched, { ...login("bob"), name: "other" });
  listener.subscribe("a.*", { queue: "q", max: 9 });
  await listener.flush();
  talker.publish("a.1", "12345");
  await talker.flush();

  expect(names(await page("/connz"))).toEqual(["listener", "talker", "other"]);
  expect(names(await page("/connz?sort=bytes_from&limit=1"))).toEqual(["talker"]);
  expect(await page("/connz?offset=2&limit=5")).toMatchObject({ total: 3, num_connections: 1, offset: 2 });
  expect(names(await page("/connz?acc=B"))).toEqual(["other"]);
  expect(names(await page("/connz?user=ann"))).toEqual(["listener", "talker"]);
  expect(names(await page("/connz?acc=A&filter_subject=a.7"))).toEqual(["listener"]);
  const cid = listener.info!.client_id;
  expect((await page(`/connz?cid=${cid}&subs=detail&auth=1`)).connections).toMatchObject([
    {
      cid,
      type: "nats",
      in_msgs: 0,
      out_msgs: 1,
      out_bytes: 5,
      authorized_user: "ann",
      account: "A",
      subscriptions_list_detail: [{ subject: "a.*", qgroup: "q", msgs: 1, max: 9, cid }],
    },
  ]);
  expect((await page("/connz?subs=1")).connections[0].subscriptions_list).toEqual(["a.*"]);
  expect(await page("/subsz?subs=1&test=a.9")).toMatchObject({
    total: 1,
    subscriptions_list: [{ account: "A", subject: "a.*", cid }],
  });
  expect((await page("/subsz?subs=1&test=b")).total).toBe(0);

  await talker.close();
  await until(async () => (await page("/varz")).connections === 2);
  expect((await page("/accstatz")).account_statz).toMatchObject([
    { acc: "A", conns: 1, received: { msgs: 1, bytes: 5 } },
    { acc: "B", conns: 1, received: { msgs: 0 } },
  ]);
  expect((await page("/accountz?acc=A")).account_detail).toMatchObject({
    client_connections: 1,
    subscriptions: 1,
  });
});

test("/connz remembers who has left, and why", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  await (await testClient(watched, { ...login("ann"), name: "n".repeat(1000) })).close();
  await expect(testClient(watched, { user: "ann", pass: "wrong" })).rejects.toThrow(/authorization/i);
  await until(async () => (await watched.page("/connz?state=closed")).total === 2);
  expect((await watched.page("/connz?state=closed&sort=reason")).connections).toMatchObject([
    { reason: "Authentication Failure" },
    { reason: "Client Closed", name: "n".repeat(256), stop: expect.any(String) },
  ]);
  expect((await watched.page("/connz")).total).toBe(0);
});

test("/connz shows MQTT and WebSocket clients", async () => {
  const watched = await watchedServer(
    optionsOf("mqtt { port: -1 }, websocket { port: -1, no_tls: true }, jetstream {}"),
  );
  await device(watched, 5, { clientId: "sensor" });
  const servers = `ws://127.0.0.1:${watched.server.websocketAddress!.port}`;
  const wsFactory = async (url: string) => ({ socket: new WebSocket(url), encrypted: false });
  const browser = await wsconnect({ servers, wsFactory });
  onTestFinished(() => browser.close());
  expect((await watched.page("/connz")).connections).toMatchObject([
    { type: "mqtt", mqtt_client: "sensor" },
    { type: "websocket" },
  ]);
  expect((await watched.page("/connz?mqtt_client=sensor")).total).toBe(1);
});

test("/jsz gives as much detail as is asked for, a page of accounts at a time", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  const { page, get } = watched;
  const { js, jsm } = await jetstreamClient(watched, login("ann"));
  await jsm.streams.add({ name: "S", max_bytes: 1000 });
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  await js.publish("S", "x");

  const summary = await page("/jsz");
  expect(summary).toMatchObject({ streams: 1, consumers: 1, messages: 1, reserved_storage: 1000 });
  expect(summary.account_details).toBeUndefined();
  const all = (await page("/jsz?accounts=true")).account_details.map(({ name }) => name);
  expect(all.slice(-2)).toEqual(["A", "B"]);
  expect((await page("/jsz?accounts=1&offset=1&limit=1")).account_details).toMatchObject([{ name: all[1] }]);
  const streamOf = async (query: string) =>
    (await page(`/jsz?acc=A&${query}`)).account_details[0].stream_detail[0];
  expect(Object.keys(await streamOf("streams=1"))).toEqual(["name", "created", "state", "cluster"]);
  expect(await streamOf("consumers=1&config=1")).toMatchObject({
    config: { max_bytes: 1000 },
    state: { last_seq: 1 },
    consumer_detail: [
      { name: "C", num_pending: 1, config: { ack_wait: 30e9 }, holdfast_status: "no_subscriber" },
    ],
  });

  const health = async (query: string) => (await get(`/healthz?${query}`)).status;
  expect(await health("account=A&stream=S&consumer=C")).toBe(200);
  expect(await health("account=A&stream=S&consumer=D")).toBe(404);
  expect(await health("account=B&stream=S")).toBe(404);
  expect(await health("stream=S")).toBe(400);
  expect(await page("/healthz?account=Z&details=true")).toMatchObject({
    errors: [{ type: "ACCOUNT", account: "Z" }],
  });
});

test("an option that makes no sense is refused by name", async () => {
  const { get } = await watchedServer();
  for (const [path, error] of [
    ["/connz?sort=size", "invalid sorting option: size"],
    ["/connz?sort=reason", "only valid on closed"],
    ["/connz?limit=many", "limit"],
    ["/connz?state=ajar", "state"],
    ["/subsz?test=a.*", "test subject"],
    ["/jsz?streams=perhaps", "streams"],
    ["/accountz?acc=nobody", "does not exist"],
  ] as const) {
    const response = await get(path);
    expect([path, response.status, (await response.json()).error]).toEqual([
      path,
      400,
      expect.stringContaining(error),
    ]);
  }
});

test("no page shows a secret, and all are under http_base_path", async () => {
  const port = await freePort();
  const cluster = `cluster {
    name: c, listen: "127.0.0.1:${port}", authorization { user: r, password: secret-route }
    routes: ["nats://r:secret-route@127.0.0.1:${port}"]
  }`;
  const watched = await watchedServer({
    ...optionsOf(`${ACCOUNTS}\n${cluster}\nserver_name: watched\nhttp_base_path: "watch/"`),
    jetstream: false,
  });
  await testClient(watched, login("ann"));
  for (const path of SITE.keys()) {
    const response = await watched.get(`/watch${path}?auth=1&subs=1&state=all&consumers=1&config=1`);
    expect([path, response.status]).toEqual([path, 200]);
    expect(await response.text()).not.toContain("secret");
  }
  expect((await watched.get("/varz")).status).toBe(404);
});

test("/jsz names a standalone server as its streams' leader, as nats-server does", async () => {
  const watched = await watchedServer();
  await (await jetstreamClient(watched)).jsm.streams.add({ name: "S" });
  const { account_details } = await watched.page("/jsz?streams=1");
  expect(account_details[0].stream_detail[0].cluster).toEqual({ leader: "watched" });
});
