// The machine's part in scheduled messages (ADR-51): which messages are schedules, and when each is next due.
// The leader works the times out, and a firing names the time that it is for, so none is made twice.
import { type Row, subjectOf } from "../../../store/segments/record.js";
import { isPublishSubject } from "../../../subject/syntax.js";
import type { Refusal } from "../../../support/refusal.js";
import { isStill } from "../../machine/config.js";
import type { Others } from "../../machine/directives.js";
import { SCHEDULE_ROLLUP_INVALID, SCHEDULER_INVALID, SCHEDULES_DISABLED } from "../../machine/refusals.js";
import { purgeSubject } from "../../machine/removals.js";
import type { MachineState } from "../../machine/state.js";

/** A new schedule is due at once, for the leader to read it. */
export const UNPLANNED = -Infinity;

/** Moves a schedule on from `dueMs`, unless that has been done. */
export interface Advance {
  readonly schedule: number;
  readonly dueMs: number;
  /** Infinity if it will not fire again. */
  readonly nextMs: number;
}

/** The rest of a schedule's headers have been checked by the leader. */
export function checkScheduling(state: MachineState, row: Row, others: Others): Refusal | undefined {
  const isAllowed = state.config.allow_msg_schedules === true;
  if (others.has("Nats-Schedule")) {
    if (!isAllowed) return SCHEDULES_DISABLED;
    if ((others.get("Nats-Rollup")?.toLowerCase() ?? "sub") !== "sub") return SCHEDULE_ROLLUP_INVALID;
  }
  const next = others.get("Nats-Schedule-Next");
  const scheduler = others.get("Nats-Scheduler");
  if (next === undefined && scheduler === undefined) return undefined;
  if (
    next !== "purge" ||
    scheduler === undefined ||
    !isPublishSubject(scheduler) ||
    scheduler === subjectOf(row)
  )
    return SCHEDULER_INVALID;
  if (!isAllowed) return SCHEDULES_DISABLED;
  // Otherwise the right to publish on one subject would be the right to purge any other.
  const { subjects } = state.messages.index;
  const last = subjects.last(subjects.find(scheduler));
  return last === 0 || state.schedules.get(last) !== undefined ? undefined : SCHEDULER_INVALID;
}

export function cancelSchedule(state: MachineState, others: Others): void {
  const scheduler = others.get("Nats-Scheduler");
  if (scheduler === undefined || others.get("Nats-Schedule-Next") !== "purge") return;
  purgeSubject(state, state.messages.index.subjects.find(scheduler), state.messages.lastSequence);
}

/** Whether the schedule was due then, and still stands: a later message on its subject ends it. */
export function advanceSchedule(state: MachineState, { schedule, dueMs, nextMs }: Advance): boolean {
  const { schedules, messages, config } = state;
  if (isStill(config) || state.removals.isActive || schedules.get(schedule) !== dueMs) return false;
  const stands = messages.index.subjects.last(messages.index.subjectOf(schedule)) === schedule;
  if (stands) schedules.move(schedule, nextMs);
  else schedules.delete(schedule);
  return stands;
}
