import type { Address } from "../../platform/network.js";
import type { TlsOffer } from "../../platform/tls.js";
import { ANNOUNCED_VERSION, API_LEVEL } from "../../support/reference.js";
import type { SocketLimits } from "../connection/socket.js";

export interface NatsSettings extends SocketLimits {
  readonly address: Address;
  readonly serverId: string;
  readonly serverName: string;
  readonly holdfastVersion: string;
  readonly jetstream: boolean;
  /** Of one message, headers included. */
  readonly maxPayloadBytes: number;
  /** Of the arguments of one operation. */
  readonly maxControlLineBytes: number;
  /** 0 for no limit. */
  readonly maxConnections: number;
  /** Of one connection; 0 for no limit. */
  readonly maxSubscriptions: number;
  /** Of a subscription's subject. Undefined is no limit. */
  readonly maxSubscriptionTokens?: number | undefined;
  readonly pingIntervalMs: number;
  /** Takes its place over WebSocket, where a proxy may close a connection that is quiet. */
  readonly websocketPingIntervalMs?: number | undefined;
  /** A client that leaves more pings than this unanswered is dropped as stale. */
  readonly pingsOutstandingMax: number;
  /** Of a message, in the protocol trace. Undefined is the trace's own limit. */
  readonly tracedBytesMax?: number | undefined;
  readonly traceHeadersOnly?: boolean | undefined;
}

/** What INFO tells a client of logging in. */
export interface Challenge {
  readonly isRequired: boolean;
  readonly nonce: string | undefined;
}

export interface Greeted {
  readonly id: number;
  readonly remote: Address;
  readonly tlsOffer: TlsOffer | undefined;
  readonly isWebSocket: boolean;
}

export interface ClusterInfo {
  readonly name: string;
  /** Where clients may connect, as `host:port`. */
  readonly connectUrls: readonly string[];
  readonly websocketUrls?: readonly string[];
  /** Those of them that lead to this server, if it advertises others than the address it listens on. */
  readonly ownUrls?: readonly string[];
}

/** What clients are told of the server, beyond its settings. */
export interface Standing {
  readonly address: Address;
  readonly websocketAddress: Address | undefined;
  readonly cluster: ClusterInfo | undefined;
  readonly lameDuck: boolean;
}

/** The INFO line. With `account`, it is the second one, which tells a client where its CONNECT put it. */
export function infoLine(
  settings: NatsSettings & { readonly domain?: string | undefined },
  standing: Standing,
  client: Greeted,
  challenge: Challenge,
  account?: string,
): string {
  const address = (client.isWebSocket && standing.websocketAddress) || standing.address;
  const { tlsOffer } = client;
  const websocketUrls = standing.cluster?.websocketUrls ?? [];
  const urls = client.isWebSocket ? websocketUrls : connectUrls(standing);
  const info = {
    server_id: settings.serverId,
    server_name: settings.serverName,
    version: ANNOUNCED_VERSION,
    holdfast_version: settings.holdfastVersion,
    proto: 1,
    // Some clients refuse an INFO without it.
    go: "",
    host: address.host,
    port: address.port,
    headers: true,
    tls_required: tlsOffer?.required || undefined,
    tls_available: (tlsOffer && !tlsOffer.required) || undefined,
    tls_verify: tlsOffer?.verifiesClients || undefined,
    auth_required: challenge.isRequired || undefined,
    nonce: challenge.nonce,
    max_payload: settings.maxPayloadBytes,
    jetstream: settings.jetstream || undefined,
    client_id: client.id,
    client_ip: client.remote.host,
    cluster: standing.cluster?.name,
    domain: settings.domain,
    connect_urls: urls.length > 0 ? urls : undefined,
    ws_connect_urls: websocketUrls.length > 0 ? websocketUrls : undefined,
    ldm: standing.lameDuck || undefined,
    api_lvl: API_LEVEL,
    connect_info: account === undefined ? undefined : true,
    remote_account: account,
  };
  return `INFO ${JSON.stringify(info)} \r\n`;
}

function connectUrls({ address: { host, port }, cluster, lameDuck }: Standing): readonly string[] {
  if (!cluster) return [];
  if (!lameDuck) return cluster.connectUrls;
  const own = cluster.ownUrls ?? [host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`];
  return cluster.connectUrls.filter((url) => !own.includes(url));
}

export function isSameCluster(a: ClusterInfo, b: ClusterInfo): boolean {
  const sameUrls = (x: readonly string[] = [], y: readonly string[] = []): boolean =>
    x.toSorted().join() === y.toSorted().join();
  return (
    a.name === b.name && sameUrls(a.connectUrls, b.connectUrls) && sameUrls(a.websocketUrls, b.websocketUrls)
  );
}
