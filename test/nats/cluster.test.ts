import { expect, test } from "vitest";
import { Authenticator } from "../../src/auth/authenticator.js";
import { DEFAULT_ACCESS_OPTIONS } from "../../src/config/access.js";
import { NatsFrontEnd } from "../../src/protocols/nats/front-end.js";
import { silentLogger } from "../../src/platform/logger.js";
import { Accounts } from "../../src/routing/account.js";
import { World } from "../sim/platform/index.js";
import { connectLine, defaults } from "./harness.js";
import { Sockets } from "../../src/protocols/connection/socket.js";

const address = { host: "a", port: 4222 };
const cluster = { name: "east", connectUrls: ["a:4222", "b:4222"] };
const HANDSHAKE = `${connectLine({ protocol: 1 })}PING\r\n`;

async function start() {
  const world = new World(1);
  const machine = world.machine("a");
  const platform = machine.boot();
  const settings = { ...defaults, address };
  const frontEnd = await world.run(
    NatsFrontEnd.listen({
      platform,
      logger: silentLogger,
      accounts: new Accounts(),
      authenticator: new Authenticator(DEFAULT_ACCESS_OPTIONS, platform.random),
      sockets: new Sockets(platform),
      settings,
    }),
  );
  const { network } = world.machine("client").boot();

  async function connect(text = HANDSHAKE) {
    const connection = await world.run(network.connect(address));
    let heard = "";
    const client = {
      connection,
      closedAtMs: undefined,
      say: (more) => (connection.write(Buffer.from(more)), world.advance(20)),
      heard: () => heard,
      infos: () => [...heard.matchAll(/^INFO (.*)/gm)].map((match) => JSON.parse(match[1])),
    };
    connection.start({
      onData: (bytes) => (heard += bytes.toString()),
      onClose: () => (client.closedAtMs = world.nowMs),
    });
    await client.say(text);
    return client;
  }

  async function connectMany(count) {
    const clients = [];
    while (clients.length < count) clients.push(await connect());
    return clients;
  }
  return { world, machine, frontEnd, connect, connectMany };
}

test("a server in no cluster says nothing of one", async () => {
  const { connect } = await start();
  expect((await connect()).heard()).not.toMatch(/cluster|connect_urls|ldm/);
});

test("the greeting names the cluster and its addresses, if it has any", async () => {
  const { frontEnd, connect } = await start();
  frontEnd.setCluster({ name: "east", connectUrls: [] });
  expect((await connect()).heard()).not.toContain("connect_urls");
  frontEnd.setCluster(cluster);
  expect((await connect()).infos()[0]).toMatchObject({ cluster: "east", connect_urls: cluster.connectUrls });
});

test("a change goes once to each client that can take it, and never into a handshake", async () => {
  const { world, frontEnd, connect } = await start();
  const ready = await connect();
  const old = await connect(`${connectLine({ protocol: 0 })}PING\r\n`);
  const shaking = await connect(connectLine({ protocol: 1 }));
  frontEnd.setCluster(cluster);
  frontEnd.setCluster({ ...cluster, connectUrls: cluster.connectUrls.toReversed() });
  await world.advance(20);
  expect([ready, old, shaking].map((client) => client.infos().length)).toEqual([3, 1, 1]);
  expect(ready.infos()[2].connect_urls).toEqual(cluster.connectUrls);
  await shaking.say("PING\r\n");
  expect(shaking.heard()).toMatch(/PONG\r\nINFO .*"connect_urls":\["a:4222","b:4222"\]/);
});

test.each([
  ["listens on", cluster],
  ["advertises", { name: "east", connectUrls: ["outside:1", "b:4222"], ownUrls: ["outside:1"] }],
])("a lame duck refuses new clients, and withdraws the address that it %s", async (_, told) => {
  const { world, frontEnd, connect } = await start();
  frontEnd.setCluster(told);
  const client = await connect();
  const gone = frontEnd.lameDuck({ gracePeriodMs: 10_000, durationMs: 30_000 });
  await expect(connect()).rejects.toThrow("ECONNREFUSED");
  await client.say("SUB a 1\r\nPUB a 2\r\nhi\r\n");
  expect(client.infos().at(-1)).toMatchObject({ ldm: true, connect_urls: ["b:4222"] });
  expect(client.heard()).toContain("MSG a 1 2\r\nhi");
  await world.run(gone);
});

test.each([
  { clients: 3, durationMs: 120_000, spreadMs: [1000, 2000] },
  { clients: 100, durationMs: 12_000, spreadMs: [1000, 2000] },
  { clients: 5, durationMs: 1000, spreadMs: [0, 0] },
])("$clients clients are closed over $spreadMs ms after the grace period", async (row) => {
  const { world, frontEnd, connectMany } = await start();
  const clients = await connectMany(row.clients);
  const graceEndsMs = world.nowMs + 10_000;
  await world.run(frontEnd.lameDuck({ gracePeriodMs: 10_000, durationMs: row.durationMs }));
  await world.advance(20);
  const times = clients.map(({ closedAtMs }) => closedAtMs - graceEndsMs);
  expect(Math.min(...times)).toBeGreaterThanOrEqual(0);
  expect(Math.max(...times)).toBeGreaterThanOrEqual(row.spreadMs[0]);
  expect(Math.max(...times)).toBeLessThan(row.spreadMs[1] + 20);
});

test.each([
  ["there are none", 0, () => {}],
  ["they leave", 2, (_, clients) => clients.forEach(({ connection }) => connection.end())],
  ["the server closes", 2, (frontEnd) => void frontEnd.close()],
])("a lame duck stops waiting for clients when %s", async (_, count, act) => {
  const { world, machine, frontEnd, connectMany } = await start();
  const clients = await connectMany(count);
  const gone = frontEnd.lameDuck({ gracePeriodMs: 10_000, durationMs: 30_000 });
  act(frontEnd, clients);
  await world.run(gone, 100);
  expect(machine.liveTimers).toBe(0);
});
