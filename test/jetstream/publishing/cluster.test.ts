import { Kvm } from "@nats-io/kv";
import { expect, test } from "vitest";
import { testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, eventually } from "../cluster/harness.js";

test("official clients use batches and markers through a node that does not lead", async () => {
  const cluster = await testCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create({ allow_atomic: true, allow_batched: true });
  const { leader } = await first.settled();
  const t = await clientOf(cluster.except(leader)[0]);
  await t.publish("first");
  const kv = await new Kvm(t.js).create("K", { markerTTL: 3_600_000, replicas: 3 });
  await until(() => kv.create("key", "value", "1s"));

  // Larger than an entry or a journal file is meant to be.
  const large = new Uint8Array(1_000_000);
  const batch = await t.js.startBatch("s.a", large, { timeout: 20_000 });
  for (let count = 0; count < 8; count++) batch.add("s.a", large);
  expect(await batch.commit("s.a", large, { timeout: 20_000 })).toMatchObject({ seq: 11, count: 10 });

  const inbox = t.listen("fast.>");
  const send = async (reply: string, answers: number) => {
    t.nc.publish("s.b", "", { reply: `fast.${reply}.$FI` });
    await eventually(() => inbox.messages.length).toBe(answers);
  };
  await send("loose.1.ok.1.0", 2);
  await send("strict.1.fail.1.0", 4);
  await t.api("STREAM.LEADER.STEPDOWN.S");
  await eventually(async () => (await t.settled()).leader).not.toBe(leader);
  await t.publish("after");
  await send("strict.1.fail.2.2", 5);
  await send("loose.1.ok.2.2", 7);
  expect(inbox.messages.slice(4).map((message) => message.json())).toMatchObject([
    { error: { err_code: 10208 } },
    { type: "gap", seq: 2 },
    { seq: 15, batch: "loose", count: 2 },
  ]);

  await eventually(async () => (await kv.get("key"))?.operation).toBe("PURGE");
});
