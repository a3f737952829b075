import { expect, test } from "vitest";
import { simulateMirrors } from "./mirrors.js";

const seeds = (count) => Array.from({ length: count }, (_, at) => at + 1);

test.each(seeds(4))("one server's copies have no gap or repeat: seed %i", async (seed) => {
  await expect(simulateMirrors(seed, 1)).resolves.toBeUndefined();
});

test.each(seeds(2))("three servers' copies have no gap or repeat: seed %i", async (seed) => {
  await expect(simulateMirrors(seed, 3)).resolves.toBeUndefined();
});
