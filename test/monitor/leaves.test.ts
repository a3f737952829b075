import { expect, onTestFinished, test, vi } from "vitest";
import { LeafObservation } from "../../src/monitor/leaves.js";
import { REMOTE_GRACE_MS } from "../../src/monitor/pages/statusz.js";
import { NodeClock } from "../../src/platform/node/platform.js";
import {
  collect,
  hubAndLeaf,
  hubUrl,
  leafnodes,
  linked,
  linksOf,
  reach,
  site,
  siteCluster,
} from "../leaf/harness.js";
import { type EmbeddedNode, freePort } from "../support/cluster.js";
import { jetstreamClient, runExecutable, testClient, until } from "../support/server.js";
import { dashboardAt } from "./dashboard-api.js";
import { ACCOUNTS, ask, login, optionsOf, overhear, scrape } from "./harness.js";

const page = async (node: EmbeddedNode, path: string) => (await node.http(path)).body;
const seriesOf = (node: EmbeddedNode) => scrape({ get: (path) => fetch(node.monitorUrl + path) });
const isOfLinks = ({ kind }: { kind: string }) => ["remote_down", "origin_held_up"].includes(kind);
const concernsOf = async (node: EmbeddedNode) => (await page(node, "/statusz")).attention.filter(isOfLinks);

/** Stops the wall clock of every server in the process, and gives a way to move it on. */
function holdClock() {
  let nowMs = Date.now();
  const spy = vi.spyOn(NodeClock.prototype, "nowMs").mockImplementation(() => nowMs);
  onTestFinished(() => spy.mockRestore());
  return (ms: number) => void (nowMs += ms);
}

/** A hub with the accounts A and B, and in each a leaf that is named after its user. */
async function hubOfTwo() {
  const port = await freePort();
  const hub = await site("hub", ACCOUNTS + leafnodes({ listen: port }));
  const leafOf = (user: string) =>
    site(
      `${user}s`,
      leafnodes({ remotes: [`url: ${hubUrl(port, `${user}:secret-${user}`)}, deny_imports: [x]`] }),
    );
  const sys = await testClient(hub, login("sys"));
  const events = await overhear(sys, "$SYS.ACCOUNT.A.>");
  const [anns, bobs] = [await leafOf("ann"), await leafOf("bob")];
  await linked(anns, bobs);
  await until(() => linksOf(hub).length === 2);
  return { hub, anns, bobs, port, sys, events };
}

test("both ends show a link in nats-server's pages, and neither shows its password", async () => {
  const { hub, anns, port } = await hubOfTwo();
  const [centre, edge] = [await testClient(hub, login("ann")), await testClient(anns)];
  await collect(edge, "wanted");
  await reach(centre, edge);

  const { leafs, remotes } = await page(hub, "/leafz?acc=A&subs=1");
  expect(leafs).toMatchObject([{ name: "anns", account: "A", is_spoke: false, ip: "127.0.0.1" }]);
  expect(leafs[0].subscriptions_list).toContain("wanted");
  expect(remotes).toBeUndefined();
  expect(await page(anns, "/leafz")).toMatchObject({
    leafnodes: 1,
    leafs: [{ name: "hub", account: "$G", is_spoke: true, port }],
    remotes: [{ account: "$G", urls: [`nats://127.0.0.1:${port}`], connected: true, connects: 1 }],
  });
  expect(await page(hub, "/varz")).toMatchObject({ leafnodes: 2, connections: 2, leaf: { port } });
  expect((await page(anns, "/varz")).leaf.remotes).toMatchObject([
    { local_account: "$G", urls: [`127.0.0.1:${port}`], deny: { imports: ["x"] } },
  ]);
  expect((await page(hub, "/accountz?acc=B")).account_detail.leafnode_connections).toBe(1);
  expect((await page(hub, "/accstatz")).account_statz).toMatchObject([
    { acc: "A", conns: 1, leafnodes: 1, total_conns: 2 },
    { acc: "B", conns: 0, leafnodes: 1, total_conns: 1 },
    { acc: "SYS", leafnodes: 0 },
  ]);

  const shown = async (node: EmbeddedNode) => {
    for (const path of ["/leafz", "/varz", "/statusz", "/metrics", "/api/leaf-links", "/api/overview"])
      expect(await (await fetch(node.monitorUrl + path)).text(), path).not.toContain("secret");
  };
  await Promise.all([shown(hub), shown(anns)]);
  await hub.stop();
  await until(async () => (await page(anns, "/leafz")).remotes[0].error);
  await shown(anns);
});

test("the system account hears of links and can kick one, and an account sees only its own", async () => {
  const { hub, sys, events } = await hubOfTwo();
  const namesIn = ({ data }) => data.leafs.map(({ name }) => name).sort();
  expect(namesIn(await ask(sys, "SERVER.PING.LEAFZ"))).toEqual(["anns", "bobs"]);
  expect(namesIn(await ask(sys, "ACCOUNT.B.LEAFZ", { account: "A" }))).toEqual(["bobs"]);
  const bob = await testClient(hub, login("bob"));
  const atHub = { server_name: "hub", acc: "A", account: "A" };
  expect(namesIn(await ask(bob, "ACCOUNT.PING.LEAFZ", atHub))).toEqual(["bobs"]);
  expect((await ask(bob, "SERVER.PING.STATUSZ", atHub)).data.leaf_links).toMatchObject([{ name: "bobs" }]);

  const heard = (ending: string) =>
    events.filter(({ subject }) => subject.endsWith(ending)).map(({ body }) => body);
  await until(() => heard(".CONNS").some(({ leafnodes, conns }) => leafnodes === 1 && conns === 0));
  const { client } = heard(".CONNECT")[0];
  expect(client).toMatchObject({ kind: "Leafnode", name: "anns", user: "ann", acc: "A" });
  expect((await ask(sys, `SERVER.${hub.server.id}.KICK`, { cid: client.id })).error).toBeUndefined();
  await until(() => heard(".CONNECT").length === 2);
  expect(heard(".DISCONNECT")).toMatchObject([
    { reason: "Kicked", client: { id: client.id, kind: "Leafnode" } },
  ]);
});

test("the counts of a link outlast it, and do not fall as it ends", async () => {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [centre, edge] = [await testClient(hub), await testClient(leaf)];
  const got = await collect(centre, "up");
  await reach(edge, centre);
  const bytesIn = 'leaf_message_bytes_total{account="$G",direction="in"}';
  edge.publish("up", Buffer.alloc(5000));
  await until(() => got.length === 1);
  expect(await seriesOf(hub)).toMatchObject({ 'leaf_links{account="$G"}': 1, [bytesIn]: 5000 });

  cable.cut();
  linksOf(hub)[0]!.kick();
  expect(LeafObservation.of(hub.server.parts.leaves).total().inBytes).toBe(5000);
  await until(async () => (await seriesOf(hub))['leaf_links{account="$G"}'] === 0);
  expect((await seriesOf(hub))[bytesIn]).toBe(5000);
  expect(await page(hub, "/varz")).toMatchObject({ in_bytes: 5000, in_client_bytes: 0 });
});

test("a link that stays down is one concern at each end, with its cause, and fails no probe", async () => {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [centre, edge] = [await jetstreamClient(hub), await jetstreamClient(leaf)];
  const [ofHub, ofEdge] = [{ api: "$JS.hub.API" }, { api: "$JS.edge.API" }];
  await centre.jsm.streams.add({ name: "PRICES" });
  for (const name of ["A", "B"]) await edge.jsm.streams.add({ name });
  await edge.jsm.streams.add({ name: "COPY", mirror: { name: "PRICES", external: ofHub } });
  await edge.jsm.streams.add({ name: "LOST", mirror: { name: "GONE" } });
  await centre.jsm.streams.add({
    name: "ALL",
    sources: ["A", "B"].map((name) => ({ name, external: ofEdge })),
  });
  const hears = async (node: EmbeddedNode, count: number) =>
    (await page(node, "/statusz")).origins.filter((one) => one.silent_ms >= 0 && !one.held_up).length ===
    count;
  await until(async () => (await hears(hub, 2)) && hears(leaf, 1));

  const advance = holdClock();
  cable.cut();
  await until(async () => (await seriesOf(leaf))["origins_held_up"] === 2);
  await until(async () => (await seriesOf(hub))["origins_held_up"] === 2);
  const remote = `nats://127.0.0.1:${cable.port}`;
  expect((await seriesOf(leaf))[`leaf_remote_up{account="$G",remote="${remote}"}`]).toBe(0);
  expect(await concernsOf(leaf)).toMatchObject([{ about: "$G > LOST" }]);
  advance(REMOTE_GRACE_MS);
  expect(await concernsOf(leaf)).toMatchObject([
    {
      kind: "remote_down",
      about: `Leaf link of $G to ${remote}`,
      detail: expect.stringContaining(`${remote}: `),
    },
    { about: "$G > LOST" },
  ]);
  expect(await concernsOf(hub)).toMatchObject([
    {
      about: "$G > ALL",
      detail:
        "Its sources A at $JS.edge.API, B at $JS.edge.API are held up: no leaf link or import leads there.",
    },
  ]);
  for (const node of [hub, leaf]) expect((await node.http("/healthz")).status).toBe(200);

  vi.restoreAllMocks();
  cable.mend();
  await until(async () => (await concernsOf(hub)).length === 0 && (await concernsOf(leaf)).length === 1);
  expect((await page(leaf, "/leafz")).remotes).toEqual([
    { account: "$G", urls: [remote], connected: true, connects: 2 },
  ]);
});

test("remotes with one URL share a series, which says that one is down", async () => {
  const port = await freePort();
  await site("hub", ACCOUNTS + leafnodes({ listen: port }));
  const remotes = ["ann:secret-ann", "bob:wrong"].map((user) => `url: ${hubUrl(port, user)}`);
  const leaf = await site("edge", leafnodes({ remotes }));
  await until(() => linksOf(leaf).length === 1);
  await until(async () => /authorization/i.test((await page(leaf, "/leafz")).remotes[1].error));
  expect(await seriesOf(leaf)).toMatchObject({
    leaf_remotes: 2,
    leaf_remotes_down: 1,
    [`leaf_remote_up{account="$G",remote="nats://127.0.0.1:${port}"}`]: 0,
  });
});

test("status does not ask the servers beyond a link, which other requests reach", async () => {
  const port = await freePort();
  const hub = await site("hub", ACCOUNTS + leafnodes({ listen: port }));
  const remotes = [`url: ${hubUrl(port, "ann:secret-ann")}, account: A`];
  const leaf = await site("edge", ACCOUNTS + leafnodes({ remotes }));
  const [centre, edge] = [await testClient(hub, login("ann")), await testClient(leaf, login("ann"))];
  const [asked, after] = [await overhear(centre, "_INBOX.>"), await overhear(centre, "after")];
  await reach(edge, centre);
  await reach(centre, edge);

  await runExecutable(["status", "-s", hub.url, "--user", "ann", "--password", "secret-ann"]);
  // Each server answers in order, so these answers come after any to the command.
  centre.publish("$SYS.REQ.SERVER.PING.STATUSZ", "", { reply: "after" });
  await until(() => after.length === 2);
  expect(asked.map(({ body }) => body.server.name)).toEqual(["hub"]);
});

test("status and the dashboard cover the links of a whole cluster", async () => {
  const port = await freePort();
  const hub = await site("hub", leafnodes({ listen: port }));
  const shop = await siteCluster("shop", 2, () => leafnodes({ remotes: [port] }));
  await linked(...shop.nodes);
  const [first] = shop.nodes as [EmbeddedNode];
  expect((await runExecutable(["status", "-s", first.url])).stdout).toMatch(
    /^hub \(hub\) +\$G +shop2 +\d+s/m,
  );
  const dashboard = dashboardAt(first.monitorUrl);
  expect((await dashboard.read("leaf-links", { sort: "server" })).rows).toMatchObject([
    { server: "shop1", name: "hub", trouble: 0 },
    { server: "shop2", name: "hub", trouble: 0 },
  ]);

  await hub.stop();
  await until(async () => (await dashboard.read("leaf-links", { filter: "down" })).total === 2);
  holdClock()(REMOTE_GRACE_MS);
  expect((await dashboard.read("overview")).attention.filter(isOfLinks)).toMatchObject([
    { about: `Leaf link of $G to nats://127.0.0.1:${port} on shop1, shop2` },
  ]);
});

test("a server that gets its first remote by a reload announces the link", async () => {
  const port = await freePort();
  await site("hub", leafnodes({ listen: port }));
  const [leaf] = (await siteCluster("shop", 2, () => ACCOUNTS)).nodes as [EmbeddedNode];
  const events = await overhear(await testClient(leaf, login("sys")), "$SYS.ACCOUNT.A.CONNECT");
  const { leafRemotes } = optionsOf(ACCOUNTS + leafnodes({ remotes: [`url: ${hubUrl(port)}, account: A`] }));
  await leaf.reload({ leafRemotes });
  await until(() => events.length === 1);
  expect(events[0]!.body.client).toMatchObject({ kind: "Leafnode", name: "hub" });
  expect((await dashboardAt(leaf.monitorUrl).read("leaf-links")).rows).toMatchObject([{ name: "hub" }]);
});
