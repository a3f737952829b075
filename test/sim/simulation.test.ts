import { expect, test } from "vitest";
import { CORE, QUICK_SEEDS, simulate } from "./catalogue.js";
import { Trace } from "./trace.js";

const runSeed = (seed, onLine?) => simulate({ name: CORE, seed }, onLine);

async function traceOf(seed) {
  const lines = [];
  await runSeed(seed, (line) => lines.push(line));
  return lines.join("\n");
}

test("the same seed gives the same trace, and another seed another", async () => {
  for (const seed of [1, 2, 3]) {
    const [first, other, second] = [await traceOf(seed), await traceOf(seed + 100), await traceOf(seed)];
    expect(second).toBe(first);
    expect(other).not.toBe(first);
  }
});

test.each(QUICK_SEEDS)("the server keeps its promises on seed %i", async (seed) => {
  await expect(runSeed(seed)).resolves.toBeInstanceOf(Trace);
});
