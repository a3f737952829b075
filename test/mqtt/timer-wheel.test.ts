import { expect, test } from "vitest";
import { TimerWheel, TICK_MS } from "../../src/protocols/mqtt/timer-wheel.js";

function manual() {
  const timers = new Set<{ dueMs: number; callback: () => void }>();
  let nowMs = 0;
  const deadlines = new TimerWheel({
    nowMs: () => nowMs,
    monotonicMs: () => nowMs,
    defer: (callback) => callback(),
    after(delayMs, callback) {
      const timer = { dueMs: nowMs + delayMs, callback };
      timers.add(timer);
      return { cancel: () => void timers.delete(timer) };
    },
  });
  const runUntil = (endMs: number) => {
    for (; nowMs < endMs; nowMs++) {
      for (const timer of timers) if (timer.dueMs <= nowMs && timers.delete(timer)) timer.callback();
    }
  };
  return { deadlines, timers, runUntil };
}

function watched() {
  const wokenMs: number[] = [];
  return { filedTick: 0, wokenMs, onDue: (nowMs: number) => void wokenMs.push(nowMs) };
}

test("thousands of deadlines share one timer, and each comes once and within a tick", () => {
  const { deadlines, timers, runUntil } = manual();
  const all = Array.from({ length: 15_000 }, watched);
  for (const [index, each] of all.entries()) deadlines.wakeBy(each, index + 1);
  expect(timers.size).toBe(1);
  runUntil(16_000);
  const isOnTime = ({ wokenMs }, index) =>
    wokenMs.length === 1 && wokenMs[0] > index && wokenMs[0] <= index + TICK_MS;
  expect(all.every(isOnTime)).toBe(true);
  expect(timers.size).toBe(0);
});

test("the soonest request counts", () => {
  const { deadlines, runUntil } = manual();
  const one = watched();
  for (const dueMs of [5000, 1000, 3000]) deadlines.wakeBy(one, dueMs);
  runUntil(6000);
  expect(one.wokenMs).toEqual([1000]);
});

test("no timer runs once the last deadline is forgotten", () => {
  const { deadlines, timers } = manual();
  const one = watched();
  deadlines.wakeBy(one, 1000);
  deadlines.forget(one);
  expect(timers.size).toBe(0);
});
