import type { ServerOptions } from "../config/options.js";
import type { NatsSettings } from "../protocols/nats/settings.js";
import { HOLDFAST_VERSION } from "./version.js";

export function natsSettings(options: ServerOptions, server: { id: string; name: string }): NatsSettings {
  return {
    address: { host: options.host, port: options.port },
    serverId: server.id,
    serverName: server.name,
    holdfastVersion: HOLDFAST_VERSION,
    jetstream: options.jetstream,
    maxPayloadBytes: options.maxPayloadBytes,
    maxPendingBytes: options.maxPendingBytes,
    maxControlLineBytes: options.maxControlLineBytes,
    maxConnections: options.maxConnections,
    maxSubscriptions: options.maxSubscriptions,
    maxSubscriptionTokens: options.maxSubscriptionTokens,
    writeDeadlineMs: options.writeDeadlineMs,
    pingIntervalMs: options.pingIntervalMs,
    websocketPingIntervalMs: options.websocketPingIntervalMs,
    pingsOutstandingMax: options.pingsOutstandingMax,
    tracedBytesMax: options.tracedBytesMax,
    traceHeadersOnly: options.traceHeadersOnly,
  };
}
