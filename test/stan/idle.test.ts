import { expect, test } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { Server } from "../../src/server/server.js";
// Loaded beforehand, since simulated time does not wait for a module.
import "../../src/protocols/stan/front-end.js";
import { World } from "../sim/platform/index.js";

async function timersWhenIdle(streamingClusterId: string | undefined) {
  const world = new World(1);
  const machine = world.machine("server");
  const options = { ...DEFAULT_OPTIONS, storeDir: "/data", streamingClusterId };
  await world.run(Server.start({ platform: machine.boot(), logger: silentLogger, options }));
  await world.advance(60_000);
  return machine.liveTimers;
}

test("streaming adds no timer to a server without clients", async () => {
  expect(await timersWhenIdle("test-cluster")).toBe(await timersWhenIdle(undefined));
});
