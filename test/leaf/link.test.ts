// The life of a link: its handshake, its limits, how it ends and how it comes back.
import { once } from "node:events";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { type EmbeddedNode, freePort } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";
import {
  collect,
  freePorts,
  hubAndLeaf,
  hubUrl,
  leafnodes,
  linked,
  linksOf,
  optionsOf,
  reach,
  site,
  siteCluster,
} from "./harness.js";

const remoteOf = (node: EmbeddedNode) => node.server.parts.leaves!.remotes()[0]!;
const withUser = (permissions: string) =>
  `authorization { users: [{ user: edge, password: secret, permissions: { ${permissions} } }, { user: app, password: secret }] }\n`;
const APP = { user: "app", pass: "secret" };

/** A leaf that says just what the test has it say. */
async function rawLeaf(port: number, login: object | null = {}) {
  const socket = connect(port, "127.0.0.1").setEncoding("utf8");
  const leaf = {
    heard: "",
    reads: [] as string[],
    closed: once(socket, "close"),
    send: (text: string) => void socket.write(text),
  };
  socket
    .on("data", (text) => {
      leaf.heard += text;
      leaf.reads.push(text);
    })
    .on("error", () => {});
  onTestFinished(() => void socket.destroy());
  await until(() => leaf.heard.includes("\r\n"));
  if (login !== null) leaf.send(`CONNECT ${JSON.stringify({ name: "raw", headers: true, ...login })}\r\n`);
  return leaf;
}

test.each([
  ["HELLO\r\n", "Unknown Protocol Operation"],
  ["LMSG a 3\r\nabcdef\r\n", "Unknown Protocol Operation"],
  ["LMSG a b c 1\r\nx\r\n", "Parser Error"],
  ["HMSG a 9 3\r\nabc\r\n", "Parser Error"],
  ["LS+ a queue\r\n", "Parser Error"],
  ["LMSG a 999999999\r\n", "Maximum Payload Violation"],
  ["CONNECT {}\r\n", "Parser Error"],
])("%j closes that link alone", async (frame, error) => {
  const { hub, leaf, port } = await hubAndLeaf();
  const raw = await rawLeaf(port);
  raw.send(`LS+ wanted\r\n${frame}`);
  await raw.closed;
  expect(raw.heard).toContain(`-ERR '${error}'`);
  const centre = await testClient(hub);
  await reach(centre, await testClient(leaf));
  await expect(centre.request("wanted")).rejects.toThrow(/no responders/);
  expect([linksOf(hub).length, remoteOf(leaf).linkCount]).toEqual([1, 1]);
});

test.each([
  ["traffic before a login", null, "LS+ >\r\n", "Authorization Violation"],
  ["a long line before a login", null, `CONNECT ${" ".repeat(40_000)}`, "maximum control line exceeded"],
  ["a client", { lang: "go" }, "", "attempted to connect to leaf node port"],
  [
    "an old version",
    { version: "2.9.10" },
    "",
    'connection rejected since minimum version required is "2.10.0"',
  ],
  [
    "the hub's own cluster name",
    { version: "2.10.0", cluster: "hub" },
    "",
    "remote leafnode has same cluster name",
  ],
])("%s is refused", async (_, login, text, error) => {
  const port = await freePort();
  await siteCluster("hub", 2, (at) =>
    at === 0 ? leafnodes({ listen: port, more: 'min_version: "2.10.0"' }) : "",
  );
  const raw = await rawLeaf(port, login);
  raw.send(text);
  await raw.closed;
  expect(raw.heard).toContain(`-ERR '${error}'`);
  expect(raw.heard).not.toContain("LS+");
});

test("a leaf that links again replaces its old link, and an account's limit counts it once", async () => {
  const port = await freePort();
  const account =
    "accounts { A { users: [{ user: edge, password: secret }], limits { max_leafnodes: 1 } } }\n";
  const hub = await site("hub", account + leafnodes({ listen: port }));
  const login = { user: "edge", pass: "secret", remote_account: "B" };
  const old = await rawLeaf(port, login);
  await linked(hub);
  await rawLeaf(port, login);
  await old.closed;
  const other = await rawLeaf(port, { ...login, name: "other" });
  await other.closed;
  expect(other.heard).toContain("maximum account active connections exceeded");
  expect(linksOf(hub).map(({ name }) => name)).toEqual(["raw"]);
});

test("a leaf that ignores its permissions gets nothing by it", async () => {
  const port = await freePort();
  const permissions =
    'publish: { allow: ["up.>", "$JS.hub.API.>"], deny: ["up.barred", "$JS.API.STREAM.DELETE.>"] }, subscribe: ["down.open", "_INBOX.>"]';
  const hub = await site(
    "hub",
    `jetstream { domain: hub }\n${withUser(permissions)}${leafnodes({ listen: port })}`,
  );
  const centre = await testClient(hub, APP);
  const got = await collect(centre, ">");
  const raw = await rawLeaf(port, { user: "edge", pass: "secret" });
  const subjects = [
    "up.barred",
    "other",
    "$JS.API.INFO",
    "$JS.hub.API.STREAM.DELETE.S",
    "up.open $JS.API.STREAM.DELETE.S",
    "up.open",
  ];
  raw.send(`LS+ >\r\n${subjects.map((subject) => `LMSG ${subject} 0\r\n\r\n`).join("")}`);
  await until(() => got.length > 0);
  expect(got.map(({ subject, reply }) => [subject, reply || ""])).toEqual([["up.open", ""]]);
  for (const subject of ["down.barred", "down.open"]) centre.publish(subject);
  await until(() => raw.heard.includes("LMSG down.open"));
  expect(raw.heard).not.toContain("down.barred");
  expect(linksOf(hub)[0]!.droppedMessages).toBe(4);
});

test("a link's user who may only respond can answer the hub, once", async () => {
  const port = await freePort();
  const hub = await site("hub", withUser("allow_responses: true") + leafnodes({ listen: port }));
  const edge = await testClient(
    await site("edge", leafnodes({ remotes: [`url: ${hubUrl(port, "edge:secret")}`] })),
  );
  const centre = await testClient(hub, APP);
  edge.subscribe("price", { callback: (_, ask) => ["3", "4"].forEach((price) => ask.respond(price)) });
  const answers = await collect(centre, "answers");
  await reach(centre, edge);
  centre.publish("price", "", { reply: "answers" });
  await until(() => linksOf(hub)[0]!.droppedMessages === 1);
  await centre.flush();
  expect(answers.texts()).toEqual(["3"]);
});

test("a reload changes what a link's user may do, and ends the link of one who is gone", async () => {
  const port = await freePort();
  const configOf = (users: string) => users + leafnodes({ listen: port });
  const hub = await site("hub", configOf(withUser('subscribe: { deny: "news" }')));
  const leaf = await site("edge", leafnodes({ remotes: [`url: ${hubUrl(port, "edge:secret")}`] }));
  const [centre, edge] = [await testClient(hub, APP), await testClient(leaf)];
  const got = await collect(edge, "news");
  const announce = async (text: string) => {
    await reach(centre, edge);
    centre.publish("news", text);
    await reach(centre, edge);
  };
  await announce("barred");
  await hub.reload(optionsOf(configOf(withUser('subscribe: { deny: "other" }'))));
  await announce("allowed");
  expect(got.texts()).toEqual(["allowed"]);
  await hub.reload(optionsOf(configOf("authorization { users: [{ user: app, password: secret }] }\n")));
  await until(() => remoteOf(leaf).problem?.includes("Authorization Violation"));
  expect(linksOf(hub)).toEqual([]);
});

test("a reload adds a server's first remote, keeps one that is unchanged, and removes one", async () => {
  const ports = [await freePort(), await freePort()];
  const hubs = await Promise.all(ports.map((port, at) => site(`hub${at}`, leafnodes({ listen: port }))));
  const leaf = await site("edge");
  const edge = await testClient(leaf);
  for (const count of [1, 2]) {
    await leaf.reload(optionsOf(leafnodes({ remotes: ports.slice(0, count) })));
    await reach(edge, await testClient(hubs[count - 1]!));
  }
  expect(remoteOf(leaf).linkCount).toBe(1);
  await leaf.reload(optionsOf(leafnodes({ remotes: ports.slice(1) })));
  await until(() => linksOf(hubs[0]!).length === 0);
  expect(linksOf(leaf).map(({ name }) => name)).toEqual(["hub1"]);
});

test.each(["hub", "leaf"])(
  "a message above the %s's max_payload is dropped and counted, and the link stays",
  async (smaller) => {
    const { hub, leaf } = await hubAndLeaf({ [smaller]: "max_payload: 1000" });
    const [from, to] = await Promise.all(
      (smaller === "hub" ? [leaf, hub] : [hub, leaf]).map((node) => testClient(node)),
    );
    const got = await collect(to!, "bulk");
    await reach(from!, to!);
    for (const size of [300_000, 1000]) from!.publish("bulk", Buffer.alloc(size));
    await reach(from!, to!);
    expect(got.map(({ data }) => data.length)).toEqual([1000]);
    const receiver = smaller === "hub" ? hub : leaf;
    expect([linksOf(receiver)[0]!.droppedMessages, remoteOf(leaf).linkCount]).toEqual([1, 1]);
    expect(receiver.log.join("\n")).toMatch(/bulk has 300000 bytes, and .*max_payload is 1000/);
  },
);

test("a link that takes nothing is dropped at max_pending, while local clients get everything", async () => {
  const { hub, leaf, cable } = await hubAndLeaf({ leaf: "max_pending: 2MB\nwrite_deadline: 1h" });
  const [centre, edge] = [await testClient(hub), await testClient(leaf)];
  await collect(centre, "bulk");
  const got = await collect(edge, "bulk");
  await reach(edge, centre);
  cable.freeze();
  let sent = 0;
  for (; linksOf(leaf).length > 0 && sent < 2000; sent++) {
    edge.publish("bulk", Buffer.alloc(64 * 1024));
    await edge.flush();
  }
  expect(leaf.log.join("\n")).toContain("it is too slow for what is sent on it");
  expect(got).toHaveLength(sent);
  cable.mend();
  await reach(edge, centre);
});

test("a link that falls silent is given up, and made again", async () => {
  const { hub, leaf, cable } = await hubAndLeaf({ leaf: 'ping_interval: "100ms"' });
  cable.freeze();
  await until(() => leaf.log.some((line) => line.includes("its pings went unanswered")));
  cable.mend();
  await reach(await testClient(hub), await testClient(leaf));
  await until(() => linksOf(hub).length === 1);
});

test("a remote that leads to the port for clients says so", async () => {
  const hub = await site("hub");
  const leaf = await site("edge", leafnodes({ remotes: [hub.seat.port] }));
  await until(() => hub.server.stats().totalConnections >= 3);
  expect(remoteOf(leaf).problem).toContain("that is not a port for leaf nodes");
});

test("an account's limits hold on a link", async () => {
  const port = await freePort();
  const account =
    "accounts { A { users: [{ user: app, password: secret }], limits { max_payload: 10, max_subscriptions: 2 } } }\n";
  const hub = await site("hub", account + leafnodes({ listen: port }));
  const got = await collect(await testClient(hub, APP), "x");
  const raw = await rawLeaf(port, APP);
  raw.send("LMSG x 11\r\nelevenbytes\r\nLMSG x 2\r\nok\r\nLS+ a\r\nLS+ b\r\nLS+ c\r\n");
  await raw.closed;
  expect(raw.heard).toContain("maximum subscriptions exceeded");
  await until(() => got.length > 0);
  expect(got.texts()).toEqual(["ok"]);
});

test("a restricted leaf does not overhear the responses of a service to another account", async () => {
  const port = await freePort();
  const accounts = `accounts {
    SERVICE { exports: [{ service: price }],
      users: [{ user: service, password: secret }, { user: edge, password: secret, permissions: { subscribe: "commands.>" } }] }
    APP { users: [{ user: app, password: secret }], imports: [{ service: { account: SERVICE, subject: price } }] }
  }\n`;
  const hub = await site("hub", accounts + leafnodes({ listen: port }));
  const service = await testClient(hub, { user: "service", pass: "secret" });
  service.subscribe("price", { callback: (_, ask) => void ask.respond("private") });
  await service.flush();
  const raw = await rawLeaf(port, { user: "edge", pass: "secret" });
  raw.send("LS+ _R_.>\r\nLS+ >\r\nPING\r\n");
  await until(() => raw.heard.includes("PONG"));
  await (await testClient(hub, APP)).request("price");
  service.publish("commands.last");
  await until(() => raw.heard.includes("LMSG commands.last"));
  expect(raw.heard).not.toContain("private");
});

test("two leaves of one user cannot open a closed subject by answering each other there", async () => {
  const port = await freePort();
  const hub = await site(
    "hub",
    withUser('publish: ["ask", "probe.*"], allow_responses: true') + leafnodes({ listen: port }),
  );
  const remotes = [`url: ${hubUrl(port, "edge:secret")}`];
  const [asker, answerer] = await Promise.all(
    ["a", "b"].map(async (name) => testClient(await site(name, leafnodes({ remotes })))),
  );
  const centre = await testClient(hub, APP);
  const [atHub, atAsker] = [await collect(centre, "closed"), await collect(asker!, "closed")];
  answerer!.subscribe("ask", { callback: (_, ask) => void ask.respond("answer") });
  await reach(asker!, answerer!);
  await reach(answerer!, asker!);
  asker!.publish("ask", "", { reply: "closed" });
  await until(() => atAsker.length > 0);
  await centre.flush();
  expect(atHub.texts()).toEqual([]);
});

test("a queue group's weight, however large, does not break the hub's cluster", async () => {
  const port = await freePort();
  const { nodes } = await siteCluster("hub", 2, (at) => (at === 0 ? leafnodes({ listen: port }) : ""));
  const raw = await rawLeaf(port);
  raw.send("LS+ job q 9999999999\r\n");
  const other = await testClient(nodes[1]!);
  await until(() => {
    other.publish("job");
    return raw.heard.includes("LMSG job");
  });
  expect(raw.heard).toContain("LMSG job | q 0");
});

test("a leaf that moves to another node of the hub ends its dead link at the first", async () => {
  const ports = await freePorts(2);
  const { nodes } = await siteCluster("hub", 2, (at) => leafnodes({ listen: ports[at] }));
  const old = await rawLeaf(ports[0]!, { remote_account: "A" });
  await linked(nodes[0]!);
  // By then the second node knows of the first link, as it would after a real outage.
  await reach(await testClient(nodes[1]!), await testClient(nodes[0]!));
  await rawLeaf(ports[1]!, { remote_account: "A" });
  await old.closed;
  expect(old.heard).toContain("Duplicate Remote LeafNode Connection");
  expect(nodes.map((node) => linksOf(node).length)).toEqual([0, 1]);
});

test("a second leaf with the same domain is refused, at any node, until the first has gone", async () => {
  const ports = await freePorts(2);
  const { nodes } = await siteCluster("hub", 2, (at) =>
    leafnodes({ listen: ports[at], more: "no_advertise: true" }),
  );
  const cloneAt = (at: number) =>
    site(`clone${at}`, `jetstream { domain: edge }\n${leafnodes({ remotes: [ports[at]!] })}`);
  const first = await cloneAt(0);
  await reach(await testClient(nodes[1]!), await testClient(first));
  const second = await cloneAt(1);
  await until(() => remoteOf(second).problem?.includes("JetStream domain is in use by another leaf"));
  expect(remoteOf(second).linkCount).toBe(0);
  await first.stop();
  await linked(second);
});

test("a leaf with its hub's domain is warned of, at both ends", async () => {
  const { hub, leaf } = await hubAndLeaf({ leaf: "jetstream { domain: hub }" });
  for (const { log } of [hub, leaf]) expect(log.join("\n")).toContain("joins two sites with the domain hub");
});

test("the ack of a publish and its delivery to a mirror leave in one write", async () => {
  const { hub, port } = await hubAndLeaf();
  const { jsm } = await jetstreamClient(hub);
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  await jsm.consumers.add("S", { name: "m", deliver_subject: "copies", ack_policy: "none", direct: true });
  const raw = await rawLeaf(port);
  raw.send("LS+ copies\r\nLS+ ack\r\nPING\r\n");
  await until(() => raw.heard.includes("PONG"));
  raw.send("LMSG s ack 1\r\nx\r\n");
  expect(await until(() => raw.reads.find((read) => read.includes("LMSG ack")))).toContain("LMSG copies");
});
