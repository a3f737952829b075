import { defineConfig } from "vitest/config";

// Apart from the other tests, because it needs Chromium.
export default defineConfig({
  test: { include: ["test/browser/*.check.ts"], testTimeout: 60_000, hookTimeout: 120_000 },
});
