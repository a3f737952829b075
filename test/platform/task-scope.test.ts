import { expect, test } from "vitest";
import type { Clock } from "../../src/platform/clock.js";
import { TaskScope } from "../../src/platform/task-scope.js";
import { Watchers } from "../../src/support/watchers.js";

function rig() {
  const timers = new Set<() => void>();
  const clock: Clock = {
    nowMs: () => 0,
    monotonicMs: () => 0,
    defer: queueMicrotask,
    after(_, callback) {
      timers.add(callback);
      return { cancel: () => void timers.delete(callback) };
    },
  };
  return { timers, scope: new TaskScope(clock, () => {}) };
}

test("a stop ends every wait, those begun after it too, and leaves no timer", async () => {
  const { scope, timers } = rig();
  const waits = () => [
    scope.sleep(1000),
    scope.within(1000, new Promise(() => {})),
    scope.until(new Watchers(), () => false),
  ];
  const before = waits();
  scope.stop();
  for (const each of [before, waits()]) expect(await Promise.all(each)).toEqual([false, undefined, false]);
  expect(timers.size).toBe(0);
});

test("a wait that has timed out no longer checks its condition", async () => {
  const { scope, timers } = rig();
  const events = new Watchers();
  let checks = 0;
  const waiting = scope.until(events, () => ++checks < 0, 1000);
  events.notify();
  for (const fire of timers) fire();
  expect(await waiting).toBe(false);
  events.notify();
  expect(checks).toBe(2);
});
