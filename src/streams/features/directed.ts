// Where the features meet a publish that has headers for them.
import { HEADER_BYTES_MAX, type Row, rowOf } from "../../store/segments/record.js";
import type { Others } from "../machine/directives.js";
import { timeMsOf } from "../machine/messages.js";
import type { Refusal } from "../../support/refusal.js";
import type { MachineState } from "../machine/state.js";
import { checkApiLevel } from "./api-level.js";
import { rewrite } from "../../support/headers.js";
import { ATOMIC_DISABLED, COUNTERS_DISABLED } from "./refusals.js";
import { checkScheduling, UNPLANNED } from "./schedules/schedules.js";
import { checkTtl, parseTtlMs, raisedTtl } from "./expiry/ttl.js";

/** Storing the message as a plain one, when its feature is off, would betray what its sender asked. */
export function checkFeatures(state: MachineState, row: Row, others: Others): Refusal | undefined {
  const { config } = state;
  if (others.has("Nats-Batch-Id")) return ATOMIC_DISABLED;
  if (others.has("Nats-Incr") && config.allow_msg_counter !== true) return COUNTERS_DISABLED;
  return (
    checkApiLevel(others.get("Nats-Required-Api-Level")) ??
    checkTtl(config, others.get("Nats-TTL")) ??
    checkScheduling(state, row, others)
  );
}

/** The message with the headers that the stream sets; undefined if there are none to set. */
export function amended({ config }: MachineState, row: Row, others: Others): Row | undefined {
  const ttl = raisedTtl(config, others.get("Nats-TTL"));
  const needsRollup = others.has("Nats-Schedule") && !others.has("Nats-Rollup");
  if (ttl === undefined && !needsRollup) return undefined;
  const set = { ...(ttl && { "Nats-TTL": ttl }), ...(needsRollup && { "Nats-Rollup": "sub" }) };
  const message = rewrite(row.toMessage(), { set });
  return message.headerBytes > HEADER_BYTES_MAX ? undefined : rowOf(message);
}

/** The message has just been added. */
export function noteDeadlines(
  { config, ageing, schedules, messages }: MachineState,
  row: Row,
  others: Others,
): void {
  const ttl = config.allow_msg_ttl === true ? others.get("Nats-TTL") : undefined;
  const ttlMs = ttl === undefined ? undefined : parseTtlMs(ttl);
  if (ttlMs !== undefined)
    ageing.ttls.add(row.sequence, messages.clockSteps.storedMs(row.sequence, timeMsOf(row)) + ttlMs);
  if (config.allow_msg_schedules === true && others.has("Nats-Schedule"))
    schedules.add(row.sequence, UNPLANNED);
}
