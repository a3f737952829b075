import { expect, test } from "vitest";
import { testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, eventually, LONG, range, summarize } from "./harness.js";

async function setUp(config: object) {
  const cluster = await testCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create();
  const t = await clientOf(cluster.except((await first.settled()).leader)[0]);
  await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit", ack_wait: LONG, ...config });
  for (const value of range(1, 4)) await t.publish(value);
  const stepDown = async () => {
    expect(await t.api("STREAM.LEADER.STEPDOWN.S")).toMatchObject({ success: true });
    await until(() => t.jsm.consumers.info("S", "C"));
  };
  return { ...t, stepDown };
}

test("a reset outlasts its leader, and a pin does not", async () => {
  const t = await setUp({ priority_policy: "pinned_client", priority_groups: ["g"] });
  const take = async (request = {}) => {
    const messages = t.pull({ group: "g", expires: LONG, ...request });
    return until(() => messages[0]);
  };
  const id = (await take()).headers!.get("Nats-Pin-Id");
  expect(await t.api("CONSUMER.RESET.S.C", { seq: 3 })).toMatchObject({ reset_seq: 3, num_pending: 2 });
  await t.stepDown();
  await eventually(async () => summarize(await take({ id }))).toBe("423 Nats-Wrong-Pin-Id (1, 0)");
  expect(summarize(await take())).toBe("3");
  expect(await t.api("CONSUMER.UNPIN.S.C", { group: "g" })).not.toHaveProperty("error");
  expect(summarize(await take())).toBe("4");
});

test("a client that was given back too much at a change of leader is not refused for asking that much", async () => {
  const t = await setUp({ max_batch: 2 });
  const refill = { batch: 4, expires: LONG, idle_heartbeat: LONG / 2 };
  const before = t.pull(refill);
  await eventually(() => before.map(summarize)).toEqual(["409 Exceeded MaxRequestBatch of 2"]);
  await t.stepDown();
  const after = t.pull(refill);
  await eventually(() => after.filter(({ reply }) => reply).map(summarize)).toEqual(["1", "2"]);
});
