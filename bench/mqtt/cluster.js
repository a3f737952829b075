import { freePort, holdfast, HOST, natsServer, probed, withCluster } from "../servers.js";
import { connectProbe } from "./throughput.js";

const HEALTH_TIMEOUT_MS = 1000;
const LEADERSHIPS_WON = /^holdfast_leaderships_won_total (\d+)/m;

/** Runs `body` with three nodes that serve MQTT, and leaves nothing behind. */
export function withMqttCluster(dir, body) {
  return withCluster(describeNode, dir, (nodes) => body(nodes.map((node) => new FleetNode(node))));
}

async function describeNode(settings) {
  const seat = { clusterPort: settings.cluster.port, httpPort: await freePort() };
  const listen = (port) => ({ ...settings, port: -1, http_port: seat.httpPort, mqtt: { host: HOST, port } });
  const server = natsServer(settings.server_name, holdfast.command, {}, listen);
  return { ...probed(server), connect: connectProbe, seat };
}

class FleetNode {
  constructor(node) {
    this.node = node;
    this.seat = node.server.seat;
    this.port = node.port;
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
    const usage = await this.node.ask("usage", this.seat.clusterPort);
    return { ...usage, elections: Number(LEADERSHIPS_WON.exec(metrics)[1]) };
  }
}
