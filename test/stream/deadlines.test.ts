import { expect, test } from "vitest";
import { MessageDeadlines } from "../../src/streams/features/expiry/state.js";
import { World } from "../sim/platform/index.js";

test.each([1, 2, 3])("deadlines agree with a plain map, through checkpoints: seed %i", (seed) => {
  const { random } = new World(seed);
  const model = new Map<number, number>();
  const records = new Map();
  let deadlines = new MessageDeadlines("d/", model);
  const checkpoint = () => {
    const changes = new Map();
    deadlines.freeze(changes);
    for (const [key, value] of changes) {
      if (value === undefined) records.delete(key);
      else records.set(key, value);
    }
  };

  for (let sequence = 1; sequence < 3000; sequence++) {
    const [timeMs, other] = [random.integer(0, 5000), random.integer(1, sequence)];
    model.set(sequence, timeMs);
    deadlines.add(sequence, timeMs);
    if (model.has(other) && random.chance(0.3)) {
      model.set(other, Infinity);
      deadlines.move(other, Infinity);
    } else if (model.delete(other)) deadlines.delete(other);
    if (random.chance(0.98)) continue;

    checkpoint();
    if (random.chance(0.5)) {
      deadlines = new MessageDeadlines("d/", model);
      const starts = Array.from(records.keys(), (key) => Number(key.slice(2))).sort((a, b) => a - b);
      for (const start of starts) deadlines.loadPage(start, records.get(`d/${start}`));
    }
    const due = [...model].filter(([, ms]) => ms <= timeMs).map(([at]) => at);
    expect(deadlines.due(timeMs, 50)).toEqual(due.slice(0, 50));
    expect([deadlines.size, deadlines.earliestMs]).toEqual([model.size, Math.min(...model.values())]);
  }

  for (const sequence of model.keys()) deadlines.delete(sequence);
  checkpoint();
  expect([records.size, deadlines.earliestMs]).toEqual([0, Infinity]);
});
