import { expect, test } from "vitest";
import { simulate } from "./catalogue.js";
import { Trace } from "./trace.js";

async function traceOf(seed) {
  const lines = [];
  await simulate({ name: "leaves", seed }, (line) => lines.push(line));
  return lines.join("\n");
}

test("the same seed gives a hub and its leaves the same trace", async () => {
  expect(await traceOf(101)).toBe(await traceOf(101));
});

// The slow tests count their seeds from 1.
test.each([
  { seed: 102, cluster: false },
  { seed: 103, cluster: true },
])("a hub and its leaves keep their promises on seed $seed, cluster $cluster", async (run) => {
  await expect(simulate({ name: "leaves", ...run })).resolves.toBeInstanceOf(Trace);
});
