import { expect, test, vi } from "vitest";
import { STALL_MS, StallWatch } from "../../../src/streams/delivery/timers.js";
import { World } from "../../sim/platform/index.js";

function watches(count: number) {
  const world = new World(1);
  const { clock } = world.machine("server").boot();
  const [after, defer] = [vi.spyOn(clock, "after"), vi.spyOn(clock, "defer")];
  /** The turn in which each stall was told. */
  const told: number[] = [];
  const onStalled = () => told.push(defer.mock.calls.length);
  const all = Array.from({ length: count }, () => new StallWatch(clock, onStalled));
  for (const watch of all) watch.heldUp();
  return { world, after, told, all };
}

test("consumers that stall together share a timer, and are told a few in each turn", async () => {
  const { world, after, told, all } = watches(1000);
  expect(after).toHaveBeenCalledOnce();
  for (const watch of all.slice(0, 100)) watch.rest();
  await world.advance(STALL_MS + 2000);
  expect(all.map(({ stalled }) => stalled)).toEqual(all.map((_, at) => at >= 100));
  expect(told).toHaveLength(900);
  expect(new Set(told).size).toBeGreaterThan(20);
});

test("the timer goes with the last consumer to rest, and the next to be held up sets another", async () => {
  const { world, after, told, all } = watches(2);
  const cancel = vi.spyOn(after.mock.results[0].value, "cancel");
  for (const watch of all) watch.rest();
  expect(cancel).toHaveBeenCalledOnce();
  all[0].heldUp();
  await world.advance(STALL_MS + 2000);
  expect(told).toHaveLength(1);
});
