import { defineConfig } from "vitest/config";

// Apart from the other tests, because installing needs git and the npm registry.
export default defineConfig({
  test: { include: ["test/package/*.check.ts"], testTimeout: 120_000, hookTimeout: 600_000 },
});
