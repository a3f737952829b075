import { originMsOf } from "../../platform/clock-watch.js";
import type { Clock } from "../../platform/clock.js";
import { CLOCK_STEP_MS, msToNanoseconds, nanosecondsToMs } from "../../support/time.js";
import type { Descent } from "../index/message-index.js";
import { type Messages, timeOf } from "../machine/messages.js";
import type { MachineState } from "../machine/state.js";
import type { SetClockCommand } from "../machine/time.js";

/** A mirror's stamps are its origin's, whose clock may be a little ahead for good. That is not worth logging. */
const MIRROR_LEAD_MS_MAX = 60_000;

/** A clock that has been set may be wrong for a moment, and a schedule that has fired cannot be taken back. */
export const SETTLING_MS = 30_000;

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
  readonly #clock: Clock;
  readonly #state: MachineState;
  readonly #canLog: () => boolean;

  /** Until `canLog`, some replica would not know the command, and the stream's time is the wall time. */
  constructor(clock: Clock, state: MachineState, canLog: () => boolean) {
    this.#clock = clock;
    this.#state = state;
    this.#canLog = canLog;
    this.#offsetMs = this.#loggedOffsetMs = state.messages.clockSteps.offsetMs;
    this.#originMs = originMsOf(clock);
    // An earlier leader's clock was set back, and this one's is not. That may be a wrong clock put right, so the
    // difference must not be counted as time that has passed.
    if (this.#offsetMs < 0 && clock.nowMs() >= state.nowMs - CLOCK_STEP_MS) this.#offsetMs = 0;
    this.#settledOffsetMs = this.#offsetMs;
  }

  nowMs(): number {
    const wallMs = this.#clock.nowMs();
    const originMs = wallMs - this.#clock.monotonicMs();
    const stepMs = originMs - this.#originMs;
    this.#originMs = originMs;
    if (Math.abs(stepMs) > CLOCK_STEP_MS) this.#step(wallMs, this.#offsetMs + Math.round(stepMs));
    // An earlier leader's clock was ahead of this one's, and how long ago it led cannot be known.
    if (wallMs - this.#offsetMs < this.#state.nowMs - CLOCK_STEP_MS)
      this.#step(wallMs, Math.floor(wallMs - this.#state.nowMs));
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
    this.#checkedThrough = this.#state.messages.lastSequence;
    return { kind: "setClock", offsetMs: (this.#loggedOffsetMs = this.#offsetMs) };
  }

  /** Copies, restored messages and those of format 1 can be stamped with a time still to come. It reads no clock. */
  get hasStampAhead(): boolean {
    const { messages, config, wallMs } = this.#state;
    const from = Math.max(this.#checkedThrough + 1, messages.clockSteps.latestSequence);
    if (from > messages.lastSequence || !this.#canLog()) return false;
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
    return searchByTime(this.#state.messages, time, { wallMs, offsetMs: this.#offsetMs });
  }

  #step(wallMs: number, offsetMs: number): void {
    if (!this.#canLog()) return;
    const nowMs = wallMs - offsetMs;
    if (nowMs >= this.settlesAtMs) this.#settledOffsetMs = this.#offsetMs;
    this.#offsetMs = offsetMs;
    this.settlesAtMs = nowMs + SETTLING_MS;
  }
}

// Finds a time among stamps that go back, as they do once a clock has been set. At each descent either the stamps
// before it or those after it are wrong. Where that is in doubt the search starts early, and so skips no message.

interface Now {
  readonly wallMs: number;
  /** How far that is ahead of the stream's time. */
  readonly offsetMs: number;
}

/** Messages from `start` and before `end`, whose stamps rise. */
interface Ascent {
  readonly start: number;
  readonly end: number;
  /** The stamp after it, unless that is in doubt. None of its messages was stored later. */
  readonly endTime: bigint | undefined;
}

/** The first message stored at or after `time`; the next sequence if there is none. */
function searchByTime(messages: Messages, time: bigint, now: Now): number {
  const ascents = ascentsOf(messages, now).map((ascent) => ({
    ...ascent,
    found: messages.firstWhere(ascent.start, ascent.end, (row) => timeOf(row) >= time),
  }));
  const stampOf = (sequence: number): bigint => timeOf(messages.describe(sequence)!);
  // A client that names a message's own stamp means that message, however wrong the stamp is.
  const named = ascents.find(({ found, end }) => found < end && stampOf(found) === time);
  if (named !== undefined) return named.found;

  const passed = ascents.findLastIndex(({ endTime }) => endTime !== undefined && endTime < time);
  const timeMs = nanosecondsToMs(time) - now.offsetMs;
  for (const { found, end, endTime } of ascents.slice(passed + 1)) {
    if (found === end) continue;
    if (endTime === undefined || stampOf(found) <= endTime) return found;
    // These stamps were ahead, so their messages go by their age.
    const aged = messages.firstWhere(found, end, ({ sequence }) => messages.storedMs(sequence) >= timeMs);
    if (aged < end) return aged;
  }
  return messages.lastSequence + 1;
}

function ascentsOf(messages: Messages, now: Now): Ascent[] {
  const first = Math.max(1, messages.firstSequence);
  const descents = messages.index.descents.filter(({ sequence }) => sequence > first);
  const endOf = (at: number): number => descents[at]?.sequence ?? messages.lastSequence + 1;
  return Array.from({ length: descents.length + 1 }, (_, at) => {
    const descent = descents[at];
    const isTrue = descent !== undefined && !isUndone(messages, descent, endOf(at + 1), now);
    return {
      start: descents[at - 1]?.sequence ?? first,
      end: endOf(at),
      endTime: isTrue ? descent.to : undefined,
    };
  });
}

/** Whether the clock has since leapt forward as far as it went back, as one that was behind does when it is put right. */
function isUndone(messages: Messages, { sequence, from, to }: Descent, end: number, now: Now): boolean {
  const regained = messages.firstWhere(sequence, end, (row) => timeOf(row) >= from);
  const after = regained < end ? timeOf(messages.describe(regained)!) : msToNanoseconds(now.wallMs);
  const previous = messages.index.previous(regained - 1);
  const before = previous < sequence ? to : timeOf(messages.describe(previous)!);
  return after >= from && after - before >= from - to;
}
