import { formatAddress } from "../../config/addresses.js";
import type { LinkReport } from "../../mesh/link.js";
import { MEMORY_USES } from "../../platform/budget.js";
import { AccountStats } from "../../routing/clients.js";
import { formatUptime, nanoseconds, pageHeader, sum, timeView } from "../format.js";
import type { Observation } from "../observation.js";
import { metaCluster, storeConfig, storeStats } from "./jsz.js";

export function varz(observation: Observation): object {
  const { address, monitorAddress, options, vitals } = observation;
  const { residentBytes, cores, cpuPercent } = vitals.usage();
  return {
    ...pageHeader(observation),
    server_name: observation.serverName,
    version: observation.announcedVersion,
    holdfast_version: observation.holdfastVersion,
    proto: 1,
    host: address.host,
    port: address.port,
    http_host: monitorAddress?.host ?? "",
    http_port: options.monitorTls ? 0 : (monitorAddress?.port ?? 0),
    http_base_path: options.monitorBasePath ?? "",
    https_port: options.monitorTls ? monitorAddress?.port : 0,
    tags: options.serverTags.length > 0 ? options.serverTags : undefined,
    ...access(observation),
    ...limits(observation),
    ...cluster(observation),
    ...leaf(observation),
    ...listeners(observation),
    jetstream: jetstreamVarz(observation) ?? {},
    start: timeView(vitals.startMs),
    uptime: formatUptime(vitals.uptimeMs),
    config_load_time: timeView(vitals.configuredAtMs),
    mem: residentBytes,
    memory_budget: budgetView(observation),
    cores,
    gomaxprocs: 1,
    cpu: cpuPercent,
    ...counts(observation),
    http_req_stats: vitals.httpRequests,
  };
}

export function jetstreamVarz(observation: Observation): object | undefined {
  const { store } = observation;
  return (
    store && {
      config: storeConfig(observation, store),
      stats: storeStats(observation, store),
      meta: metaCluster(observation),
      limits: {},
    }
  );
}

/** Of the clients of every account and protocol. */
export function totalTally({ clients }: Observation): AccountStats {
  const tallies = [...clients.tallies().values()];
  const total = new AccountStats();
  for (const tally of tallies) total.add(tally);
  for (const field of ["connections", "subscriptions", "slowConsumers", "staleConnections"] as const)
    total[field] = sum(tallies, (tally) => tally[field]);
  return total;
}

/** Whether a client without credentials is turned away. */
function requiresLogin({ options }: Pick<Observation, "options">): boolean {
  if (options.admitsAnonymous || options.noAuthUser !== undefined) return false;
  return options.users.length > 0 || options.authUser !== undefined || options.authToken !== undefined;
}

function access(observation: Observation): object {
  const { tls, allowNonTls, authTimeoutMs, systemAccount } = observation.options;
  return {
    auth_required: requiresLogin(observation) || undefined,
    auth_timeout: authTimeoutMs / 1000,
    tls_required: (tls !== undefined && allowNonTls !== true) || undefined,
    tls_verify: tls?.verifiesClients === true || undefined,
    tls_timeout: tls && tls.timeoutMs / 1000,
    system_account: systemAccount,
  };
}

function limits({ options }: Observation): object {
  return {
    max_connections: options.maxConnections,
    max_subscriptions: options.maxSubscriptions || undefined,
    max_control_line: options.maxControlLineBytes,
    max_payload: options.maxPayloadBytes,
    max_pending: options.maxPendingBytes,
    ping_interval: nanoseconds(options.pingIntervalMs),
    ping_max: options.pingsOutstandingMax,
    write_deadline: nanoseconds(options.writeDeadlineMs),
  };
}

function cluster({ cluster, options }: Observation): object {
  return {
    connect_urls: cluster?.connectUrls.length ? cluster.connectUrls : undefined,
    cluster: {
      name: cluster?.name,
      addr: cluster?.address.host,
      cluster_port: cluster?.address.port,
      urls: cluster && options.routes.map(formatAddress),
      tls_required: options.clusterTls && true,
    },
    routes: cluster?.peers ?? 0,
    remotes: cluster?.peers ?? 0,
  };
}

function leaf({ leafAddress, options }: Observation): object {
  const { leafAccess, leafTls, leafRemotes = [], leafWriteDeadlineMs } = options;
  const remotes = leafRemotes.map(({ account, urls, tls, denyExports, denyImports }) => ({
    local_account: account,
    tls_timeout: tls && tls.timeoutMs / 1000,
    urls: urls.map(({ host, port }) => formatAddress({ host, port })),
    deny:
      denyExports.length + denyImports.length > 0
        ? { exports: denyExports, imports: denyImports }
        : undefined,
  }));
  return {
    leaf: {
      host: leafAddress?.host,
      port: leafAddress?.port,
      auth_timeout: leafAddress && (leafAccess?.timeoutMs ?? options.authTimeoutMs) / 1000,
      tls_timeout: leafTls && leafTls.timeoutMs / 1000,
      tls_required: leafTls && true,
      tls_verify: leafTls?.verifiesClients === true || undefined,
      write_deadline: leafWriteDeadlineMs === undefined ? undefined : nanoseconds(leafWriteDeadlineMs),
      remotes: remotes.length > 0 ? remotes : undefined,
    },
  };
}

function listeners({ mqttAddress, websocketAddress, options }: Observation): object {
  return {
    gateway: {},
    mqtt: { host: mqttAddress?.host, port: mqttAddress?.port },
    websocket: {
      host: websocketAddress?.host,
      port: websocketAddress?.port,
      no_tls: websocketAddress && options.websocketTls === undefined,
    },
  };
}

function counts(observation: Observation): object {
  const total = totalTally(observation);
  const leaves = observation.leaves.total();
  const others = { routes: 0, gateways: 0 };
  return {
    connections: total.connections,
    total_connections: observation.clients.totalConnections,
    subscriptions: total.subscriptions,
    leafnodes: leaves.links,
    in_msgs: total.inMessages + leaves.inMessages,
    in_bytes: total.inBytes + leaves.inBytes,
    out_msgs: total.outMessages + leaves.outMessages,
    out_bytes: total.outBytes + leaves.outBytes,
    in_client_msgs: total.inMessages,
    in_client_bytes: total.inBytes,
    out_client_msgs: total.outMessages,
    out_client_bytes: total.outBytes,
    slow_consumers: total.slowConsumers + leaves.slowLinks,
    slow_consumer_stats: { clients: total.slowConsumers, ...others, leafs: leaves.slowLinks },
    stale_connections: total.staleConnections + leaves.staleLinks,
    stale_connection_stats: { clients: total.staleConnections, ...others, leafs: leaves.staleLinks },
  };
}

export function budgetView({ budget }: Observation): object {
  return {
    size: budget.sizeBytes,
    used: budget.usedBytes,
    state: budget.stateBytes,
    max_state: budget.stateBytesMax,
    shortage: budget.shortage,
    uses: Object.fromEntries(MEMORY_USES.map((use) => [use, budget.bytesOf(use)])),
  };
}

// The other nodes of the cluster. Holdfast has no gateways, and leaf links have a page of their own.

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

export function gatewayz(observation: Observation): object {
  return { ...pageHeader(observation), outbound_gateways: {}, inbound_gateways: {} };
}
