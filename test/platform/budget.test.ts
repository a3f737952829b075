import { expect, test } from "vitest";
import { Budget, Shortage, logFullness } from "../../src/platform/budget.js";

function budgetOf(sizeBytes: number) {
  const deferred: (() => void)[] = [];
  const budget = new Budget(sizeBytes, { defer: (callback) => void deferred.push(callback) });
  return { budget, endTurn: () => deferred.splice(0).forEach((callback) => callback()) };
}

test("owners of one use are counted together, and each gives back only its own", () => {
  const { budget } = budgetOf(1000);
  const [first, second] = [budget.allocation("logs"), budget.allocation("logs")];
  first.draw(100);
  second.draw(50);
  second.release(20);
  expect(budget.bytesOf("logs")).toBe(130);
  first.set(0);
  expect([budget.bytesOf("logs"), budget.usedBytes, budget.stateBytes]).toEqual([30, 30, 0]);
});

test("the shortage rises by steps, and falls only well below where it rose", () => {
  const { budget } = budgetOf(1000);
  const held = budget.allocation("publishes");
  const at = (bytes: number) => (held.set(bytes), budget.shortage);
  expect([499, 500, 650, 800, 1000, 901, 899, 710, 0, 5000].map(at)).toEqual([0, 1, 2, 3, 4, 4, 3, 3, 0, 4]);
});

test("state is admitted up to its share, and by itself never holds publishers", () => {
  const { budget } = budgetOf(1000);
  const index = budget.allocation("index");
  index.set(590);
  expect([budget.admits(10), budget.admits(11)]).toEqual([true, false]);
  index.set(5000);
  expect(budget.shortage).toBe(Shortage.None);
  budget.allocation("publishes").set(200);
  expect(budget.shortage).toBe(Shortage.HoldPublishers);
});

test("a watcher hears of changes once, after the step that made them", () => {
  const { budget, endTurn } = budgetOf(1000);
  const heard: Shortage[] = [];
  const stop = budget.watch(() => heard.push(budget.shortage));
  const cache = budget.allocation("cache");
  cache.set(500);
  cache.set(700);
  expect(heard).toEqual([]);
  endTurn();
  stop();
  cache.set(0);
  endTurn();
  expect(heard).toEqual([Shortage.TrimLogs]);
});

test("objects are admitted only as far as V8's heap has room for them", () => {
  const budget = new Budget(100_000, { defer: () => {} }, 20_000);
  budget.allocation("sessions").set(9000);
  const streams = budget.allocation("streams");
  expect([streams.admits(1000), streams.admits(1001), budget.allocation("index").admits(5000)]).toEqual([
    true,
    false,
    true,
  ]);
});

test("a process that is out of memory refuses work whatever the counts say", () => {
  const { budget } = budgetOf(1000);
  budget.setExhausted(true);
  expect([budget.admits(), budget.shortage]).toEqual([false, Shortage.RefusePublishers]);
  budget.setExhausted(false);
  expect([budget.admits(), budget.shortage]).toEqual([true, Shortage.None]);
});

test("the log hears once that state is nearly full, and once that it has room again", () => {
  const [due, lines] = [[], []];
  const budget = new Budget(100 * 2 ** 20, { defer: (call) => due.push(call) });
  logFullness(budget, { warn: (line) => lines.push(line), info: (line) => lines.push(line) });
  const retained = budget.allocation("retained");
  const linesAt = (share) => {
    retained.set(share * budget.stateBytesMax);
    for (const call of due.splice(0)) call();
    return lines.splice(0);
  };
  expect([0.85, 0.95, 0.85, 1, 0.7].map(linesAt)).toEqual([
    [],
    [expect.stringMatching(/nearly all.*'retained'/)],
    [],
    [],
    [expect.stringMatching(/has room/)],
  ]);
});
