// The settings of a consumer that shape how it is served: priority groups, a rate limit, and sampling of acks.
import type { ConsumerConfig } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import { msToNanoseconds } from "../../support/time.js";
import { samplePercentOf } from "../delivery/acks.js";
import { nonEmpty } from "./compact.js";
import { consumerFailure, type Rule } from "./errors.js";
import type { RequestedConsumer } from "./requests.js";

const PIN_TIMEOUT_DEFAULT = msToNanoseconds(120_000);
const GROUPS_MAX = 1024;

export const GROUP_NAME = /^[\w/=-]{1,16}$/;
export const BAD_GROUP_NAME = new Refusal(
  400,
  10162,
  "Valid priority group name must match A-Z, a-z, 0-9, -_/=)+ and may not exceed 16 characters",
);

const hasPolicy = (config: RequestedConsumer): boolean => config.priority_policy !== "none";

export const TUNING_RULES: readonly Rule<[RequestedConsumer]>[] = [
  [
    (c) => c.sample_freq !== "" && samplePercentOf(c.sample_freq) === undefined,
    new Refusal(400, 10095, "failed to parse consumer sampling configuration: expected a percentage"),
  ],
  [
    (c) => hasPolicy(c) && c.deliver_subject !== "",
    new Refusal(400, 10178, "priority groups can not be used with push consumers"),
  ],
  [
    (c) => hasPolicy(c) && c.priority_groups.length === 0,
    new Refusal(400, 10159, "Setting PriorityPolicy requires at least one PriorityGroup to be set"),
  ],
  [
    (c) => !hasPolicy(c) && c.priority_groups.length > 0,
    new Refusal(400, 10196, "consumer can not have priority groups when policy is none"),
  ],
  [
    (c) => !hasPolicy(c) && c.priority_timeout > 0n,
    new Refusal(400, 10197, "PinnedTTL cannot be set when PriorityPolicy is none"),
  ],
  [(c) => c.priority_groups.length > GROUPS_MAX, consumerFailure(`maximum priority groups is ${GROUPS_MAX}`)],
  [(c) => c.priority_groups.includes(""), new Refusal(400, 10161, "Group name cannot be an empty string")],
  [(c) => c.priority_groups.some((group) => !GROUP_NAME.test(group)), BAD_GROUP_NAME],
];

export function tuningOf(requested: RequestedConsumer): Partial<ConsumerConfig> {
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
