// A message's own time to live (ADR-43).
import { parseGoDuration } from "../../../support/go-duration.js";
import { nanosecondsToMs } from "../../../support/time.js";
import type { StreamConfig } from "../../machine/config.js";
import type { Refusal } from "../../../support/refusal.js";
import { TTL_DISABLED, TTL_INVALID } from "../refusals.js";

const TTL_MS_MIN = 1000;

/** Infinity for `never`; undefined unless the text is seconds or a duration, of at least a second. */
export function parseTtlMs(text: string): number | undefined {
  if (text.toLowerCase() === "never") return Infinity;
  const ms = /^\d{1,18}$/.test(text) ? 1000 * Number(text) : nanosecondsToMs(parseGoDuration(text) ?? 0n);
  return ms >= TTL_MS_MIN ? ms : undefined;
}

export function checkTtl(config: StreamConfig, ttl: string | undefined): Refusal | undefined {
  if (ttl === undefined) return undefined;
  if (parseTtlMs(ttl) === undefined) return TTL_INVALID;
  return config.allow_msg_ttl === true ? undefined : TTL_DISABLED;
}

/**
 * What the header has to be raised to, if it has. A value that expired before the marker that it follows would
 * leave a watcher no sign of its going. With one message to a subject, it has replaced that marker.
 */
export function raisedTtl(config: StreamConfig, ttl: string | undefined): string | undefined {
  if (ttl === undefined || config.max_msgs_per_subject === 1) return undefined;
  const floorMs = nanosecondsToMs(config.subject_delete_marker_ttl ?? 0n);
  return (parseTtlMs(ttl) ?? Infinity) < floorMs ? String(Math.ceil(floorMs / 1000)) : undefined;
}
