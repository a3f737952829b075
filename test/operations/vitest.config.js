import { defineConfig } from "vitest/config";

// Apart from the other tests, because they need outside programs on the PATH.
export default defineConfig({ test: { include: ["test/operations/*.check.ts"], testTimeout: 120_000 } });
