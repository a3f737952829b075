import { expect, test } from "vitest";
import { simulateStreaming } from "./streaming.js";

const seeds = (count) => Array.from({ length: count }, (_, at) => at + 1);

test.each(seeds(6))(
  "one server keeps streaming publishes, and sends a backlog first: seed %i",
  async (seed) => {
    await expect(simulateStreaming(seed, 1)).resolves.toBeUndefined();
  },
);

test.each(seeds(4))(
  "three servers keep streaming publishes, and send a backlog first: seed %i",
  async (seed) => {
    await expect(simulateStreaming(seed, 3)).resolves.toBeUndefined();
  },
);
