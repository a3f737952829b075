// From the consumer configuration a client asks for to the one that is stored: defaults, and what is refused.
import { type ConsumerConfig, extensionProblem, filtersOf, type StreamConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import { isLiteralSubject, isSubjectSubset, subjectMatches } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { formatGoDuration } from "../../support/go-duration.js";
import { msToNanoseconds } from "../../support/time.js";
import { compact, nonEmpty } from "./compact.js";
import { TUNING_RULES, tuningOf } from "./consumer-tuning.js";
import {
  consumerFailure,
  extensionRefusal,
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
import type { RequestedConsumer } from "./requests.js";
import { DIRECT_RULES, SOURCING_RULES, sourcingSettings } from "../features/mirrors/api.js";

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
      positive(limits?.inactive_threshold ?? 0n) ??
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
