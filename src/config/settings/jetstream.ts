import type { Entry } from "../language/tree.js";
import { setting, type Reading, type Setting } from "../reading.js";
import { mismatch, readBoolean, readBytes, readDurationMs, readPath, readText } from "../values.js";
import { readServerLimits } from "./jetstream-limits.js";
import { ignored, refused } from "./unimplemented.js";

const SWITCHES = new Map([
  ...["enabled", "enable", "true", "yes", "on"].map((word) => [word, true] as const),
  ...["disabled", "disable", "false", "no", "off"].map((word) => [word, false] as const),
]);

const BLOCK_SETTINGS: readonly Setting[] = [
  setting(["enabled", "enable"], (entry) => ({ jetstream: readBoolean(entry) })),
  { keys: ["store_dir", "storedir", "store"], read: readStoreDir },
  setting(["max_memory_store", "max_mem_store", "max_mem"], (entry) => ({
    memoryBytesMax: readCapacity(entry),
  })),
  setting(["max_file_store", "max_file"], (entry) => ({ fileBytesMax: readCapacity(entry) })),
  setting(["max_outstanding_catchup"], (entry) => ({ catchUpBytesMax: readCapacity(entry) || undefined })),
  setting(["limits"], (entry) => ({ jetstreamLimits: readServerLimits(entry) })),
  setting(["domain"], (entry) => ({ jetstreamDomain: readDomain(entry) })),
  setting(["unique_tag"], (entry) => ({ uniqueTag: readText(entry).trim().toLowerCase() || undefined })),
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

function readJetStream(entry: Entry, reading: Reading): void {
  if (entry.value.kind === "block") {
    reading.set(entry, { jetstream: true });
    reading.block(entry.value.entries, BLOCK_SETTINGS);
    return;
  }
  reading.set(entry, { jetstream: readSwitch(entry) });
}

export function readSwitch(entry: Entry): boolean {
  const isOn = "text" in entry.value ? SWITCHES.get(entry.value.text.toLowerCase()) : undefined;
  if (isOn === undefined) throw mismatch(entry, "enabled, disabled or a block in braces");
  return isOn;
}

function readDomain(entry: Entry): string | undefined {
  const domain = readText(entry);
  if (/^[^\s\p{Cc}.*>]{0,255}$/u.test(domain)) return domain || undefined;
  throw mismatch(entry, "a name without spaces, dots, * or >");
}

/** Choosing either of two folders could leave the data behind in the other. */
function readStoreDir(entry: Entry, reading: Reading): void {
  const storeDir = readPath(entry);
  if (storeDir === undefined) return;
  const earlier = reading.source("storeDir")?.position;
  if (earlier === undefined) reading.set(entry, { storeDir });
  else reading.refuse(entry, `the store's folder is already set at ${earlier.file}:${earlier.line}`);
}

/** A negative size asks for the default. 0 is a limit like any other. */
function readCapacity(entry: Entry): number | undefined {
  const bytes = readBytes(entry);
  return bytes < 0 ? undefined : bytes;
}

/** Every acknowledgement waits for its sync, which satisfies any interval. */
function checkSyncInterval(entry: Entry): void {
  if (readText(entry).toLowerCase() !== "always") readDurationMs(entry);
}
