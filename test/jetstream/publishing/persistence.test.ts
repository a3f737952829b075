import { expect, test } from "vitest";
import { outgoing } from "../../sim/client/visitor.js";
import { World } from "../../sim/platform/index.js";
import { runToEnd } from "../../sim/run-to-end.js";
import { Site } from "../../sim/site.js";
import { Trace } from "../../sim/trace.js";
import { scenario } from "./harness.js";

const ASYNC = { persist_mode: "async" };

scenario("only an async stream answers while the disk is stalled", ASYNC, async (t) => {
  await t.visitor.create("T", {});
  await Promise.all([t.publish("S.a"), t.publish("T.a")]);
  t.host.machine.disk.stall(5000);
  expect((await t.publish("S.a")).seq).toBe(2);
  expect(await t.publish("T.a")).toBeUndefined();
});

scenario("a power cut may take acknowledged messages, but not their sequences", ASYNC, async (t) => {
  await t.publish("S.synced");
  await t.world.sleep(100);
  t.host.machine.disk.stall(500);
  await t.publish("S.a");
  await t.publish("S.b");
  await t.restart("powerCut", 1000);
  expect((await t.publish("S.after")).seq).toBeGreaterThan(3);
  expect(await t.subjects()).not.toContain("S.b");
  expect((await t.visitor.api("STREAM.INFO.S")).state.lost.msgs).toContain(3);
});

scenario("a clean stop loses nothing and leaves no gap", ASYNC, async (t) => {
  await t.publish("S.a");
  await t.restart("stop");
  await t.restart("stop");
  expect((await t.publish("S.b")).seq).toBe(2);
  expect(await t.subjects()).toEqual(["S.a", "S.b"]);
});

/** Moves the stream, and cuts every node's power `afterMs` later. Gives the sequences acknowledged around the cut. */
async function cutDuringMove(world, afterMs) {
  const site = new Site(world, 3, new Trace(world, undefined));
  const machines = site.hosts.map((host) => world.machine(host));
  world.network.delayMs = { min: 0.5, max: 0.5 };
  for (const { disk } of machines) disk.latencyMs = { min: 5, max: 5 };
  await site.start();
  const visitor = site.visitor();
  const publish = async () => (await visitor.insist(outgoing("S.a"))).seq;
  await visitor.create("S", ASYNC);
  let before = await publish();
  const peer = (await visitor.api("STREAM.INFO.S")).cluster.leader;
  (await visitor.connection()).publish(
    outgoing("$JS.API.STREAM.PEER.REMOVE.S", {}, JSON.stringify({ peer })),
    "x",
  );
  for (const untilMs = world.nowMs + afterMs; world.nowMs < untilMs;) before = await publish();

  for (const machine of machines) machine.powerCut();
  await Promise.all(site.hosts.map((host) => site.startHost(host)));
  return { before, after: await publish() };
}

test.each(Array.from({ length: 12 }, (_, at) => 5 * at))(
  "a power cut %i ms into a move does not take the sequences either",
  async (afterMs) => {
    const world = new World(1);
    const checked = cutDuringMove(world, afterMs).then(({ before, after }) =>
      expect(after).toBeGreaterThan(before),
    );
    await runToEnd(world, checked, 1e9);
  },
);
