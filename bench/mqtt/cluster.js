import { once } from "node:events";
import { freePort, HOLDFAST_COMMAND, HOST, natsServer, untilServing, withProcess } from "../servers.js";
import { connectProbe } from "./throughput.js";

const NODE_COUNT = 3;
const HEALTH_TIMEOUT_MS = 1000;
const PROBE = new URL("usage-probe.js", import.meta.url).href;
const LEADERSHIPS_WON = /^holdfast_leaderships_won_total (\d+)/m;

/** Runs `body` with three nodes that serve MQTT, and leaves nothing behind. */
export async function withCluster(dir, body) {
  const seats = [];
  while (seats.length < NODE_COUNT) seats.push({ clusterPort: await freePort(), httpPort: await freePort() });
  const routes = seats.map(({ clusterPort }) => `nats://${HOST}:${clusterPort}`);
  const nodes = [];
  const startRest = async () => {
    if (nodes.length < NODE_COUNT) {
      const seat = seats[nodes.length];
      return withProcess(describeNode(`n${nodes.length + 1}`, seat, routes), dir, (started) => {
        nodes.push(new BenchNode(seat, started));
        return startRest();
      });
    }
    for (const { child, port } of nodes) await untilServing({ connect: connectProbe }, child, port);
    return body(nodes);
  };
  return startRest();
}

function describeNode(name, { clusterPort, httpPort }, routes) {
  const [node, ...args] = HOLDFAST_COMMAND;
  const listen = (port) => ({
    port: -1,
    server_name: name,
    http_port: httpPort,
    cluster: { name: "bench", host: HOST, port: clusterPort, routes },
    mqtt: { host: HOST, port },
  });
  const command = [node, "--import", PROBE, ...args];
  return { ...natsServer(name, command, {}, listen), stdio: ["ignore", "pipe", "pipe", "ipc"] };
}

class BenchNode {
  constructor(seat, { child, port }) {
    this.seat = seat;
    this.child = child;
    this.port = port;
  }

  async isHealthy() {
    try {
      const signal = AbortSignal.timeout(HEALTH_TIMEOUT_MS);
      const response = await fetch(`http://${HOST}:${this.seat.httpPort}/healthz`, { signal });
      await response.text();
      return response.ok;
    } catch {
      return false;
    }
  }

  async usage() {
    const metrics = await (await fetch(`http://${HOST}:${this.seat.httpPort}/metrics`)).text();
    this.child.send({ clusterPort: this.seat.clusterPort });
    const [usage] = await once(this.child, "message");
    return { ...usage, elections: Number(LEADERSHIPS_WON.exec(metrics)[1]) };
  }
}
