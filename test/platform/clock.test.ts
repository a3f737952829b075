import { performance } from "node:perf_hooks";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { NodeClock } from "../../src/platform/node/platform.js";

const HOUR_MS = 3_600_000;
let elapsedMs = 0;

function pass(ms: number) {
  elapsedMs += ms;
  vi.advanceTimersByTime(ms);
}

beforeEach(() => {
  elapsedMs = 0;
  vi.useFakeTimers({ now: 1_000_000_000_000, toFake: ["Date", "setTimeout", "clearTimeout"] });
  vi.spyOn(performance, "now").mockImplementation(() => elapsedMs);
});

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

test("wall time has a fraction of a millisecond", () => {
  const clock = new NodeClock();
  const before = clock.nowMs();
  elapsedMs += 0.25;
  expect(clock.nowMs() - before).toBe(0.25);
});

test.each([HOUR_MS, -HOUR_MS])("wall time follows a jump of %i ms, and monotonic time does not", (jumpMs) => {
  const clock = new NodeClock();
  const before = clock.nowMs();
  vi.setSystemTime(Date.now() + jumpMs);
  expect(clock.nowMs() - before).toBe(jumpMs);
  expect(clock.monotonicMs()).toBe(0);
});

test("a timer beyond what Node.js can wait fires once, when it is due", () => {
  const callback = vi.fn();
  new NodeClock().after(2000 * HOUR_MS, callback);
  for (let hour = 1; hour < 2000; hour++) pass(HOUR_MS);
  expect(callback).not.toHaveBeenCalled();
  pass(HOUR_MS);
  pass(HOUR_MS);
  expect(callback).toHaveBeenCalledOnce();
});

test("a long timer can be cancelled after it has woken once", () => {
  const timer = new NodeClock().after(2 ** 32, () => {});
  pass(2 ** 31);
  expect(vi.getTimerCount()).toBe(1);
  timer.cancel();
  expect(vi.getTimerCount()).toBe(0);
});
