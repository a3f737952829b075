// From the stream configuration a client asks for to the one that is stored: defaults, and what is refused.
import { isSubjectSubset, subjectsOverlap } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { Refusal } from "../../support/refusal.js";
import { msToNanoseconds, NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { checkMirroring, checkRouting, mirroringWithDefaults } from "../features/mirrors/api.js";
import type { PublishingConfig, StreamConfig } from "../machine/config.js";
import {
  compact,
  DESCRIPTION_BYTES_MAX,
  exceeds,
  hasTooManyTokens,
  isKeepableSubject,
  isMetadataTooLarge,
  isValidName,
  METADATA_BYTES_MAX,
  NAME_BYTES_MAX,
  nonEmpty,
  storedMetadata,
  SUBJECTS_MAX,
  TOKENS_MAX,
} from "./config.js";
import {
  firstBroken,
  invalidConfig,
  NEGATIVE_REPLICAS,
  NOT_CLUSTERED,
  pedanticFailure,
  type Rule,
} from "./errors.js";
import type { RequestedStream } from "./requests.js";

const DUPLICATE_WINDOW_DEFAULT = msToNanoseconds(120_000);
const DURATION_MIN = msToNanoseconds(100);
const REPLICAS_MAX = 5;
/** Leaves as many sequences again before they stop being exact in a `number`. */
const FIRST_SEQUENCE_MAX = 2 ** 52;

const LIMITS = ["max_msgs", "max_msgs_per_subject", "max_bytes", "max_msg_size", "max_consumers"] as const;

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

const PUBLISHING_RULES: readonly Rule<[RequestedStream]>[] = [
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
const COPY_PUBLISHING_RULES: readonly Rule<[RequestedStream]>[] = [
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

const PEDANTIC_RULES: readonly Rule<[RequestedStream]>[] = [
  ...LIMITS.map((limit): Rule<[RequestedStream]> => [
    (c) => c[limit] < -1,
    pedanticFailure(`${limit} must be set to -1`),
  ]),
  [
    (c) => c.duplicate_window === 0n && c.max_age > 0n && c.max_age < DUPLICATE_WINDOW_DEFAULT,
    pedanticFailure("duplicate window cannot be bigger than max age"),
  ],
];

const RULES: readonly Rule<[RequestedStream, allowsReplicas: boolean]>[] = [
  [
    (c) => !isValidName(c.name),
    invalidConfig("stream name is required and can not contain '.', '*', '>', '\\', '/'"),
  ],
  [
    (c) => exceeds(c.name, NAME_BYTES_MAX),
    invalidConfig(`stream name is too long, maximum allowed is ${NAME_BYTES_MAX}`),
  ],
  [
    (c) => exceeds(c.description, DESCRIPTION_BYTES_MAX),
    invalidConfig(`stream description is too long, maximum allowed is ${DESCRIPTION_BYTES_MAX}`),
  ],
  [
    (c) => isMetadataTooLarge(c.metadata),
    invalidConfig(`stream metadata exceeds maximum size of ${METADATA_BYTES_MAX} bytes`),
  ],
  [(c) => c.subjects.length > SUBJECTS_MAX, invalidConfig(`maximum subjects is ${SUBJECTS_MAX}`)],
  [(c) => hasTooManyTokens(c.subjects), invalidConfig(`maximum tokens in all subjects is ${TOKENS_MAX}`)],
  [(c) => c.first_seq > FIRST_SEQUENCE_MAX, invalidConfig(`maximum first_seq is ${FIRST_SEQUENCE_MAX}`)],

  [(c) => c.num_replicas < 0, NEGATIVE_REPLICAS],
  [(c) => c.num_replicas > REPLICAS_MAX, invalidConfig(`maximum replicas is ${REPLICAS_MAX}`)],
  [(c, allowsReplicas) => c.num_replicas > 1 && !allowsReplicas, NOT_CLUSTERED],
  [(c) => Boolean(c.placement?.preferred), invalidConfig("preferred server not permitted in placement")],

  [(c) => c.max_age < 0n, invalidConfig("max age can not be negative")],
  [(c) => isTooShort(c.max_age), invalidConfig("max age needs to be >= 100ms")],
  [(c) => c.duplicate_window < 0n, invalidConfig("duplicates window can not be negative")],
  [
    (c) => c.max_age > 0n && c.duplicate_window > c.max_age,
    invalidConfig("duplicates window can not be larger then max age"),
  ],
  [(c) => isTooShort(c.duplicate_window), invalidConfig("duplicates window needs to be >= 100ms")],

  [(c) => c.deny_purge && c.allow_rollup_hdrs, invalidConfig("roll-ups require the purge permission")],
];

/** A stream that acknowledged these would answer requests that are meant for the server. */
const ACKNOWLEDGED_SUBJECT_RULES: readonly Rule<[subject: string]>[] = [
  [(subject) => subject === ">", invalidConfig("capturing all subjects requires no-ack to be true")],
  [
    (subject) =>
      ["$JS.>", "$JSC.>", "$NRG.>"].some((reserved) => subjectsOverlap(subject, reserved)) &&
      !isSubjectSubset(subject, "$JS.EVENT.>"),
    invalidConfig("subjects that overlap with jetstream api require no-ack to be true"),
  ],
  [
    (subject) => subjectsOverlap(subject, "$SYS.>") && !isSubjectSubset(subject, "$SYS.ACCOUNT.>"),
    invalidConfig("subjects that overlap with system api require no-ack to be true"),
  ],
];

const UPDATE_RULES: readonly Rule<[before: StreamConfig, after: StreamConfig]>[] = [
  [(before, after) => before.storage !== after.storage, cannotUpdate("change storage type")],
  [
    (before, after) => (before.retention === "workqueue") !== (after.retention === "workqueue"),
    cannotUpdate("change retention policy to/from workqueue"),
  ],
  [(before, after) => before.sealed && !after.sealed, cannotUpdate("unseal a sealed stream")],
  [(before, after) => before.deny_delete && !after.deny_delete, cannotUpdate("cancel deny message deletes")],
  [(before, after) => before.deny_purge && !after.deny_purge, cannotUpdate("cancel deny purge")],
  [
    (before, after) => before.allow_msg_ttl === true && after.allow_msg_ttl !== true,
    invalidConfig("message TTL status can not be disabled"),
  ],
  [
    (before, after) => before.allow_msg_counter !== after.allow_msg_counter,
    cannotUpdate("change message counter setting"),
  ],
  [
    (before, after) => before.allow_msg_schedules === true && after.allow_msg_schedules !== true,
    invalidConfig("message schedules can not be disabled"),
  ],
  [(before, after) => before.persist_mode !== after.persist_mode, cannotUpdate("change persist mode")],
];

/** Nothing may leave a sealed stream, whatever else its configuration says. */
const SEALED_SETTINGS = {
  max_age: 0n,
  discard: "new",
  deny_delete: true,
  deny_purge: true,
  allow_rollup_hdrs: false,
} as const;

/** Checks everything that does not depend on other streams, or on what this one was before. */
export function resolveStreamConfig(
  requested: RequestedStream,
  allowsReplicas: boolean,
): StreamConfig | Refusal {
  const config = withDefaults(requested);
  return (
    (requested.pedantic ? firstBroken(PEDANTIC_RULES, requested) : undefined) ??
    firstBroken(RULES, requested, allowsReplicas) ??
    firstBroken(PUBLISHING_RULES, requested) ??
    checkMirroring(config) ??
    firstBroken(COPY_PUBLISHING_RULES, requested) ??
    checkSubjects(config) ??
    checkRouting(config) ??
    config
  );
}

/** Comes after the checks of an update, which may no more drop a deny flag when it seals than at other times. */
export function withSeal(config: StreamConfig): StreamConfig {
  return config.sealed ? { ...config, ...SEALED_SETTINGS } : config;
}

export function checkStreamUpdate(before: StreamConfig, after: StreamConfig): Refusal | undefined {
  return firstBroken(UPDATE_RULES, before, after);
}

function checkSubjects(config: StreamConfig): Refusal | undefined {
  const earlier = new SubjectTrie<string>();
  for (const subject of config.subjects) {
    if (!isKeepableSubject(subject)) return invalidConfig("invalid subject");
    const reserved = config.no_ack ? undefined : firstBroken(ACKNOWLEDGED_SUBJECT_RULES, subject);
    if (reserved) return reserved;
    const [other] = earlier.overlapping(subject);
    if (other !== undefined) return invalidConfig(`subject "${other}" overlaps with "${subject}"`);
    earlier.insert(subject, subject);
  }
  return undefined;
}

function withDefaults(requested: RequestedStream): StreamConfig {
  const { max_age, placement, consumer_limits } = requested;
  const takesCopies = requested.mirror !== undefined || requested.sources.length > 0;
  const windowDefault =
    max_age > 0n && max_age < DUPLICATE_WINDOW_DEFAULT ? max_age : DUPLICATE_WINDOW_DEFAULT;
  return compact({
    name: requested.name,
    description: requested.description || undefined,
    subjects: nonEmpty(requested.subjects) ?? (takesCopies ? [] : [requested.name]),
    retention: requested.retention,
    max_consumers: limitOf(requested.max_consumers),
    max_msgs: limitOf(requested.max_msgs),
    max_bytes: limitOf(requested.max_bytes),
    max_age,
    max_msgs_per_subject: limitOf(requested.max_msgs_per_subject),
    max_msg_size: limitOf(requested.max_msg_size),
    discard: requested.discard,
    storage: requested.storage,
    compression: requested.compression === "s2" ? requested.compression : undefined,
    num_replicas: requested.num_replicas || 1,
    no_ack: requested.no_ack || undefined,
    duplicate_window: requested.duplicate_window || (takesCopies ? 0n : windowDefault),
    placement: unlessBlank({
      cluster: placement?.cluster || undefined,
      tags: nonEmpty(placement?.tags ?? []),
    }),
    first_seq: requested.first_seq || undefined,
    allow_direct: requested.allow_direct,
    discard_new_per_subject: requested.discard_new_per_subject || undefined,
    sealed: requested.sealed,
    deny_delete: requested.deny_delete,
    ...publishingSettings(requested),
    consumer_limits: unlessBlank({
      inactive_threshold: consumer_limits?.inactive_threshold || undefined,
      max_ack_pending: consumer_limits?.max_ack_pending || undefined,
    }),
    metadata: storedMetadata(requested.metadata),
    ...mirroringWithDefaults(requested),
  });
}

/** Markers and schedules are roll-ups, so they turn those on. */
function publishingSettings(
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

/** The lowest API level that has every publishing feature that is on. */
export function publishingLevel(config: PublishingConfig): number {
  if (config.allow_batched) return 4;
  if (config.allow_msg_counter || config.allow_atomic || config.allow_msg_schedules || config.persist_mode)
    return 2;
  return config.allow_msg_ttl ? 1 : 0;
}

function limitOf(requested: number): number {
  return requested > 0 ? requested : -1;
}

function unlessBlank<Fields extends object>(fields: Fields): Fields | undefined {
  return Object.values(fields).some((value) => value !== undefined) ? compact(fields) : undefined;
}

function isTooShort(duration: bigint): boolean {
  return duration > 0n && duration < DURATION_MIN;
}

function cannotUpdate(change: string): Refusal {
  return invalidConfig(`stream configuration update can not ${change}`);
}
