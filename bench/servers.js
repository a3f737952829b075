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

export const HOST = "127.0.0.1";
export const HOLDFAST_COMMAND = [process.execPath, HOLDFAST];

export const holdfast = natsServer("Holdfast", HOLDFAST_COMMAND, {});

/** nats-server as it comes, which acknowledges before it syncs, and set to sync first. None if it cannot be run. */
export function peers(executable) {
  if (spawnSync(executable, ["-v"]).status !== 0) return [];
  return [
    natsServer("nats-server", [executable], {}),
    natsServer("sync always", [executable], { sync_interval: "always" }),
  ];
}

/** `config` gives the text of its config file, and `connect` a client with `close`. */
export function natsServer(label, command, jetstream, listen = (port) => ({ port })) {
  const config = (folder, port) => {
    const store = { store_dir: join(folder, "store"), ...jetstream };
    return JSON.stringify({ host: HOST, jetstream: store, ...listen(port) }, null, 2);
  };
  return { label, command, jetstream, config, connect: (port) => RawClient.connect(port) };
}

/** Runs `body` with the port of a new server whose store is under `parent`, and leaves nothing behind. */
export function withServer(server, parent, body) {
  return withProcess(server, parent, async ({ child, port }) => {
    await untilServing(server, child, port);
    return body(port);
  });
}

/** The same without waiting for it to serve, which a cluster's first node cannot do alone. */
export async function withProcess({ label, command, config, stdio }, parent, body) {
  const folder = await mkdtemp(join(parent, "holdfast-bench-"));
  const port = await freePort();
  const configPath = join(folder, "server.conf");
  await writeFile(configPath, config(folder, port));

  const child = spawn(command[0], [...command.slice(1), "-c", configPath], { stdio });
  const exited = once(child, "close");
  let log = "";
  for (const output of [child.stdout, child.stderr])
    output.on("data", (text) => (log = (log + text).slice(-2000)));
  try {
    return await body({ child, port });
  } catch (error) {
    throw new Error(`${label}: ${error.message}\n${log}`, { cause: error });
  } finally {
    child.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true });
  }
}

export async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function untilServing({ connect }, child, port) {
  const deadlineMs = performance.now() + START_MS_MAX;
  while (child.exitCode === null && performance.now() < deadlineMs) {
    const client = await connect(port).catch(() => sleep(25));
    if (client) return client.close();
  }
  throw new Error("It did not start");
}
