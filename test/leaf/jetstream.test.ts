// Streams, consumers and devices on the other side of a link.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import mqtt from "mqtt";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";
import { collect, hubAndLeaf, leafnodes, linked, linksOf, reach, site, siteCluster } from "./harness.js";

const HOUR_NS = 3600e9;

async function bothReach(one, other) {
  await reach(one, other);
  await reach(other, one);
}

/** `own` is a client of the server that has the stream, and `worker` one across the link. */
async function streamAcross(where: "hub" | "edge", consumer = {}) {
  const { hub, leaf, cable } = await hubAndLeaf();
  const [home, away] = where === "hub" ? [hub, leaf] : [leaf, hub];
  const [own, worker] = [await jetstreamClient(home), await testClient(away)];
  await own.jsm.streams.add({ name: "JOBS", subjects: ["jobs.*"] });
  await own.jsm.consumers.add("JOBS", {
    durable_name: "w",
    ack_policy: "explicit",
    ack_wait: HOUR_NS,
    ...consumer,
  });
  await bothReach(own.nc, worker);
  const pull = (batch: number) =>
    worker.publish(`$JS.${where}.API.CONSUMER.MSG.NEXT.JOBS.w`, JSON.stringify({ batch }), { reply: "work" });
  return { own, worker, away, cable, pull, info: () => own.jsm.consumers.info("JOBS", "w") };
}

for (const where of ["hub", "edge"] as const) {
  test.each(["pull", "push"])(
    `stream order holds for a %s worker away from the ${where}, when the link loses deliveries`,
    async (mode) => {
      const config = {
        metadata: { "holdfast.order": "stream" },
        deliver_subject: mode === "push" ? "work" : undefined,
      };
      const { own, worker, cable, pull, info } = await streamAcross(where, config);
      const got = await collect(worker, "work");
      if (mode === "pull") pull(3);
      await reach(worker, own.nc);
      await own.js.publish("jobs.a", "1");
      (await until(() => got[0])).respond("+ACK");
      await until(async () => (await info()).ack_floor.stream_seq === 1);
      cable.freeze();
      for (const text of ["2", "3"]) await own.js.publish("jobs.a", text);
      await until(async () => (await info()).num_ack_pending === 2);
      cable.cut();
      cable.mend();
      await bothReach(own.nc, worker);
      await own.js.publish("jobs.a", "4");
      if (mode === "pull") pull(3);
      await until(() => got.texts().includes("4"));
      expect(got.texts()).toEqual(["1", "2", "3", "4"]);
      expect(got[1]!.subject).toBe("jobs.a");
    },
  );

  test(`subject order and dead letters work for a worker away from the ${where}`, async () => {
    const metadata = { "holdfast.order": "subject", "holdfast.dead_letter": "dead.jobs" };
    const { own, worker } = await streamAcross(where, { metadata, max_deliver: 2 });
    await own.jsm.streams.add({ name: "DEAD", subjects: ["dead.>"] });
    for (const text of ["poison", "next"]) await own.js.publish("jobs.a", text);
    const consumer = await jetstream(worker, { domain: where }).consumers.get("JOBS", "w");
    const seen: string[] = [];
    while (seen.at(-1) !== "next") {
      const message = (await consumer.next())!;
      seen.push(message.string());
      message.nak();
    }
    expect(seen).toEqual(["poison", "poison", "next"]);
    expect((await until(() => own.jsm.streams.getMessage("DEAD", { seq: 1 }))).string()).toBe("poison");
  });
}

test("an ack settles nothing for a consumer of the same names at the other site", async () => {
  const { own, worker, away, pull, info } = await streamAcross("hub");
  const local = await jetstreamClient(away);
  await local.jsm.streams.add({ name: "JOBS", subjects: ["chores"] });
  await local.jsm.consumers.add("JOBS", { durable_name: "w", ack_policy: "explicit", ack_wait: HOUR_NS });
  await own.js.publish("jobs.a", "at the hub");
  await local.js.publish("chores", "at the edge");
  await (await local.js.consumers.get("JOBS", "w")).next();
  const got = await collect(worker, "work");
  pull(1);
  await worker.request((await until(() => got[0])).reply!, "+ACK");
  await bothReach(own.nc, worker);
  expect((await info()).num_ack_pending).toBe(0);
  expect((await local.jsm.consumers.info("JOBS", "w")).num_ack_pending).toBe(1);
});

test("nor for the origin of a mirror, whose messages have the same times", async () => {
  const { own, away, info } = await streamAcross("hub");
  const local = await jetstreamClient(away);
  await local.jsm.streams.add({ name: "JOBS", mirror: { name: "JOBS", domain: "hub" } });
  await local.jsm.consumers.add("JOBS", { durable_name: "w", ack_policy: "explicit" });
  await own.js.publish("jobs.a", "both have it");
  await (await own.js.consumers.get("JOBS", "w")).next();
  const copy = (await (await local.js.consumers.get("JOBS", "w")).next())!;
  await copy.ackAck();
  await local.jsm.consumers.delete("JOBS", "w");
  local.nc.publish(copy.msg.reply);
  await bothReach(own.nc, local.nc);
  expect((await info()).num_ack_pending).toBe(1);
});

test("nor does an ack for all before it, whose time cannot be checked because the message is gone", async () => {
  const { own, worker, away, pull } = await streamAcross("hub");
  const local = await jetstreamClient(away);
  await local.jsm.streams.add({ name: "JOBS", subjects: ["chores"] });
  await local.jsm.consumers.add("JOBS", { durable_name: "w", ack_policy: "all", ack_wait: HOUR_NS });
  for (const text of ["1", "2"]) {
    await own.js.publish("jobs.a", text);
    await local.js.publish("chores", text);
    await (await local.js.consumers.get("JOBS", "w")).next();
  }
  await local.jsm.streams.deleteMessage("JOBS", 2);
  const got = await collect(worker, "work");
  pull(2);
  await worker.request((await until(() => got[1])).reply!, "+ACK");
  expect((await local.jsm.consumers.info("JOBS", "w")).num_ack_pending).toBe(1);
});

test("a push consumer may deliver to a stream at the other site", async () => {
  const { own, away } = await streamAcross("edge", { deliver_subject: "inbound", ack_policy: "none" });
  const far = await jetstreamClient(away);
  await far.jsm.streams.add({ name: "IN", subjects: ["inbound"] });
  await own.js.publish("jobs.a", "parcel");
  const stored = await until(() => far.jsm.streams.getMessage("IN", { seq: 1 }));
  expect([stored.subject, stored.string()]).toEqual(["jobs.a", "parcel"]);
});

test("a dead link that overhears a local worker's deliveries does not hold them up", async () => {
  const { hub, leaf, cable } = await hubAndLeaf({ leaf: 'write_deadline: "1h"\nping_max: 1000' });
  const [centre, edge] = [await testClient(hub), await jetstreamClient(leaf)];
  await edge.jsm.streams.add({ name: "S", subjects: ["s"], storage: "memory" });
  for (let count = 0; count < 40; count++) await edge.js.publish("s", Buffer.alloc(512 * 1024));
  const got = await collect(edge.nc, "work");
  await collect(centre, ">");
  await reach(edge.nc, centre);
  await edge.jsm.consumers.add("S", { durable_name: "w", ack_policy: "explicit" });
  await until(() => [...linksOf(leaf)[0]!.subscriptions()].some(({ subject }) => subject === ">"));
  cable.freeze();
  edge.nc.publish("$JS.API.CONSUMER.MSG.NEXT.S.w", "40", { reply: "work" });
  await until(() => got.length === 40);
  expect(linksOf(leaf)[0]!.pendingBytes).toBeGreaterThan(4 * 1024 * 1024);
});

test("a stored message cannot be aimed at the other site's API", async () => {
  const { hub, leaf } = await hubAndLeaf();
  const [centre, edge] = [await jetstreamClient(hub), await jetstreamClient(leaf)];
  await centre.jsm.streams.add({ name: "KEEP", subjects: ["keep"] });
  await bothReach(centre.nc, edge.nc);
  expect(leaf.server.parts.accounts.global.router.reply("$JS.hub.API.STREAM.DELETE.KEEP", "")).toBe(false);
  await bothReach(edge.nc, centre.nc);
  expect(await centre.jsm.streams.names().next()).toEqual(["KEEP"]);
});

test("a leaf cluster answers each request once, stores each put once, and serves each pull once", async () => {
  const port = await freePort();
  const hub = await site("hub", leafnodes({ listen: port }));
  const edge = await siteCluster(
    "edge",
    3,
    () => `jetstream { domain: edge }\n${leafnodes({ remotes: [port] })}`,
  );
  await until(() => linksOf(hub).length === 3);
  const [nc, ...locals] = await Promise.all([hub, ...edge.nodes].map((node) => testClient(node)));
  const settle = () => Promise.all(locals.map((local) => bothReach(nc!, local)));
  const answers = await collect(nc!, "answers");
  await settle();
  for (let count = 0; count < 6; count++) nc!.publish("$JS.edge.API.INFO", "", { reply: "answers" });
  await until(() => answers.length >= 6);

  const bucket = await new Kvm(jetstream(nc!, { domain: "edge" })).create("prices", {
    replicas: 3,
    history: 10,
  });
  await settle();
  for (const price of ["1", "2", "3"]) await bucket.put("tea", price);
  expect((await bucket.get("tea"))!.revision).toBe(3);
  const jsm = await jetstreamManager(nc!, { domain: "edge" });
  await jsm.consumers.add("KV_prices", { durable_name: "w", ack_policy: "explicit" });
  const got = await collect(nc!, "work");
  await settle();
  nc!.publish("$JS.edge.API.CONSUMER.MSG.NEXT.KV_prices.w", "1", { reply: "work" });
  await until(() => got.length > 0);
  expect((await jsm.consumers.info("KV_prices", "w")).delivered.consumer_seq).toBe(1);
  await settle();
  expect([answers.length, got.texts()]).toEqual([6, ["1"]]);
});

test.each([
  ["its domain", "jetstream { domain: hub }", 'default_js_domain { "$G": hub }'],
  ["no domain", 'jetstream {}\ndefault_js_domain { "$G": "" }', 'default_js_domain { "$G": "" }'],
])(
  "with default_js_domain, a leaf without JetStream uses that of a hub with %s",
  async (_, hubConfig, leafConfig) => {
    const port = await freePort();
    const hub = await site("hub", `${hubConfig}\n${leafnodes({ listen: port })}`);
    const leaf = await site("edge", `${leafConfig}\n${leafnodes({ remotes: [port] })}`);
    await linked(hub, leaf);
    const [centre, edge] = [await jetstreamClient(hub), await jetstreamClient(leaf)];
    await reach(edge.nc, centre.nc);
    await (await new Kvm(edge.js).create("prices")).put("tea", "3");
    expect((await (await new Kvm(centre.js).open("prices")).get("tea"))!.string()).toBe("3");
  },
);

test("devices at a leaf reach the hub's subscribers and streams at each QoS, and hear the hub", async () => {
  const { hub, leaf } = await hubAndLeaf({ leaf: 'mqtt { listen: "127.0.0.1:-1" }' });
  const [centre, edge] = [await jetstreamClient(hub), await testClient(leaf)];
  const device = await mqtt.connectAsync(`mqtt://127.0.0.1:${leaf.server.mqttAddress!.port}`, {
    clientId: "d",
    clean: false,
  });
  onTestFinished(() => device.endAsync(true));
  const heard: string[] = [];
  device.on("message", (topic) => heard.push(topic));
  await device.subscribeAsync({ "commands/d": { qos: 1 }, "$share/the crew/jobs": { qos: 0 } });
  await centre.jsm.streams.add({ name: "READINGS", subjects: ["readings.>"] });
  const got = await collect(centre.nc, "readings.*");
  await bothReach(edge, centre.nc);
  for (const qos of [0, 1, 2] as const) await device.publishAsync("readings/d", String(qos), { qos });
  centre.nc.publish("commands.d");
  centre.nc.publish("jobs");
  await until(
    async () => heard.length >= 2 && (await centre.jsm.streams.info("READINGS")).state.messages >= 3,
  );
  await bothReach(edge, centre.nc);
  expect([got.texts(), heard.toSorted()]).toEqual([
    ["0", "1", "2"],
    ["commands/d", "jobs"],
  ]);
  expect((await centre.jsm.streams.info("READINGS")).state.messages).toBe(3);
});
