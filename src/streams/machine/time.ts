// A stream's time is what its batches carry, and what every duration is measured in: TTLs, `max_age`, the duplicate
// window and ack waits. It is the wall time until the leader's clock is set, and then goes on as if it had not been.
// The leader logs the difference, from which the machine has the wall time for stamps and pauses.
import type { CommandBatch } from "../../replica/command-batch.js";
import { CLOCK_STEP_MS, originMsOf } from "../../platform/clock-watch.js";
import type { Clock } from "../../platform/clock.js";
import { nanosecondsToMs } from "../../support/time.js";
import { LEASED } from "./consumer/pending.js";
import { expireMessages } from "./retention.js";
import type { MachineState } from "./state.js";
import { searchByTime } from "./time-search.js";

/** A mirror's stamps are its origin's, whose clock may be a little ahead for good. That is not worth logging. */
const MIRROR_LEAD_MS_MAX = 60_000;
/** A clock that has been set may be wrong for a moment, and a schedule that has fired cannot be taken back. */
export const SETTLING_MS = 30_000;

/** Of format 2. The next message is stamped by the wall clock, even if that is before the last one's stamp. */
export interface SetClockCommand {
  readonly kind: "setClock";
  /** How far the wall clock is ahead of the stream's time. */
  readonly offsetMs: number;
}

/** What the time that a batch carries does to a stream, before any of its commands. */
export function advanceTime(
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
  for (const consumer of state.consumers.replicated()) {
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
  // A message that is stamped with a time still to come counts from now, and so does its TTL.
  state.ageing.ttls.bringForward(
    clockSteps.latestSequence,
    (sequence) => messages.storedMs(sequence) - nowMs,
  );
  const sequence = messages.lastSequence + 1;
  clockSteps.add(
    { sequence, atMs: nowMs, offsetMs },
    Math.min(index.first || sequence, duplicates.oldestSequence),
  );
}

/** The stream's time as its leader tells it. Only the monotonic clock can show that the wall clock has been set. */
export class StreamClock {
  #offsetMs: number;
  #originMs: number;
  /** The last offset that held for long enough to be believed. */
  #settledOffsetMs: number;
  /** When the present one will have, in the stream's time. */
  settlesAtMs = -Infinity;
  /** What the machine will have once the commands under way are applied. */
  #loggedOffsetMs: number;
  /** No message through this is stamped ahead of the clock without the log saying so. */
  #checkedThrough = 0;

  /** Until `canLog`, some replica would not know the command, and the stream's time is the wall time. */
  constructor(
    private readonly clock: Clock,
    private readonly state: MachineState,
    private readonly canLog: () => boolean,
  ) {
    this.#offsetMs = this.#loggedOffsetMs = state.messages.clockSteps.offsetMs;
    this.#originMs = originMsOf(clock);
    // An earlier leader's clock was set back, and this one's is not. That may be a wrong clock put right, so the
    // difference must not be counted as time that has passed.
    if (this.#offsetMs < 0 && clock.nowMs() >= state.nowMs - CLOCK_STEP_MS) this.#offsetMs = 0;
    this.#settledOffsetMs = this.#offsetMs;
  }

  nowMs(): number {
    const wallMs = this.clock.nowMs();
    const originMs = wallMs - this.clock.monotonicMs();
    const stepMs = originMs - this.#originMs;
    this.#originMs = originMs;
    if (Math.abs(stepMs) > CLOCK_STEP_MS) this.#step(wallMs, this.#offsetMs + Math.round(stepMs));
    // An earlier leader's clock was ahead of this one's, and how long ago it led cannot be known.
    if (wallMs - this.#offsetMs < this.state.nowMs - CLOCK_STEP_MS)
      this.#step(wallMs, Math.floor(wallMs - this.state.nowMs));
    return wallMs - this.#offsetMs;
  }

  /** The wall time, less any step forward that has yet to settle. */
  settledWallMs(): number {
    const nowMs = this.nowMs();
    return (
      nowMs + (nowMs < this.settlesAtMs ? Math.min(this.#offsetMs, this.#settledOffsetMs) : this.#offsetMs)
    );
  }

  /** When `settledWallMs` reaches that time, in the stream's time. It reads no clock. */
  whenWallReaches(wallMs: number): number {
    return Math.max(wallMs - this.#offsetMs, Math.min(wallMs - this.#settledOffsetMs, this.settlesAtMs));
  }

  /** The command that has to be logged before any other, if there is one. It is given once. */
  takeCorrection(): SetClockCommand | undefined {
    this.nowMs();
    if (!this.hasStampAhead && this.#offsetMs === this.#loggedOffsetMs) return undefined;
    this.#checkedThrough = this.state.messages.lastSequence;
    return { kind: "setClock", offsetMs: (this.#loggedOffsetMs = this.#offsetMs) };
  }

  /** Copies, restored messages and those of format 1 can be stamped with a time still to come. It reads no clock. */
  get hasStampAhead(): boolean {
    const { messages, config, wallMs } = this.state;
    const from = Math.max(this.#checkedThrough + 1, messages.clockSteps.latestSequence);
    if (from > messages.lastSequence || !this.canLog()) return false;
    const { descents } = messages.index;
    let latestMs = messages.lastSeconds * 1000;
    for (let at = descents.length - 1; at >= 0 && descents[at]!.sequence > from; at--)
      latestMs = Math.max(latestMs, nanosecondsToMs(descents[at]!.from));
    if (latestMs > wallMs + (config.mirror === undefined ? CLOCK_STEP_MS : MIRROR_LEAD_MS_MAX)) return true;
    this.#checkedThrough = messages.lastSequence;
    return false;
  }

  /** The first message stored at or after a wall time; the next sequence if there is none. */
  findByTime(time: bigint): number {
    const wallMs = this.nowMs() + this.#offsetMs;
    return searchByTime(this.state.messages, time, { wallMs, offsetMs: this.#offsetMs });
  }

  #step(wallMs: number, offsetMs: number): void {
    if (!this.canLog()) return;
    const nowMs = wallMs - offsetMs;
    if (nowMs >= this.settlesAtMs) this.#settledOffsetMs = this.#offsetMs;
    this.#offsetMs = offsetMs;
    this.settlesAtMs = nowMs + SETTLING_MS;
  }
}
