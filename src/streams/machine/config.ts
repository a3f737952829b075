// Configurations keep the JetStream API's own field names, since they are stored and echoed as given.
// Here they are valid and have their defaults. Durations and times are nanoseconds, and so bigints.
import { isPublishSubject } from "../../subject/syntax.js";
import type { MirroringConfig } from "../features/mirrors/config.js";

/** Each is absent when it is off. */
export interface PublishingConfig {
  readonly allow_msg_ttl?: boolean;
  readonly subject_delete_marker_ttl?: bigint;
  readonly allow_msg_counter?: boolean;
  readonly allow_atomic?: boolean;
  readonly allow_batched?: boolean;
  readonly allow_msg_schedules?: boolean;
  readonly persist_mode?: "async";
}

export interface StreamConfig extends PublishingConfig, MirroringConfig {
  readonly name: string;
  readonly description?: string;
  readonly subjects: readonly string[];
  readonly retention: "limits" | "interest" | "workqueue";
  readonly storage: "file" | "memory";
  readonly compression?: "s2";
  readonly num_replicas: number;
  readonly placement?: { readonly cluster?: string; readonly tags?: readonly string[] };
  /** For the five limits, -1 is none. */
  readonly max_consumers: number;
  readonly max_msgs: number;
  readonly max_bytes: number;
  readonly max_msgs_per_subject: number;
  readonly max_msg_size: number;
  /** 0 is no limit. */
  readonly max_age: bigint;
  readonly discard: "old" | "new";
  readonly discard_new_per_subject?: boolean;
  readonly duplicate_window: bigint;
  readonly no_ack?: boolean;
  readonly sealed: boolean;
  readonly deny_delete: boolean;
  readonly deny_purge: boolean;
  readonly allow_rollup_hdrs: boolean;
  readonly allow_direct: boolean;
  readonly first_seq?: number;
  readonly consumer_limits?: { readonly inactive_threshold?: bigint; readonly max_ack_pending?: number };
  readonly metadata?: Readonly<Record<string, string>>;
}

export interface ConsumerConfig {
  readonly name: string;
  readonly durable_name?: string;
  readonly description?: string;
  readonly deliver_policy:
    "all" | "last" | "new" | "by_start_sequence" | "by_start_time" | "last_per_subject";
  readonly opt_start_seq?: number;
  readonly opt_start_time?: bigint;
  readonly ack_policy: "none" | "all" | "explicit" | "flow_control";
  /** Set whenever the consumer takes acks, except by flow control. */
  readonly ack_wait?: bigint;
  /** -1 is no limit. */
  readonly max_deliver: number;
  readonly backoff?: readonly bigint[];
  readonly filter_subject?: string;
  readonly filter_subjects?: readonly string[];
  readonly replay_policy: "instant" | "original";
  /** Absent or -1 is no limit. */
  readonly max_ack_pending?: number;
  readonly headers_only?: boolean;
  /** A percentage, as the client wrote it. */
  readonly sample_freq?: string;
  readonly inactive_threshold?: bigint;
  readonly pause_until?: bigint;
  readonly num_replicas: number;
  readonly mem_storage?: boolean;
  readonly metadata?: Readonly<Record<string, string>>;

  // Pull consumers.
  readonly max_waiting?: number;
  readonly max_batch?: number;
  readonly max_expires?: bigint;
  readonly max_bytes?: number;
  readonly priority_groups?: readonly string[];
  readonly priority_policy?: "overflow" | "pinned_client" | "prioritized";
  /** Set whenever the policy is `pinned_client`. */
  readonly priority_timeout?: bigint;

  // Push consumers.
  readonly deliver_subject?: string;
  readonly deliver_group?: string;
  readonly flow_control?: boolean;
  readonly idle_heartbeat?: bigint;
  /** These two mark a consumer that a server has made for a mirror or a source. */
  readonly direct?: boolean;
  readonly sourcing?: boolean;
  readonly rate_limit_bps?: number;
}

/** The length of the id that each delivery to a pinned client carries. */
export const PIN_ID_LENGTH = 22;

export function filtersOf(config: ConsumerConfig): readonly string[] {
  return config.filter_subjects ?? (config.filter_subject === undefined ? [] : [config.filter_subject]);
}

/** The settings that every official client gives an ordered push consumer, and so a bucket's watcher. */
export function isOrderedPush(config: { readonly [Key in keyof ConsumerConfig]?: unknown }): boolean {
  const { ack_policy, durable_name, flow_control, max_deliver, num_replicas, deliver_group } = config;
  const isPlain = ack_policy === "none" && !durable_name && !deliver_group;
  return isPlain && flow_control === true && max_deliver === 1 && num_replicas === 1;
}

/**
 * Whether a new consumer is kept out of the log, so that it costs no sync. It is then lost with its leader, which
 * its client has asked for with `mem_storage` and one replica, or mends by itself, as an ordered consumer does.
 */
export function livesOnLeader(config: ConsumerConfig, stream: StreamConfig): boolean {
  if (config.durable_name !== undefined || config.ack_policy !== "none" || stream.retention !== "limits")
    return false;
  const isVolatile = config.mem_storage === true && (config.num_replicas || stream.num_replicas) === 1;
  return isVolatile || config.direct === true || isOrderedPush(config);
}

/** The key of a stream's metadata that holds it for a migration, whatever its value. */
export const HELD_KEY = "holdfast.migrating";

export function isHeld(config: Pick<StreamConfig, "metadata">): boolean {
  return config.metadata?.[HELD_KEY] !== undefined;
}

/** Whether time alone changes nothing in the stream. */
export function isStill(config: StreamConfig): boolean {
  return config.sealed || isHeld(config);
}

// What Holdfast adds to a consumer. It is asked for in metadata, which every official client can already set.

const ORDER_KEY = "holdfast.order";
export const DEAD_LETTER_KEY = "holdfast.dead_letter";

export const KEY_PREFIX = "holdfast.";
const KEYS = [ORDER_KEY, DEAD_LETTER_KEY];
const ORDERS = ["stream", "subject"] as const;
const SERVER_TOKENS = ["$JS", "$JSC", "$NRG", "$SYS"];
const DEAD_LETTER_BYTES_MAX = 4096;
/** How much of a user's text an error repeats. */
const QUOTED_LENGTH_MAX = 100;

export type DeliveryOrder = (typeof ORDERS)[number];

export function orderOf({ metadata, ack_policy }: ConsumerConfig): DeliveryOrder | undefined {
  // One ack covers all before it, so whoever takes over has to start from the oldest that is unacknowledged.
  if (ack_policy === "flow_control" && metadata?.[ORDER_KEY] === undefined) return "stream";
  return ORDERS.find((order) => order === metadata?.[ORDER_KEY]);
}

export function deadLetterSubjectOf({ metadata }: ConsumerConfig): string | undefined {
  return metadata?.[DEAD_LETTER_KEY];
}

/** Neither a dead letter nor its return may be addressed to one of these. */
export function isServerSubject(subject: string): boolean {
  return SERVER_TOKENS.some((token) => subject.startsWith(`${token}.`));
}

/** What is wrong with the configuration's `holdfast.*` keys, if anything. */
export function extensionProblem(config: ConsumerConfig): string | undefined {
  // A key in the wrong case is a mistake too, and would otherwise quietly promise nothing.
  const unknown = Object.keys(config.metadata ?? {}).find(
    (key) => key.toLowerCase().startsWith(KEY_PREFIX) && !KEYS.includes(key),
  );
  if (unknown !== undefined)
    return `unknown metadata key ${quote(unknown)}; valid keys are ${KEYS.join(", ")}`;
  return orderProblem(config) ?? deadLetterProblem(config);
}

/** Subject order passes over messages that the other ways of delivering would never come back for. */
export function extensionUpdateProblem(before: ConsumerConfig, after: ConsumerConfig): string | undefined {
  if ((orderOf(before) === "subject") === (orderOf(after) === "subject")) return undefined;
  return `${ORDER_KEY} can not be updated to or from subject; create a new consumer`;
}

function orderProblem(config: ConsumerConfig): string | undefined {
  const value = config.metadata?.[ORDER_KEY];
  if (value === undefined) return undefined;
  switch (orderOf(config)) {
    case undefined:
      return `unknown ${ORDER_KEY} ${quote(value)}; valid values are ${ORDERS.join(", ")}`;
    case "stream":
      return config.ack_policy === "none"
        ? `${ORDER_KEY} stream requires ack policy explicit or all`
        : undefined;
    case "subject":
      if (config.ack_policy !== "explicit") return `${ORDER_KEY} subject requires ack policy explicit`;
      return config.replay_policy === "instant"
        ? undefined
        : `${ORDER_KEY} subject requires replay policy instant`;
  }
}

function deadLetterProblem(config: ConsumerConfig): string | undefined {
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return undefined;
  if (!isPublishSubject(subject))
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; a valid value is a subject without wildcards`;
  if (isServerSubject(subject))
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; subjects under ${SERVER_TOKENS.join(", ")} are the server's own`;
  if (Buffer.byteLength(subject) > DEAD_LETTER_BYTES_MAX)
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; it may be at most ${DEAD_LETTER_BYTES_MAX} bytes long`;
  return config.ack_policy === "none" ? `${DEAD_LETTER_KEY} requires ack policy explicit or all` : undefined;
}

function quote(text: string): string {
  return JSON.stringify(text.slice(0, QUOTED_LENGTH_MAX));
}
