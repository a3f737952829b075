import { expect, test } from "vitest";
import { spawnCluster, testCluster } from "../support/cluster.js";
import { jetstreamClient, until } from "../support/server.js";
import { CLUSTER_ID, durable, manual, open, publish, range, subscribe } from "./harness.js";

const PATIENT = { reconnect: true, stanMaxPingOut: 60 };
const spawned = () => spawnCluster(3, () => ({ config: `streaming { cluster_id: ${CLUSTER_ID} }` }));

test("clients of different servers share channels, queue groups and ids", async () => {
  const { nodes } = await testCluster(3, () => ({ streamingClusterId: CLUSTER_ID }));
  const clients = await Promise.all(nodes.map((node) => open(node, node.name)));
  const members = await Promise.all(clients.map((client) => subscribe(client, "jobs", undefined, "g")));
  await publish(clients[0]!, "jobs", 1, 90);
  const all = () => members.flatMap((member) => member.sequences()).toSorted((a, b) => a - b);
  await until(() => all().length >= 90);
  expect(all()).toEqual(range(1, 90));
  expect(members.map(({ messages }) => messages.length)).not.toContain(0);
  await expect(open(nodes[1]!, "n1")).rejects.toThrow("stan: clientID already registered");
  const { jsm } = await jetstreamClient(nodes[0]!);
  for (const stream of ["STAN_jobs", "STAN-registry"]) {
    expect((await jsm.streams.info(stream)).config.num_replicas).toBe(3);
  }
});

test.each([
  ["catalog", "another server"],
  ["catalog", "that server"],
  ["channel", "another server"],
])(
  "when the leader of the %s is killed, a client of %s gets its backlog first",
  async (group, home) => {
    const cluster = await spawned();
    const { jsm } = await jetstreamClient(cluster.nodes[0]!);
    await publish(await open(cluster.nodes[0]!, "founder"), "log", 1);
    const channelLeader = async () => cluster.node((await jsm.streams.info("STAN_log")).cluster?.leader);
    const victim = await (group === "catalog" ? cluster.catalogLeader() : channelLeader());
    const [survivor] = cluster.except(victim.name);
    const writer = await open(survivor!, "writer", PATIENT);
    const reader = await open(home === "that server" ? victim : survivor!, "reader", PATIENT);
    const lanes = [await subscribe(reader, "log", durable(50)), await subscribe(reader, "log", manual(50))];
    await publish(writer, "log", 2, 10);
    for (const lane of lanes) {
      await lane.received(9);
      lane.messages.splice(0)[1]!.ack();
    }
    const pending = async () =>
      (await jsm.consumers.list("STAN_log").next()).map((info) => info.num_ack_pending);
    await until(async () => (await pending()).join() === "8,8");

    await victim.kill();
    await until(() => open(survivor!, `probe${Math.floor(performance.now())}`, { connectTimeout: 500 }));
    await publish(writer, "log", 11, 20);
    for (const lane of lanes) {
      await until(() => lane.sequences().includes(20));
      // Each of the leaders that changed, and the client's own return, may start the backlog again.
      expect([...new Set(lane.sequences())]).toEqual([2, ...range(4, 20)]);
      expect(lane.messages.filter((m) => m.getSequence() <= 10).every((m) => m.isRedelivered())).toBe(true);
    }

    const late = await subscribe(reader, "new.channel");
    await publish(writer, "new.channel");
    expect(await late.received(1)).toEqual([1]);
  },
  90_000,
);
