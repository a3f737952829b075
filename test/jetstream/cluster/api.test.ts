import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { expect, test } from "vitest";
import { testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, eventually, range } from "./harness.js";

async function setUp() {
  const cluster = await testCluster();
  return { cluster, clients: await Promise.all(cluster.nodes.map(clientOf)) };
}

test("a stream or consumer can be used at once from the node that created it, and from every other", async () => {
  const { clients } = await setUp();
  for (const index of range(0, 11)) {
    const { js, jsm } = clients[index % 3];
    const name = `S${index}`;
    await jsm.streams.add({ name, subjects: [name], num_replicas: index < 6 ? 1 : 3 });
    expect((await js.publish(name, "first")).seq).toBe(1);
    await jsm.consumers.add(name, { durable_name: "C", ack_policy: "explicit" });
    const message = await (await js.consumers.get(name, "C")).next();
    expect(await message?.ackAck()).toBe(true);
    for (const other of clients) {
      expect((await other.jsm.streams.getMessage(name, { seq: 1 }))?.string()).toBe("first");
      expect((await other.jsm.consumers.info(name, "C")).ack_floor.stream_seq).toBe(1);
    }
  }
  for (const { api } of clients) {
    expect(await api("INFO")).toMatchObject({ streams: 12, consumers: 12 });
    expect((await api("STREAM.NAMES", { subject: "S7" })).streams).toEqual(["S7"]);
    expect((await api("STREAM.LIST")).streams.map(({ state }) => state.messages)).toEqual(Array(12).fill(1));
  }
});

test("one client's requests and publishes take effect in the order sent, from any node", async () => {
  const { clients } = await setUp();
  await clients[0].create();
  for (const { nc, api } of clients) {
    for (const value of range(1, 5)) nc.publish("s.a", String(value));
    const [before, purge, after] = await Promise.all([
      api("STREAM.INFO.S", { subjects_filter: ">" }),
      api("STREAM.PURGE.S"),
      api("STREAM.INFO.S"),
    ]);
    expect([before.state.subjects, purge.purged, after.state.messages]).toEqual([{ "s.a": 5 }, 5, 0]);

    const [created, info, deleted, gone] = await Promise.all([
      api("STREAM.CREATE.T", { name: "T" }),
      api("STREAM.INFO.T"),
      api("STREAM.DELETE.T"),
      api("STREAM.INFO.T"),
    ]);
    expect([created.did_create, info.config.name, deleted.success]).toEqual([true, "T", true]);
    expect(gone.error.err_code).toBe(10059);
  }
});

test("every node refuses what clashes with a stream or its consumers", async () => {
  const { clients } = await setUp();
  await clients[0].create({ retention: "interest" });
  await clients[0].jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit", num_replicas: 3 });
  const stream = { name: "S", subjects: ["s.>"], num_replicas: 3, retention: "interest" };
  const consumer = (num_replicas) => ({ stream_name: "S", config: { durable_name: "D", num_replicas } });
  const cases = [
    ["STREAM.CREATE.T", { name: "T", subjects: ["s.a"] }, 10065],
    ["STREAM.CREATE.S", { name: "S" }, 10058],
    ["STREAM.CREATE.T", { name: "T", num_replicas: 5 }, 10005],
    ["STREAM.UPDATE.S", { ...stream, consumer_limits: { max_ack_pending: 5 } }, 10069],
    ["STREAM.DELETE.T", "", 10059],
    ["STREAM.MSG.GET.S", { seq: 1 }, 10037],
    ["CONSUMER.CREATE.S.D", consumer(5), 10126],
    ["CONSUMER.CREATE.S.D", consumer(1), 10134],
    ["CONSUMER.LEADER.STEPDOWN.S.D", "", 10014],
    ["STREAM.LEADER.STEPDOWN.S", { placement: { preferred: "nobody" } }, 10005],
    ["STREAM.LEADER.STEPDOWN.S", { placement: { cluster: "other" } }, 10005],
    ["STREAM.PEER.REMOVE.S", { peer: "nobody" }, 10040],
    ["SERVER.REMOVE", { peer: "nobody" }, 10044],
  ] as const;
  for (const { api, nc } of clients) {
    for (const [subject, body, code] of cases) {
      expect([subject, (await api(subject, body)).error?.err_code]).toEqual([subject, code]);
    }
    for (const name of ["S", "T"]) {
      await expect(nc.request(`$JS.API.DIRECT.GET.${name}.s.a`)).rejects.toThrow(/no responders/);
    }
  }
});

test("buckets with three replicas work from every node", async () => {
  const { clients } = await setUp();
  const watched: string[] = [];
  const watch = await (await new Kvm(clients[0].js).create("K", { replicas: 3 })).watch();
  void (async () => {
    for await (const entry of watch) watched.push(entry.string());
  })();
  await new Objm(clients[1].js).create("O", { replicas: 3 });
  const blob = Buffer.alloc(3_000_000, "holdfast");

  for (const [index, { js }] of clients.entries()) {
    const kv = await new Kvm(js).open("K", { allow_direct: true });
    await kv.put("key", `v${index}`, { previousSeq: index });
    await expect(kv.put("key", "stale", { previousSeq: index })).rejects.toThrow(/wrong last sequence/);
    expect((await kv.get("key"))?.string()).toBe(`v${index}`);
    expect(await kv.get("absent")).toBeNull();
    const store = await new Objm(js).open("O");
    if (index === 0) await store.putBlob({ name: "blob" }, blob);
    expect(blob.equals((await store.getBlob("blob"))!)).toBe(true);
  }
  await eventually(() => watched).toEqual(["v0", "v1", "v2"]);
  watch.stop();
});

test("a stream with no leader is unavailable and listed as missing, and so is all that a minority is asked", async () => {
  const { cluster, clients } = await setUp();
  const { leader } = (await clients[0].create({ num_replicas: 1 })).cluster!;
  const [last, second] = cluster.except(leader);
  const { api } = await clientOf(last);
  await cluster.node(leader).stop();
  expect((await api("STREAM.MSG.GET.S", { seq: 1 })).error.err_code).toBe(10008);
  await eventually(() => api("STREAM.LIST")).toMatchObject({ total: 1, streams: [], missing: ["S"] });

  await second.stop();
  await until(async () => (await api("STREAM.NAMES")).error);
  expect((await api("STREAM.INFO.T")).error.err_code).toBe(10008);
  expect((await api("STREAM.CREATE.T", { name: "T" })).error.err_code).toBe(10008);
});

test("a node with JetStream off serves its clients through the others", async () => {
  const cluster = await testCluster(4, (index) => ({ jetstream: index > 0, clusterSize: 3 }));
  const { nc, js, jsm, api, create, publish } = await clientOf(cluster.nodes[0]);
  await create();
  await publish("first");
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  const message = await (await js.consumers.get("S", "C")).next();
  expect(await message?.ackAck()).toBe(true);

  const bucket = await new Kvm(js).create("B", { replicas: 3 });
  await bucket.put("key", "value");
  expect((await bucket.get("key"))?.string()).toBe("value");
  expect(await api("INFO")).toMatchObject({ streams: 2, consumers: 1 });
  for (const subject of ["UNKNOWN", "DIRECT.GET.S.s.a", "CONSUMER.MSG.NEXT.S.missing"]) {
    await expect(nc.request(`$JS.API.${subject}`, "", { timeout: 20_000 })).rejects.toThrow(/no responders/);
  }
});
