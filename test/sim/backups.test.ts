import { expect, test } from "vitest";
import { simulateBackups } from "./backups.js";

const seeds = (count) => Array.from({ length: count }, (_, at) => at + 1);

test.each(seeds(8))("one server erases for good, and restores all or nothing: seed %i", async (seed) => {
  await expect(simulateBackups(seed, 1)).resolves.toBeUndefined();
});

test.each(seeds(4))("three servers erase for good, and restore all or nothing: seed %i", async (seed) => {
  await expect(simulateBackups(seed, 3)).resolves.toBeUndefined();
});
