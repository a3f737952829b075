// Whether a valid consumer configuration fits what is there: the stream's other consumers, and its own past.
import type { Router } from "../../routing/router.js";
import { type ConsumerConfig, extensionUpdateProblem, filtersOf } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import type { Stream } from "../leader/stream.js";
import { ANY_TAIL } from "../../subject/syntax.js";
import { SubjectTrie } from "../../subject/trie.js";
import { isSameConfig } from "./compact.js";
import { consumerFailure, extensionRefusal, firstBroken, type Rule, TOO_MANY_CONSUMERS } from "./errors.js";

/** Of one stream, when its `max_consumers` sets no lower limit. */
const CONSUMERS_MAX = 1_000_000;

const STILL_BOUND = new Refusal(400, 10013, "consumer name already in use");
const FILTER_TAKEN = new Refusal(400, 10100, "filtered consumer not unique on workqueue stream");

const WORK_QUEUE_RULES: readonly Rule<[ConsumerConfig, Stream]>[] = [
  [
    (c) => c.ack_policy !== "explicit" && c.ack_policy !== "flow_control",
    new Refusal(400, 10098, "workqueue stream requires explicit ack"),
  ],
  [
    (c) => c.deliver_policy !== "all" && !c.sourcing,
    new Refusal(400, 10101, "consumer must be deliver all on workqueue stream"),
  ],
  [
    (c, stream) => filtersOf(c).length === 0 && stream.consumers.size > 0,
    new Refusal(400, 10099, "multiple non-filtered consumers not allowed on workqueue stream"),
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
  const limit = stream.config.max_consumers > 0 ? stream.config.max_consumers : CONSUMERS_MAX;
  if (stream.consumers.size >= limit) return TOO_MANY_CONSUMERS;
  return stream.config.retention === "workqueue" ? firstBroken(WORK_QUEUE_RULES, config, stream) : undefined;
}

export function checkConsumerUpdate(
  stream: Stream,
  router: Router,
  before: ConsumerConfig,
  after: ConsumerConfig,
): Refusal | undefined {
  if (stream.config.retention === "workqueue" && sharesMessages(after, stream)) return FILTER_TAKEN;
  const target = before.deliver_subject;
  const leavesSubscriber =
    target !== undefined && target !== after.deliver_subject && router.hasInterest(target);
  return (
    firstBroken(UPDATE_RULES, before, after) ??
    extensionRefusal(extensionUpdateProblem(before, after)) ??
    (leavesSubscriber ? STILL_BOUND : undefined)
  );
}

/** Whether another consumer of the stream could be given a message that this one could. */
function sharesMessages(config: ConsumerConfig, stream: Stream): boolean {
  const own = new SubjectTrie<string>();
  for (const filter of effectiveFilters(config)) own.insert(filter, filter);
  for (const other of stream.consumers.values()) {
    const { name } = other.config;
    if (name === config.name) continue;
    if (effectiveFilters(other.config).some((filter) => own.overlapping(filter).length > 0)) return true;
  }
  return false;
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
