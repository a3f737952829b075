import { type BatchLimits, DEFAULT_SERVER_LIMITS, type ServerLimits } from "../jetstream-limits.js";
import type { ConfigEntry } from "../language/tree.js";
import { isDomainName } from "../options.js";
import {
  BlockFields,
  type ConfigReading,
  mismatch,
  option,
  readBoolean,
  readBytes,
  readDurationMs,
  readInteger,
  readPath,
  readText,
  type Setting,
} from "../values.js";
import { ignored, refused } from "./unimplemented.js";

/** No stream may have a shorter one. */
const DUPLICATE_WINDOW_MS_MIN = 100;

const KEYS = {
  ackPending: ["max_ack_pending"],
  requestBatch: ["max_request_batch"],
  duplicateWindow: ["duplicate_window"],
  replicated: ["max_ha_assets"],
  batch: ["batch"],
};

const BATCH_KEYS = {
  perStream: ["max_inflight_per_stream"],
  perNode: ["max_inflight_total"],
  messages: ["max_msgs"],
  idle: ["timeout"],
};

/** As in nats-server, 0 and -1 mean the same as saying nothing. */
function readServerLimits(entry: ConfigEntry): ServerLimits {
  const fields = new BlockFields(entry, KEYS);
  return {
    ackPendingMax: fields.read("ackPending", readCount, 0) || Infinity,
    requestBatchMax: fields.read("requestBatch", readCount, 0) || Infinity,
    duplicateWindowMsMax: fields.read("duplicateWindow", readWindowMs, 0) || Infinity,
    replicatedStreamsMax: fields.read("replicated", readCount, 0) || Infinity,
    batch: fields.read("batch", readBatchLimits, DEFAULT_SERVER_LIMITS.batch),
  };
}

function readBatchLimits(entry: ConfigEntry): BatchLimits {
  const fields = new BlockFields(entry, BATCH_KEYS);
  const defaults = DEFAULT_SERVER_LIMITS.batch;
  return {
    perStreamMax: fields.read("perStream", readCount, 0) || undefined,
    perNodeMax: fields.read("perNode", readCount, 0) || undefined,
    messagesMax: fields.read("messages", readCount, 0) || defaults.messagesMax,
    idleMsMax: fields.read("idle", readDurationMs, 0) || defaults.idleMsMax,
  };
}

function readWindowMs(entry: ConfigEntry): number {
  const windowMs = Math.ceil(readDurationMs(entry));
  if (windowMs === 0 || windowMs >= DUPLICATE_WINDOW_MS_MIN) return windowMs;
  throw mismatch(entry, `at least ${DUPLICATE_WINDOW_MS_MIN}ms`);
}

function readCount(entry: ConfigEntry): number {
  return Math.max(0, readInteger(entry, -1));
}

const SWITCHES = new Map([
  ...["enabled", "enable", "true", "yes", "on"].map((word) => [word, true] as const),
  ...["disabled", "disable", "false", "no", "off"].map((word) => [word, false] as const),
]);

const BLOCK_SETTINGS: readonly Setting[] = [
  option(["enabled", "enable"], "jetstream", readBoolean),
  { keys: ["store_dir", "storedir", "store"], read: readStoreDir },
  option(["max_memory_store", "max_mem_store", "max_mem"], "memoryBytesMax", readCapacity),
  option(["max_file_store", "max_file"], "fileBytesMax", readCapacity),
  option(["max_outstanding_catchup"], "catchUpBytesMax", (entry) => readCapacity(entry) || undefined),
  option(["limits"], "jetstreamLimits", readServerLimits),
  option(["domain"], "jetstreamDomain", readDomain),
  option(["unique_tag"], "uniqueTag", (entry) => readText(entry).trim().toLowerCase() || undefined),
  { keys: ["sync_interval", "sync"], read: checkSyncInterval },

  refused(
    ["key", "ek", "encryption_key", "prev_key", "prev_ek", "prev_encryption_key", "cipher", "tpm"],
    "messages would be stored unencrypted",
  ),
  ignored([
    "extension_hint",
    "info_queue_limit",
    "max_buffered_msgs",
    "max_buffered_size",
    "max_concurrent_io",
    "meta_compact",
    "meta_compact_size",
    "meta_compact_sync",
    "request_queue_limit",
    "strict",
  ]),
];

export const JETSTREAM_SETTINGS: readonly Setting[] = [
  { keys: ["jetstream"], read: readJetStream },
  { keys: ["store_dir", "storedir"], read: readStoreDir },
];

function readJetStream(entry: ConfigEntry, reading: ConfigReading): void {
  if (entry.value.kind === "block") {
    reading.set(entry, { jetstream: true });
    reading.block(entry.value.entries, BLOCK_SETTINGS);
    return;
  }
  reading.set(entry, { jetstream: readSwitch(entry) });
}

export function readSwitch(entry: ConfigEntry): boolean {
  const isOn = "text" in entry.value ? SWITCHES.get(entry.value.text.toLowerCase()) : undefined;
  if (isOn === undefined) throw mismatch(entry, "enabled, disabled or a block in braces");
  return isOn;
}

export function readDomain(entry: ConfigEntry): string | undefined {
  const domain = readText(entry);
  if (domain === "" || isDomainName(domain)) return domain || undefined;
  throw mismatch(entry, "a name without spaces, dots, * or >");
}

/** Choosing either of two folders could leave the data behind in the other. */
function readStoreDir(entry: ConfigEntry, reading: ConfigReading): void {
  const storeDir = readPath(entry);
  if (storeDir === undefined) return;
  const earlier = reading.source("storeDir")?.position;
  if (earlier === undefined) reading.set(entry, { storeDir });
  else reading.refuse(entry, `the store's folder is already set at ${earlier.file}:${earlier.line}`);
}

/** A negative size asks for the default. 0 is a limit like any other. */
function readCapacity(entry: ConfigEntry): number | undefined {
  const bytes = readBytes(entry);
  return bytes < 0 ? undefined : bytes;
}

/** Every acknowledgement waits for its sync, which satisfies any interval. */
function checkSyncInterval(entry: ConfigEntry): void {
  if (readText(entry).toLowerCase() !== "always") readDurationMs(entry);
}
