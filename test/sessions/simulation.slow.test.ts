import { expect, test } from "vitest";
import { simulate } from "./simulation.js";

// For a longer search: SESSION_SEEDS=100-600 npx vitest run test/sessions/simulation
const [first, last = first] = (process.env.SESSION_SEEDS ?? "1-8").split("-").map(Number);
const seeds = Array.from({ length: last - first + 1 }, (_, at) => first + at);

test.each(seeds)("sessions keep their guarantees through the faults of seed %i", async (seed) => {
  expect(await simulate(seed, process.env.SESSION_TRACE && console.log)).toBeGreaterThan(0);
});

test("the same seed gives the same trace", async () => {
  const traceOf = async () => {
    const lines = [];
    await simulate(7, (line) => lines.push(line));
    return lines.join("\n");
  };
  expect(await traceOf()).toBe(await traceOf());
});
