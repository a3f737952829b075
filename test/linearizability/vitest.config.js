import { defineConfig } from "vitest/config";

// Apart from the other tests, because it needs Go.
export default defineConfig({ test: { include: ["test/linearizability/*.check.ts"], hookTimeout: 60_000 } });
