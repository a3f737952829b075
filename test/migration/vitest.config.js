import { defineConfig } from "vitest/config";

// Apart from the other tests, because it needs nats-server.
export default defineConfig({ test: { include: ["test/migration/*.check.ts"], testTimeout: 120_000 } });
