// The `_nats.*` keys of metadata. They describe the server that answers, so they are added to each response
// and never stored.
import { ANNOUNCED_VERSION, API_LEVEL } from "../../support/reference.js";
import { exceeds, METADATA_BYTES_MAX } from "./limits.js";

type Metadata = Readonly<Record<string, string>>;

const SERVER_KEYS = new Set(["_nats.level", "_nats.req.level", "_nats.ver"]);

/** Clients send back the metadata they were given, server's keys and all. */
export function storedMetadata(requested: Metadata): Metadata | undefined {
  const entries = Object.entries(requested).filter(([key]) => !SERVER_KEYS.has(key));
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** `requiredLevel` is the lowest API level that has every feature the configuration uses. */
export function shownMetadata(stored: Metadata | undefined, requiredLevel: number): Metadata {
  return {
    "_nats.level": String(API_LEVEL),
    "_nats.req.level": String(requiredLevel),
    "_nats.ver": ANNOUNCED_VERSION,
    ...stored,
  };
}

export function isMetadataTooLarge(metadata: Metadata): boolean {
  return exceeds(Object.entries(metadata).flat().join(""), METADATA_BYTES_MAX);
}
