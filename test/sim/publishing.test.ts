import { describe, expect, test } from "vitest";
import { simulatePublishing } from "./publishing/simulation.js";
import { WORKLOADS } from "./publishing/workloads.js";

describe.each(Object.keys(WORKLOADS))("%s keep their promises through faults", (feature) => {
  test.each([
    [1, 1],
    [3, 1],
  ])("on %i servers: seed %i", async (size, seed) => {
    await expect(simulatePublishing(feature, seed, size)).resolves.toBeUndefined();
  });
});
