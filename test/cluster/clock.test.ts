// How the nodes of a cluster agree on the time, and what that costs.
import { expect, test } from "vitest";
import { EPOCH_MS } from "../sim/platform/clock.js";
import { Rig } from "./repair-fixture.js";

const DAY_MS = 86_400_000;
const NODES = ["n1", "n2", "n3"].map((name) => ({ serverTags: [name] }));

const run = (story: (rig: Rig) => Promise<void>) =>
  Rig.runOn(NODES, async (rig) => {
    await rig.create({ num_replicas: 1, placement: { tags: ["n3"] } });
    await story(rig);
  });

async function setClocks(rig: Rig, offsetMs: number, ...names: string[]) {
  for (const name of names) rig.host(name).machine.clockOffsetMs = offsetMs;
  await rig.world.sleep(10_000);
}

/** By how many days n3 stamps a message ahead of the true time. */
async function daysAhead(rig: Rig) {
  await rig.publish(1);
  const { message } = await rig.api("STREAM.MSG.GET.S", { seq: rig.published });
  return Math.round(1 + (Date.parse(message.time) - EPOCH_MS - rig.world.nowMs) / DAY_MS) - 1;
}

test("an idle node whose clock is wrong asks nobody for the time", () =>
  run(async (rig) => {
    await setClocks(rig, DAY_MS, "n3");
    expect(await daysAhead(rig)).toBe(0);
    await rig.world.sleep(120_000);
    rig.calls.length = 0;
    await rig.world.sleep(300_000);
    expect(rig.calls).toEqual([]);
    expect(await daysAhead(rig)).toBe(0);
  }));

test("an idle node hears when its peers' clocks are set, and when they are put right", () =>
  run(async (rig) => {
    await setClocks(rig, DAY_MS, "n1", "n2");
    expect(await daysAhead(rig)).toBe(1);
    await setClocks(rig, 0, "n1", "n2");
    expect(await daysAhead(rig)).toBe(0);
  }));
