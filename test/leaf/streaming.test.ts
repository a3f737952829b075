import { expect, test } from "vitest";
import { CLUSTER_ID, open, publish, subscribe } from "../stan/harness.js";
import { testClient, until } from "../support/server.js";
import { allReach, collect, hubAndLeaf, reach } from "./harness.js";

const streaming = (more = "") => `streaming { cluster_id: ${CLUSTER_ID}\n${more} }`;

test("a client uses the Streaming server across a link, and its heartbeats are answered", async () => {
  const { hub, leaf } = await hubAndLeaf({ hub: streaming('hb_interval: "50ms"') });
  const [centre, edge] = [await testClient(hub), await testClient(leaf)];
  const answers = await collect(centre, "_STAN.own.heartbeat.>");
  await reach(edge, centre);
  const client = await open(leaf, "one");
  const subscription = await subscribe(client, "log");
  await publish(client, "log");
  expect(await subscription.received(1)).toEqual([1]);
  await until(() => answers.length > 0);
});

test("with one cluster id at both ends, each serves its own clients alone", async () => {
  const { hub, leaf } = await hubAndLeaf({ hub: streaming(), leaf: streaming() });
  const clients = [await testClient(hub), await testClient(leaf)];
  const requests = await collect(clients[0]!, "_STAN.>");
  await allReach(clients);
  await publish(await open(leaf, "one"), "log");
  await allReach(clients);
  expect(requests.map(({ subject }) => subject).filter((subject) => subject.includes(CLUSTER_ID))).toEqual(
    [],
  );
});
