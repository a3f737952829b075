import { expect, test } from "vitest";
import { testCluster } from "../../support/cluster.js";
import { until } from "../../support/server.js";
import { clientOf, eventually, range } from "./harness.js";

const SUCCESS = { success: true };
const tagged = (index: number) => ({ serverTags: [`zone:${index + 1}`] });

test("repeated step-downs reach every replica, and each new leader is announced", async () => {
  const t = await clientOf((await testCluster()).nodes[0]);
  await t.create();
  await t.jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  for (const subject of ["STREAM.LEADER.STEPDOWN.S", "CONSUMER.LEADER.STEPDOWN.S.C"]) {
    await t.settled();
    const { messages } = t.listen(`$JS.EVENT.ADVISORY.${subject.replace(".STEPDOWN", "_ELECTED")}`);
    const leaders: string[] = [];
    while (leaders.length < 3) {
      expect(await t.api(subject)).toMatchObject(SUCCESS);
      leaders.push((await t.settled()).leader);
      expect((await t.jsm.consumers.info("S", "C")).cluster).toMatchObject({
        name: "test",
        leader: leaders.at(-1),
      });
    }
    expect(leaders.toSorted()).toEqual(["n1", "n2", "n3"]);
    await eventually(() => messages.map((message) => message.json().leader)).toEqual(leaders);
  }
});

test("a step-down goes to the node that is preferred or has the tags", async () => {
  const cluster = await testCluster(3, tagged);
  const t = await clientOf(cluster.nodes[0]);
  await t.create();
  for (const wish of [(name) => ({ preferred: name }), (name) => ({ tags: [`zone:${name[1]}`] })]) {
    const [{ name }] = cluster.except((await t.settled()).leader);
    expect(await t.api("STREAM.LEADER.STEPDOWN.S", { placement: wish(name) })).toMatchObject(SUCCESS);
    expect((await t.settled()).leader).toBe(name);
    const { error } = await t.api("STREAM.LEADER.STEPDOWN.S", { placement: { preferred: name } });
    expect(error.description).toContain(`"${name}" is already leader`);

    const [next] = cluster.except((await cluster.catalogLeader()).name);
    expect(await t.api("META.LEADER.STEPDOWN", { placement: wish(next.name) })).toMatchObject(SUCCESS);
    expect((await cluster.catalogLeader()).name).toBe(next.name);
  }
});

test("a stream is placed by tags, and moves when they change", async () => {
  const t = await clientOf((await testCluster(3, tagged)).nodes[0]);
  await expect(t.create({ placement: { tags: ["zone:2"] } })).rejects.toThrow(/no suitable peers/);
  expect((await t.create({ num_replicas: 1, placement: { tags: ["zone:2"] } })).cluster?.leader).toBe("n2");
  await t.publish("kept");
  await t.jsm.streams.update("S", { placement: { cluster: "", tags: ["zone:3"] } });
  await eventually(() => t.settled(1)).toMatchObject({ nodes: ["n3"] });
  expect((await t.jsm.streams.getMessage("S", { seq: 1 }))?.string()).toBe("kept");
});

test("a stream goes from one replica to three and back under load, and loses nothing", async () => {
  const t = await clientOf((await testCluster()).nodes[0]);
  await t.create({ num_replicas: 1 });
  const load = { count: 0, running: true };
  const publishing = (async () => {
    while (load.running) expect((await t.publish(load.count + 1)).seq).toBe(++load.count);
  })();
  for (const num_replicas of [3, 1]) {
    const before = load.count;
    await until(() => load.count > before + 50);
    await t.jsm.streams.update("S", { num_replicas });
    await t.settled(num_replicas);
  }
  load.running = false;
  await publishing;
  expect((await t.jsm.streams.info("S")).state).toMatchObject({ messages: load.count, last_seq: load.count });
});

test.each([
  ["peer", "STREAM.PEER.REMOVE.S"],
  ["server", "SERVER.REMOVE"],
])("a removed %s's replica moves to another node", async (_, subject) => {
  const cluster = await testCluster();
  const first = await clientOf(cluster.nodes[0]);
  await first.create({ num_replicas: 2 });
  for (const value of range(1, 20)) await first.publish(value);
  const { leader } = await first.settled(2);
  const others = cluster.except(leader);
  const t = await clientOf(others[0]);

  expect(await t.api(subject, { peer: leader })).toMatchObject(SUCCESS);
  await eventually(() => t.settled(2)).toMatchObject({ nodes: others.map(({ name }) => name) });
  await cluster.node(leader).stop();
  expect((await t.publish(21)).seq).toBe(21);
});
