import { expect, test } from "vitest";
import { CORE, simulate } from "./catalogue.js";
import { REGRESSIONS } from "./regressions.js";

const SEEDS = Array.from({ length: 10 }, (_, at) => at + 1);

const runSeed = (seed, onLine?) => simulate({ name: CORE, seed }, onLine);

async function traceOf(seed) {
  const lines = [];
  await runSeed(seed, (line) => lines.push(line));
  return lines.join("\n");
}

test("the same seed gives the same trace, and another seed another", async () => {
  const [first, other, second] = [await traceOf(1), await traceOf(101), await traceOf(1)];
  expect(second).toBe(first);
  expect(other).not.toBe(first);
});

test.each(SEEDS)("the server keeps its promises on seed %i", async (seed) => {
  await expect(runSeed(seed)).resolves.toBeUndefined();
});

test.each(REGRESSIONS)("seed $seed: $promise", async ({ seed }) => {
  await expect(runSeed(seed)).resolves.toBeUndefined();
});
