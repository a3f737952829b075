// The servers that this one is linked to. Holdfast has routes, and neither leaf nodes nor gateways.
import type { LinkReport } from "../../mesh/link.js";
import { formatUptime, pageHeader, timeView } from "../format.js";
import type { Observation } from "../observation.js";

export function routez(observation: Observation): object {
  const nowMs = observation.clock.nowMs();
  const routes = linksOf(observation).map((link, index) => ({
    rid: index + 1,
    remote_id: link.name,
    remote_name: link.name,
    ip: link.remote.host,
    port: link.remote.port,
    start: timeView(nowMs - link.ageMs),
    last_activity: timeView(nowMs - link.idleMs),
    uptime: formatUptime(link.ageMs),
    idle: formatUptime(link.idleMs),
    pending_size: link.pendingBytes,
    in_msgs: link.reads,
    out_msgs: link.writes,
    in_bytes: link.readBytes,
    out_bytes: link.writtenBytes,
  }));
  return {
    ...pageHeader(observation),
    server_name: observation.serverName,
    num_routes: routes.length,
    routes,
  };
}

export function linksOf({ cluster }: Observation): LinkReport[] {
  return (cluster?.links() ?? []).sort((a, b) => (a.name < b.name ? -1 : 1));
}

export function leafz(observation: Observation): object {
  return { ...pageHeader(observation), leafnodes: 0, leafs: [] };
}

export function gatewayz(observation: Observation): object {
  return { ...pageHeader(observation), outbound_gateways: {}, inbound_gateways: {} };
}
