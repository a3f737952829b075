import { expect, test } from "vitest";
import { plannedCluster, testCluster } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";

test("a node without a majority fails /healthz with a reason, but passes the probes of a live process", async () => {
  const cluster = await plannedCluster();
  const node = cluster.node("n1");
  await node.start();
  const unavailable = { status: 503, body: { status: "unavailable", error: expect.stringMatching(/\w/) } };
  expect(await node.http("/healthz")).toMatchObject(unavailable);
  expect(await node.http("/healthz?js-server-only=false")).toMatchObject(unavailable);
  expect((await node.http("/healthz?js-server-only=true")).status).toBe(200);
  expect((await node.http("/healthz?js-enabled-only=1")).status).toBe(200);
  expect((await node.http("/healthz?js-enabled-only=perhaps")).status).toBe(400);

  await cluster.node("n2").start();
  await node.healthy();
  await cluster.node("n2").stop();
  await until(async () => (await node.http("/healthz")).status === 503);
});

test("in lame duck mode every probe fails, and /varz still answers", async () => {
  const node = (await testCluster(1, () => ({ jetstream: false }))).node("n1");
  await testClient(node);
  void node.server.lameDuck();
  expect((await node.http("/healthz")).status).toBe(500);
  expect((await node.http("/healthz?js-server-only=true")).status).toBe(500);
  expect((await node.http("/varz")).body.connections).toBe(1);
  expect((await node.http("/jsz")).body.disabled).toBe(true);
});

test("/varz and /jsz show the cluster, its leader and what it holds", async () => {
  const cluster = await testCluster();
  const { js, jsm } = await jetstreamClient(cluster.node("n1"));
  const stream = await jsm.streams.add({ name: "S", num_replicas: 3 });
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  await js.publish("S", "hello");

  const leader = await cluster.catalogLeader();
  const { body: varz } = await leader.http("/varz");
  expect(varz.cluster).toMatchObject({
    name: "test",
    addr: "127.0.0.1",
    cluster_port: leader.seat.clusterPort,
  });
  expect(varz.connect_urls).toHaveLength(3);
  const { meta_cluster: meta } = (await leader.http("/jsz")).body;
  expect(meta).toMatchObject({ name: "test", leader: leader.name, cluster_size: 3 });
  expect(meta.replicas.map(({ name }) => name).sort()).toEqual(
    cluster.except(leader.name).map(({ name }) => name),
  );

  const holder = cluster.node(stream.cluster!.leader);
  expect((await holder.http("/jsz")).body).toMatchObject({
    config: { store_dir: holder.storeDir },
    streams: 1,
    consumers: 1,
    messages: 1,
  });
});
