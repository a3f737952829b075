import { formatAddress } from "../config/addresses.js";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import { processUsage } from "../platform/node/machine.js";
import { formatTime, msToNanoseconds } from "../support/time.js";
import { metaCluster, storeConfig, storeStats } from "./jsz.js";
import type { Observation } from "./observation.js";

/** Over a shorter time the share of the processor is mostly noise. */
const CPU_WINDOW_MS_MIN = 1000;

/** The body of /varz, in nats-server's shape. */
export class Varz {
  private readonly startMs: number;
  private readonly startMonotonicMs: number;
  private cpu: { readonly atMs: number; readonly usedMs: number; readonly percent: number };

  constructor(private readonly clock: Clock) {
    this.startMs = clock.nowMs();
    this.startMonotonicMs = clock.monotonicMs();
    this.cpu = { atMs: this.startMonotonicMs, usedMs: processUsage().cpuMs, percent: 0 };
  }

  report(observation: Observation, monitorAddress: Address): object {
    const { address, options } = observation;
    const usage = processUsage();
    return {
      server_id: observation.serverId,
      server_name: observation.serverName,
      version: observation.announcedVersion,
      holdfast_version: observation.holdfastVersion,
      proto: 1,
      host: address.host,
      port: address.port,
      http_host: monitorAddress.host,
      http_port: monitorAddress.port,
      tags: options.serverTags.length > 0 ? options.serverTags : undefined,
      ...limits(observation),
      ...cluster(observation),
      jetstream: jetstream(observation),
      start: formatTime(msToNanoseconds(this.startMs)),
      now: formatTime(msToNanoseconds(this.clock.nowMs())),
      uptime: formatUptime(this.clock.monotonicMs() - this.startMonotonicMs),
      mem: usage.residentBytes,
      cores: usage.cores,
      cpu: this.cpuPercent(usage.cpuMs),
      ...counts(observation),
    };
  }

  /** Since the last time that it was asked, so that a server nobody watches needs no timer. */
  private cpuPercent(usedMs: number): number {
    const atMs = this.clock.monotonicMs();
    const elapsedMs = atMs - this.cpu.atMs;
    if (elapsedMs >= CPU_WINDOW_MS_MIN) {
      this.cpu = { atMs, usedMs, percent: Math.round((100 * (usedMs - this.cpu.usedMs)) / elapsedMs) };
    }
    return this.cpu.percent;
  }
}

function limits({ options }: Observation): object {
  return {
    max_connections: options.maxConnections,
    max_subscriptions: options.maxSubscriptions || undefined,
    max_control_line: options.maxControlLineBytes,
    max_payload: options.maxPayloadBytes,
    max_pending: options.maxPendingBytes,
    ping_interval: Math.round(options.pingIntervalMs * 1e6),
    ping_max: options.pingsOutstandingMax,
    write_deadline: Math.round(options.writeDeadlineMs * 1e6),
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
    },
    routes: cluster?.peers ?? 0,
    remotes: cluster?.peers ?? 0,
  };
}

function jetstream(observation: Observation): object {
  const { store } = observation;
  if (store === undefined) return {};
  return {
    config: storeConfig(observation, store),
    stats: storeStats(store),
    meta: metaCluster(observation),
  };
}

function counts({ traffic }: Observation): object {
  return {
    connections: traffic.connections,
    total_connections: traffic.totalConnections,
    subscriptions: traffic.subscriptions,
    in_msgs: traffic.inMessages,
    in_bytes: traffic.inBytes,
    out_msgs: traffic.outMessages,
    out_bytes: traffic.outBytes,
    slow_consumers: traffic.slowConsumers,
  };
}

/** As "3d0h4m5s", from the largest unit that is not zero. */
export function formatUptime(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  const whole = `${Math.floor(days / 365)}y${days % 365}d${hours % 24}h${minutes % 60}m${seconds % 60}s`;
  return whole.replace(/^(?:0[ydhm])+/, "");
}
