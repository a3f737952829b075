import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Many tests mostly wait for timers and sockets, so even two cores keep two workers busy.
    maxWorkers: Math.max(2, availableParallelism() - 1),
  },
});
