// The body of each request. A field that is not listed here is refused.
import { z } from "zod";
import {
  count,
  count32,
  duration,
  flag,
  listOf,
  nonZeroTime,
  oneOf,
  optional,
  text,
  textRecord,
  time,
  unsigned,
} from "./json.js";
import { MIRRORING_FIELDS } from "../features/mirrors/api.js";

const placement = optional(z.strictObject({ cluster: text, tags: listOf(text), preferred: text }));

export const streamConfigRequest = z.strictObject({
  name: text,
  description: text,
  subjects: listOf(text),
  retention: oneOf("limits", "interest", "workqueue"),
  storage: oneOf("file", "memory"),
  num_replicas: count,
  placement,
  max_consumers: count,
  max_msgs: count,
  max_bytes: count,
  max_age: duration,
  max_msgs_per_subject: count,
  max_msg_size: count32,
  discard: oneOf("old", "new"),
  discard_new_per_subject: flag,
  duplicate_window: duration,
  no_ack: flag,
  first_seq: unsigned,
  sealed: flag,
  deny_delete: flag,
  deny_purge: flag,
  allow_rollup_hdrs: flag,
  allow_direct: flag,
  consumer_limits: optional(z.strictObject({ inactive_threshold: duration, max_ack_pending: count })),
  metadata: textRecord,
  pedantic: flag,

  ...MIRRORING_FIELDS,
  compression: oneOf("none", "s2"),
  persist_mode: oneOf("default", "", "async"),
  allow_msg_ttl: flag,
  subject_delete_marker_ttl: duration,
  allow_msg_counter: flag,
  allow_atomic: flag,
  allow_batched: flag,
  allow_msg_schedules: flag,
});
export type RequestedStream = z.output<typeof streamConfigRequest>;

export const consumerConfig = z.strictObject({
  name: text,
  durable_name: text,
  description: text,
  deliver_policy: oneOf(
    "all",
    "undefined",
    "last",
    "new",
    "by_start_sequence",
    "by_start_time",
    "last_per_subject",
  ).transform((policy) => (policy === "undefined" ? "all" : policy)),
  opt_start_seq: unsigned,
  opt_start_time: time,
  ack_policy: oneOf("none", "all", "explicit", "flow_control"),
  ack_wait: duration,
  max_deliver: count,
  backoff: listOf(duration),
  filter_subject: text,
  filter_subjects: listOf(text),
  replay_policy: oneOf("instant", "original"),
  max_ack_pending: count,
  headers_only: flag,
  inactive_threshold: duration,
  pause_until: nonZeroTime,
  num_replicas: count,
  mem_storage: flag,
  metadata: textRecord,
  max_waiting: count,
  max_batch: count,
  max_expires: duration,
  max_bytes: count,
  deliver_subject: text,
  deliver_group: text,
  flow_control: flag,
  idle_heartbeat: duration,

  rate_limit_bps: unsigned,
  sample_freq: text,
  priority_groups: listOf(text),
  priority_policy: oneOf("none", "overflow", "pinned_client", "prioritized"),
  priority_timeout: duration,
  direct: flag,
  sourcing: flag,
});
export type RequestedConsumer = z.output<typeof consumerConfig>;

export const consumerCreateRequest = z.strictObject({
  stream_name: text,
  config: z.preprocess((config) => config ?? {}, consumerConfig).prefault({}),
  action: oneOf("", "create", "update"),
  pedantic: flag,
});
export type ConsumerCreateRequest = z.output<typeof consumerCreateRequest>;

export const messageGetRequest = z.strictObject({
  seq: unsigned,
  last_by_subj: text,
  next_by_subj: text,
  start_time: time,
  no_hdr: flag,
  batch: count,
  max_bytes: count,
  multi_last: listOf(text),
  up_to_seq: unsigned,
  up_to_time: time,
});
export type MessageQuery = z.output<typeof messageGetRequest>;

export const streamInfoRequest = z.strictObject({
  offset: count,
  deleted_details: flag,
  subjects_filter: text,
});
export const streamListRequest = z.strictObject({ offset: count, subject: text });
export const purgeRequest = z.strictObject({ filter: text, seq: unsigned, keep: unsigned });
export const messageDeleteRequest = z.strictObject({ seq: unsigned, no_erase: flag });
export const consumerListRequest = z.strictObject({ offset: count });
export const stepDownRequest = z.strictObject({ placement });
export const peerRemoveRequest = z.strictObject({ peer: text });
export const serverRemoveRequest = z.strictObject({ peer: text, peer_id: text });
export const pauseRequest = z.strictObject({ pause_until: nonZeroTime });
