// From the consumer configuration a client asks for to the one that is stored: defaults, and what is refused.
import type { Router } from "../../routing/router.js";
import { ANY_TAIL, isLiteralSubject, isSubjectSubset, subjectMatches } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { formatGoDuration } from "../../support/go-duration.js";
import { Refusal } from "../../support/refusal.js";
import { msToNanoseconds } from "../../support/time.js";
import { samplePercentOf } from "../delivery/acks.js";
import { DIRECT_RULES, SOURCING_RULES, sourcingSettings } from "../features/mirrors/api.js";
import type { Stream } from "../leader/stream.js";
import {
  type ConsumerConfig,
  extensionProblem,
  extensionUpdateProblem,
  filtersOf,
  type StreamConfig,
} from "../machine/config.js";
import {
  compact,
  DESCRIPTION_BYTES_MAX,
  exceeds,
  hasTooManyTokens,
  isKeepableSubject,
  isMetadataTooLarge,
  isSameConfig,
  isValidName,
  METADATA_BYTES_MAX,
  NAME_BYTES_MAX,
  nonEmpty,
  storedMetadata,
  SUBJECTS_MAX,
  TOKENS_MAX,
} from "./config.js";
import {
  consumerFailure,
  extensionRefusal,
  firstBroken,
  invalidConfig,
  NEGATIVE_REPLICAS,
  NOT_CLUSTERED,
  pedanticFailure,
  type Rule,
  TOO_MANY_CONSUMERS,
} from "./errors.js";
import type { RequestedConsumer } from "./requests.js";

const ACK_WAIT_DEFAULT = msToNanoseconds(30_000);
const INACTIVE_THRESHOLD_DEFAULT = msToNanoseconds(5_000);
const ACK_PENDING_DEFAULT = 1000;
const WAITING_DEFAULT = 512;
const HEARTBEAT_MIN = msToNanoseconds(100);
const EXPIRES_MIN = msToNanoseconds(1);
const BACKOFF_STEPS_MAX = 10_000;

type RequestRule = Rule<[RequestedConsumer, StreamConfig]>;

const NEVER_NEGATIVE = [
  "max_waiting",
  "max_batch",
  "max_expires",
  "max_bytes",
  "idle_heartbeat",
  "inactive_threshold",
  "priority_timeout",
] as const;

const PEDANTIC_RULES: readonly RequestRule[] = [
  ...(["max_deliver", "max_ack_pending"] as const).map((field): RequestRule => [
    (c) => c[field] < -1,
    pedanticFailure(`${field} must be set to -1`),
  ]),
  ...NEVER_NEGATIVE.map((field): RequestRule => [
    (c) => c[field] < 0,
    pedanticFailure(`${field} must not be negative`),
  ]),
  [
    (c) => c.backoff.length > 0 && c.backoff[0] !== (c.ack_wait || ACK_WAIT_DEFAULT),
    pedanticFailure("first backoff value has to equal batch AckWait"),
  ],
  ...(["max_ack_pending", "inactive_threshold"] as const).map((field): RequestRule => [
    (c, stream) => !c[field] && (stream.consumer_limits?.[field] ?? 0) > 0,
    pedanticFailure(`${field} must be set if it's configured in stream limits`),
  ]),
];

const RULES: readonly Rule<[RequestedConsumer, StreamConfig, clustered: boolean]>[] = [
  [(c) => !isValidName(c.name), invalidConfig("consumer name can not contain '.', '*', '>', '\\', '/'")],
  [
    (c) => exceeds(c.name, NAME_BYTES_MAX),
    bad(10102, `consumer name is too long, maximum allowed is ${NAME_BYTES_MAX}`),
  ],
  [
    (c) => exceeds(c.description, DESCRIPTION_BYTES_MAX),
    bad(10107, `consumer description is too long, maximum allowed is ${DESCRIPTION_BYTES_MAX}`),
  ],
  [
    (c) => isMetadataTooLarge(c.metadata),
    bad(10135, `consumer metadata exceeds maximum size of ${METADATA_BYTES_MAX / 1024}KB`),
  ],
  [(c) => c.num_replicas < 0, NEGATIVE_REPLICAS],
  [(c, _, clustered) => c.num_replicas > 1 && !clustered, NOT_CLUSTERED],
  [
    (c, stream) => c.num_replicas > stream.num_replicas,
    bad(10126, "consumer config replica count exceeds parent stream"),
  ],
  [
    (c, stream) =>
      c.durable_name !== "" &&
      stream.retention !== "limits" &&
      c.num_replicas > 0 &&
      c.num_replicas < stream.num_replicas,
    bad(10134, "consumer config replicas must match interest retention stream's replicas"),
  ],

  [(c) => c.ack_wait < 0n && c.backoff.length === 0, bad(10183, "consumer ack wait needs to be positive")],
  [(c) => c.backoff.some((step) => step < 0n), bad(10184, "consumer backoff needs to be positive")],
  [
    (c) => c.backoff.length > BACKOFF_STEPS_MAX,
    consumerFailure(`maximum backoff values is ${BACKOFF_STEPS_MAX}`),
  ],
  [
    (c) => c.max_deliver > 0 && c.backoff.length > c.max_deliver,
    bad(10116, "max deliver is required to be > length of backoff values"),
  ],
];

const FILTER_RULES: readonly Rule<[RequestedConsumer]>[] = [
  [
    (c) => c.filter_subject !== "" && c.filter_subjects.length > 0,
    bad(10136, "consumer cannot have both FilterSubject and FilterSubjects specified"),
  ],
  [(c) => c.filter_subjects.includes(""), bad(10139, "consumer filter in FilterSubjects cannot be empty")],
  [(c) => c.filter_subjects.length > SUBJECTS_MAX, consumerFailure(`maximum filters is ${SUBJECTS_MAX}`)],
  [
    (c) => [c.filter_subject, ...c.filter_subjects].some((filter) => filter && !isKeepableSubject(filter)),
    invalidConfig("invalid subject"),
  ],
  [
    (c) => hasTooManyTokens(c.filter_subjects),
    consumerFailure(`maximum tokens in all filters is ${TOKENS_MAX}`),
  ],
  [(c) => hasRedundantFilter(c.filter_subjects), bad(10138, "consumer subject filters cannot overlap")],
];

const PUSH_RULES: readonly RequestRule[] = [
  [(c) => !isKeepableSubject(c.deliver_subject), bad(10112, "invalid push consumer deliver subject")],
  [(c) => !isLiteralSubject(c.deliver_subject), bad(10079, "consumer deliver subject has wildcards")],
  [
    (c) => c.deliver_subject.startsWith("$JS.API.") || c.deliver_subject.startsWith("$SYS."),
    bad(10112, "invalid push consumer deliver subject"),
  ],
  [
    (c, stream) => stream.subjects.some((subject) => subjectMatches(subject, c.deliver_subject)),
    bad(10081, "consumer deliver subject forms a cycle"),
  ],
  [(c) => c.max_waiting > 0, bad(10080, "consumer in push mode can not set max waiting")],
  [
    (c) => c.max_ack_pending > 0 && c.ack_policy === "none",
    bad(10082, "consumer requires ack policy for max ack pending"),
  ],
  [
    (c) => c.idle_heartbeat > 0n && c.idle_heartbeat < HEARTBEAT_MIN,
    bad(10083, "consumer idle heartbeat needs to be >= 100ms"),
  ],
  [
    (c) => c.flow_control && c.idle_heartbeat <= 0n && c.ack_policy !== "flow_control",
    bad(10108, "consumer with flow control also needs heartbeats"),
  ],
];

const PULL_RULES: readonly RequestRule[] = [
  [
    (c, stream) => c.ack_policy === "none" && stream.retention === "workqueue",
    bad(10084, "consumer in pull mode requires explicit ack policy on workqueue stream"),
  ],
  [(c) => c.rate_limit_bps > 0, bad(10086, "consumer in pull mode can not have rate limit set")],
  [(c) => c.idle_heartbeat > 0n, bad(10088, "consumer idle heartbeat requires a push based consumer")],
  [(c) => c.flow_control, bad(10089, "consumer flow control requires a push based consumer")],
  [
    (c) => c.max_expires > 0n && c.max_expires < EXPIRES_MIN,
    bad(10115, "consumer max request expires needs to be >= 1ms"),
  ],
];

/** Checks everything that does not depend on other consumers, or on what this one was before. */
export function resolveConsumerConfig(
  requested: RequestedConsumer,
  stream: StreamConfig,
  { pedantic, clustered }: { pedantic: boolean; clustered: boolean },
): ConsumerConfig | Refusal {
  const config = withDefaults(requested, stream);
  return (
    firstBroken(SOURCING_RULES, requested) ??
    (pedantic ? firstBroken(PEDANTIC_RULES, requested, stream) : undefined) ??
    firstBroken(RULES, requested, stream, clustered) ??
    firstBroken(requested.deliver_subject ? PUSH_RULES : PULL_RULES, requested, stream) ??
    checkConsumerLimits(config, stream) ??
    firstBroken(DIRECT_RULES, requested) ??
    firstBroken(FILTER_RULES, requested) ??
    checkStart(config) ??
    firstBroken(TUNING_RULES, requested) ??
    extensionRefusal(extensionProblem(config)) ??
    config
  );
}

export function checkConsumerLimits(config: ConsumerConfig, stream: StreamConfig): Refusal | undefined {
  const { max_ack_pending = 0, inactive_threshold = 0n } = stream.consumer_limits ?? {};
  if (max_ack_pending > 0 && (config.max_ack_pending ?? 0) > max_ack_pending) {
    return bad(10121, `consumer max ack pending exceeds system limit of ${max_ack_pending}`);
  }
  if (inactive_threshold > 0n && (config.inactive_threshold ?? 0n) > inactive_threshold) {
    return bad(
      10153,
      `consumer inactive threshold exceeds system limit of ${formatGoDuration(inactive_threshold)}`,
    );
  }
  return undefined;
}

/** Each deliver policy needs the option that it names, and takes no other. */
function checkStart(config: ConsumerConfig): Refusal | undefined {
  const policy = config.deliver_policy;
  const refuse = (problem: string): Refusal =>
    bad(10094, `consumer delivery policy is deliver ${policy.replaceAll("_", " ")}, but optional ${problem}`);
  const options = [
    { name: "start sequence", needed: policy === "by_start_sequence", value: config.opt_start_seq },
    { name: "start time", needed: policy === "by_start_time", value: config.opt_start_time },
  ];
  const missing = options.find(({ needed, value }) => needed && value === undefined);
  if (missing) return refuse(`${missing.name} is not set`);
  const extra = options.find(({ needed, value }) => !needed && value !== undefined);
  if (extra) return refuse(`${extra.name} is also set`);
  const unfiltered = policy === "last_per_subject" && filtersOf(config).length === 0;
  return unfiltered ? refuse("filter subject is not set") : undefined;
}

function hasRedundantFilter(filters: readonly string[]): boolean {
  const earlier = new SubjectTrie<string>();
  return filters.some((filter) => {
    const others = earlier.overlapping(filter);
    earlier.insert(filter, filter);
    return others.some((other) => isSubjectSubset(filter, other) || isSubjectSubset(other, filter));
  });
}

function withDefaults(requested: RequestedConsumer, stream: StreamConfig): ConsumerConfig {
  const takesAcks = requested.ack_policy !== "none";
  const limits = stream.consumer_limits;
  return compact({
    durable_name: requested.durable_name || undefined,
    name: requested.name,
    description: requested.description || undefined,
    deliver_policy: requested.deliver_policy,
    opt_start_seq: requested.opt_start_seq || undefined,
    opt_start_time: requested.opt_start_time,
    ack_policy: requested.ack_policy,
    ack_wait: requested.backoff[0] || requested.ack_wait || (takesAcks ? ACK_WAIT_DEFAULT : undefined),
    max_deliver: positive(requested.max_deliver) ?? -1,
    backoff: nonEmpty(requested.backoff),
    filter_subject: requested.filter_subject || undefined,
    filter_subjects: nonEmpty(requested.filter_subjects),
    replay_policy: requested.replay_policy,
    max_waiting: requested.deliver_subject ? undefined : (positive(requested.max_waiting) ?? WAITING_DEFAULT),
    max_ack_pending:
      Math.max(-1, requested.max_ack_pending || defaultAckPending(requested, stream)) || undefined,
    flow_control: requested.flow_control || undefined,
    headers_only: requested.headers_only || undefined,
    max_batch: positive(requested.max_batch),
    max_expires: positive(requested.max_expires),
    max_bytes: positive(requested.max_bytes),
    deliver_subject: requested.deliver_subject || undefined,
    deliver_group: requested.deliver_group || undefined,
    idle_heartbeat: positive(requested.idle_heartbeat),
    inactive_threshold:
      positive(requested.inactive_threshold) ??
      // A taker's durable consumer is there to keep messages through an outage of any length.
      positive((requested.sourcing && requested.durable_name ? 0n : limits?.inactive_threshold) ?? 0n) ??
      (requested.durable_name ? undefined : INACTIVE_THRESHOLD_DEFAULT),
    num_replicas: requested.num_replicas,
    mem_storage: requested.mem_storage || undefined,
    metadata: storedMetadata(requested.metadata),
    pause_until: requested.pause_until,
    ...tuningOf(requested),
    ...sourcingSettings(requested),
  });
}

function defaultAckPending(requested: RequestedConsumer, stream: StreamConfig): number {
  const inherited = stream.consumer_limits?.max_ack_pending;
  if (requested.ack_policy !== "none") return inherited ?? ACK_PENDING_DEFAULT;
  // A push consumer without acks may not state a limit, so one that inherited it could never be updated.
  return requested.deliver_subject ? 0 : (inherited ?? 0);
}

function positive<Value extends number | bigint>(value: Value): Value | undefined {
  return value > 0 ? value : undefined;
}

function bad(code: number, description: string): Refusal {
  return new Refusal(400, code, description);
}

// The settings of a consumer that shape how it is served: priority groups, a rate limit, and sampling of acks.

const PIN_TIMEOUT_DEFAULT = msToNanoseconds(120_000);
const GROUPS_MAX = 1024;

export const GROUP_NAME = /^[\w/=-]{1,16}$/;
export const BAD_GROUP_NAME = bad(
  10162,
  "Valid priority group name must match A-Z, a-z, 0-9, -_/=)+ and may not exceed 16 characters",
);

const hasPolicy = (config: RequestedConsumer): boolean => config.priority_policy !== "none";

const TUNING_RULES: readonly Rule<[RequestedConsumer]>[] = [
  [
    (c) => c.sample_freq !== "" && samplePercentOf(c.sample_freq) === undefined,
    bad(10095, "failed to parse consumer sampling configuration: expected a percentage"),
  ],
  [
    (c) => hasPolicy(c) && c.deliver_subject !== "",
    bad(10178, "priority groups can not be used with push consumers"),
  ],
  [
    (c) => hasPolicy(c) && c.priority_groups.length === 0,
    bad(10159, "Setting PriorityPolicy requires at least one PriorityGroup to be set"),
  ],
  [
    (c) => !hasPolicy(c) && c.priority_groups.length > 0,
    bad(10196, "consumer can not have priority groups when policy is none"),
  ],
  [
    (c) => !hasPolicy(c) && c.priority_timeout > 0n,
    bad(10197, "PinnedTTL cannot be set when PriorityPolicy is none"),
  ],
  [(c) => c.priority_groups.length > GROUPS_MAX, consumerFailure(`maximum priority groups is ${GROUPS_MAX}`)],
  [(c) => c.priority_groups.includes(""), bad(10161, "Group name cannot be an empty string")],
  [(c) => c.priority_groups.some((group) => !GROUP_NAME.test(group)), BAD_GROUP_NAME],
];

function tuningOf(requested: RequestedConsumer): Partial<ConsumerConfig> {
  const { priority_policy, priority_timeout } = requested;
  const timeoutDefault = priority_policy === "pinned_client" ? PIN_TIMEOUT_DEFAULT : undefined;
  return {
    rate_limit_bps: requested.rate_limit_bps || undefined,
    sample_freq: requested.sample_freq || undefined,
    priority_groups: nonEmpty(requested.priority_groups),
    priority_policy: priority_policy === "none" ? undefined : priority_policy,
    priority_timeout: priority_timeout > 0n ? priority_timeout : timeoutDefault,
  };
}

// Whether a valid consumer configuration fits what is there: the stream's other consumers, and its own past.

/** Of one stream, when its `max_consumers` sets no lower limit. */
const CONSUMERS_MAX = 1_000_000;

const STILL_BOUND = bad(10013, "consumer name already in use");
const FILTER_TAKEN = bad(10100, "filtered consumer not unique on workqueue stream");

const WORK_QUEUE_RULES: readonly Rule<[ConsumerConfig, Stream]>[] = [
  [
    (c) => c.ack_policy !== "explicit" && c.ack_policy !== "flow_control",
    bad(10098, "workqueue stream requires explicit ack"),
  ],
  [
    (c) => c.deliver_policy !== "all" && !c.sourcing,
    bad(10101, "consumer must be deliver all on workqueue stream"),
  ],
  [
    (c, stream) => filtersOf(c).length === 0 && stream.consumers.size > 0,
    bad(10099, "multiple non-filtered consumers not allowed on workqueue stream"),
  ],
  [sharesMessages, FILTER_TAKEN],
];

type UpdateRule = Rule<[before: ConsumerConfig, after: ConsumerConfig]>;

const UPDATE_RULES: readonly UpdateRule[] = [
  fixed("deliver_policy", "deliver policy"),
  fixed("mem_storage", "storage type"),
  fixed("opt_start_seq", "start sequence"),
  fixed("opt_start_time", "start time"),
  fixed("ack_policy", "ack policy"),
  fixed("replay_policy", "replay policy"),
  fixed("idle_heartbeat", "heart beats"),
  fixed("flow_control", "flow control"),
  [
    (before, after) => !isPush(before) && isPush(after),
    consumerFailure("can not update pull consumer to push based"),
  ],
  [
    (before, after) => isPush(before) && !isPush(after),
    consumerFailure("can not update push consumer to pull based"),
  ],
  fixed("max_waiting", "max waiting"),
  // An ephemeral consumer's state may never have been stored, so it cannot be promised to last.
  fixed("durable_name", "durable name"),
];

export function checkNewConsumer(stream: Stream, config: ConsumerConfig): Refusal | undefined {
  if (!hasRoomFor(stream, config)) return TOO_MANY_CONSUMERS;
  return stream.config.retention === "workqueue" ? firstBroken(WORK_QUEUE_RULES, config, stream) : undefined;
}

/** A direct consumer serves a copy in another cluster. Like a copy in this one, it is outside `max_consumers`. */
function hasRoomFor({ config: { max_consumers }, consumers }: Stream, { direct }: ConsumerConfig): boolean {
  if (direct || max_consumers <= 0) return consumers.size < CONSUMERS_MAX;
  if (consumers.size < max_consumers) return true;
  return [...consumers.values()].filter(({ config }) => !config.direct).length < max_consumers;
}

export function checkConsumerUpdate(
  stream: Stream,
  router: Router,
  before: ConsumerConfig,
  after: ConsumerConfig,
): Refusal | undefined {
  if (stream.config.retention === "workqueue" && sharesMessages(after, stream)) return FILTER_TAKEN;
  const target = before.deliver_subject;
  // A taker has left its last deliver subject, though a link that has died may still show interest in it.
  const leavesSubscriber =
    !before.sourcing &&
    target !== undefined &&
    target !== after.deliver_subject &&
    router.hasInterest(target);
  return (
    firstBroken(UPDATE_RULES, before, after) ??
    extensionRefusal(extensionUpdateProblem(before, after)) ??
    (leavesSubscriber ? STILL_BOUND : undefined)
  );
}

/** Whether another consumer of the stream could be given a message that this one could. */
function sharesMessages(config: ConsumerConfig, stream: Stream): boolean {
  return effectiveFilters(config).some((filter) =>
    stream.consumers.overlapping(filter).some((other) => other.config.name !== config.name),
  );
}

function effectiveFilters(config: ConsumerConfig): readonly string[] {
  const filters = filtersOf(config);
  return filters.length > 0 ? filters : [ANY_TAIL];
}

function isPush(config: ConsumerConfig): boolean {
  return config.deliver_subject !== undefined;
}

function fixed(field: keyof ConsumerConfig, description: string): UpdateRule {
  return [
    (before, after) => !isSameConfig(before[field], after[field]),
    consumerFailure(`${description} can not be updated`),
  ];
}
