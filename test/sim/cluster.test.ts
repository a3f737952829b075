import { expect, test } from "vitest";
import { CORE, QUICK_SEEDS, simulate } from "./catalogue.js";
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
  await expect(runSeed(seed)).resolves.toBeInstanceOf(Trace);
});
