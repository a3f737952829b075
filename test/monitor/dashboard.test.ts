import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { connectAsync } from "mqtt";
import { expect, onTestFinished, test } from "vitest";
import { testCluster } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";
import { dashboardAt } from "./dashboard-api.js";
import { watchedServer } from "./harness.js";

async function watched(overrides = {}) {
  const server = await watchedServer(overrides);
  const { origin, port } = new URL((await server.get("/")).url);
  return { ...server, origin, port: Number(port), api: dashboardAt(origin) };
}

test("any node shows the whole cluster, a page at a time, and says when part of it is away", async () => {
  const cluster = await testCluster(3, (at) => ({ mqttPort: 0, serverTags: [`place${at}`] }));
  const api = dashboardAt(cluster.node("n1").monitorUrl);
  const { js, jsm } = await jetstreamClient(cluster.node("n2"), { name: "second" });
  const streams = ["A", "B", "C"];
  for (const [place, name] of streams.entries()) {
    await jsm.streams.add({ name, placement: { cluster: "test", tags: [`place${place}`] } });
    await js.publish(name, `in ${name}`);
    await Promise.all(
      Array.from({ length: 40 }, (_, at) => jsm.consumers.add(name, { durable_name: `c${100 + at}` })),
    );
  }

  const seen = [];
  for (let after: string | undefined = ""; after !== undefined;) {
    const page = await api.read("consumers", { sort: "name", descending: "true", after });
    expect(page).toMatchObject({ total: 120, before: seen.length, silent: [] });
    expect(page.rows.length).toBeLessThanOrEqual(50);
    seen.push(...page.rows.map(({ name, stream }) => name + stream));
    after = page.next;
  }
  expect(seen).toEqual(
    Array.from({ length: 40 }, (_, at) => streams.map((name) => `c${139 - at}${name}`)).flat(),
  );
  expect((await api.read("consumers", { filter: "C139  SUBSCRIBER" })).rows).toMatchObject(
    streams.map((stream) => ({
      stream,
      pending: 1,
      detail: expect.stringContaining("no client is pulling"),
    })),
  );
  expect((await api.read("connections")).rows).toMatchObject([{ name: "second", server: "n2" }]);

  const device = await connectAsync(`mqtt://127.0.0.1:${cluster.node("n3").server.mqttAddress!.port}`, {
    clientId: "lamp",
    clean: false,
  });
  await device.subscribeAsync("light/#", { qos: 1 });
  expect((await api.read("sessions")).rows).toMatchObject([
    { name: "lamp", server: "n3", filters: ["light/#"] },
  ]);
  await device.endAsync();
  await until(async () => (await api.read("sessions", { filter: "away" })).total === 1);

  const far = { account: "$G", stream: "C" };
  const { body } = await api.messages(await api.tokenOf(), far);
  expect(body.messages).toMatchObject([{ sequence: 1, payload: btoa(`in ${far.stream}`) }]);

  await cluster.node("n3").stop();
  const overview = await until(async () => {
    const latest = await api.read("overview");
    return latest.status === "critical" && latest.missingServers.length === 1 && latest;
  });
  expect(overview.attention[0]).toMatchObject({ kind: "no_quorum", about: `$G > ${far.stream}` });
  expect(overview.attention).toContainEqual(expect.objectContaining({ kind: "server_down", about: "n3" }));
  expect(await api.read("streams", { descending: "true" })).toMatchObject({
    total: 3,
    rows: [{ name: far.stream, health: "no_quorum" }, { health: "healthy" }, { health: "healthy" }],
  });

  await cluster.node("n2").stop();
  await until(async () =>
    (await api.read("overview")).attention.some(({ kind }) => kind === "sessions_no_quorum"),
  );
});

test("dead letters are counted while they wait, and then where they are stored", async () => {
  const server = await watched();
  const { js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "JOBS" });
  const metadata = { "holdfast.dead_letter": "dead.jobs" };
  await jsm.consumers.add("JOBS", { durable_name: "C", ack_policy: "explicit", metadata });
  await js.publish("JOBS", "bad");
  (await (await js.consumers.get("JOBS", "C")).next())!.term();
  await until(async () => (await server.api.read("dead-letters")).waiting === 1);

  await jsm.streams.add({ name: "DEAD", subjects: ["dead.>"] });
  await js.publish("dead.other", "not a letter");
  await until(async () => (await server.api.read("dead-letters")).waiting === 0);
  expect(await server.api.read("dead-letters")).toMatchObject({
    stored: 1,
    rows: [{ name: "dead.jobs", stream: "DEAD", consumers: 1, stored: 1 }],
  });
});

test("messages come newest first, past gaps, by subject, and cut to a bound", async () => {
  const server = await watched();
  const { js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S", subjects: ["s.*"] });
  await Promise.all(Array.from({ length: 44 }, (_, at) => js.publish(at % 11 === 0 ? "s.rare" : "s.common")));
  await jsm.streams.deleteMessage("S", 23, false);
  await js.publish("s.large", Buffer.alloc(100_000));
  const token = await server.api.tokenOf();
  const read = async (query = {}) =>
    (await server.api.messages(token, { account: "$G", stream: "S", ...query })).body;

  const newest = await read();
  expect([newest.messages.length, newest.older, newest.messages[0].payloadBytes]).toEqual([20, 25, 100_000]);
  expect(atob(newest.messages[0].payload)).toHaveLength(16 * 1024);
  expect((await read({ through: "24" })).messages.slice(0, 2)).toMatchObject([
    { sequence: 24 },
    { sequence: 22 },
  ]);
  expect(await read({ subject: "*.rare" })).toMatchObject({
    messages: [{ sequence: 34 }, { sequence: 12 }, { sequence: 1 }],
  });
  expect(await read({ subject: "s..x" })).toMatchObject({ status_code: 400 });
});

test("bad requests get an error, and a long name is cut", async () => {
  const server = await watched({ jetstream: false });
  const { api } = server;
  for (const query of [{ sort: "constructor" }, { after: "{" }, { after: "[]" }, { filter: "x".repeat(257) }])
    expect((await api.get("streams", query)).status).toBe(400);
  expect((await api.get("stream")).status).toBe(400);
  expect((await api.get("stream", { account: "nobody", stream: "S" })).status).toBe(404);
  expect((await api.get("constructor")).status).toBe(404);
  expect((await api.call("POST", "streams")).status).toBe(405);
  expect((await server.get("/assets/..%2f..%2fpackage.json")).status).toBe(404);
  expect(await api.read("overview")).toMatchObject({ status: "ok", servers: [{ server: "watched" }] });

  await testClient(server, { name: "n".repeat(3000) });
  expect((await api.read("connections")).rows[0].name).toHaveLength(257);
});

test("a port that nobody asked for moves if it is taken, and answers only to a loopback name", async () => {
  const squatter = createServer().listen(0, "127.0.0.1");
  await once(squatter, "listening");
  onTestFinished(() => void squatter.close());
  const monitorPort = (squatter.address() as AddressInfo).port;
  await expect(watched({ monitorPort })).rejects.toThrow("the port is in use");

  const { api, port } = await watched({ monitorPort, monitorIsUnasked: true });
  expect(port).not.toBe(monitorPort);
  expect((await api.get("overview", {}, { host: `localhost:${port}` })).status).toBe(200);
  expect((await api.get("overview", {}, { host: `rebound.example:${port}` })).status).toBe(403);
});
