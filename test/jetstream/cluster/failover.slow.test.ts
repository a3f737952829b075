import { Kvm } from "@nats-io/kv";
import { describe, expect, test } from "vitest";
import { spawnCluster, testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, deliveryOf, eventually, LONG, MS, range, summarize } from "./harness.js";

/** A stream S, a client on a node that does not lead it, and a way to end its leader's term. */
async function setUp(fate: string, config = {}) {
  const spawned = fate === "is killed" ? await spawnCluster() : undefined;
  const cluster = spawned ?? (await testCluster());
  const first = await clientOf(cluster.nodes[0]);
  const { name } = (await first.create(config)).config;
  const { leader } = await first.settled(3, name);
  const t = await clientOf(cluster.except(leader)[0]);
  const unseat = async () => {
    if (spawned) await spawned.node(leader).kill();
    else if (fate === "stops") await cluster.node(leader).stop();
    else expect(await t.api(`STREAM.LEADER.STEPDOWN.${name}`)).toMatchObject({ success: true });
  };
  return { ...t, unseat };
}

/** Its pulls outlast the test, so only the server's word can make it pull again. */
async function consumePatiently(consumer) {
  const seen: string[] = [];
  const consuming = await consumer.consume({
    expires: 600_000,
    callback: (message) => void seen.push(message.string()),
  });
  return { seen, consuming };
}

describe.each(["steps down", "stops", "is killed"])("when the leader %s", (fate) => {
  test("a waiting pull is told, and the consumer's state and limit hold", async () => {
    const t = await setUp(fate);
    await t.jsm.consumers.add("S", {
      durable_name: "C",
      ack_policy: "explicit",
      ack_wait: LONG,
      max_ack_pending: 2,
    });
    for (const value of range(1, 3)) await t.publish(value);
    const before = t.pull({ batch: 5, expires: LONG });
    await eventually(() => before.length).toBe(2);
    await t.unseat();
    await eventually(() => before[2]?.headers?.description).toBe("Leadership Change");

    const info = await until(() => t.jsm.consumers.info("S", "C"));
    expect(info).toMatchObject({ num_ack_pending: 2, num_pending: 1, num_waiting: 0 });
    expect(await t.publish(3)).toMatchObject({ seq: 3, duplicate: true });
    const after = t.pull({ batch: 5, expires: LONG });
    await t.nc.request(before[0].reply, "+ACK");
    await eventually(() => after.map(summarize)).toEqual(["3"]);
  });

  test("the official client goes on consuming without waiting to miss a heartbeat", async () => {
    const t = await setUp(fate);
    await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "none" });
    const { seen, consuming } = await consumePatiently(await t.js.consumers.get("S", "C"));
    await t.publish(1);
    await eventually(() => seen).toEqual(["1"]);
    await t.unseat();
    await t.publish(2);
    await eventually(() => seen).toEqual(["1", "2"]);
    consuming.stop();
  });

  test("a push consumer carries on with flow control and heartbeats, and an idle one still expires", async () => {
    const t = await setUp(fate);
    const seen: number[] = [];
    const statuses: string[] = [];
    t.nc.subscribe("pushed", {
      callback(_, message) {
        if (message.subject !== "pushed") return void seen.push(Number(message.reply.split(".")[5]));
        statuses.push(summarize(message));
        message.respond();
      },
    });
    const push = { deliver_subject: "pushed", flow_control: true, idle_heartbeat: 100 * MS };
    await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "none", ...push });
    await t.jsm.consumers.add("S", {
      durable_name: "IDLE",
      ack_policy: "none",
      inactive_threshold: 1000 * MS,
    });
    await t.unseat();
    await t.publish(1);
    statuses.length = 0;
    for (let count = 0; count < 20; count++) await t.js.publish("s.a", Buffer.alloc(256 * 1024));
    await eventually(() => seen).toEqual(range(1, 21));
    await eventually(() => new Set(statuses)).toEqual(
      new Set(["100 FlowControl Request", "100 Idle Heartbeat"]),
    );
    await eventually(async () => (await t.api("CONSUMER.NAMES.S")).consumers).toEqual(["C"]);
  });
});

describe.each(["steps down", "stops"])("what lives only on a leader that %s", (fate) => {
  test("an ordered consumer goes on without waiting to miss a heartbeat", async () => {
    const t = await setUp(fate);
    const { seen, consuming } = await consumePatiently(await t.js.consumers.get("S"));
    await t.publish(1);
    await eventually(() => seen).toEqual(["1"]);
    await t.unseat();
    for (const value of [2, 3]) await t.publish(value);
    await eventually(() => seen).toEqual(["1", "2", "3"]);
    consuming.stop();
  });

  test("an ephemeral push consumer goes on from where it was", async () => {
    const t = await setUp(fate);
    await t.publish(1);
    const [all, fresh] = [t.listen(), t.listen()];
    await t.jsm.consumers.add("S", { ack_policy: "none", deliver_subject: all.subject });
    await t.jsm.consumers.add("S", {
      ack_policy: "none",
      deliver_subject: fresh.subject,
      deliver_policy: "new",
    });
    await eventually(() => all.messages.length).toBe(1);
    await t.unseat();
    await t.publish(2);
    await eventually(() => [all, fresh].map(({ messages }) => messages.map(summarize))).toEqual([
      ["1", "2"],
      ["2"],
    ]);
    expect(all.messages.map((message) => deliveryOf(message).consumerSequence)).toEqual([1, 2]);
  });
});

test("a bucket's watcher goes on after its leader is killed, without waiting to miss a heartbeat", async () => {
  const t = await setUp("is killed", { name: "KV_K", subjects: ["$KV.K.>"] });
  const put = (value) => until(() => t.js.publish("$KV.K.key", value, { msgID: value, timeout: 1000 }));
  const seen: string[] = [];
  const watch = await (await new Kvm(t.js).open("K")).watch();
  void (async () => {
    for await (const entry of watch) seen.push(entry.string());
  })();
  await put("before");
  await eventually(() => seen).toEqual(["before"]);
  await t.unseat();
  for (const value of ["after", "last"]) await put(value);
  await eventually(() => seen).toEqual(["before", "after", "last"]);
  watch.stop();
});

test("a bucket's watcher misses nothing through repeated step-downs under load", async () => {
  const t = await setUp("steps down", { name: "KV_K", subjects: ["$KV.K.>"] });
  const seen: number[] = [];
  const watch = await (await new Kvm(t.js).open("K")).watch();
  void (async () => {
    for await (const entry of watch) seen.push(entry.revision);
  })();
  const load = { count: 0, running: true };
  const writing = (async () => {
    while (load.running) {
      const msgID = String(++load.count);
      await until(() => t.js.publish(`$KV.K.${msgID}`, "value", { msgID, timeout: 1000 }));
    }
  })();
  for (let round = 0; round < 4; round++) {
    const before = seen.length;
    await until(() => seen.length > before + 10);
    await t.unseat();
  }
  load.running = false;
  await writing;
  await eventually(() => seen).toEqual(range(1, load.count));
  watch.stop();
});
