import { expect, test } from "vitest";
import { jsonChunks, LazyRows } from "../../src/monitor/json-stream.js";
import type { Clock } from "../../src/platform/clock.js";

test("a long answer is made over many turns, and is the same JSON", async () => {
  let [nowMs, rowsInTurn, rowsInTurnMax] = [0, 0, 0];
  const clock = {
    monotonicMs: () => nowMs,
    defer(callback) {
      rowsInTurn = 0;
      callback();
    },
  } as Clock;
  const slowRow = (number: number) => {
    nowMs += 1;
    rowsInTurnMax = Math.max(rowsInTurnMax, ++rowsInTurn);
    return number % 2 === 0 ? { number, text: '"\n' } : { number };
  };
  const numbers = Array.from({ length: 10_000 }, (_, number) => number);
  const nested = new LazyRows(["only"], (name) => ({
    name,
    gone: undefined,
    rows: new LazyRows(numbers, slowRow),
  }));
  let json = "";
  for await (const chunk of jsonChunks({ data: { nested, none: new LazyRows([1], () => undefined) } }, clock))
    json += chunk;

  expect(rowsInTurnMax).toBeLessThanOrEqual(5);
  expect(JSON.parse(json)).toEqual({
    data: { nested: [{ name: "only", rows: numbers.map(slowRow) }], none: [] },
  });
});
