// The settings of a stream's publishing features: what they imply, and what is refused.
import type { PublishingConfig, StreamConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import { NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { compact } from "./compact.js";
import { invalidConfig, type Rule } from "./errors.js";
import type { RequestedStream } from "./requests.js";

type Condition = (config: RequestedStream) => boolean;

const hasMarkers: Condition = (c) => c.subject_delete_marker_ttl > 0n;
const isMirror: Condition = (c) => c.mirror !== undefined;
const isAsync: Condition = (c) => c.persist_mode === "async";

const invalid = (condition: Condition, description: string): Rule<[RequestedStream]> => [
  condition,
  invalidConfig(description),
];

const notOnMirrors = (condition: Condition, code: number, what: string): Rule<[RequestedStream]> => [
  (c) => isMirror(c) && condition(c),
  new Refusal(400, code, `stream mirrors can not also ${what}`),
];

export const PUBLISHING_RULES: readonly Rule<[RequestedStream]>[] = [
  invalid(
    (c) => c.allow_msg_counter && c.discard === "new" && !c.sealed,
    "counter stream cannot use discard new",
  ),
  invalid(
    (c) => c.allow_msg_counter && (c.allow_msg_ttl || hasMarkers(c)),
    "counter stream cannot use message TTLs",
  ),
  invalid((c) => c.allow_msg_counter && c.allow_msg_schedules, "counter stream cannot use message schedules"),
  invalid(
    (c) => c.allow_msg_counter && c.retention !== "limits",
    "counter stream can only use limits retention",
  ),

  [
    (c) => c.discard_new_per_subject && c.discard !== "new",
    invalidConfig("discard new per subject requires discard new policy to be set"),
  ],
  [
    (c) => c.discard_new_per_subject && c.max_msgs_per_subject <= 0,
    invalidConfig("discard new per subject requires max msgs per subject > 0"),
  ],

  invalid((c) => c.subject_delete_marker_ttl < 0n, "subject delete marker TTL must not be negative"),
  invalid(
    (c) => hasMarkers(c) && c.subject_delete_marker_ttl < NANOSECONDS_PER_SECOND,
    "subject delete marker TTL must be at least 1 second",
  ),
  invalid(
    (c) => hasMarkers(c) && c.pedantic && !c.allow_msg_ttl,
    "subject delete marker cannot be set if message TTLs are disabled",
  ),
  invalid(
    (c) => hasMarkers(c) && c.pedantic && !c.allow_rollup_hdrs,
    "subject delete marker cannot be set if roll-ups are disabled",
  ),

  invalid(
    (c) => c.allow_msg_schedules && c.discard === "new" && !c.sealed,
    "message scheduling cannot use discard new",
  ),
  invalid(
    (c) => c.allow_msg_schedules && c.pedantic && !c.allow_rollup_hdrs,
    "message scheduling cannot be set if roll-ups are disabled",
  ),

  invalid((c) => isAsync(c) && c.storage !== "file", "async persist mode is only supported on file storage"),
  invalid(
    (c) => isAsync(c) && c.num_replicas > 1,
    "async persist mode is not supported on replicated streams",
  ),
  invalid(
    (c) => isAsync(c) && c.allow_atomic,
    "async persist mode is not supported with atomic batch publish",
  ),
];

/** What a stream that takes copies cannot also do. */
export const COPY_PUBLISHING_RULES: readonly Rule<[RequestedStream]>[] = [
  notOnMirrors((c) => c.allow_msg_counter, 10173, "calculate counters"),
  notOnMirrors((c) => c.allow_atomic, 10198, "use atomic publishing"),
  notOnMirrors((c) => c.allow_batched, 10209, "use batch publishing"),
  notOnMirrors((c) => c.allow_msg_schedules, 10186, "schedule messages"),
  invalid((c) => isMirror(c) && hasMarkers(c), "subject delete markers forbidden on mirrors"),
  [
    (c) => c.sources.length > 0 && c.allow_msg_schedules,
    new Refusal(400, 10187, "stream source can not also schedule messages"),
  ],
];

export const PUBLISHING_UPDATE_RULES: readonly Rule<[before: StreamConfig, after: StreamConfig]>[] = [
  [
    (before, after) => before.allow_msg_ttl === true && after.allow_msg_ttl !== true,
    invalidConfig("message TTL status can not be disabled"),
  ],
  [
    (before, after) => before.allow_msg_counter !== after.allow_msg_counter,
    invalidConfig("stream configuration update can not change message counter setting"),
  ],
  [
    (before, after) => before.allow_msg_schedules === true && after.allow_msg_schedules !== true,
    invalidConfig("message schedules can not be disabled"),
  ],
  [
    (before, after) => before.persist_mode !== after.persist_mode,
    invalidConfig("stream configuration update can not change persist mode"),
  ],
];

/** Markers and schedules are roll-ups, so they turn those on. */
export function publishingSettings(
  requested: RequestedStream,
): PublishingConfig & Pick<StreamConfig, "allow_rollup_hdrs" | "deny_purge"> {
  const rollsUp = hasMarkers(requested) || requested.allow_msg_schedules;
  return compact({
    deny_purge: requested.deny_purge && !rollsUp,
    allow_rollup_hdrs: requested.allow_rollup_hdrs || rollsUp,
    allow_msg_ttl: requested.allow_msg_ttl || hasMarkers(requested) || undefined,
    subject_delete_marker_ttl: requested.subject_delete_marker_ttl || undefined,
    allow_msg_counter: requested.allow_msg_counter || undefined,
    allow_atomic: requested.allow_atomic || undefined,
    allow_batched: requested.allow_batched || undefined,
    allow_msg_schedules: requested.allow_msg_schedules || undefined,
    persist_mode: isAsync(requested) ? ("async" as const) : undefined,
  });
}

/** The lowest API level that has every one of them that is on. */
export function publishingLevel(config: PublishingConfig): number {
  if (config.allow_batched) return 4;
  if (config.allow_msg_counter || config.allow_atomic || config.allow_msg_schedules || config.persist_mode)
    return 2;
  return config.allow_msg_ttl ? 1 : 0;
}
