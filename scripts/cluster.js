// Three nodes on this machine, for a first look: `npm run cluster`. Their data is removed at the end.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const EXECUTABLE = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const HOST = "127.0.0.1";
const RESTART_DELAY_MS = 5000;
const START_MS_MAX = 30_000;

const folder = mkdtempSync(join(tmpdir(), "holdfast-cluster-"));
const stopping = new AbortController();

function fail(reason) {
  if (stopping.signal.aborted) return;
  console.error(reason);
  process.exitCode = 1;
  stopping.abort();
}

/** `--port` moves the client ports, and the cluster and monitoring ports stay 2000 and 4000 above them. */
function planNodes() {
  const { values } = parseArgs({ options: { port: { type: "string", default: "4222" } } });
  const first = Number(values.port);
  if (!Number.isInteger(first) || first < 1 || first > 61_000)
    throw new Error("--port must be from 1 to 61000");
  return [0, 1, 2].map((index) => ({
    name: `n${index + 1}`,
    port: first + index,
    route: `nats://${HOST}:${first + 2000 + index}`,
    monitorPort: first + 4000 + index,
    child: undefined,
    ready: false,
  }));
}

function start(node, nodes) {
  const flags = {
    name: node.name,
    addr: HOST,
    port: node.port,
    http_port: node.monitorPort,
    store_dir: join(folder, node.name),
    cluster_name: "local",
    cluster: node.route,
    routes: nodes.map(({ route }) => route).join(","),
    logtime: false,
  };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const child = spawn(process.execPath, [EXECUTABLE, ...args], { stdio: ["ignore", "inherit", "pipe"] });
  createInterface({ input: child.stderr }).on("line", (line) => {
    if (line.includes("Server is ready")) node.ready = true;
    if (!line.includes("[INF]")) console.error(`${node.name}: ${line}`);
  });
  Object.assign(node, { child, ready: false });
}

/** Starts a node again whenever it ends, so that one can be killed to see what happens. */
async function supervise(node, nodes) {
  stopping.signal.addEventListener("abort", () => node.child.kill());
  for (let starts = 0; !stopping.signal.aborted; starts++) {
    start(node, nodes);
    if (starts > 0) console.log(`${node.name} is back, as process ${node.child.pid}.`);
    const [code] = await once(node.child, "close");
    if (code !== null && code !== 0)
      fail(`${node.name} failed. If its port is taken, try: npm run cluster -- --port 5222`);
    if (stopping.signal.aborted) return;
    console.log(`${node.name} has ended, and starts again in ${RESTART_DELAY_MS / 1000} seconds.`);
    await sleep(RESTART_DELAY_MS, undefined, { signal: stopping.signal }).catch(() => {});
  }
}

async function isHealthy({ ready, monitorPort }) {
  // Until the node has its ports, whatever answers there is some other program.
  return ready && (await fetch(`http://${HOST}:${monitorPort}/healthz`).catch(() => undefined))?.ok;
}

async function welcome(nodes) {
  const deadline = performance.now() + START_MS_MAX;
  while (!(await Promise.all(nodes.map(isHealthy))).every(Boolean)) {
    if (performance.now() > deadline) fail("The nodes did not form a cluster.");
    if (stopping.signal.aborted) return;
    await sleep(100);
  }
  const rows = nodes.map(
    ({ name, port, monitorPort, child }) =>
      `  ${name}  nats://${HOST}:${port}  http://${HOST}:${monitorPort}  process ${child.pid}`,
  );
  console.log(`
A cluster of three is serving, to this machine only:
${rows.join("\n")}

Try it with any NATS client, such as the nats command:
  export NATS_URL=${nodes.map(({ port }) => `nats://${HOST}:${port}`).join(",")}
  nats stream add ORDERS --subjects "orders.>" --replicas 3 --defaults
  nats publish --jetstream orders.new hello
  nats stream info ORDERS

Then kill -9 the process of the leader that it names, and publish again. The node comes back by itself.
Ctrl-C stops the cluster and removes its data.
`);
}

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => stopping.abort());
try {
  const nodes = planNodes();
  await Promise.all([...nodes.map((node) => supervise(node, nodes)), welcome(nodes)]);
} catch (error) {
  fail(error.message);
} finally {
  rmSync(folder, { recursive: true, force: true });
}
