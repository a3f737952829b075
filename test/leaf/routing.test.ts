// Where messages go across links: in chains, between clusters, and through accounts' borders.
import { describe, expect, test } from "vitest";
import { type EmbeddedNode, freePort } from "../support/cluster.js";
import { testClient, until } from "../support/server.js";
import {
  allReach,
  expectEachOnce,
  freePorts,
  collect,
  hubAndLeaf,
  hubUrl,
  leafnodes,
  linked,
  linksOf,
  reach,
  site,
  siteCluster,
} from "./harness.js";

const clientsOf = (nodes: EmbeddedNode[], options = {}) =>
  Promise.all(nodes.map((node) => testClient(node, options)));
const login = (user: string) => ({ user, pass: "secret" });
const user = (name: string) => `users: [{ user: ${name}, password: secret }]`;

/** Each node of the leaf's cluster is linked to another node of the hub's. */
async function twoClusters({ hub = "", leaf = "", login = "", account = "$G" } = {}) {
  const listeners = await freePorts(3);
  const hubs = await siteCluster(
    "hub",
    3,
    (at) => hub + leafnodes({ listen: listeners[at], more: "no_advertise: true" }),
  );
  const remote = (at: number) => `url: ${hubUrl(listeners[at]!, login)}, account: "${account}"`;
  const leaves = await siteCluster("edge", 3, (at) => leaf + leafnodes({ remotes: [remote(at)] }));
  await linked(...hubs.nodes, ...leaves.nodes);
  return { hubs: hubs.nodes, leaves: leaves.nodes };
}

test("between two clusters there is no echo and no duplicate, wherever the members of a queue group are", async () => {
  const { hubs, leaves } = await twoClusters();
  const clients = await clientsOf([...hubs, ...leaves]);
  for (const members of [[0], [4], [1, 5], [3, 4]])
    await expectEachOnce(
      clients,
      members.map((at) => clients[at]),
    );
});

test("nor through a chain of leaves, with a cluster in the middle", async () => {
  const [top, ...middle] = await freePorts(3);
  const hub = await site("hub", leafnodes({ listen: top }));
  const region = await siteCluster("region", 2, (at) =>
    leafnodes({ listen: middle[at], remotes: [top!], more: "no_advertise: true" }),
  );
  const shops = await Promise.all(
    middle.map((port, at) => site(`shop${at}`, leafnodes({ remotes: [port] }))),
  );
  const nodes = [hub, ...region.nodes, ...shops];
  await linked(...nodes);
  const clients = await clientsOf(nodes);
  for (const members of [[0], [3], [2, 4]])
    await expectEachOnce(
      clients,
      members.map((at) => clients[at]),
    );
});

test("a queue group prefers its own cluster to a link, and weighs leaves by their members", async () => {
  const listeners = await freePorts(2);
  const hubs = await siteCluster("hub", 2, (at) =>
    leafnodes({ listen: listeners[at], more: "no_advertise: true" }),
  );
  const leaves = await Promise.all(
    ["a", "b"].map((name) => site(name, leafnodes({ remotes: [listeners[0]!] }))),
  );
  const [publisher, neighbour, small, large] = await clientsOf([...hubs.nodes, ...leaves]);
  const groups = await Promise.all(
    [neighbour, small, large, large, large].map((nc) => collect(nc, "job", { queue: "q" })),
  );
  const send = async () => {
    for (const nc of [neighbour, small, large]) await reach(publisher, nc);
    for (let count = 0; count < 40; count++) publisher.publish("job");
    for (const nc of [neighbour, small, large]) await reach(publisher, nc);
    return groups.map((got) => got.splice(0).length);
  };
  expect(await send()).toEqual([40, 0, 0, 0, 0]);
  await groups[0].stop();
  expect(await send()).toEqual([0, 10, 10, 10, 10]);
});

test("a leaf with two hubs carries nothing from one to the other", async () => {
  const listeners = await freePorts(2);
  const hubs = await Promise.all(listeners.map((port, at) => site(`hub${at}`, leafnodes({ listen: port }))));
  const [first, second, edge] = await clientsOf([
    ...hubs,
    await site("edge", leafnodes({ remotes: listeners })),
  ]);
  const [atSecond, atEdge] = [await collect(second, "news"), await collect(edge, "news")];
  await reach(edge, second);
  await reach(first, edge);
  first.publish("news", "from the first");
  await reach(first, edge);
  edge.publish("news", "from the edge");
  await reach(edge, second);
  expect([atEdge.texts(), atSecond.texts()]).toEqual([
    ["from the first", "from the edge"],
    ["from the edge"],
  ]);
});

test("a hub may be the one that dials", async () => {
  const listeners = await freePorts(2);
  const leaves = await siteCluster("edge", 2, (at) =>
    leafnodes({ listen: listeners[at], more: "no_advertise: true" }),
  );
  const hub = await site(
    "hub",
    leafnodes({ remotes: listeners.map((port) => `url: ${hubUrl(port)}, hub: true`) }),
  );
  await linked(hub, ...leaves.nodes);
  const clients = await clientsOf([hub, ...leaves.nodes]);
  await expectEachOnce(clients, [clients[2]]);
});

test("isolated leaves reach the hub, and are not told of one another", async () => {
  const port = await freePort();
  const hub = await site("hub", leafnodes({ listen: port, more: "isolate_leafnode_interest: true" }));
  const leaves = await Promise.all(["a", "b"].map((name) => site(name, leafnodes({ remotes: [port] }))));
  const [centre, first, second] = await clientsOf([hub, ...leaves]);
  await collect(first, "at.first");
  await collect(centre, "at.hub");
  await reach(centre, first);
  await reach(second, centre);
  const told = [...linksOf(leaves[1]!)[0]!.subscriptions()].map(({ subject }) => subject);
  expect(told.filter((subject) => subject.startsWith("at."))).toEqual(["at.hub"]);
});

describe("a loop is named, and broken", () => {
  const expectLoop = async (nodes: EmbeddedNode[]) => {
    const remotes = () => nodes.flatMap((node) => node.server.parts.leaves!.remotes());
    await until(() =>
      remotes().some(({ problem }) => problem?.includes('Loop detected for leafnode account="$G"')),
    );
    expect(nodes.flatMap(({ log }) => log).join("\n")).toContain("has come back to it by way of");
  };

  test.each([1, 2, 3])("in a ring of %i", async (size) => {
    const listeners = await freePorts(size);
    const configOf = (at: number) =>
      leafnodes({ listen: listeners[at], remotes: [listeners[(at + 1) % size]!] });
    await expectLoop(await Promise.all(listeners.map((_, at) => site(`ring${at}`, configOf(at)))));
  });

  test("where links are isolated", async () => {
    const listeners = await freePorts(3);
    const configOf = (at: number) =>
      leafnodes({ listen: listeners[at], remotes: [listeners[(at + 1) % 3]!], more: "isolate: true" });
    await expectLoop(await Promise.all(listeners.map((_, at) => site(`ring${at}`, configOf(at)))));
  });

  test("where two leaves share two hubs", async () => {
    const listeners = await freePorts(2);
    const hubs = await Promise.all(
      listeners.map((port, at) => site(`hub${at}`, leafnodes({ listen: port }))),
    );
    const leaves = await Promise.all(["a", "b"].map((name) => site(name, leafnodes({ remotes: listeners }))));
    await expectLoop([...hubs, ...leaves]);
  });
});

test("a leaf that has a remote for each node of one hub is told so", async () => {
  const listeners = await freePorts(2);
  const hubs = await siteCluster("hub", 2, (at) =>
    leafnodes({ listen: listeners[at], more: "no_advertise: true" }),
  );
  const leaf = await site("edge", leafnodes({ remotes: listeners }));
  await until(() => leaf.log.some((line) => line.includes("Duplicate Remote LeafNode Connection")));
  expect(hubs.nodes.flatMap(({ log }) => log).join("\n")).toContain("has two remotes for this hub");
});

test("leaves that lead nowhere else are not told of each other's loop subjects", async () => {
  const port = await freePort();
  const hub = await site("hub", leafnodes({ listen: port }));
  const leaves = await Promise.all(["a", "b", "c"].map((name) => site(name, leafnodes({ remotes: [port] }))));
  await allReach(await clientsOf([hub, ...leaves]));
  const told = [...linksOf(leaves[0]!)[0]!.subscriptions()].filter(({ subject }) =>
    subject.startsWith("$LDS."),
  );
  expect(told).toHaveLength(1);
});

describe("at an account's border", () => {
  const SHARING = `accounts {
    LINKED { ${user("linked")}, exports: [{ stream: "news.>" }], mappings: { "old.*": "new.{{wildcard(1)}}" },
      imports: [{ service: { account: INNER, subject: price } }] }
    INNER { ${user("inner")}, exports: [{ service: price }], imports: [{ stream: { account: LINKED, subject: "news.>" } }] }
  }\n`;

  /** `near` are the nodes that have the accounts, and `far` is a client at the other end. */
  async function expectBorderCrossed(near: EmbeddedNode[], far) {
    const [linkedClients, inner] = [
      await clientsOf(near, login("linked")),
      await clientsOf(near, login("inner")),
    ];
    const asked: string[] = [];
    for (const nc of inner)
      nc.subscribe("price", {
        queue: "q",
        callback: (_, ask) => void (asked.push(ask.string()), ask.respond("3")),
      });
    const plain = await Promise.all([
      ...inner.map((nc) => collect(nc, "news.x")),
      ...linkedClients.map((nc) => collect(nc, "new.x")),
    ]);
    const queued = await Promise.all([
      collect(inner[0], "news.x", { queue: "q" }),
      collect(linkedClients[1], "new.x", { queue: "q" }),
    ]);
    await allReach(inner);
    await allReach([far, ...linkedClients]);
    const sent = ["1", "2", "3", "4", "5", "6"];
    for (const text of sent) {
      far.publish("news.x", text);
      far.publish("old.x", text);
      expect((await far.request("price", text)).string()).toBe("3");
    }
    await allReach([far, ...linkedClients]);
    await allReach(inner);
    for (const got of plain) expect(got.texts()).toEqual(sent);
    for (const got of queued) expect(got.texts().toSorted()).toEqual(sent);
    expect(asked).toEqual(sent);
  }

  test("a hub's mappings and imports take a leaf's messages once", async () => {
    const { hubs, leaves } = await twoClusters({ hub: SHARING, login: "linked:secret" });
    await expectBorderCrossed(hubs, await testClient(leaves[0]!));
  });

  test("and a leaf cluster's take a hub's once, though each node gets a copy", async () => {
    const { hubs, leaves } = await twoClusters({ leaf: SHARING, account: "LINKED" });
    await expectBorderCrossed(leaves, await testClient(hubs[0]!));
  });

  test("a leaf can reach another of its own accounts, by way of the hub", async () => {
    const port = await freePort();
    await site("hub", SHARING + leafnodes({ listen: port }));
    const remotes = ["linked", "inner"].map(
      (name) => `url: ${hubUrl(port, `${name}:secret`)}, account: ${name}`,
    );
    const leaf = await site(
      "edge",
      `accounts { linked { ${user("a")} }, inner { ${user("b")} } }\n${leafnodes({ remotes })}`,
    );
    const [asker, service] = [await testClient(leaf, login("a")), await testClient(leaf, login("b"))];
    service.subscribe("price", { callback: (_, ask) => void ask.respond("3") });
    expect((await until(() => asker.request("price", "", { timeout: 500 }))).string()).toBe("3");
    const news = await collect(service, "news.x");
    await until(() => {
      asker.publish("news.x");
      return news.length > 0;
    });
  });

  test("a leaf cluster passes a request from one hub to another, and the response back", async () => {
    const listeners = await freePorts(2);
    const hubs = await Promise.all(
      listeners.map((port, at) => site(`hub${at}`, leafnodes({ listen: port }))),
    );
    const remotes = ["LINKED", "INNER"].map(
      (account, at) => `url: ${hubUrl(listeners[at]!)}, account: ${account}`,
    );
    await siteCluster("edge", 2, () => SHARING + leafnodes({ remotes }));
    const [asker, service] = await clientsOf(hubs);
    service.subscribe("price", { callback: (_, ask) => void ask.respond("3") });
    expect((await until(() => asker.request("price", "", { timeout: 500 }))).string()).toBe("3");
  });
});

test("a link does not hand over the system requests of a server without accounts", async () => {
  const { hub, leaf } = await hubAndLeaf();
  const [centre, edge] = await clientsOf([hub, leaf]);
  const [answers, overheard] = [await collect(centre, "answers"), await collect(edge, "$SYS.>")];
  await reach(centre, edge);
  centre.publish("$SYS.REQ.SERVER.PING", "", { reply: "answers" });
  await until(() => answers.length > 0);
  await allReach([centre, edge]);
  expect(answers.map((answer) => answer.json().server.name)).toEqual(["hub"]);
  expect(overheard.filter(({ subject }) => subject === "$SYS.REQ.SERVER.PING")).toEqual([]);
});
