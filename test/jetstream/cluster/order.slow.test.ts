import { expect, test } from "vitest";
import { spawnCluster, testCluster } from "../../support/cluster.js";
import { runExecutable, until } from "../../support/server.js";
import { clientOf, eventually, LONG, range, summarize } from "./harness.js";

const statusSeries = async ({ monitorUrl }) =>
  (await (await fetch(`${monitorUrl}/metrics`)).text()).match(/^holdfast_consumer_status.*/gm);

/** A consumer C on three nodes, and a client on one that does not lead. */
async function setUp(config) {
  const cluster = await spawnCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create();
  const { leader } = await first.settled();
  const [own, third] = cluster.except(leader);
  const t = await clientOf(own);
  await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit", ack_wait: LONG, ...config });
  const killLeader = async () => {
    await cluster.node(leader).kill();
    await until(() => t.jsm.consumers.info("S", "C"));
  };
  const ack = (message) => t.nc.request(message.reply, "+ACK", { timeout: 20_000 });
  return { ...t, own, third, killLeader, ack };
}

test.for(["pull", "push"])(
  "a %s consumer in stream order gets its backlog first from a new leader",
  async (kind) => {
    const t = await setUp({
      metadata: { "holdfast.order": "stream" },
      max_ack_pending: 4,
      max_deliver: 1,
      ...(kind === "push" && { deliver_subject: "out" }),
    });
    const before = kind === "push" ? t.listen("out").messages : t.pull({ batch: 5 });
    for (const value of range(1, 8)) await t.publish(value);
    await eventually(() => before.length).toBe(4);
    await t.ack(before[1]);
    await eventually(() => before.length).toBe(5);
    await t.killLeader();

    const [after, skip] = kind === "push" ? [before, 5] : [t.pull({ batch: 100 }), 0];
    const seen = () => after.slice(skip).map(summarize);
    await eventually(seen).toEqual(["1", "3", "4", "5"]);
    await t.ack(after[skip]);
    await eventually(seen).toEqual(["1", "3", "4", "5", "6"]);
  },
);

test("a push subscriber that is back on a follower before its old connection ends gets its backlog", async () => {
  const t = await setUp({ metadata: { "holdfast.order": "stream" }, deliver_subject: "out" });
  const before = t.listen("out").messages;
  for (const value of range(1, 3)) await t.publish(value);
  await eventually(() => before.length).toBe(3);
  await t.ack(before[1]);

  const after = (await clientOf(t.own)).listen("out").messages;
  await eventually(() => after.map(summarize)).toEqual(["1", "3"]);
});

test("subjects stay blocked under a new leader, which says so until it loses its majority", async () => {
  const t = await setUp({ metadata: { "holdfast.order": "subject" } });
  for (const name of ["a1", "a2", "b1", "b2", "b3"]) await t.js.publish(`s.${name[0]}`, name);
  const before = t.pull({ batch: 2 });
  await eventually(() => before.map(summarize)).toEqual(["a1", "b1"]);
  await t.ack(before[1]);
  await t.killLeader();

  const after = t.pull({ batch: 100 });
  await eventually(() => after.map(summarize)).toEqual(["b2"]);
  expect(await t.api("CONSUMER.WHY.S.C")).toMatchObject({ status: "subject_blocked" });
  await t.ack(before[0]);
  await eventually(() => after.map(summarize)).toEqual(["b2", "a2"]);

  await t.third.kill();
  await eventually(() => t.api("CONSUMER.WHY.S.C")).toMatchObject({
    status: "no_quorum",
    detail: expect.stringContaining("reaches 1 of its 3 replicas, and it needs 2"),
  });
  expect(await runExecutable(["why", "S", "--server", t.own.url])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining("S > *: no_quorum"),
  });
  await eventually(() => statusSeries(t.own)).toEqual([
    'holdfast_consumer_status{account="$G",stream="S",consumer="C",status="no_quorum"} 1',
  ]);
});

test("a stream whose only replica is down shows in the metrics of the other servers", async () => {
  const cluster = await testCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create({ num_replicas: 1 });
  const { leader } = await first.settled(1);
  const [other] = cluster.except(leader);
  await eventually(() => statusSeries(other)).toBeNull();
  await cluster.node(leader).stop();
  await eventually(() => statusSeries(other)).toEqual([
    'holdfast_consumer_status{account="$G",stream="S",consumer="*",status="no_quorum"} 1',
  ]);
});
