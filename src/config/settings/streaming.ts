import { join } from "node:path";
import { isValidSubject } from "../../subject/syntax.js";
import type { ConfigEntry } from "../language/tree.js";
import {
  type ConfigReading,
  mismatch,
  option,
  readBlock,
  readBoolean,
  readBytes,
  readDurationMs,
  readInteger,
  readPath,
  readText,
  type Setting,
} from "../values.js";
import {
  type ChannelLimits,
  CLUSTER_ID_RULE,
  DEFAULT_CLUSTER_ID,
  DEFAULT_STREAMING_OPTIONS,
  isClusterId,
  type StoreLimits,
} from "../streaming.js";
import { ignored, refused } from "./unimplemented.js";

const REPLICAS_MAX = 5;
/** JetStream's. */
const AGE_MS_MIN = 100;
const FOLDER_KEYS = ["dir", "datastore"];

const BLOCK_SETTINGS: readonly Setting[] = [
  option(["cluster_id", "cid", "id"], "streamingClusterId", readName),
  option(["discover_prefix"], "streamingDiscoverPrefix", readName),
  option(["username", "user"], "streamingUser", readText),
  option(["replicas"], "streamingReplicas", (entry) => readInteger(entry, 1, REPLICAS_MAX)),
  option(
    ["hb_interval", "hbi", "server_to_client_hb_interval"],
    "streamingHeartbeatIntervalMs",
    readPeriodMs,
  ),
  option(["hb_timeout", "hbt", "server_to_client_hb_timeout"], "streamingHeartbeatTimeoutMs", readPeriodMs),
  option(
    ["hb_fail_count", "hbf", "server_to_client_hb_fail_count"],
    "streamingHeartbeatsMissedMax",
    (entry) => readInteger(entry, 0),
  ),
  option(
    ["replace_durable", "replace_durables", "replace_duplicate_durable", "replace_duplicate_durables"],
    "streamingReplacesDurables",
    readBoolean,
  ),
  { keys: ["store_limits", "limits", "storelimits"], read: readStoreLimits },
  { keys: ["store", "store_type", "storetype", "st"], read: checkStoreType },
  { keys: FOLDER_KEYS, read: readPath },

  refused(["encrypt", "encryption_cipher", "encryption_key"], "messages would be stored unencrypted"),
  refused(
    ["cluster", "ft_group", "ft_group_name"],
    "each server would have channels of its own; use the top-level cluster block",
  ),
  refused(["partitioning"], "this server would take the channels of the others"),
  refused(["nats_server_url", "nats_server", "ns"], "clients of that server would not reach this one"),
  ignored([
    "file",
    "file_options",
    "sql",
    "sql_options",
    "sd",
    "stan_debug",
    "sv",
    "stan_trace",
    "syslog_name",
  ]),
  // These are for the connection to a NATS server, of which there is none.
  ignored(["credentials", "secure", "tls", "password", "pass", "token", "nkey_seed_file"]),
];

export const STREAMING_SETTINGS: readonly Setting[] = [{ keys: ["streaming", "stan"], read: readStreaming }];

function readStreaming(entry: ConfigEntry, reading: ConfigReading): void {
  const entries = readBlock(entry);
  reading.set(entry, { streamingClusterId: DEFAULT_CLUSTER_ID });
  reading.block(entries, BLOCK_SETTINGS);
  // Not through `set`, so that a later `jetstream` or `store_dir` has the last word.
  reading.options.jetstream ??= true;
  const folderEntry = [...entries.values()].find(({ key }) => FOLDER_KEYS.includes(key.toLowerCase()));
  const folder = folderEntry && "text" in folderEntry.value ? folderEntry.value.text : "";
  // A folder of its own, since nats-streaming-server's files may still be there.
  if (folder !== "") reading.options.storeDir ??= join(folder, "holdfast");
}

function readStoreLimits(entry: ConfigEntry, reading: ConfigReading): void {
  const limits: { -readonly [Name in keyof StoreLimits]: StoreLimits[Name] } = {
    ...DEFAULT_STREAMING_OPTIONS.streamingLimits,
  };
  reading.block(readBlock(entry), [
    {
      keys: ["max_channels", "maxchannels", "mc"],
      read: (each) => (limits.channelsMax = readInteger(each, 0)),
    },
    {
      keys: ["channels", "channels_limits", "channelslimits", "per_channel", "per_channel_limits"],
      read: (each) => (limits.channels = readChannels(each, reading)),
    },
    ...limitSettings(limits),
  ]);
  reading.set(entry, { streamingLimits: limits });
}

function readChannels(entry: ConfigEntry, reading: ConfigReading): StoreLimits["channels"] {
  const channels = new Map<string, Partial<ChannelLimits>>();
  for (const channel of readBlock(entry).values()) {
    const limits = {};
    reading.block(readBlock(channel), limitSettings(limits));
    if (isValidSubject(channel.key)) channels.set(channel.key, limits);
    else reading.refuse(channel, `${JSON.stringify(channel.key)} is not the name of a channel`);
  }
  return channels;
}

function limitSettings(limits: { -readonly [Name in keyof ChannelLimits]?: number }): Setting[] {
  const limit = (
    name: keyof ChannelLimits,
    keys: string[],
    read: (entry: ConfigEntry) => number,
  ): Setting => ({
    keys,
    read: (entry) => (limits[name] = read(entry)),
  });
  const readCount = (entry: ConfigEntry): number => readInteger(entry, 0);
  return [
    limit("messagesMax", ["max_msgs", "maxmsgs", "max_count", "maxcount", "mm"], readCount),
    limit("bytesMax", ["max_bytes", "maxbytes", "mb"], (entry) => Math.max(readBytes(entry), 0)),
    limit("ageMsMax", ["max_age", "maxage", "ma"], readAgeMs),
    limit("subscriptionsMax", ["max_subs", "max_subscriptions", "maxsubscriptions", "msu"], readCount),
    ignored(["max_inactivity", "maxinactivity", "mi"]),
  ];
}

function checkStoreType(entry: ConfigEntry, reading: ConfigReading): void {
  const type = readText(entry).toLowerCase();
  if (type === "memory") reading.warn(entry, "Holdfast keeps channels in files, whatever the store's type");
  else if (type !== "file") throw mismatch(entry, "file, which is the only store that Holdfast has");
}

function readName(entry: ConfigEntry): string {
  const name = readText(entry);
  if (isClusterId(name)) return name;
  throw mismatch(entry, CLUSTER_ID_RULE);
}

function readPeriodMs(entry: ConfigEntry): number {
  const periodMs = readDurationMs(entry);
  if (periodMs >= 1) return periodMs;
  throw mismatch(entry, "at least 1ms");
}

function readAgeMs(entry: ConfigEntry): number {
  const ageMs = readDurationMs(entry);
  if (ageMs === 0 || ageMs >= AGE_MS_MIN) return ageMs;
  throw mismatch(entry, `0 or at least ${AGE_MS_MIN}ms`);
}
