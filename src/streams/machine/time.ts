// A stream's time is what its batches carry, and what every duration is measured in: TTLs, `max_age`, the duplicate
// window and ack waits. It is the wall time until the leader's clock is set, and then goes on as if it had not been.
// The leader logs the difference, from which the machine has the wall time for stamps and pauses.
import type { CommandBatch } from "../../replica/command-batch.js";
import { CLOCK_STEP_MS } from "../../support/time.js";
import { LEASED } from "./consumer/pending.js";
import { expireMessages } from "./retention.js";
import type { MachineState } from "./state.js";

/** A command of format 2. The next message is stamped by the wall clock, even if that is before the last one's stamp. */
export interface SetClockCommand {
  readonly kind: "setClock";
  /** How far the wall clock is ahead of the stream's time. */
  readonly offsetMs: number;
}

/** What the time that a batch carries does to a stream, before any of its commands. */
export function advanceStreamTime(
  state: MachineState,
  { timeMicroseconds: microseconds, count }: CommandBatch,
): void {
  const stepMs = microseconds / 1000 - state.nowMs;
  state.nowMicroseconds = microseconds;
  state.nowMs = microseconds / 1000;
  if (stepMs < -CLOCK_STEP_MS) shiftLeases(state, stepMs);
  const windowStartMs = state.nowMs - state.duplicateWindowMs;
  state.duplicates.expireThrough(windowStartMs, state.messages.clockSteps.sequenceAt(windowStartMs));
  expireMessages(state, count);
}

/** In format 1 a batch carries the wall time, and setting that back an hour must not hold redeliveries up as long. */
function shiftLeases(state: MachineState, stepMs: number): void {
  for (const consumer of state.consumers.all()) {
    const { pending } = consumer;
    if (pending.awaitedCount > 0) state.change(consumer);
    pending.forEach((row) => {
      if (pending.state(row) === LEASED) pending.moveDeadline(row, pending.deadlineMs(row) + stepMs);
    });
  }
}

export function setClock(state: MachineState, { offsetMs }: SetClockCommand): void {
  const { messages, duplicates, nowMs } = state;
  const { clockSteps, index } = messages;
  state.effects.clockSet = true;
  // A message that is stamped with a time still to come counts from now, and so does its TTL.
  state.ageing.ttls.bringForward(
    clockSteps.latestSequence,
    (sequence) => messages.storedMs(sequence) - nowMs,
  );
  const sequence = messages.lastSequence + 1;
  clockSteps.add(
    { sequence, atMs: nowMs, offsetMs },
    Math.min(index.first || sequence, duplicates.oldestSequence),
    messages.limits.clockStepsMax,
  );
}
