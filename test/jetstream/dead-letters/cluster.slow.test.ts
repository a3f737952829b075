import { expect, test } from "vitest";
import { spawnCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf } from "../cluster/harness.js";
import { contentsOf, deadLetter, LONG, range } from "./harness.js";

const JOBS = 300;

test.each(["S", "DEAD"])("each letter is stored once though the leader of %s is killed", async (victim) => {
  const cluster = await spawnCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create({ retention: "workqueue" });
  await first.create({ name: "DEAD", subjects: ["dead.>"] });
  const config = { durable_name: "C", ack_policy: "explicit", ack_wait: LONG, ...deadLetter() };
  await first.jsm.consumers.add("S", config);
  await Promise.all(range(1, JOBS).map((job) => first.publish(job)));
  const { leader } = await first.settled(3, victim);
  const t = await clientOf(cluster.except(leader)[0]);
  const inbox = t.pull({ batch: JOBS });
  const messages = await until(() => inbox.length >= JOBS && inbox.slice(0, JOBS));

  const terminate = ({ reply }) => until(() => t.nc.request(reply, "+TERM", { timeout: 1000 }));
  for (const [at, message] of messages.entries()) {
    await terminate(message);
    if (at === JOBS / 2) void cluster.node(leader).kill();
  }
  await until(async () => (await t.jsm.streams.info("S")).state.messages === 0);
  const letters = await until(() => contentsOf(t.jsm, "DEAD"));
  expect(letters.map((letter) => letter.string())).toEqual(messages.map((message) => message.string()));
});
