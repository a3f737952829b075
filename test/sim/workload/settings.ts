// Random but valid configurations, with limits small enough for a short run to reach them.
import type { ConsumerSettings, StreamSettings } from "../model/operations.js";
import type { StreamModel } from "../model/stream-model.js";
import { toNanoseconds } from "../model/ticks.js";
import type { SeededRandom } from "../platform/index.js";

/** Subjects are `<stream>.<group>.<key>`. Each consumer is named after a group. */
export const GROUPS = ["a", "b", "c"];
/** Characters of one to four bytes, and the one that stands for text which was not well formed. */
export const KEYS = ["x", "é😀", "\ufffd"];

export const NO_LIMITS = {
  discard: "old",
  discard_new_per_subject: false,
  max_msgs: -1,
  max_bytes: -1,
  max_msgs_per_subject: -1,
  max_msg_size: -1,
  max_age: 0,
} as const;

export function drawSubject(random: SeededRandom, stream: string): string {
  return `${stream}.${random.pick(GROUPS)}.${random.pick(KEYS)}`;
}

export function drawFilter(random: SeededRandom, stream: string): string {
  const [group, key] = [random.pick(GROUPS), random.pick(KEYS)];
  return `${stream}.${random.pick([">", `${group}.*`, `${group}.>`, `*.${key}`, `${group}.${key}`])}`;
}

export function drawStreamSettings(random: SeededRandom): StreamSettings {
  return {
    retention: random.pick(["limits", "limits", "interest", "workqueue"] as const),
    storage: random.chance(0.1) ? "memory" : "file",
    compression: drawCompression(random),
    duplicate_window: toNanoseconds(random.integer(1, 2)),
    allow_rollup_hdrs: random.chance(0.4),
    ...drawLimits(random),
  };
}

export function drawCompression(random: SeededRandom): "none" | "s2" {
  return random.chance(0.4) ? "s2" : "none";
}

export function drawLimits(random: SeededRandom): Pick<StreamSettings, keyof typeof NO_LIMITS> {
  if (random.chance(0.4)) return NO_LIMITS;
  const sometimes = (min: number, max: number): number =>
    random.chance(0.35) ? Math.round(random.spread(min, max)) : -1;
  const discard = random.chance(0.35) ? "new" : "old";
  const max_msgs_per_subject = sometimes(1, 6);
  return {
    discard,
    discard_new_per_subject: discard === "new" && max_msgs_per_subject > 0 && random.chance(0.4),
    max_msgs: sometimes(1, 80),
    // Above the largest message, which a stream could not hold otherwise.
    max_bytes: sometimes(10_000, 40_000),
    max_msgs_per_subject,
    max_msg_size: random.chance(0.15) ? random.integer(200, 4000) : -1,
    max_age: random.chance(0.35) ? toNanoseconds(random.integer(2, 3)) : 0,
  };
}

export function drawConsumerSettings(
  random: SeededRandom,
  name: { readonly stream: string; readonly consumer: string },
  stream: StreamModel,
): ConsumerSettings {
  const transport = random.chance(0.3) ? { deliver_subject: `push.${name.stream}.${name.consumer}` } : {};
  if (stream.settings.retention === "workqueue") {
    // The consumers of a work queue must not overlap, so each takes the group it is named after.
    const filter_subjects = [`${name.stream}.${name.consumer}.*`];
    return { ...transport, filter_subjects, deliver_policy: "all", ...drawAcks(random, "explicit") };
  }
  const filter_subjects = random.pick([
    undefined,
    [drawFilter(random, name.stream)],
    [`${name.stream}.a.*`, `${name.stream}.b.${random.pick(KEYS)}`],
  ]);
  const start = drawStart(random, stream, filter_subjects !== undefined);
  const acks = drawAcks(random, random.pick(["explicit", "explicit", "explicit", "all", "none"] as const));
  return { ...transport, ...(filter_subjects && { filter_subjects }), ...start, ...acks };
}

export function drawAckLimit(random: SeededRandom): number {
  return random.pick([1, 3, 10, 1000, -1]);
}

function drawStart(
  random: SeededRandom,
  stream: StreamModel,
  filtered: boolean,
): Pick<ConsumerSettings, "deliver_policy" | "opt_start_seq"> {
  if (random.chance(0.6)) return { deliver_policy: "all" };
  const policy = random.pick(["last", "new", "by_start_sequence", "last_per_subject"] as const);
  if (policy === "by_start_sequence") {
    return { deliver_policy: policy, opt_start_seq: random.integer(1, stream.lastSequence + 1) };
  }
  return { deliver_policy: policy === "last_per_subject" && !filtered ? "last" : policy };
}

function drawAcks(
  random: SeededRandom,
  ack_policy: ConsumerSettings["ack_policy"],
): Omit<ConsumerSettings, "deliver_policy"> {
  if (ack_policy === "none") return { ack_policy, max_deliver: -1 };
  const ack_wait = toNanoseconds(random.integer(1, 2));
  const order = random.pick([
    undefined,
    undefined,
    "stream",
    ack_policy === "explicit" ? "subject" : undefined,
  ] as const);
  // Which message stream order charges depends on which lease ends first within a tick, which the model cannot know.
  const max_deliver = order === "stream" ? -1 : random.pick([-1, -1, -1, 1, 2, 3]);
  const backoff = order !== "stream" && (max_deliver === -1 || max_deliver > 2) && random.chance(0.2);
  return {
    ack_policy,
    ack_wait,
    max_deliver,
    max_ack_pending: drawAckLimit(random),
    ...(order && { metadata: { "holdfast.order": order } }),
    ...(backoff && { backoff: [ack_wait, toNanoseconds(random.integer(1, 3))] }),
  };
}
