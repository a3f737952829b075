import { expect, test } from "vitest";
import { simulateDeadLetters } from "./dead-letters.js";

const seeds = (count) => Array.from({ length: count }, (_, at) => at + 1);

test.each(seeds(10))("one server stores each dead letter exactly once: seed %i", async (seed) => {
  await expect(simulateDeadLetters(seed, 1)).resolves.toBeUndefined();
});

test.each(seeds(6))("three servers store each dead letter exactly once: seed %i", async (seed) => {
  await expect(simulateDeadLetters(seed, 3)).resolves.toBeUndefined();
});
