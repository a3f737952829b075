// What the time that a batch carries does to a stream, before any of its commands.
import type { CommandBatch } from "../group/command-batch.js";
import { LEASED } from "./consumer/pending.js";
import { expireMessages } from "./retention.js";
import type { MachineState } from "./state.js";

/** Time that goes back by more than this is a clock being set, and not two leaders' clocks differing. */
export const CLOCK_STEP_MS = 1000;

export function advanceTime(
  state: MachineState,
  { timeMicroseconds: microseconds, count }: CommandBatch,
): void {
  const stepMs = microseconds / 1000 - state.nowMs;
  state.nowMicroseconds = microseconds;
  state.nowMs = microseconds / 1000;
  if (stepMs < -CLOCK_STEP_MS) shiftLeases(state, stepMs);
  state.duplicates.expireThrough(state.nowMs - state.duplicateWindowMs);
  expireMessages(state, count);
}

/** Setting the clock back an hour must not hold every redelivery up for an hour. */
function shiftLeases(state: MachineState, stepMs: number): void {
  for (const consumer of state.consumers.replicated()) {
    const { pending } = consumer;
    if (pending.awaitedCount > 0) state.change(consumer);
    pending.forEach((row) => {
      if (pending.state(row) === LEASED) pending.moveDeadline(row, pending.deadlineMs(row) + stepMs);
    });
  }
}
