import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import type { Overrides } from "../../src/config/options.js";
import { ownUrls } from "../../src/server/advertising.js";
import { plannedCluster, testCluster } from "../support/cluster.js";
import { jetstreamClient, testClient, until } from "../support/server.js";

const withoutJetStream = () => ({ jetstream: false });
const hostAndPort = ({ url }: { url: string }) => url.replace("nats://", "");

test("a cluster with JetStream off needs no names, and carries requests between nodes", async () => {
  const { nodes } = await testCluster(2, () => ({
    jetstream: false,
    serverName: undefined,
    clusterName: undefined,
  }));
  const [asking, answering] = await Promise.all(nodes.map((node) => testClient(node)));
  answering!.subscribe("echo", { callback: (_, message) => void message.respond(message.data) });
  expect((await until(() => asking!.request("echo", "hello"))).string()).toBe("hello");
});

test("clients are told of the servers that are up, as they come and go", async () => {
  const cluster = await testCluster(3, withoutJetStream);
  const nc = await testClient(cluster.node("n1"));
  const told = () => nc.info!.connect_urls?.toSorted();
  expect(nc.info!.cluster).toBe("test");
  await expect.poll(told, { timeout: 20_000 }).toEqual(cluster.nodes.map(hostAndPort).sort());
  await cluster.node("n3").stop();
  await expect.poll(told, { timeout: 20_000 }).toEqual(cluster.except("n3").map(hostAndPort).sort());
  await cluster.node("n3").start();
  await expect.poll(told, { timeout: 20_000 }).toEqual(cluster.nodes.map(hostAndPort).sort());
});

test("a server with no_advertise tells its clients of none, and is left out by the others", async () => {
  const cluster = await testCluster(2, (index) => ({ jetstream: false, noAdvertise: index === 0 }));
  const [hidden, shown] = await Promise.all(cluster.nodes.map((node) => testClient(node)));
  expect(hidden!.info!.connect_urls ?? []).toEqual([]);
  expect(shown!.info!.connect_urls).toEqual([hostAndPort(cluster.node("n2"))]);
});

test.each<[string, Overrides, string[]]>([
  ["127.0.0.1", {}, ["127.0.0.1:5"]],
  ["0.0.0.0", {}, ["192.0.2.1:5"]],
  ["::", {}, ["192.0.2.1:5", "[2001:db8::1]:5"]],
  ["0.0.0.0", { clientAdvertise: { host: "a", port: undefined } }, ["a:5"]],
  ["0.0.0.0", { clientAdvertise: { host: "a", port: 6 } }, ["a:6"]],
])("a server on %s with %j advertises %j", (host, options, urls) => {
  const interfaces = ["192.0.2.1", "2001:db8::1"];
  expect(ownUrls(options.clientAdvertise, { host, port: 5 }, interfaces)).toEqual(urls);
});

test("a server in lame duck mode leaves the others' lists, and serves until its last client goes", async () => {
  const cluster = await testCluster(2, withoutJetStream);
  const [leaving, staying] = await Promise.all(cluster.nodes.map((node) => testClient(node)));
  await until(() => staying!.info!.connect_urls?.length === 2);
  leaving!.subscribe("echo", { callback: (_, message) => void message.respond("here") });

  const done = cluster.node("n1").server.lameDuck();
  await until(() => leaving!.info!.ldm && staying!.info!.connect_urls?.length === 1);
  expect(leaving!.info!.connect_urls).toEqual([hostAndPort(cluster.node("n2"))]);
  expect((await until(() => staying!.request("echo"))).string()).toBe("here");
  await expect(testClient(cluster.node("n1"))).rejects.toThrow();
  await leaving!.close();
  await done;
  expect(cluster.node("n1").server.isServing).toBe(false);
});

test("lame duck mode hands over every leadership before clients are told", async () => {
  const cluster = await testCluster();
  const { jsm } = await jetstreamClient(cluster.node("n1"));
  const info = await jsm.streams.add({ name: "S", num_replicas: 3 });
  const leader = cluster.node(info.cluster!.leader);
  const { nc, js } = await jetstreamClient(leader);

  const done = leader.server.lameDuck();
  await until(() => nc.info!.ldm);
  expect(leader.server.directory!.streams("$G").size).toBe(0);
  expect((await until(() => js.publish("S", "a", { msgID: "a" }))).seq).toBe(1);
  await leader.stop();
  await done;
});

test("a taken cluster port fails the start by name, and leaves nothing open", async () => {
  const node = (await plannedCluster(1)).node("n1");
  const squatter = createServer().listen(node.seat.clusterPort, "127.0.0.1");
  onTestFinished(() => void squatter.close());
  await once(squatter, "listening");
  await expect(node.start()).rejects.toThrow(/Cannot listen for the cluster on .*the port is in use/);
  await once(squatter.close(), "close");
  await node.start();
  await node.healthy();
});
