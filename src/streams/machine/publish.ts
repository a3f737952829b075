import type { Row } from "../../store/segments/record.js";
import { Directives } from "./directives.js";
import { checkExpectations, checkLastId, checkRollup } from "./expectations.js";
import { amended, checkFeatures } from "../features/directed.js";
import { cancelSchedule } from "../features/schedules/schedules.js";
import { checkLimits } from "./limits.js";
import type { Refusal } from "../../support/refusal.js";
import { SEALED } from "./refusals.js";
import type { MachineState } from "./state.js";
import { store } from "./store.js";

/** The new sequence; or, negated, that of the message which this one repeats; or why it was refused. */
export type PublishOutcome = number | Refusal;

export function publish(state: MachineState, row: Row, directives: Directives): PublishOutcome {
  return judge(state, row, directives) ?? storePublished(state, row, directives);
}

/** The outcome of a publish that is not to be stored; undefined if it is. It changes nothing. */
export function judge(state: MachineState, row: Row, directives: Directives): PublishOutcome | undefined {
  const { others } = directives;
  if (state.config.sealed) return SEALED;
  // In nats-server's order, since a retried publish may both repeat an id and miss its expectation.
  const unmet = others && (checkFeatures(state, row, others) ?? checkExpectations(state, row, others));
  if (unmet !== undefined) return unmet;
  const original = directives.hasId
    ? state.duplicates.find(row.bytes, directives.idStart, directives.idEnd)
    : 0;
  if (original !== 0) return -original;
  const refusal = others && (checkLastId(state, others) ?? checkRollup(state, others));
  return refusal ?? checkLimits(state, row, others);
}

/** Stores a publish that has passed every check, does what its headers ask, and gives its sequence. */
export function storePublished(state: MachineState, row: Row, directives: Directives): number {
  const { others } = directives;
  if (others === undefined) return store(state, row, directives);
  cancelSchedule(state, others);
  const changed = amended(state, row, others);
  return changed === undefined
    ? store(state, row, directives)
    : store(state, changed, Directives.of(changed));
}
