import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { RawClient } from "./raw-client.js";

const HOLDFAST = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const START_MS_MAX = 15_000;

export const holdfast = { label: "Holdfast", command: [process.execPath, HOLDFAST], jetstream: {} };

/** nats-server as it comes, which acknowledges before it syncs, and set to sync first. None if it cannot be run. */
export function peers(executable) {
  if (spawnSync(executable, ["-v"]).status !== 0) return [];
  return [
    { label: "nats-server", command: [executable], jetstream: {} },
    { label: "sync always", command: [executable], jetstream: { sync_interval: "always" } },
  ];
}

/** Runs `body` with the port of a new server whose store is under `parent`, and leaves nothing behind. */
export async function withServer({ label, command, jetstream }, parent, body) {
  const folder = await mkdtemp(join(parent, "holdfast-bench-"));
  const port = await freePort();
  const configPath = join(folder, "server.conf");
  const config = { host: "127.0.0.1", port, jetstream: { store_dir: join(folder, "store"), ...jetstream } };
  await writeFile(configPath, JSON.stringify(config, null, 2));

  const child = spawn(command[0], [...command.slice(1), "-c", configPath]);
  const exited = once(child, "close");
  let log = "";
  for (const output of [child.stdout, child.stderr])
    output.on("data", (text) => (log = (log + text).slice(-2000)));
  try {
    await untilServing(child, port);
    return await body(port);
  } catch (error) {
    throw new Error(`${label}: ${error.message}\n${log}`, { cause: error });
  } finally {
    child.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true });
  }
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function untilServing(child, port) {
  const deadlineMs = performance.now() + START_MS_MAX;
  while (child.exitCode === null && performance.now() < deadlineMs) {
    const client = await RawClient.connect(port).catch(() => sleep(25));
    if (client) return client.close();
  }
  throw new Error("It did not start");
}
