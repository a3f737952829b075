import { defineConfig } from "vitest/config";

// Apart from the other tests, because they need nats-server and the published schemas.
export default defineConfig({
  test: { include: ["test/differential/*.check.ts"], testTimeout: 180_000, maxWorkers: 2 },
});
