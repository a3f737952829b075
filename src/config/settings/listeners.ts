import { DEFAULT_WEBSOCKET_SETTINGS, type WebSocketSettings } from "../../platform/network.js";
import { parseAdvertised, parseRoute, withoutCredentials } from "../addresses.js";
import { type ConfigEntry, ConfigError } from "../language/tree.js";
import {
  type Advertised,
  ANY_HOST,
  CLUSTER_SIZE_MAX,
  DEFAULT_OPTIONS,
  parseOrigin,
  type ConfiguredRoute,
  type ServerOptions,
} from "../options.js";
import {
  addressSettings,
  type ConfigReading,
  mismatch,
  option,
  readBlock,
  readBoolean,
  readBytes,
  readDurationMs,
  readInteger,
  readOptionalMs,
  readServerName,
  readText,
  readTexts,
  type Setting,
  setting,
} from "../values.js";
import { readHandshakeTimeoutMs, tlsSetting } from "./tls.js";
import { ignored, refused } from "./unimplemented.js";
import { listenerAccessSettings } from "./users.js";

const LAME_DUCK_DURATION_MS_MIN = 30_000;
const BCRYPT_HASH = /^\$2[abxy]?\$\d\d\$/;

const CLUSTER_BLOCK: readonly Setting[] = [
  option(["name"], "clusterName", readServerName),
  ...addressSettings("clusterHost", "clusterPort"),
  option(["routes"], "routes", readRoutes),
  option(["advertise", "cluster_advertise"], "clusterAdvertise", readAdvertised),
  option(["no_advertise"], "noAdvertise", readBoolean),
  option(["size"], "clusterSize", (entry) => readInteger(entry, 1, CLUSTER_SIZE_MAX)),
  option(["ping_interval"], "clusterPingIntervalMs", readOptionalMs),
  option(["ping_max"], "clusterPingsOutstandingMax", (entry) => readInteger(entry, 0) || undefined),
  option(["write_deadline"], "clusterWriteDeadlineMs", readOptionalMs),
  { keys: ["authorization"], read: readAuthorization },
  tlsSetting("clusterTls"),

  refused(["permissions"], "every subject would cross between servers"),
  ignored(["accounts", "compression", "connect_backoff", "connect_retries", "pool_size", "write_timeout"]),
];

export const CLUSTER_SETTINGS: readonly Setting[] = [
  { keys: ["cluster"], read: (entry, reading) => reading.block(readBlock(entry), CLUSTER_BLOCK) },
  option(["client_advertise"], "clientAdvertise", readAdvertised),
  setting(["lame_duck_duration"], (entry) => {
    const lameDuckDurationMs = readDurationMs(entry);
    if (lameDuckDurationMs < LAME_DUCK_DURATION_MS_MIN) throw mismatch(entry, "at least 30s");
    return { lameDuckDurationMs };
  }),
  option(
    ["lame_duck_grace_period"],
    "lameDuckGracePeriodMs",
    (entry) => readDurationMs(entry) || DEFAULT_OPTIONS.lameDuckGracePeriodMs,
  ),
];

/** The grace period is the first part of the duration, and clients are closed during the rest. */
export function checkLameDuck(reading: ConfigReading): void {
  const { lameDuckGracePeriodMs, lameDuckDurationMs } = { ...DEFAULT_OPTIONS, ...reading.options };
  const entry = reading.source("lameDuckGracePeriodMs");
  if (entry === undefined || lameDuckGracePeriodMs < lameDuckDurationMs) return;
  reading.refuse(
    entry,
    `lame_duck_grace_period (${lameDuckGracePeriodMs / 1000}s) must be less than lame_duck_duration (${lameDuckDurationMs / 1000}s)`,
  );
}

function readAuthorization(block: ConfigEntry, reading: ConfigReading): void {
  const credentials = { user: "", password: "" };
  reading.block(readBlock(block), [
    { keys: ["user", "username"], read: (entry) => (credentials.user = readText(entry)) },
    { keys: ["pass", "password"], read: (entry) => (credentials.password = readPassword(entry)) },
    option(["timeout"], "clusterAuthTimeoutMs", readOptionalMs),
    refused(["users", "token", "auth_callout", "auth_hook"], "any server could join the cluster"),
    refused(
      ["permissions", "default_permission", "default_permissions"],
      "every subject would cross between servers",
    ),
  ]);
  if (credentials.user !== "") reading.set(block, { clusterCredentials: credentials });
  else if (credentials.password !== "")
    reading.refuse(block, "the cluster's authorization has a password but no user");
}

function readPassword(entry: ConfigEntry): string {
  const password = readText(entry);
  if (!BCRYPT_HASH.test(password)) return password;
  throw ConfigError.at(
    entry.position,
    "the cluster's password cannot be a bcrypt hash, because each server also proves it to the others",
  );
}

function readRoutes(entry: ConfigEntry): ConfiguredRoute[] {
  return readTexts(entry).map((text) => {
    const route = parseRoute(text);
    if (route !== undefined) return route;
    const shown = JSON.stringify(withoutCredentials(text));
    throw ConfigError.at(entry.position, `a route must be a URL such as nats://host:6222, but is ${shown}`);
  });
}

export function readAdvertised(entry: ConfigEntry): Advertised | undefined {
  const text = readText(entry);
  const advertised = parseAdvertised(text);
  if (advertised !== undefined || text === "") return advertised;
  const shown = JSON.stringify(withoutCredentials(text));
  throw ConfigError.at(entry.position, `${entry.key} must be host or host:port, but is ${shown}`);
}

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const RESERVED_HEADER = /^(?:host|content-length|connection|upgrade|nats-no-masking|sec-websocket-.*)$/i;

type Draft = { -readonly [Name in keyof WebSocketSettings]: WebSocketSettings[Name] };

const WEBSOCKET_BLOCK: readonly Setting[] = [
  ...addressSettings("websocketHost", "websocketPort"),
  option(["advertise"], "websocketAdvertise", readAdvertised),
  option(["ping_interval"], "websocketPingIntervalMs", readOptionalMs),
  tlsSetting("websocketTls"),
  ...listenerAccessSettings("websocketAccess"),
  refused(["jwt_cookie"], "it is for operator mode"),
];

export const WEBSOCKET_SETTINGS: readonly Setting[] = [{ keys: ["websocket", "ws"], read: readWebSocket }];

function readWebSocket(block: ConfigEntry, reading: ConfigReading): void {
  const websocket: Draft = { ...DEFAULT_WEBSOCKET_SETTINGS };
  let inTheClear = false;
  reading.set(block, { websocketHost: ANY_HOST });
  reading.block(readBlock(block), [
    ...WEBSOCKET_BLOCK,
    { keys: ["no_tls"], read: (entry) => (inTheClear = readBoolean(entry)) },
    { keys: ["same_origin"], read: (entry) => (websocket.sameOrigin = readBoolean(entry)) },
    {
      keys: ["allowed_origins", "allowed_origin", "allow_origins", "allow_origin", "origins", "origin"],
      read: (entry) => (websocket.allowedOrigins = readOrigins(entry)),
    },
    { keys: ["compression", "compress"], read: (entry) => (websocket.compression = readBoolean(entry)) },
    {
      keys: ["handshake_timeout"],
      read: (entry) => (websocket.handshakeTimeoutMs = readHandshakeTimeoutMs(entry)),
    },
    { keys: ["headers"], read: (entry) => (websocket.headers = readHeaders(entry)) },
    cookieSetting("user_cookie", "user", websocket),
    cookieSetting("pass_cookie", "password", websocket),
    cookieSetting("token_cookie", "token", websocket),
  ]);
  reading.set(block, { websocket });

  const hasTlsBlock = [...readBlock(block).keys()].some((key) => key.toLowerCase() === "tls");
  if (reading.options.websocketPort !== undefined && !hasTlsBlock && !inTheClear) {
    reading.refuse(block, "websocket needs a tls block, or no_tls: true");
  }
  const takesCookies = Object.values(websocket.cookies).some((name) => name !== undefined);
  if (takesCookies && !websocket.sameOrigin && websocket.allowedOrigins.length === 0) {
    reading.warn(
      block,
      "any site's pages can log in with a user's cookies; set same_origin or allowed_origins",
    );
  }
}

function cookieSetting(key: string, holds: keyof Draft["cookies"], websocket: Draft): Setting {
  return {
    keys: [key],
    read: (entry) => (websocket.cookies = { ...websocket.cookies, [holds]: readText(entry) || undefined }),
  };
}

function readOrigins(entry: ConfigEntry): string[] {
  return readTexts(entry).map((text) => {
    const origin = parseOrigin(text);
    if (origin !== undefined) return origin;
    const cause = `an origin must be a URL such as https://example.com, but is ${JSON.stringify(text)}`;
    throw ConfigError.at(entry.position, cause);
  });
}

function readHeaders(block: ConfigEntry): [string, string][] {
  return [...readBlock(block).values()].map((entry) => {
    const { key, position } = entry;
    if (!HEADER_NAME.test(key) || RESERVED_HEADER.test(key)) {
      throw ConfigError.at(position, `${JSON.stringify(key)} is not a header that can be set`);
    }
    const value = readText(entry);
    if (/\p{Cc}/u.test(value)) throw ConfigError.at(position, `the header ${key} must be one line of text`);
    return [key, value];
  });
}

/** What the protocol's two-byte fields hold. */
const TWO_BYTES_MAX = 65_535;
const REPLICAS_MAX = 5;

/** nats-server's keys. As there, a duration or `max_ack_pending` of 0 means the default. */
const MQTT_BLOCK: readonly Setting[] = [
  ...addressSettings("mqttHost", "mqttPort"),
  option(["ack_wait", "ackwait"], "mqttAckWaitMs", readOptionalMs),
  option(
    ["max_ack_pending", "max_pending", "max_inflight"],
    "mqttInFlightMax",
    (entry) => readInteger(entry, 0, TWO_BYTES_MAX) || undefined,
  ),
  option(["stream_replicas"], "mqttReplicas", (entry) => Math.max(readInteger(entry, -1, REPLICAS_MAX), 0)),
  option(["reject_qos2_publish"], "mqttRejectQos2Publish", readBoolean),
  option(["downgrade_qos2_subscribe"], "mqttDowngradeQos2Subscribe", readBoolean),

  // A subscription is a row in its session and has no consumer, so these have nothing to act on.
  { keys: ["consumer_replicas"], read: (entry) => void readInteger(entry, -1) },
  { keys: ["consumer_memory_storage"], read: (entry) => void readBoolean(entry) },

  ...listenerAccessSettings("mqttAccess"),
  tlsSetting("mqttTls"),
  ignored([
    "api_timeout",
    "consumer_auto_cleanup",
    "consumer_inactive_threshold",
    "js_api_timeout",
    "js_domain",
  ]),
];

const MQTT_LIMITS: readonly Setting[] = [
  option(["connect_timeout"], "mqttConnectTimeoutMs", readOptionalMs),
  option(["max_keepalive"], "mqttKeepAliveSecondsMax", readKeepAliveSeconds),
  option(["max_packet_size"], "mqttPacketBytesMax", readPositiveBytes),
  option(["receive_maximum"], "mqttReceiveMaximum", (entry) => readInteger(entry, 1, TWO_BYTES_MAX)),
  option(["max_topic_aliases"], "mqttTopicAliasesMax", (entry) => readInteger(entry, 0, TWO_BYTES_MAX)),
  option(["max_sessions"], "mqttSessionsMax", (entry) => readInteger(entry, 1)),
  option(["max_subscriptions"], "mqttSubscriptionsMax", (entry) => readInteger(entry, 1)),
  option(["max_queued_messages"], "mqttQueuedMessagesMax", (entry) => readInteger(entry, 1)),
  option(["max_queued_bytes"], "mqttQueuedBytesMax", readPositiveBytes),
  option(["max_retained_messages"], "mqttRetainedMessagesMax", (entry) => readInteger(entry, 1)),
  option(["max_retained_bytes"], "mqttRetainedBytesMax", readPositiveBytes),
];

export const MQTT_SETTINGS: readonly Setting[] = [{ keys: ["mqtt"], read: readMqtt }];

/** A message from a device may go on to NATS clients, which were promised none above `max_payload`. */
export function checkMqttLimits(reading: ConfigReading): void {
  const { maxPayloadBytes, mqttPacketBytesMax = 0 } = { ...DEFAULT_OPTIONS, ...reading.options };
  const entry = reading.source("mqttPacketBytesMax");
  if (entry === undefined || mqttPacketBytesMax <= maxPayloadBytes) return;
  reading.refuse(
    entry,
    `max_packet_size (${mqttPacketBytesMax}) must be at most max_payload (${maxPayloadBytes})`,
  );
}

/** Checked once the file and the flags are both read, since either may turn JetStream on. */
export function mqttProblems({ mqttPort, jetstream }: ServerOptions): string[] {
  if (mqttPort === undefined || jetstream) return [];
  return ["MQTT keeps its sessions in JetStream's store: set jetstream { store_dir } or -js"];
}

function readMqtt(entry: ConfigEntry, reading: ConfigReading): void {
  reading.set(entry, { mqttHost: ANY_HOST });
  reading.block(readBlock(entry), [...MQTT_BLOCK, ...MQTT_LIMITS]);
}

function readKeepAliveSeconds(entry: ConfigEntry): number {
  const seconds = readDurationMs(entry) / 1000;
  if (Number.isInteger(seconds) && seconds <= TWO_BYTES_MAX) return seconds;
  throw mismatch(entry, `whole seconds, up to ${TWO_BYTES_MAX}`);
}

function readPositiveBytes(entry: ConfigEntry): number {
  const bytes = readBytes(entry);
  if (bytes > 0) return bytes;
  throw mismatch(entry, "a positive size");
}
