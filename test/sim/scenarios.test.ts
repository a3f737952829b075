// Bugs that seeds have found. A seed takes another path with each change, so each is reached here by a script.
import { describe, expect, test } from "vitest";
import { CATALOG_GROUP } from "../../src/node/definition.js";
import { Rig, storeOf, TUNING } from "../cluster/repair-fixture.js";
import { Bench, range } from "../durability/bench.js";
import { statusOf } from "./client/jetstream.js";
import { outgoing } from "./client/visitor.js";
import { remoteFor } from "./leaf-remote.js";
import { addLeaf } from "./leaves.js";
import { ErrorCode } from "./model/answers.js";
import { World } from "./platform/index.js";
import { filesHolding } from "./remains.js";
import { Site } from "./site.js";
import { Trace } from "./trace.js";

test("a server that is stopping does not deny that a stream exists", async () => {
  const bench = await Bench.withStream();
  const { world, client, server } = bench;
  await bench.publishEach(5);
  bench.disk.latencyMs = { min: 20, max: 20 };
  const answers = [];
  while (!client.closed) {
    answers.push(client.request({ subject: "$JS.API.STREAM.INFO.S", payload: "" }));
    if (answers.length === 10) void server.close();
    await world.advance(2);
  }
  const outcomes = (await Promise.all(answers))
    .filter((answer) => answer !== undefined)
    .map((answer) => statusOf(answer) ?? JSON.parse(answer.payload).error?.err_code ?? "served");
  expect(outcomes[0]).toBe("served");
  expect(answers.length, "requests that met the stop").toBeGreaterThan(50);
  expect(outcomes).not.toContain(ErrorCode.streamNotFound);
});

test("the first publish after room is made is accepted", async () => {
  const bench = await Bench.withStream();
  bench.disk.capacityBytes = bench.disk.usedBytes;
  while ((await bench.publish({ bytes: 5000 })).error === undefined);
  await bench.world.advance(60_000);
  bench.disk.capacityBytes = 2 ** 40;
  await bench.world.advance(2000);
  expect((await bench.publish()).error).toBeUndefined();
});

test("a lost segment does not change the sequences of messages in the journal", async () => {
  const bench = await Bench.withStream({
    max_msgs_per_subject: 1,
    discard: "new",
    discard_new_per_subject: true,
  });
  await bench.publishEach(3, (at) => ({ subject: `S.${at}` }));
  await bench.restart();
  // Only the message in the segment makes the stream refuse the first of these.
  for (const subject of ["S.1", "S.4", "S.5", "S.6"]) await bench.publish({ subject });
  expect([...bench.acknowledged.keys()]).toEqual(range(1, 6));
  await bench.cutPowerWhenQuiet();
  for (const path of bench.files(".segment")) bench.disk.delete(path);
  await bench.start();
  const missing = await bench.audit();
  expect(missing.slice(0, 3)).toEqual([1, 2, 3]);
  expect(missing).not.toContain(5);
});

describe("a node that is removed", () => {
  const onFour = (story) => Rig.runOn([{}, {}, {}, {}], story);
  const catalogPeers = (rig) => storeOf(rig.catalogLeader()).cluster.report(CATALOG_GROUP).replicas;

  test("leaves the catalog's voters", () =>
    onFour(async (rig) => {
      const leaver = rig.hosts.findLast((host) => host !== rig.catalogLeader());
      await rig.until("four members", () => catalogPeers(rig).filter(({ current }) => current).length === 3);
      expect(await rig.api("SERVER.REMOVE", { peer: leaver.machine.name })).toMatchObject({ success: true });
      await rig.world.sleep(5000);
      expect(catalogPeers(rig).map(({ name }) => name)).not.toContain(leaver.machine.name);
    }));

  test("while it is down learns of that on its return", () =>
    onFour(async (rig) => {
      const [stayer, leaver] = rig.hosts;
      leaver.kill();
      await rig.world.sleep(3000);
      expect(await rig.api("SERVER.REMOVE", { peer: leaver.machine.name })).toMatchObject({ success: true });
      await rig.world.sleep(7000);
      await rig.start(leaver);
      await rig.world.sleep(8000);
      expect(storeOf(leaver).unhealthy()).toBe("this server has been removed from the cluster");
      expect(storeOf(stayer).unhealthy()).toBeUndefined();
    }));
});

test("a leader that is left as the only voter commits by itself", () =>
  Rig.run(async (rig) => {
    await rig.create();
    await rig.publish(3);
    await rig.whole();
    const [leader, ...others] = rig.cast();
    const { id } = rig.served(leader);
    // The leader's disk is the slowest, so no follower's answer is left to prompt its last commit.
    leader.machine.disk.latencyMs = { min: 50, max: 50 };
    await rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 1 });
    await rig.until("the others gone", () => leader.server!.directory!.definitionOf(id).leaving.length === 0);
    expect(leader.server!.directory!.definitionOf(id).replicas).toEqual([leader.machine.name]);
    for (const host of others) host.kill();
    await rig.publish(1);
  }));

describe("an erasure waits for a node", () => {
  test("that has yet to make its replica", () =>
    Rig.run(
      async (rig) => {
        const slow = rig.hosts.findLast((host) => host !== rig.catalogLeader());
        slow.machine.disk.stall(1000);
        await rig.create();
        await rig.publish(1);
        expect(rig.leader()).not.toBe(slow);
        const answer = await rig.request("$JS.API.STREAM.MSG.DELETE.S", '{"seq":1}', rig.leader());
        expect(answer).toMatchObject({ success: true });
        for (let waitedMs = 0; waitedMs < 2000; waitedMs += 10) {
          expect(filesHolding(slow.machine.disk, "message 1 "), `after ${waitedMs} ms`).toEqual([]);
          await rig.world.sleep(10);
        }
      },
      {},
      // The late replica is sent the log, with the message in it, and not a checkpoint.
      { ...TUNING, logTailBytes: 2 ** 20 },
    ));

  test("whose replica is removed before it has erased", () =>
    Rig.run(async (rig) => {
      await rig.create();
      await rig.publish(40);
      await rig.whole();
      const [leader, other] = rig.cast();
      // A backup that nobody reads holds the erasure up.
      (await rig.client(leader)).subscribe("chunks", () => {});
      const backup = { deliver_subject: "chunks", chunk_size: 1024, window_size: 1024 };
      await rig.request("$JS.API.STREAM.SNAPSHOT.S", JSON.stringify(backup), leader);
      const erasing = rig
        .request("$JS.API.STREAM.MSG.DELETE.S", '{"seq":3}', leader)
        .then((answer) => ({ ...answer, holders: filesHolding(leader.machine.disk, "message 3 ") }));
      await rig.world.sleep(100);
      await rig.request("$JS.API.STREAM.DELETE.S", "", other);
      expect(await erasing).toMatchObject({ success: true, holders: [] });
    }));
});

test("an ack for a hub's job spares the leaf's job of the same names, while that is still being stored", async () => {
  const world = new World(1);
  const hub = new Site(world, 1, new Trace(world, undefined));
  const leaf = addLeaf(hub, "edge", 1);
  await world.run(Promise.all([hub.start(), leaf.start()]));
  for (const [name, site] of Object.entries({ hub, leaf })) {
    const config = { durable_name: "C", ack_policy: "explicit" };
    await world.run(site.visitor().create("JOBS", { subjects: [`jobs.${name}`], retention: "workqueue" }));
    await world.run(site.visitor().api("CONSUMER.CREATE.JOBS.C", { stream_name: "JOBS", config }));
  }
  const worker = await world.run(leaf.connect());
  await world.run(hub.visitor().insist(outgoing("jobs.hub")));
  await world.advance(5000);
  const inbox = worker.newInbox();
  const hubsJob = new Promise<string>((resolve) => worker.subscribe(inbox, ({ reply }) => resolve(reply)));
  worker.publish(outgoing("$JS.hub.API.CONSUMER.MSG.NEXT.JOBS.C"), inbox);
  const ackSubject = await world.run(hubsJob);

  worker.publish(outgoing("$JS.API.CONSUMER.MSG.NEXT.JOBS.C"), inbox);
  await world.advance(1000);
  leaf.nodes[0].host.machine.disk.stall(500);
  worker.publish(outgoing("jobs.leaf"));
  await world.advance(100);
  worker.publish(outgoing(ackSubject, {}, "+ACK"));
  await world.advance(2000);
  const infos = await world.run(
    Promise.all([hub, leaf].map((site) => site.visitor().api("STREAM.INFO.JOBS"))),
  );
  expect(infos.map(({ state }) => state.messages)).toEqual([0, 1]);
});

test("a hub gives up a dead link that takes a queue group's share as soon as a leaf would", async () => {
  const world = new World(1);
  const hub = new Site(world, 1, new Trace(world, undefined));
  const leaf = addLeaf(hub, "edge", 1);
  await world.run(Promise.all([hub.start(), leaf.start()]));
  (await world.run(leaf.connect())).subscribe("jobs", () => {}, "workers");
  const links = () => hub.nodes[0].server.parts.leaves.links();
  await world.advance(60_000);
  expect(links()).toHaveLength(1);
  leaf.nodes[0].host.powerCut();
  await world.advance(31_000);
  expect(links()).toHaveLength(0);
});

test("a message that a hub's node gets late is not sent to a leaf that has moved there meanwhile", async () => {
  const world = new World(1);
  const hub = new Site(world, 3, new Trace(world, undefined));
  const [mover, resident] = [addLeaf(hub, "mover", 1), addLeaf(hub, "resident", 1)];
  mover.configure({ leafRemotes: [{ ...remoteFor(["n1", "n3"]), keepsUrlOrder: true }] });
  resident.configure({ leafRemotes: [remoteFor(["n3"])] });
  await world.run(hub.start());
  await world.run(Promise.all([mover.start(), resident.start()]));
  const received = [];
  for (const [name, leaf] of Object.entries({ mover, resident }))
    (await world.run(leaf.connect())).subscribe("news", () => received.push(name));
  const publisher = await world.run(hub.connect("n1"));
  await world.advance(5000);

  world.network.partition(["n1"], ["n3"]);
  publisher.publish(outgoing("news"));
  await world.advance(2000);
  world.network.impair({ from: mover.hosts, to: ["n1"], isUnreachable: true });
  world.network.reset(mover.hosts[0], "n1");
  await world.advance(1000);
  expect(hub.nodes[2].server.parts.leaves.links()).toHaveLength(2);
  hub.healNetwork();
  await world.advance(5000);
  expect(received).toEqual(["mover", "resident"]);
});
