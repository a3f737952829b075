// Random configurations. Each is a few settings laid over a plain one, and now and then one that is wrong.
import type { SeededRandom } from "../sim/platform/random.js";
import { type Fields, FILTERS, FUTURE, HOUR, PAST } from "./steps.js";

type Setting = (random: SeededRandom) => Fields;

const fixed = (...settings: Fields[]): Setting[] => settings.map((fields) => () => fields);

const STREAM_SETTINGS: Setting[] = [
  (random) => ({ max_msgs: random.pick([-1, 0, 1, 3, 6]) }),
  (random) => ({ max_bytes: random.pick([-1, 200, 400, 900]) }),
  (random) => ({ max_msgs_per_subject: random.pick([-1, 1, 2, 3]) }),
  (random) => ({ max_msg_size: random.pick([-1, 30, 90]) }),
  (random) => ({ max_consumers: random.pick([-1, 1, 2]) }),
  (random) => ({ max_age: random.pick([0, HOUR, 2 * HOUR]) }),
  (random) => ({ duplicate_window: random.pick([0, HOUR]) }),
  (random) => ({ discard: random.pick(["old", "new"]) }),
  (random) => ({ discard: "new", max_msgs: random.integer(2, 6) }),
  (random) => ({ discard: "new", discard_new_per_subject: true, max_msgs_per_subject: random.integer(1, 2) }),
  (random) => ({ allow_rollup_hdrs: random.chance(0.9) }),
  (random) => ({ allow_direct: random.chance(0.8) }),
  (random) => ({ allow_msg_ttl: random.chance(0.9) }),
  (random) => ({ allow_atomic: random.chance(0.9) }),
  (random) => ({ [random.pick(["deny_delete", "deny_purge"])]: random.chance(0.6) }),
  (random) => ({ subjects: random.pick([["s.>"], ["s.*"], ["s.a", "s.b", "s.*.x"]]) }),
  (random) => ({ compression: random.pick(["none", "s2"]) }),
  (random) => ({ description: random.pick(["", "orders"]), metadata: { team: random.pick(["a", "b"]) } }),
  (random) => ({
    consumer_limits: random.pick([{}, { max_ack_pending: 4 }, { inactive_threshold: 2 * HOUR }]),
  }),
  (random) => ({
    subject_transform: random.pick([
      { src: "s.*", dest: "s.{{wildcard(1)}}.x" },
      { src: "s.*.x", dest: "s.$1" },
      { src: "s.a", dest: "s.b" },
    ]),
  }),
];

/** Settings that an update may not change, or may only change one way. */
const STREAM_KINDS: Setting[] = fixed(
  { retention: "limits" },
  { retention: "interest" },
  { retention: "workqueue" },
  { storage: "memory" },
  { first_seq: 100 },
  { allow_msg_counter: true },
  { allow_msg_schedules: true },
  { allow_batched: true },
  { subject_delete_marker_ttl: HOUR },
  { persist_mode: "async" },
  { republish: { src: "s.>", dest: "copy.>" } },
  { sealed: true },
);

const STREAM_FAULTS: Setting[] = fixed(
  { name: "other" },
  { subjects: ["s..a"] },
  { subjects: ["s.a", "s.*"] },
  { subjects: ["s.a", "s.a"] },
  { subjects: [">"] },
  { subjects: ["$JS.API.>"] },
  { retention: "forever" },
  { max_msgs: "many" },
  { max_msgs: -5 },
  { max_bytes: -5, pedantic: true },
  { max_age: -1 },
  { max_age: 1000 },
  { max_age: HOUR, duplicate_window: 2 * HOUR },
  { duplicate_window: -1 },
  { num_replicas: -1 },
  { num_replicas: 7 },
  { discard_new_per_subject: true },
  { deny_purge: true, allow_rollup_hdrs: true },
  { subject_delete_marker_ttl: 1000 },
  { subject_transform: { src: "s.*", dest: "s.{{wildcard(2)}}" } },
  { subject_transform: { src: "s..a", dest: "s.b" } },
  { republish: { src: "s.>", dest: "s.>" } },
  { mirror: { name: "other" } },
  { description: "d".repeat(4097) },
  { colour: "red" },
);

const CONSUMER_SETTINGS: Setting[] = [
  (random) => ({ filter_subject: random.pick(FILTERS), filter_subjects: undefined }),
  (random) => ({ filter_subject: random.pick(FILTERS), filter_subjects: undefined }),
  (random) => ({ filter_subject: undefined, filter_subjects: [random.pick(FILTERS), random.pick(FILTERS)] }),
  (random) => ({ max_ack_pending: random.pick([-1, 0, 2, 5]) }),
  (random) => ({ max_deliver: random.pick([-1, 1, 2, 3]) }),
  (random) => ({ max_batch: random.pick([0, 3]) }),
  (random) => ({ headers_only: random.chance(0.7) }),
  (random) => ({ description: random.pick(["", "billing"]), metadata: { team: random.pick(["a", "b"]) } }),
  ...fixed({ backoff: [HOUR, 2 * HOUR] }, { inactive_threshold: 3 * HOUR }, { sample_freq: "50%" }),
];

const CONSUMER_KINDS: Setting[] = [
  (random) => ({ ack_policy: random.pick(["all", "none"]) }),
  (random) => ({ ack_policy: random.pick(["all", "none"]) }),
  (random) => ({ deliver_policy: random.pick(["last", "new"]) }),
  (random) => ({ deliver_policy: "last_per_subject", filter_subject: random.pick(["s.>", "s.*"]) }),
  (random) => ({ deliver_policy: "by_start_sequence", opt_start_seq: random.integer(1, 12) }),
  (random) => ({ deliver_policy: "by_start_time", opt_start_time: random.pick([PAST, FUTURE]) }),
  (random) => ({ pause_until: random.pick([PAST, FUTURE]) }),
  (random) => ({ deliver_subject: random.pick(["push.a", "push.b"]), max_waiting: undefined }),
  (random) => ({ priority_groups: ["g"], priority_policy: random.pick(["overflow", "prioritized"]) }),
  ...fixed({ mem_storage: true }, { max_waiting: 3 }),
];

const CONSUMER_FAULTS: Setting[] = fixed(
  { durable_name: "other" },
  { ack_policy: "some" },
  { ack_wait: -1 },
  { backoff: [-1] },
  { backoff: [HOUR, HOUR, HOUR], max_deliver: 2 },
  { filter_subject: "s..a" },
  { filter_subject: "s.a", filter_subjects: ["s.b"] },
  { filter_subjects: ["s.a", ""] },
  { deliver_policy: "by_start_sequence" },
  { deliver_policy: "by_start_time" },
  { deliver_policy: "last_per_subject" },
  { opt_start_seq: 3 },
  { deliver_subject: "push.*" },
  { deliver_subject: "s.a" },
  { deliver_subject: "push.a", flow_control: true },
  { deliver_subject: "push.a", idle_heartbeat: 1000 },
  { idle_heartbeat: HOUR },
  { flow_control: true },
  { rate_limit_bps: 1000 },
  { max_waiting: -1 },
  { max_expires: 1000 },
  { num_replicas: -1 },
  { sample_freq: "often" },
  { priority_groups: ["g"] },
  { priority_policy: "overflow" },
  { priority_groups: ["not valid"], priority_policy: "overflow" },
  { direct: true },
  { colour: "red" },
);

function some(random: SeededRandom, settings: Setting[], count: number): Fields {
  return Object.assign({}, ...Array.from({ length: count }, () => random.pick(settings)(random)));
}

function perhaps(random: SeededRandom, settings: Setting[], probability: number): Fields {
  return some(random, settings, random.chance(probability) ? 1 : 0);
}

export function newStream(random: SeededRandom, name: string): Fields {
  return {
    name,
    subjects: ["s.>"],
    retention: random.pick(["limits", "limits", "interest", "workqueue"]),
    allow_direct: random.chance(0.6),
    allow_rollup_hdrs: random.chance(0.3),
    allow_atomic: random.chance(0.3),
    ...(random.chance(0.1) && { retention: "limits", allow_msg_counter: true }),
    ...some(random, STREAM_SETTINGS, random.integer(0, 3)),
    ...perhaps(random, STREAM_KINDS, 0.4),
    ...perhaps(random, STREAM_FAULTS, 0.2),
  };
}

export function changedStream(random: SeededRandom, config: Fields): Fields {
  return {
    ...config,
    ...random.weighted([
      [6, () => some(random, STREAM_SETTINGS, random.integer(0, 2))],
      [2, () => some(random, STREAM_KINDS, 1)],
      [2, () => some(random, STREAM_FAULTS, 1)],
    ])(),
  };
}

export function newConsumer(random: SeededRandom, name: string): Fields {
  return {
    ...(random.chance(0.85) ? { durable_name: name } : { name, inactive_threshold: HOUR }),
    ack_policy: "explicit",
    ack_wait: HOUR,
    ...some(random, CONSUMER_SETTINGS, random.integer(0, 2)),
    ...perhaps(random, CONSUMER_KINDS, 0.5),
    ...perhaps(random, CONSUMER_FAULTS, 0.15),
  };
}

export function changedConsumer(random: SeededRandom, config: Fields): Fields {
  return {
    ...config,
    ...random.weighted([
      [6, () => some(random, CONSUMER_SETTINGS, random.integer(0, 2))],
      [2, () => some(random, CONSUMER_KINDS, 1)],
      [2, () => some(random, CONSUMER_FAULTS, 1)],
    ])(),
  };
}
