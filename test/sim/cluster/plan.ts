import type { ConsumerSettings, StreamSettings } from "../model/operations.js";
import type { SeededRandom } from "../platform/index.js";
import { drawCompression, NO_LIMITS } from "../workload/settings.js";
import type { StreamName } from "./node.js";

const NANOSECONDS_PER_MS = 1e6;
/** Longer than any run, so a message that is sent again under its id is always known. */
const DUPLICATE_WINDOW_MS = 3_600_000;

/** Subjects are `<stream>.<group>.<key>`. Messages of group `b` may be deleted, so only `a` has known last ones. */
export const GROUPS = ["a", "b"];
export const KEYS = ["x", "y"];

/** A stream, and the consumers that are made before anything is published. */
export interface Plan {
  readonly account: string;
  readonly name: string;
  readonly settings: StreamSettings & { readonly num_replicas: number };
  readonly consumers: ReadonlyMap<string, ConsumerSettings>;
}

export function drawReplicas(random: SeededRandom, least: number, most: number): number {
  return Math.max(least, Math.min(most, random.pick([1, 2, 3, 3, 3, 3, 3, 4, 5, 5])));
}

export function drawPlan(
  random: SeededRandom,
  { account, name }: StreamName,
  nodeCount: number,
  least = 1,
): Plan {
  const retention = random.pick(["limits", "limits", "interest", "workqueue"] as const);
  const num_replicas = drawReplicas(random, least, nodeCount);
  const settings = {
    ...NO_LIMITS,
    retention,
    num_replicas,
    compression: drawCompression(random),
    // With one replica it would end with its process.
    storage: num_replicas > 1 && random.chance(0.1) ? ("memory" as const) : ("file" as const),
    max_msgs_per_subject: retention === "limits" ? random.pick([-1, -1, 1, 3]) : -1,
    duplicate_window: DUPLICATE_WINDOW_MS * NANOSECONDS_PER_MS,
    allow_rollup_hdrs: false,
  };
  const consumers = GROUPS.filter(() => random.chance(0.7)).map(
    (group) => [group, drawConsumer(random, { name, settings }, group, group)] as const,
  );
  return { account, name, settings, consumers: new Map(consumers) };
}

/** If it has a filter, which every consumer of a work queue has, it takes that group of subjects. */
export function drawConsumer(
  random: SeededRandom,
  { name, settings }: Pick<Plan, "name" | "settings">,
  consumer: string,
  group: string,
): ConsumerSettings {
  const isFiltered = settings.retention === "workqueue" || random.chance(0.5);
  return {
    deliver_policy: "all",
    ack_policy: "explicit",
    ack_wait: Math.round(random.spread(300, 4000)) * NANOSECONDS_PER_MS,
    max_deliver: -1,
    max_ack_pending: random.pick([2, 5, 1000]),
    ...(isFiltered && { filter_subjects: [`${name}.${group}.*`] }),
    ...(random.chance(0.35) && { deliver_subject: `push.${name}.${consumer}` }),
  };
}
