import { parseAdvertised, parseClusterUrl, parseRoute, withoutCredentials } from "../../config/addresses.js";
import { classify } from "../../config/language/parser.js";
import {
  ANY_HOST,
  clientPort,
  isServerName,
  MEMORY_LIMIT_BYTES_MIN,
  MEMORY_LIMIT_RULE,
  optionalPort,
  PORT_MAX,
  type Overrides,
} from "../../config/options.js";
import { CLUSTER_ID_RULE, isClusterId } from "../../config/streaming.js";
import { parseDurationMs } from "../../config/values.js";

/** What the command line asks for. */
export interface Invocation {
  options: Overrides;
  configFile: string | undefined;
  checkOnly: boolean;
  /** `--yes` was given. */
  confirmed: boolean;
  /** What `--signal` asks for, in place of serving. */
  signal: string | undefined;
  /** These change the file's `tls` block, and do not replace it. */
  readonly tls: TlsFlags;
  warnings: string[];
}

export interface TlsFlags {
  enabled?: boolean;
  verify?: boolean;
  certFile?: string;
  keyFile?: string;
  caFile?: string;
}

export interface Flag {
  /** Without dashes, since any name takes one dash or two. Help shows the first two. */
  readonly names: readonly [string, ...string[]];
  /** What help calls the value. A flag without one is a switch, which is given "true" or "false". */
  readonly value?: string;
  /** A flag without this is left out of help. */
  readonly help?: string;
  /** Throws `UsageError`. */
  apply(invocation: Invocation, value: string, name: string): void;
}

export class UsageError extends Error {
  override readonly name = "UsageError";
}

export const FLAGS: readonly Flag[] = [
  {
    names: ["c", "config"],
    value: "file",
    help: "read a config file in nats-server's language",
    apply: (invocation, file) => (invocation.configFile = file),
  },
  {
    names: ["t"],
    help: "check the config file and exit",
    apply: (invocation, value, name) => (invocation.checkOnly = readSwitch(value, name)),
  },
  {
    names: ["sl", "signal"],
    value: "what[=pid]",
    help: "tell a running server to reload, reopen, ldm, quit, term or stop; pid may be a pid file",
    apply: (invocation, request) => (invocation.signal = request),
  },
  {
    names: ["yes"],
    help: "with recover: go ahead, instead of only saying what would be lost",
    apply: (invocation, value, name) => (invocation.confirmed = readSwitch(value, name)),
  },
  valued(["a", "addr", "net"], "host", "address to listen on (default: 127.0.0.1)", (host) => ({
    host: host.replace(/^\[(.*)\]$/, "$1"),
  })),
  valued(["p", "port"], "port", "port for clients, or -1 for a free one (default: 4222)", (port, name) => ({
    port: clientPort(readPort(port, name)),
  })),
  valued(
    ["m", "http_port"],
    "port",
    "port for the dashboard, /healthz and /metrics (default: none; 8222 with no arguments)",
    (port, name) => ({
      monitorPort: optionalPort(readPort(port, name)),
      monitorTls: false,
    }),
  ),
  valued(["ms", "https_port"], "port", "the same, over HTTPS", (port, name) => ({
    monitorPort: optionalPort(readPort(port, name)),
    monitorTls: true,
  })),
  valued(["mqtt_port"], "port", "port for MQTT clients, usually 1883 (default: none)", (port, name) => ({
    mqttPort: optionalPort(readPort(port, name)),
  })),
  valued(["n", "name", "server_name"], "name", "name of this server (default: its id)", (serverName) => {
    if (isServerName(serverName)) return { serverName };
    throw new UsageError("the server's name must be up to 255 characters without spaces");
  }),
  valued(["user"], "name", "user that clients must connect as", (authUser) => ({ authUser })),
  valued(["pass"], "password", "its password, or a bcrypt hash of it", (authPassword) => ({ authPassword })),
  valued(["auth"], "token", "token that clients must present instead", (authToken) => ({ authToken })),
  tlsSwitch("tls", "enabled", "require TLS of clients"),
  tlsFile("tlscert", "certFile", "the server's certificate"),
  tlsFile("tlskey", "keyFile", "its private key"),
  tlsSwitch("tlsverify", "verify", "require a certificate of clients too"),
  tlsFile("tlscacert", "caFile", "the authorities that sign clients' certificates"),
  toggle(["js", "jetstream"], "serve JetStream; -js=false turns it off", (jetstream) => ({ jetstream })),
  valued(["sd", "store_dir"], "folder", "where to keep data (default: ./holdfast-data)", (storeDir) => ({
    storeDir,
  })),
  valued(
    ["cluster", "cluster_listen"],
    "url",
    "where to listen for other servers, as nats://host:6222",
    readClusterListen,
  ),
  valued(["cluster_name"], "name", "name of the cluster", (clusterName) => {
    if (isServerName(clusterName)) return { clusterName };
    throw new UsageError("the cluster's name must be up to 255 characters without spaces");
  }),
  valued(["routes"], "urls", "the cluster's servers, separated by commas", (urls, name) => ({
    routes: urls
      .split(",")
      .filter((url) => url.trim() !== "")
      .map((url) => parseRoute(url) ?? badAddress(url, name, "URLs such as nats://host:6222")),
  })),
  valued(["cluster_advertise"], "host:port", "where other servers reach this one", (text, name) => ({
    clusterAdvertise: parseAdvertised(text) ?? badAddress(text, name, "host or host:port"),
  })),
  valued(["client_advertise"], "host:port", "where clients reach this server", (text, name) => ({
    clientAdvertise: parseAdvertised(text) ?? badAddress(text, name, "host or host:port"),
  })),
  toggle(["no_advertise"], "do not tell clients of other servers", (noAdvertise) => ({ noAdvertise })),
  {
    names: ["cid", "cluster_id"],
    value: "id",
    help: "serve NATS Streaming under this cluster id",
    apply({ options }, id) {
      if (!isClusterId(id)) throw new UsageError(`the cluster id must be ${CLUSTER_ID_RULE}`);
      options.streamingClusterId = id;
      options.jetstream ??= true;
    },
  },
  valued(["hbi", "hb_interval"], "time", "between heartbeats to a NATS Streaming client", (text, name) => ({
    streamingHeartbeatIntervalMs: readPeriodMs(text, name),
  })),
  valued(["hbt", "hb_timeout"], "time", "how long it has to answer one", (text, name) => ({
    streamingHeartbeatTimeoutMs: readPeriodMs(text, name),
  })),
  valued(["hbf", "hb_fail_count"], "count", "how many it may miss in a row", (text, name) => ({
    streamingHeartbeatsMissedMax: readCount(text, name),
  })),
  valued(
    ["memory_limit"],
    "size",
    "memory to stay within, such as 512MB (default: the container's)",
    (text) => ({
      memoryLimitBytes: readMemoryLimit(text),
    }),
  ),
  valued(["P", "pid"], "file", "write the process id to a file", (pidFile) => ({ pidFile })),
  valued(["ports_file_dir"], "folder", "write the ports in use to a file there", (portsFileDir) => ({
    portsFileDir,
  })),
  valued(["l", "log"], "file", "log to a file instead of standard error", (logFile) => ({ logFile })),
  valued(["log_size_limit"], "bytes", "begin a new log file at this size", (text, name) => ({
    logFileBytesMax: readCount(text, name) || undefined,
  })),
  valued(["log_format"], "format", "text or json (default: text)", (format) => {
    if (format === "text" || format === "json") return { logJson: format === "json" };
    throw new UsageError(`--log_format must be text or json, but is ${JSON.stringify(format)}`);
  }),
  toggle(["T", "logtime"], "put the time in log lines; -T=false leaves it out", (logTime) => ({ logTime })),
  toggle(["logtime_utc"], "log the time in UTC", (logTimeUtc) => ({ logTimeUtc })),
  toggle(["D", "debug"], "log details", (debug) => ({ debug })),
  toggle(["V", "trace", "VV"], "log the protocol", (trace) => ({ trace })),
  toggle(["DV", "DVV"], "both -D and -V", (on) => ({ debug: on, trace: on })),
  valued(["max_traced_msg_len"], "bytes", "how much of a message -V shows (default: 1024)", (text, name) => ({
    tracedBytesMax: readCount(text, name) || undefined,
  })),

  ...["connect_retries", "profile", "remote_syslog", "r"].map((name): Flag => ({
    names: [name],
    value: "value",
    apply: warnOf,
  })),
  ...["syslog", "s", "SD", "stan_debug", "SV", "stan_trace", "SDV"].map((name): Flag => ({
    names: [name],
    apply: warnOf,
  })),
];

function valued(
  names: Flag["names"],
  value: string,
  help: string,
  toOptions: (value: string, name: string) => Overrides,
): Flag {
  return {
    names,
    value,
    help,
    apply: ({ options }, written, name) => Object.assign(options, toOptions(written, name)),
  };
}

function toggle(names: Flag["names"], help: string, toOptions: (on: boolean) => Overrides): Flag {
  return {
    names,
    help,
    apply: ({ options }, written, name) => Object.assign(options, toOptions(readSwitch(written, name))),
  };
}

function tlsSwitch(name: string, field: "enabled" | "verify", help: string): Flag {
  return { names: [name], help, apply: ({ tls }, value) => (tls[field] = readSwitch(value, name)) };
}

function tlsFile(name: string, field: "certFile" | "keyFile" | "caFile", help: string): Flag {
  return { names: [name], value: "file", help, apply: ({ tls }, path) => (tls[field] = path) };
}

function warnOf({ warnings }: Invocation, _value: string, name: string): void {
  warnings.push(`Holdfast does not implement ${spell(name)}, so it has no effect`);
}

/** With as many dashes as nats-server's help gives it. */
export function spell(name: string): string {
  return name.length <= 2 || name === "DVV" ? `-${name}` : `--${name}`;
}

function readSwitch(value: string, name: string): boolean {
  if (/^(?:true|t|1)$/i.test(value)) return true;
  if (/^(?:false|f|0)$/i.test(value)) return false;
  throw new UsageError(`${spell(name)} must be true or false, but is ${JSON.stringify(value)}`);
}

/** A URL without credentials leaves the file's `authorization` in force, so that a flag never opens the port. */
function readClusterListen(text: string): Overrides {
  const url = parseClusterUrl(text);
  if (url?.port === undefined)
    return badAddress(text, "cluster", "a URL with a port, such as nats://0.0.0.0:6222");
  const listen = { clusterHost: url.host || ANY_HOST, clusterPort: optionalPort(url.port) };
  return url.credentials === undefined ? listen : { ...listen, clusterCredentials: url.credentials };
}

function badAddress(text: string, name: string, expected: string): never {
  throw new UsageError(
    `${spell(name)} takes ${expected}, but is ${JSON.stringify(withoutCredentials(text))}`,
  );
}

function readPeriodMs(value: string, name: string): number {
  const periodMs = parseDurationMs(value) ?? 0;
  if (periodMs >= 1) return periodMs;
  throw new UsageError(`${spell(name)} must be a duration such as 5s, but is ${JSON.stringify(value)}`);
}

function readCount(value: string, name: string): number {
  if (/^\d{1,15}$/.test(value)) return Number(value);
  throw new UsageError(`${spell(name)} must be a whole number, but is ${JSON.stringify(value)}`);
}

function readMemoryLimit(text: string): number {
  const size = classify(text);
  if (size.kind === "integer" && size.value >= MEMORY_LIMIT_BYTES_MIN)
    return Math.min(Number(size.value), Number.MAX_SAFE_INTEGER);
  throw new UsageError(`--memory_limit must be ${MEMORY_LIMIT_RULE}, but is ${JSON.stringify(text)}`);
}

function readPort(value: string, name: string): number {
  if (/^(?:-1|\d+)$/.test(value) && Number(value) <= PORT_MAX) return Number(value);
  throw new UsageError(
    `${spell(name)} must be a port from -1 to ${PORT_MAX}, but is ${JSON.stringify(value)}`,
  );
}
