import { timeView } from "../format.js";
import type { Observation } from "../observation.js";
import { linksOf } from "../pages/routez.js";
import { jetstreamVarz, totalTally } from "../pages/varz.js";

/** The summary that answers a ping, and that a server publishes as its heartbeat. */
export function statsz(observation: Observation): object {
  const { vitals, roster } = observation;
  const { residentBytes, cores, cpuPercent } = vitals.usage();
  const total = totalTally(observation);
  const sent = { msgs: total.outMessages, bytes: total.outBytes };
  const received = { msgs: total.inMessages, bytes: total.inBytes };
  const routes = linksOf(observation).map((link, index) => ({
    rid: index + 1,
    name: link.name,
    sent: { msgs: link.writes, bytes: link.writtenBytes },
    received: { msgs: link.reads, bytes: link.readBytes },
    pending: link.pendingBytes,
  }));
  return {
    start: timeView(vitals.startMs),
    mem: residentBytes,
    cores,
    gomaxprocs: 1,
    cpu: cpuPercent,
    connections: total.connections,
    total_connections: roster.totalConnections,
    active_accounts: observation.accounts().length,
    subscriptions: total.subscriptions,
    sent,
    sent_to_clients: sent,
    received,
    received_from_clients: received,
    slow_consumers: total.slowConsumers,
    stale_connections: total.staleConnections,
    routes: routes.length > 0 ? routes : undefined,
    active_servers: routes.length + 1,
    jetstream: jetstreamVarz(observation),
  };
}
