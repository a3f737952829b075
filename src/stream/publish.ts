import type { Row } from "../storage/segments/record.js";
import type { Directives, Others } from "./directives.js";
import { checkExpectations, checkLastId, checkRollup } from "./expectations.js";
import { checkLimits } from "./limits.js";
import type { Refusal } from "./refusal.js";
import * as refusals from "./refusals.js";
import type { MachineState } from "./state.js";
import { store } from "./store.js";

/** The new sequence; or, negated, that of the message which this one repeats; or why it was refused. */
export type PublishOutcome = number | Refusal;

export function publish(state: MachineState, row: Row, directives: Directives): PublishOutcome {
  const { others } = directives;
  if (state.config.sealed) return refusals.SEALED;
  // In nats-server's order, since a retried publish may both repeat an id and miss its expectation.
  const unmet = others && (checkFeatures(others) ?? checkExpectations(state, row, others));
  if (unmet !== undefined) return unmet;
  const original = directives.hasId
    ? state.duplicates.find(row.bytes, directives.idStart, directives.idEnd)
    : 0;
  if (original !== 0) return -original;
  const refusal = others && (checkLastId(state, others) ?? checkRollup(state, others));
  return refusal ?? checkLimits(state, row, others) ?? store(state, row, directives);
}

/** No stream can turn these on, and storing the message as a plain one would betray what its sender asked. */
function checkFeatures(others: Others): Refusal | undefined {
  if (others.has("Nats-Batch-Id")) return refusals.ATOMIC_DISABLED;
  if (others.has("Nats-Incr")) return refusals.COUNTERS_DISABLED;
  if (others.has("Nats-TTL")) return refusals.TTL_DISABLED;
  return others.has("Nats-Schedule") ? refusals.SCHEDULES_DISABLED : undefined;
}
