import type { TlsSettings } from "../platform/tls.js";
import type { Advertised, WebSocketSettings } from "../platform/network.js";
import { type AccessOptions, DEFAULT_ACCESS_OPTIONS } from "./access.js";
import { DEFAULT_SERVER_LIMITS, type ServerLimits } from "./jetstream-limits.js";
import type { LeafOptions } from "./leaf-options.js";
import { DEFAULT_STREAMING_OPTIONS, type StreamingOptions } from "./streaming.js";

export interface RouteCredentials {
  readonly user: string;
  readonly password: string;
}

/** Where another server of the cluster listens. One name may stand for them all. */
export interface ConfiguredRoute {
  readonly host: string;
  readonly port: number;
  readonly credentials: RouteCredentials | undefined;
}

export type { Advertised };

/** Of the MQTT listener and its sessions. An undefined limit leaves it to the part that enforces it. */
export interface MqttOptions {
  /** Undefined is the same as `host`. */
  readonly mqttHost?: string | undefined;
  /** Undefined serves no MQTT, and 0 picks a free port. */
  readonly mqttPort?: number | undefined;
  readonly mqttConnectTimeoutMs?: number | undefined;
  readonly mqttKeepAliveSecondsMax?: number | undefined;
  /** Undefined is the same as `maxPayloadBytes`. */
  readonly mqttPacketBytesMax?: number | undefined;
  readonly mqttReceiveMaximum?: number | undefined;
  readonly mqttTopicAliasesMax?: number | undefined;
  readonly mqttRejectQos2Publish?: boolean | undefined;
  readonly mqttDowngradeQos2Subscribe?: boolean | undefined;

  readonly mqttAckWaitMs?: number | undefined;
  readonly mqttInFlightMax?: number | undefined;
  readonly mqttReplicas?: number | undefined;
  readonly mqttSessionsMax?: number | undefined;
  readonly mqttSubscriptionsMax?: number | undefined;
  readonly mqttQueuedMessagesMax?: number | undefined;
  readonly mqttQueuedBytesMax?: number | undefined;
  readonly mqttRetainedMessagesMax?: number | undefined;
  readonly mqttRetainedBytesMax?: number | undefined;
}

/** What the server itself needs. */
export interface ServerOptions
  extends AccessOptions, TransportOptions, MqttOptions, LeafOptions, StreamingOptions {
  readonly host: string;
  /** 0 picks a free port. */
  readonly port: number;
  /** Undefined names the server after its id. */
  readonly serverName: string | undefined;
  readonly serverTags: readonly string[];

  readonly jetstream: boolean;
  /** Makes the API answer under `$JS.<domain>.API` too. */
  readonly jetstreamDomain: string | undefined;
  readonly storeDir: string;
  /** Of all memory streams together. Undefined leaves it to the memory budget. */
  readonly memoryBytesMax: number | undefined;
  /** Of all file streams together. Undefined leaves it to the size of the disk. */
  readonly fileBytesMax: number | undefined;
  /** In flight to replicas that are catching up. Undefined leaves it to the node. */
  readonly catchUpBytesMax: number | undefined;
  readonly jetstreamLimits: ServerLimits;
  /** The prefix, in lower case, of the tags that no two replicas' servers may share. */
  readonly uniqueTag?: string | undefined;

  readonly clusterName: string | undefined;
  readonly clusterHost: string;
  /** Undefined for a standalone server, and 0 picks a free port. */
  readonly clusterPort: number | undefined;
  readonly routes: readonly ConfiguredRoute[];
  /** How many servers the cluster forms with. Undefined leaves it to the routes. */
  readonly clusterSize: number | undefined;
  readonly clusterCredentials: RouteCredentials | undefined;
  /** How long a new link may take to prove itself. Undefined leaves it to the mesh. */
  readonly clusterAuthTimeoutMs: number | undefined;
  /** These three say how long a silent server is waited for. Undefined is the same as for clients. */
  readonly clusterPingIntervalMs?: number | undefined;
  readonly clusterPingsOutstandingMax?: number | undefined;
  readonly clusterWriteDeadlineMs?: number | undefined;
  readonly clusterAdvertise: Advertised | undefined;
  readonly clientAdvertise: Advertised | undefined;
  /** Clients are told of no other server, and other servers' clients not of this one. */
  readonly noAdvertise: boolean;

  /** From entering lame duck mode until the first client is closed. */
  readonly lameDuckGracePeriodMs: number;
  /** From entering lame duck mode until the last client is closed. */
  readonly lameDuckDurationMs: number;

  readonly maxPayloadBytes: number;
  readonly maxPendingBytes: number;
  readonly maxControlLineBytes: number;
  readonly maxConnections: number;
  /** Of one connection; 0 for no limit. */
  readonly maxSubscriptions: number;
  /** Of a subscription's subject. Undefined is no limit. */
  readonly maxSubscriptionTokens?: number | undefined;
  readonly writeDeadlineMs: number;
  readonly pingIntervalMs: number;
  readonly pingsOutstandingMax: number;
  /** Of a message, in the protocol trace. Undefined leaves it to the trace. */
  readonly tracedBytesMax?: number | undefined;
  readonly traceHeadersOnly?: boolean | undefined;
}

/** The server's options, and those of the process around it. */
export interface Options extends ServerOptions {
  /** Undefined is the same as `host`. */
  readonly monitorHost: string | undefined;
  /** Undefined serves no monitoring, and 0 picks a free port. */
  readonly monitorPort: number | undefined;
  /** What monitoring's paths begin with. It has no slash at its end. */
  readonly monitorBasePath?: string | undefined;
  /** Nobody asked for the port. So it moves if it is taken, and answers only to a loopback name. */
  readonly monitorIsUnasked?: boolean | undefined;

  /** What the process may use in all, if that is less than its container or machine has. */
  readonly memoryLimitBytes?: number | undefined;

  readonly debug: boolean;
  readonly trace: boolean;
  readonly logTime: boolean;
  readonly logTimeUtc: boolean;
  /** Undefined logs to standard error. */
  readonly logFile: string | undefined;
  /** A log file that grows past this is renamed. Undefined never does. */
  readonly logFileBytesMax?: number | undefined;
  /** The log file and those renamed from it. Undefined keeps them all. */
  readonly logFilesMax?: number | undefined;
  readonly logJson?: boolean | undefined;
  readonly pidFile: string | undefined;
  readonly portsFileDir: string | undefined;
}

/** The options that one source, such as a file or the flags, sets. */
export type Overrides = { -readonly [Name in keyof Options]?: Options[Name] };

export const PORT_MAX = 65_535;
export const PAYLOAD_BYTES_MAX = 64 * 1024 * 1024;
/** Node.js and the server's code leave no room for a budget in less. */
export const MEMORY_LIMIT_BYTES_MIN = 128 * 1024 * 1024;
export const MEMORY_LIMIT_RULE = `a size in whole units, of at least ${MEMORY_LIMIT_BYTES_MIN / 2 ** 20}MB (${MEMORY_LIMIT_BYTES_MIN} bytes)`;
export const CLUSTER_SIZE_MAX = 255;
export const ANY_HOST = "0.0.0.0";

/** For a server with no config file. Spread it to change a few: `{ ...DEFAULT_OPTIONS, port: 0 }`. */
export const DEFAULT_OPTIONS: Options = {
  host: "127.0.0.1",
  port: 4222,
  serverName: undefined,
  serverTags: [],

  jetstream: true,
  jetstreamDomain: undefined,
  storeDir: "holdfast-data",
  memoryBytesMax: undefined,
  fileBytesMax: undefined,
  catchUpBytesMax: undefined,
  jetstreamLimits: DEFAULT_SERVER_LIMITS,

  clusterName: undefined,
  clusterHost: ANY_HOST,
  clusterPort: undefined,
  routes: [],
  clusterSize: undefined,
  clusterCredentials: undefined,
  clusterAuthTimeoutMs: undefined,
  clusterAdvertise: undefined,
  clientAdvertise: undefined,
  noAdvertise: false,

  lameDuckGracePeriodMs: 10_000,
  lameDuckDurationMs: 120_000,

  maxPayloadBytes: 1024 * 1024,
  maxPendingBytes: 64 * 1024 * 1024,
  maxControlLineBytes: 4096,
  maxConnections: 65_536,
  maxSubscriptions: 0,
  writeDeadlineMs: 10_000,
  pingIntervalMs: 120_000,
  pingsOutstandingMax: 2,

  ...DEFAULT_ACCESS_OPTIONS,
  ...DEFAULT_STREAMING_OPTIONS,

  monitorHost: undefined,
  monitorPort: undefined,
  debug: false,
  trace: false,
  logTime: true,
  logTimeUtc: false,
  logFile: undefined,
  pidFile: undefined,
  portsFileDir: undefined,
};

/** For the executable with no arguments. */
export const UNASKED_MONITOR: Overrides = { monitorPort: 8222, monitorIsUnasked: true };

/** Where nats-server's defaults differ. They hold once there is a config file, which may be one of its own. */
export const CONFIG_FILE_DEFAULTS: Overrides = { host: ANY_HOST, jetstream: false };

/** A client port as nats-server spells it: -1 picks a free one, and 0 is the same as saying nothing. */
export function clientPort(written: number): number {
  return written === 0 ? DEFAULT_OPTIONS.port : Math.max(written, 0);
}

/** A monitoring, cluster or MQTT port: -1 picks a free one, and 0 means none. */
export function optionalPort(written: number): number | undefined {
  return written === 0 ? undefined : Math.max(written, 0);
}

/** The name goes into subjects and protocol lines. */
export function isServerName(name: string): boolean {
  return /^[^\s\p{Cc}]{1,255}$/u.test(name);
}

/** The name is a token of the API's subjects. */
export function isDomainName(name: string): boolean {
  return /^[^\s\p{Cc}.*>]{1,255}$/u.test(name);
}

/** How bytes reach each listener. Undefined TLS settings leave a listener in the clear. */
export interface TransportOptions {
  readonly tls?: TlsSettings | undefined;
  /** NATS clients may do without the TLS that is offered. */
  readonly allowNonTls?: boolean | undefined;
  readonly mqttTls?: TlsSettings | undefined;
  readonly clusterTls?: TlsSettings | undefined;
  /** The monitoring port speaks HTTPS, with the certificates of `tls`. */
  readonly monitorTls?: boolean | undefined;

  /** Undefined is the same as `host`. */
  readonly websocketHost?: string | undefined;
  /** Undefined serves no WebSocket, and 0 picks a free port. */
  readonly websocketPort?: number | undefined;
  readonly websocketTls?: TlsSettings | undefined;
  readonly websocketAdvertise?: Advertised | undefined;
  /** Undefined is the same as `pingIntervalMs`. */
  readonly websocketPingIntervalMs?: number | undefined;
  readonly websocket?: WebSocketSettings | undefined;
}

/** What makes the listeners' TLS unusable. Checked once the file and the flags are both read. */
export function transportProblems(options: Options): string[] {
  const { tls, allowNonTls, monitorTls, mqttTls, websocketTls, clusterTls, leafPort, leafTls } = options;
  // An empty block with allow_non_tls is how a server behind a proxy that does the TLS says so to clients.
  const blocks = {
    "": allowNonTls ? undefined : tls,
    "mqtt ": mqttTls,
    "websocket ": websocketTls,
    "cluster ": clusterTls,
    "leafnodes ": leafPort === undefined ? undefined : leafTls,
  };
  const problems = Object.entries(blocks)
    .filter(([, settings]) => settings?.certificates.length === 0)
    .map(([block]) => `The ${block}tls block needs a certificate: set cert_file and key_file`);
  if (monitorTls && !tls?.certificates.length) {
    problems.push("Monitoring over https uses the clients' certificate: set tls { cert_file, key_file }");
  }
  return problems;
}

export function transportWarnings({
  tls,
  allowNonTls,
  mqttTls,
  websocketTls,
  clusterTls,
  leafTls,
  leafRemotes,
}: Options): string[] {
  const warnings: string[] = [];
  const trustsThePublic = (settings: TlsSettings | undefined): boolean =>
    settings?.verifiesClients === true && settings.caFile === undefined && settings.pinnedKeys.length === 0;
  if ([tls, mqttTls, websocketTls, clusterTls, leafTls].some(trustsThePublic)) {
    warnings.push("Certificates are verified with no ca_file, so one from any public authority is trusted");
  }
  if (allowNonTls && tls?.verifiesClients) {
    warnings.push("With allow_non_tls, a client that does without TLS is asked for no certificate");
  }
  if (clusterTls?.insecure) warnings.push("The cluster's tls is insecure, so any server may pose as a route");
  if (leafRemotes?.some((remote) => remote.tls?.insecure)) {
    warnings.push("A remote's tls is insecure, so any server may pose as its hub");
  }
  return warnings;
}

/** As a browser spells it in its `Origin` header. */
export function parseOrigin(text: string): string | undefined {
  return /^https?:\/\/[^*]+$/i.test(text) && URL.canParse(text) ? new URL(text).origin : undefined;
}
