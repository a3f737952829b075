import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { freePort } from "../support/cluster.js";
import { temporaryFolder, until } from "../support/server.js";
import { numbered, originAt, streamsOf } from "./copies.js";
import { hubAndLeaf, hubUrl, leafnodes, optionsOf, site, siteCluster } from "./harness.js";

const QUEUE = { subjects: ["s.>"], retention: "workqueue" };

test.each([
  ["a hub sources a leaf's work queue", "leaf", QUEUE, { sources: [originAt("edge")] }],
  ["a leaf mirrors a hub's stream", "hub", { subjects: ["s.>"] }, { mirror: originAt("hub") }],
])("%s through cuts and restarts", async (_, side, origin, copy) => {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [giver, taker] = side === "leaf" ? [leaf, hub] : [hub, leaf];
  await (await streamsOf(giver)).add("S", origin);
  await (await streamsOf(taker)).add("T", copy);
  const faults = [
    async () => cable.cut(),
    () => taker.restart(),
    () => giver.restart(),
    async () => cable.freeze(),
  ];
  for (const [at, fault] of faults.entries()) {
    const to = await streamsOf(taker);
    await (await streamsOf(giver)).publish(numbered(100, 200 * at + 1), { bytes: 20_000 });
    await until(async () => (await to.count("T")) > 200 * at);
    await fault();
    await (await streamsOf(giver)).publish(numbered(100, 200 * at + 101));
    cable.mend();
  }
  await (await streamsOf(taker)).expectCopies("T", numbered(800));
  const from = await streamsOf(giver);
  await until(async () => (await from.count("S")) === (origin === QUEUE ? 0 : 800));
});

test("a source says that its link is down, and its consumer goes once the link is back", async () => {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [from, to] = [await streamsOf(leaf), await streamsOf(hub)];
  await from.add("S", QUEUE);
  await to.add("T", { sources: [originAt("edge")] });
  await until(async () => (await from.consumers("S")).length === 1);
  cable.cut();
  await to.expectTrouble("T", /no service import or leaf link/);
  await from.publish(["kept"]);
  await to.jsm.streams.delete("T");
  cable.mend();
  await until(async () => (await from.consumers("S")).length === 0);
  expect(await from.bodies("S")).toEqual(["kept"]);
});

test("a message above the max_payload of the copy's server is copied", async () => {
  const { hub, leaf } = await hubAndLeaf({ hub: "max_payload: 8192" });
  const [from, to] = [await streamsOf(leaf), await streamsOf(hub)];
  await from.add("S", QUEUE);
  for (const [body, bytes] of Object.entries({ a: 0, large: 10_000, c: 0 }))
    await from.publish([body], { bytes });
  await to.add("T", { sources: [originAt("edge")] });
  await to.expectCopies("T", ["a", "large", "c"]);
});

test("a link whose user may do only what nats-server's mirrors need is enough", async () => {
  const port = await freePort();
  const permissions = `{
    publish: ["$JS.hub.API.CONSUMER.CREATE.S.*.s.a", "$JS.FC.>"], subscribe: ["$JSC.R.*", "down.M.*"]
  }`;
  const users = `[{ user: own, password: p }, { user: link, password: p, permissions: ${permissions} }]`;
  const access = `authorization { users: ${users} }\nno_auth_user: own`;
  const hub = await site("hub", `jetstream { domain: hub }\n${access}\n${leafnodes({ listen: port })}`);
  const remotes = [`url: ${hubUrl(port, "link:p")}`];
  const leaf = await site("edge", `jetstream { domain: edge }\n${leafnodes({ remotes })}`);
  const [from, to] = [await streamsOf(hub), await streamsOf(leaf)];
  await from.add("S", QUEUE);
  await from.publish(["other"], { subject: "s.b" });
  await from.publish(numbered(3));
  const external = { api: "$JS.hub.API", deliver: "down" };
  await to.add("T", { mirror: { name: "S", external, filter_subject: "s.a" } });
  await to.expectCopies("T", numbered(3));
  await until(async () => (await from.count("S")) === 1);
});

test("a source that waits for a link reads another account once a reload imports its API", async () => {
  const config = (imports: string) => `jetstream {}, no_auth_user: b, accounts {
    A: { jetstream: enabled, users: [{ user: a, password: p }], exports: [{ service: "$JS.API.>" }, { stream: "down.>" }] }
    B: { jetstream: enabled, users: [{ user: b, password: p }], imports: [${imports}] }
  }`;
  const server = await site("one", config(""));
  const [from, to] = [await streamsOf(server, { user: "a", pass: "p" }), await streamsOf(server)];
  await from.add("S", QUEUE);
  await from.publish(["a"]);
  await to.add("T", { sources: [{ name: "S", external: { api: "A.API", deliver: "down" } }] });
  await to.expectTrouble("T", /no service import or leaf link/);
  const service = `{ service: { account: A, subject: "$JS.API.>" }, to: "A.API.>" }`;
  await server.reload(optionsOf(config(`${service}, { stream: { account: A, subject: "down.>" } }`)));
  await to.expectCopies("T", ["a"]);
});

test("a cluster sources leaves that have the same names, and goes on under each of its leaders", async () => {
  const ports = [await freePort(), await freePort(), await freePort()];
  const hub = await siteCluster(
    "hub",
    3,
    (at) => `jetstream { domain: hub }\n${leafnodes({ listen: ports[at] })}`,
  );
  const domains = ["east", "west"];
  const leaves = [];
  for (const [at, domain] of domains.entries()) {
    const leaf = await site(
      domain,
      `jetstream { domain: ${domain} }\n${leafnodes({ remotes: [ports[at]!] })}`,
    );
    leaves.push(await streamsOf(leaf));
    await leaves[at].add("S", { ...QUEUE, subjects: [domain] });
  }
  const centre = await streamsOf(hub.nodes[2]!);
  await centre.add("T", { num_replicas: 3, sources: domains.map((domain) => originAt(domain)) });
  const sent = domains.map((domain) => numbered(150).map((body) => `${domain} ${body}`));
  for (const [round, { name }] of hub.nodes.entries()) {
    for (const [at, leaf] of leaves.entries())
      await leaf.publish(sent[at]!.slice(50 * round, 50 * round + 50), { subject: domains[at] });
    await until(async () => (await centre.count("T")) > 100 * round);
    await centre.nc.request(
      "$JS.API.STREAM.LEADER.STEPDOWN.T",
      JSON.stringify({ placement: { preferred: name } }),
    );
  }
  for (const leaf of leaves) await until(async () => (await leaf.count("S")) === 0);
  const bodies = await until(async () => (await centre.count("T")) >= 300 && centre.bodies("T"));
  expect(domains.map((domain) => bodies.filter((body) => body.startsWith(domain)))).toEqual(sent);
});

test.each(["limits", "interest"])(
  "a leaf mirrors a cluster's %s stream under each of its leaders",
  async (retention) => {
    const port = await freePort();
    const listener = (at: number) => (at === 0 ? leafnodes({ listen: port }) : "");
    const hub = await siteCluster("hub", 3, (at) => `jetstream { domain: hub }\n${listener(at)}`);
    const leaf = await site("edge", `jetstream { domain: edge }\n${leafnodes({ remotes: [port] })}`);
    const [from, to] = [await streamsOf(hub.nodes[1]!), await streamsOf(leaf)];
    await from.add("S", { subjects: ["s.>"], num_replicas: 3, retention });
    await to.add("T", { mirror: originAt("hub") });
    await until(async () => (await to.jsm.streams.info("T")).mirror!.active > 0);
    for (const [round, { name }] of hub.nodes.entries()) {
      await from.publish(numbered(50, 50 * round + 1));
      await from.nc.request(
        "$JS.API.STREAM.LEADER.STEPDOWN.S",
        JSON.stringify({ placement: { preferred: name } }),
      );
      await until(async () => (await from.jsm.streams.info("S")).cluster!.leader === name);
    }
    await to.expectCopies("T", numbered(150));
  },
);

async function twinsOfHub(jetstream: string) {
  const port = await freePort();
  const hub = await site("hub", `jetstream { domain: hub }\n${leafnodes({ listen: port })}`);
  const from = await streamsOf(hub);
  await from.add("S", { subjects: ["s.>"], retention: "interest" });
  const addTwin = async (name: string) => {
    // A hub would refuse the second of two leaves with one domain, so each has a hub of its own between.
    const listen = await freePort();
    await site(`${name}-region`, leafnodes({ listen, remotes: [port] }));
    const node = await site(name, `jetstream { ${jetstream} }\n${leafnodes({ remotes: [listen] })}`);
    const streams = await streamsOf(node);
    await streams.add("T", { mirror: originAt("hub") });
    return { node, ...streams };
  };
  const first = await addTwin("first");
  await until(async () => (await first.jsm.streams.info("T")).mirror!.active > 0);
  return { from, first, second: await addTwin("second") };
}

test("leaves with no domain and the same streams each get all of an interest stream", async () => {
  const { from, first, second } = await twinsOfHub("");
  await until(async () => (await from.consumers("S")).length === 2);
  await from.publish(numbered(3));
  for (const twin of [first, second]) await twin.expectCopies("T", numbered(3));
});

test("a leaf with another's domain is refused that one's consumer, and has it once that one is gone", async () => {
  const { from, first, second } = await twinsOfHub("domain: edge");
  await second.expectTrouble("T", /a domain of its own/);
  await from.publish(numbered(3));
  await first.expectCopies("T", numbered(3));
  await until(async () => (await from.count("S")) === 0);
  await first.node.stop();
  await from.publish(["kept"]);
  await second.expectCopies("T", ["kept"]);
});

test("a work queue whose store goes back by more than its consumer's window gives up nothing new", async () => {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [to, earlier] = [await streamsOf(hub), temporaryFolder()];
  const restartLeaf = async (meanwhile: () => void) => {
    await leaf.stop();
    meanwhile();
    await leaf.start();
    return streamsOf(leaf);
  };
  let from = await streamsOf(leaf);
  await from.add("S", QUEUE);
  await from.publish(numbered(1500));
  from = await restartLeaf(() => cpSync(leaf.storeDir, earlier, { recursive: true }));
  await from.publish(numbered(5, 1501));
  await to.add("T", { sources: [originAt("edge")] });
  await until(async () => (await to.count("T")) === 1505);
  cable.cut();
  from = await restartLeaf(() => {
    leaf.wipe();
    cpSync(earlier, leaf.storeDir, { recursive: true });
  });
  await from.publish(numbered(8, 1506));
  cable.mend();
  await until(async () => (await from.count("S")) === 0);
  expect(await to.bodies("T")).toEqual(numbered(1513));
});

test("a source whose origin answers, but whose deliveries do not cross, says so", async () => {
  const port = await freePort();
  const hub = await site("hub", `jetstream { domain: hub }\n${leafnodes({ listen: port })}`);
  const remotes = [`url: ${hubUrl(port)}, deny_exports: "$JS.S.>"`];
  const leaf = await site("edge", `jetstream { domain: edge }\n${leafnodes({ remotes })}`);
  const [from, to] = [await streamsOf(leaf), await streamsOf(hub)];
  await from.add("S", QUEUE);
  await to.add("T", { sources: [originAt("edge")] });
  await to.expectTrouble("T", /nothing that its consumer sends arrives/);
});
