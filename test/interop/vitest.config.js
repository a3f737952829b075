import { defineConfig } from "vitest/config";

// Apart from the other tests, because they need Go, Python and the nats command. The first run fetches the
// clients and compiles one, which is what the long limits are for.
export default defineConfig({
  test: { include: ["test/interop/*.check.ts"], testTimeout: 300_000, hookTimeout: 600_000 },
});
