// From the stream configuration a client asks for to the one that is stored: defaults, and what is refused.
import type { StreamConfig } from "../machine/config.js";
import type { Refusal } from "../../support/refusal.js";
import { isSubjectSubset, subjectsOverlap } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { msToNanoseconds } from "../../support/time.js";
import { compact, nonEmpty } from "./compact.js";
import {
  firstBroken,
  invalidConfig,
  NEGATIVE_REPLICAS,
  NOT_CLUSTERED,
  pedanticFailure,
  type Rule,
} from "./errors.js";
import {
  DESCRIPTION_BYTES_MAX,
  exceeds,
  isKeepableSubject,
  isValidName,
  METADATA_BYTES_MAX,
  NAME_BYTES_MAX,
  SUBJECTS_MAX,
} from "./limits.js";
import { isMetadataTooLarge, storedMetadata } from "./metadata.js";
import { checkMirroring, checkRouting, mirroringWithDefaults } from "../features/mirrors/api.js";
import {
  COPY_PUBLISHING_RULES,
  PUBLISHING_RULES,
  PUBLISHING_UPDATE_RULES,
  publishingSettings,
} from "./publishing-config.js";
import type { RequestedStream } from "./requests.js";

const DUPLICATE_WINDOW_DEFAULT = msToNanoseconds(120_000);
const DURATION_MIN = msToNanoseconds(100);
const REPLICAS_MAX = 5;
/** Leaves as many sequences again before they stop being exact in a `number`. */
const FIRST_SEQUENCE_MAX = 2 ** 52;

const LIMITS = ["max_msgs", "max_msgs_per_subject", "max_bytes", "max_msg_size", "max_consumers"] as const;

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
];

/** Nothing may leave a sealed stream, whatever else its configuration says. */
const SEALED_SETTINGS = {
  max_age: 0n,
  discard: "new",
  deny_delete: true,
  deny_purge: true,
  allow_rollup_hdrs: false,
} as const;

export interface Leeway {
  readonly allowsReplicas: boolean;
}

/** Checks everything that does not depend on other streams, or on what this one was before. */
export function resolveStreamConfig(
  requested: RequestedStream,
  { allowsReplicas }: Leeway,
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
  return firstBroken(UPDATE_RULES, before, after) ?? firstBroken(PUBLISHING_UPDATE_RULES, before, after);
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
