import { posix } from "node:path";
import type { ConfigEntry } from "../language/tree.js";
import {
  clientPort,
  DEFAULT_OPTIONS,
  MEMORY_LIMIT_BYTES_MIN,
  MEMORY_LIMIT_RULE,
  optionalPort,
  type Overrides,
  PAYLOAD_BYTES_MAX,
} from "../options.js";
import {
  addressSettings,
  type ConfigReading,
  mismatch,
  option,
  readBoolean,
  readBytes,
  readDurationMs,
  readInteger,
  readListen,
  readPath,
  readPort,
  readServerName,
  readText,
  readTexts,
  type Setting,
  setting,
} from "../values.js";

/** As in nats-server, a size, a duration or `ping_max` of 0 means the default. */
export const CLIENT_SETTINGS: readonly Setting[] = [
  ...addressSettings("host", "port", clientPort),
  option(["server_name"], "serverName", readServerName),
  option(["server_tags"], "serverTags", readTags),

  option(
    ["max_payload"],
    "maxPayloadBytes",
    (entry) => readLimitBytes(entry, PAYLOAD_BYTES_MAX) || DEFAULT_OPTIONS.maxPayloadBytes,
  ),
  option(
    ["max_pending"],
    "maxPendingBytes",
    (entry) => readLimitBytes(entry, Infinity) || DEFAULT_OPTIONS.maxPendingBytes,
  ),
  option(
    ["max_control_line"],
    "maxControlLineBytes",
    (entry) => readLimitBytes(entry, PAYLOAD_BYTES_MAX) || DEFAULT_OPTIONS.maxControlLineBytes,
  ),
  option(["max_connections", "max_conn"], "maxConnections", (entry) => readInteger(entry, 1)),
  option(["max_subscriptions", "max_subs"], "maxSubscriptions", (entry) =>
    Math.max(readInteger(entry, -1), 0),
  ),
  option(["max_subscription_tokens", "max_sub_tokens"], "maxSubscriptionTokens", (entry) =>
    readInteger(entry, 1, 255),
  ),
  option(
    ["write_deadline"],
    "writeDeadlineMs",
    (entry) => readDurationMs(entry) || DEFAULT_OPTIONS.writeDeadlineMs,
  ),
  option(
    ["ping_interval"],
    "pingIntervalMs",
    (entry) => readDurationMs(entry) || DEFAULT_OPTIONS.pingIntervalMs,
  ),
  option(
    ["ping_max"],
    "pingsOutstandingMax",
    (entry) => readInteger(entry, 0) || DEFAULT_OPTIONS.pingsOutstandingMax,
  ),
];

/** One message larger than `max_pending` would make a slow consumer of every subscriber. */
export function checkClientLimits(reading: ConfigReading): void {
  const { maxPayloadBytes, maxPendingBytes } = { ...DEFAULT_OPTIONS, ...reading.options };
  const entry = reading.source("maxPendingBytes");
  if (entry !== undefined && maxPayloadBytes > maxPendingBytes) {
    reading.refuse(
      entry,
      `max_pending (${maxPendingBytes}) must be at least max_payload (${maxPayloadBytes})`,
    );
  }
}

function readTags(entry: ConfigEntry): string[] {
  const tags = readTexts(entry).map((tag) => tag.trim().toLowerCase());
  return [...new Set(tags)].filter((tag) => tag !== "");
}

function readLimitBytes(entry: ConfigEntry, most: number): number {
  const bytes = readBytes(entry);
  if (bytes < 0) throw mismatch(entry, "a positive size");
  if (bytes > most) throw mismatch(entry, `at most ${most / 2 ** 20}MB`);
  return bytes;
}

export const PROCESS_SETTINGS: readonly Setting[] = [
  monitorSetting(["http"], false, readMonitorListen),
  monitorSetting(["https"], true, readMonitorListen),
  monitorSetting(["http_port", "monitor_port"], false, readMonitorPort),
  monitorSetting(["https_port"], true, readMonitorPort),
  option(["http_base_path"], "monitorBasePath", (entry) =>
    posix.join("/", readText(entry)).replace(/\/$/, ""),
  ),

  option(["memory_limit"], "memoryLimitBytes", readMemoryLimit),

  option(["debug"], "debug", readBoolean),
  option(["trace"], "trace", readBoolean),
  setting(["trace_verbose"], (entry) => (readBoolean(entry) ? { trace: true } : {})),
  setting(["trace_headers"], (entry) => (readBoolean(entry) ? { trace: true, traceHeadersOnly: true } : {})),
  option(["max_traced_msg_len"], "tracedBytesMax", (entry) => readInteger(entry, 0) || undefined),
  option(["logtime"], "logTime", readBoolean),
  option(["logtime_utc"], "logTimeUtc", readBoolean),
  option(["log_file", "logfile"], "logFile", readPath),
  option(
    ["logfile_size_limit", "log_size_limit"],
    "logFileBytesMax",
    (entry) => Math.max(readBytes(entry), 0) || undefined,
  ),
  option(["logfile_max_num", "log_max_num"], "logFilesMax", (entry) => readInteger(entry, 0) || undefined),
  option(["log_format"], "logJson", readIsJson),

  option(["pid_file", "pidfile"], "pidFile", readPath),
  option(["ports_file_dir"], "portsFileDir", readPath),
];

function monitorSetting(
  keys: string[],
  monitorTls: boolean,
  read: (entry: ConfigEntry) => Overrides,
): Setting {
  return {
    keys,
    read(entry, reading) {
      const options = read(entry);
      const hasOtherKind = reading.options.monitorTls === !monitorTls;
      const isOn = options.monitorPort !== undefined;
      if (!hasOtherKind) reading.set(entry, { ...options, monitorTls: isOn ? monitorTls : undefined });
      else if (isOn) reading.refuse(entry, "monitoring is served over http or https, not both");
    },
  };
}

function readMonitorListen(entry: ConfigEntry): Overrides {
  const { host, port } = readListen(entry);
  return { monitorHost: host, monitorPort: optionalPort(port) };
}

function readMonitorPort(entry: ConfigEntry): Overrides {
  return { monitorPort: optionalPort(readPort(entry)) };
}

function readMemoryLimit(entry: ConfigEntry): number {
  const bytes = readBytes(entry);
  if (bytes < MEMORY_LIMIT_BYTES_MIN) throw mismatch(entry, MEMORY_LIMIT_RULE);
  return bytes;
}

function readIsJson(entry: ConfigEntry): boolean {
  const format = readText(entry).toLowerCase();
  if (format === "text" || format === "json") return format === "json";
  throw mismatch(entry, "text or json");
}
