// Finds a time among stamps that go back, as they do once a clock has been set. At each descent either the stamps
// before it or those after it are wrong. Where that is in doubt the search starts early, and so skips no message.
import { msToNanoseconds, nanosecondsToMs } from "../../support/time.js";
import type { Descent } from "../index/message-index.js";
import { type Messages, timeOf } from "./messages.js";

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
export function searchByTime(messages: Messages, time: bigint, now: Now): number {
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
