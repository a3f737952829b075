import type { ConfigEntry } from "../language/tree.js";
import { clientPort, DEFAULT_OPTIONS, isServerName, PAYLOAD_BYTES_MAX } from "../options.js";
import {
  mismatch,
  readBytes,
  readDurationMs,
  readHost,
  type ConfigReading,
  readInteger,
  readListen,
  readPort,
  readText,
  readTexts,
  setting,
  type Setting,
} from "../values.js";

/** As in nats-server, a size, a duration or `ping_max` of 0 means the default. */
export const CLIENT_SETTINGS: readonly Setting[] = [
  setting(["listen"], (entry) => {
    const { host, port } = readListen(entry);
    return host === undefined ? { port: clientPort(port) } : { host, port: clientPort(port) };
  }),
  setting(["host", "net"], (entry) => ({ host: readHost(entry) })),
  setting(["port"], (entry) => ({ port: clientPort(readPort(entry)) })),
  setting(["server_name"], (entry) => ({ serverName: readServerName(entry) })),
  setting(["server_tags"], (entry) => ({ serverTags: readTags(entry) })),

  setting(["max_payload"], (entry) => ({
    maxPayloadBytes: readLimitBytes(entry, PAYLOAD_BYTES_MAX) || DEFAULT_OPTIONS.maxPayloadBytes,
  })),
  setting(["max_pending"], (entry) => ({
    maxPendingBytes: readLimitBytes(entry, Infinity) || DEFAULT_OPTIONS.maxPendingBytes,
  })),
  setting(["max_control_line"], (entry) => ({
    maxControlLineBytes: readLimitBytes(entry, PAYLOAD_BYTES_MAX) || DEFAULT_OPTIONS.maxControlLineBytes,
  })),
  setting(["max_connections", "max_conn"], (entry) => ({ maxConnections: readInteger(entry, 1) })),
  setting(["max_subscriptions", "max_subs"], (entry) => ({
    maxSubscriptions: Math.max(readInteger(entry, -1), 0),
  })),
  setting(["max_subscription_tokens", "max_sub_tokens"], (entry) => ({
    maxSubscriptionTokens: readInteger(entry, 1, 255),
  })),
  setting(["write_deadline"], (entry) => ({
    writeDeadlineMs: readDurationMs(entry) || DEFAULT_OPTIONS.writeDeadlineMs,
  })),
  setting(["ping_interval"], (entry) => ({
    pingIntervalMs: readDurationMs(entry) || DEFAULT_OPTIONS.pingIntervalMs,
  })),
  setting(["ping_max"], (entry) => ({
    pingsOutstandingMax: readInteger(entry, 0) || DEFAULT_OPTIONS.pingsOutstandingMax,
  })),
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

function readServerName(entry: ConfigEntry): string | undefined {
  const name = readText(entry);
  if (name === "") return undefined;
  if (!isServerName(name)) throw mismatch(entry, "a name of up to 255 characters without spaces");
  return name;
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
