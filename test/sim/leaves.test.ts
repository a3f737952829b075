import { expect, test } from "vitest";
import { simulate } from "./catalogue.js";
import { Trace } from "./trace.js";

// The slow tests count their seeds from 1.
test.each([
  { seed: 103, cluster: false },
  { seed: 107, cluster: false },
  { seed: 102, cluster: true },
])("a hub and its leaves keep their promises on seed $seed, cluster $cluster", async (run) => {
  await expect(simulate({ name: "leaves", ...run })).resolves.toBeInstanceOf(Trace);
});
