import { parseAdvertised, parseRoute, withoutCredentials } from "../addresses.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import {
  CLUSTER_SIZE_MAX,
  DEFAULT_OPTIONS,
  isServerName,
  optionalPort,
  type Advertised,
  type RouteAddress,
} from "../options.js";
import {
  mismatch,
  readBlock,
  readBoolean,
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
import { tlsSetting } from "./tls.js";
import { ignored, refused } from "./unimplemented.js";

const LAME_DUCK_DURATION_MS_MIN = 30_000;
const BCRYPT_HASH = /^\$2[abxy]?\$\d\d\$/;

const BLOCK_SETTINGS: readonly Setting[] = [
  setting(["name"], (entry) => ({ clusterName: readClusterName(entry) })),
  setting(["listen"], (entry) => {
    const { host, port } = readListen(entry);
    const clusterPort = optionalPort(port);
    return host === undefined ? { clusterPort } : { clusterHost: host, clusterPort };
  }),
  setting(["host", "net"], (entry) => ({ clusterHost: readHost(entry) })),
  setting(["port"], (entry) => ({ clusterPort: optionalPort(readPort(entry)) })),
  setting(["routes"], (entry) => ({ routes: readRoutes(entry) })),
  setting(["advertise", "cluster_advertise"], (entry) => ({ clusterAdvertise: readAdvertised(entry) })),
  setting(["no_advertise"], (entry) => ({ noAdvertise: readBoolean(entry) })),
  setting(["size"], (entry) => ({ clusterSize: readInteger(entry, 1, CLUSTER_SIZE_MAX) })),
  setting(["ping_interval"], (entry) => ({ clusterPingIntervalMs: readDurationMs(entry) || undefined })),
  setting(["ping_max"], (entry) => ({ clusterPingsOutstandingMax: readInteger(entry, 0) || undefined })),
  setting(["write_deadline"], (entry) => ({ clusterWriteDeadlineMs: readDurationMs(entry) || undefined })),
  { keys: ["authorization"], read: readAuthorization },
  tlsSetting("clusterTls"),

  refused(["permissions"], "every subject would cross between servers"),
  ignored(["accounts", "compression", "connect_backoff", "connect_retries", "pool_size", "write_timeout"]),
];

export const CLUSTER_SETTINGS: readonly Setting[] = [
  { keys: ["cluster"], read: (entry, reading) => reading.block(readBlock(entry), BLOCK_SETTINGS) },
  setting(["client_advertise"], (entry) => ({ clientAdvertise: readAdvertised(entry) })),
  setting(["lame_duck_duration"], (entry) => {
    const lameDuckDurationMs = readDurationMs(entry);
    if (lameDuckDurationMs < LAME_DUCK_DURATION_MS_MIN) throw mismatch(entry, "at least 30s");
    return { lameDuckDurationMs };
  }),
  setting(["lame_duck_grace_period"], (entry) => ({
    lameDuckGracePeriodMs: readDurationMs(entry) || DEFAULT_OPTIONS.lameDuckGracePeriodMs,
  })),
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
    setting(["timeout"], (entry) => ({ clusterAuthTimeoutMs: readDurationMs(entry) || undefined })),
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

function readClusterName(entry: ConfigEntry): string | undefined {
  const name = readText(entry);
  if (name === "") return undefined;
  if (!isServerName(name)) throw mismatch(entry, "a name of up to 255 characters without spaces");
  return name;
}

function readRoutes(entry: ConfigEntry): RouteAddress[] {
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
