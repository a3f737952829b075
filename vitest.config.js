import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

const SLOW = "test/**/*.slow.test.ts";

export default defineConfig({
  test: {
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["test/**/*.test.ts"], exclude: [SLOW, "**/node_modules"] },
      },
      { extends: true, test: { name: "slow", include: [SLOW] } },
    ],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Many tests mostly wait for timers and sockets, so even two cores keep four workers busy.
    maxWorkers: Math.max(4, availableParallelism()),
    // Loading the server anew for each file takes longer than most files' tests. So no test may mock a module.
    isolate: false,
    restoreMocks: true,
    execArgv: ["--max-semi-space-size=64"],
    // Tests trust only the certificates that they make, and reading a system's bundle slows every spawned server.
    env: { NODE_EXTRA_CA_CERTS: "" },
  },
});
