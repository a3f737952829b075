import { expect, test } from "vitest";
import { CORE, QUICK_SEEDS, simulate } from "./catalogue.js";
import { checkHeals } from "./cluster/checks.js";
import { Cluster } from "./cluster/cluster.js";
import { REGRESSIONS } from "./cluster/regressions.js";
import { World } from "./platform/index.js";
import { Trace } from "./trace.js";

const runSeed = (seed, onLine?) => simulate({ name: CORE, seed, cluster: true }, onLine);

async function traceOf(seed) {
  const lines = [];
  await runSeed(seed, (line) => lines.push(line));
  return lines.join("\n");
}

test("the same seed gives a cluster the same trace, and another seed another", async () => {
  const [first, other, second] = [await traceOf(1), await traceOf(2), await traceOf(1)];
  expect(second).toBe(first);
  expect(other).not.toBe(first);
});

test.each(QUICK_SEEDS)("a cluster keeps its promises on seed %i", async (seed) => {
  await expect(runSeed(seed)).resolves.toBeUndefined();
});

test.each(REGRESSIONS)("seed $seed: $promise", async ({ seed, name = CORE }) => {
  await expect(simulate({ name, seed, cluster: true })).resolves.toBeUndefined();
});

test("a node that is down when it is removed learns of that on its return", async () => {
  const world = new World(1);
  const cluster = new Cluster(world, new Trace(world, undefined), 4);
  const [stayer, leaver] = cluster.nodes;
  await world.run(checkHeals(cluster, []));
  leaver.crash("kill", 10_000);
  await world.advance(3000);
  const removal = { subject: "$JS.API.SERVER.REMOVE", payload: JSON.stringify({ peer: leaver.name }) };
  expect(await world.run(cluster.callerOn(stayer).ask(removal))).toMatchObject({ success: true });
  await world.advance(15_000);
  expect(leaver.trouble).toBe("this server has been removed from the cluster");
  expect(stayer.trouble).toBeUndefined();
});
