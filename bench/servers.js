import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { RawClient } from "./raw-client.js";
import { ServerProcess } from "./server-process.js";

const HOLDFAST = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const PROBE = new URL("probe.js", import.meta.url).href;
const CLUSTER_SIZE = 3;

export const HOST = "127.0.0.1";

export const holdfast = natsServer("Holdfast", [process.execPath, HOLDFAST], {});

/** Every Holdfast that is started from now on runs under this Node.js executable. */
export function useNode(executable) {
  holdfast.command[0] = executable;
}

/** A Holdfast that answers `ask`, with what `probe.js` sees from inside it. */
export function probed(server) {
  const [node, ...args] = server.command;
  return { ...server, command: [node, "--import", PROBE, ...args], stdio: ["ignore", "pipe", "pipe", "ipc"] };
}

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

/** Runs `body` with a new server whose store is under `parent`, and leaves nothing behind. */
export function withServer(server, parent, body) {
  return withProcess(server, parent, async (node) => {
    await node.untilServing();
    return body(node);
  });
}

/** The same with three nodes. `describe` gives each one's server from the settings that join it to the others. */
export async function withCluster(describe, parent, body) {
  const ports = [];
  while (ports.length < CLUSTER_SIZE) ports.push(await freePort());
  const routes = ports.map((port) => `nats://${HOST}:${port}`);
  const nodes = [];
  const startRest = async () => {
    if (nodes.length === CLUSTER_SIZE) {
      for (const node of nodes) await node.untilServing();
      return body(nodes);
    }
    const name = `n${nodes.length + 1}`;
    const cluster = { name: "bench", host: HOST, port: ports[nodes.length], routes };
    return withProcess(await describe({ server_name: name, cluster }), parent, (node) => {
      nodes.push(Object.assign(node, { name }));
      return startRest();
    });
  };
  return startRest();
}

/** The same with a hub and a leaf like this server, whose domains are `hub` and `leaf`. */
export async function withLink({ label, command, jetstream }, parent, body) {
  const address = `${HOST}:${await freePort()}`;
  const describe = (name, leafnodes) =>
    natsServer(label, command, { ...jetstream, domain: name }, (port) => ({
      port,
      server_name: name,
      leafnodes,
    }));
  return withServer(describe("hub", { listen: address }), parent, (hub) =>
    withServer(describe("leaf", { remotes: [{ url: `nats://${address}` }] }), parent, (leaf) =>
      body({ hub, leaf }),
    ),
  );
}

/** For `withCluster`: nodes like this server. */
export function clustered({ label, command, jetstream }) {
  return (settings) => natsServer(label, command, jetstream, (port) => ({ port, ...settings }));
}

async function withProcess(server, parent, body) {
  const folder = await mkdtemp(join(parent, "holdfast-bench-"));
  const node = new ServerProcess(server, folder, await freePort());
  try {
    await node.start();
    return await body(node);
  } catch (error) {
    throw new Error(`${error.message}\nThe log of ${server.label} ends:\n${node.log}`, { cause: error });
  } finally {
    await node.kill();
    await rm(folder, { recursive: true });
  }
}

/** A port is free again until its server starts, so the system may offer it twice. */
const portsGiven = new Set();

export async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  if (portsGiven.has(port)) return freePort();
  portsGiven.add(port);
  return port;
}
