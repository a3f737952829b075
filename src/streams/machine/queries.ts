import { Filter } from "../index/filter.js";
import { timeOf } from "./messages.js";
import type { MachineState } from "./state.js";
import type { StreamState } from "../leader/stream.js";

export function summarize({ messages, lostRanges, lostBytes }: MachineState): StreamState {
  const { index, firstSequence, lastSequence, lastSeconds, lastNanoseconds } = messages;
  const first = messages.describe(index.first);
  return {
    messages: index.count,
    bytes: messages.bytes,
    firstSequence,
    lastSequence,
    firstTime: first && timeOf(first),
    lastTime: lastSeconds === 0 ? undefined : timeOf({ seconds: lastSeconds, nanoseconds: lastNanoseconds }),
    subjects: index.subjects.size,
    deleted: index.count === 0 ? 0 : lastSequence - firstSequence + 1 - index.count,
    lost: lostRanges.length === 0 ? undefined : { ranges: lostRanges, bytes: lostBytes },
  };
}

export function subjectCounts({ messages: { index } }: MachineState, filter: string): [string, number][] {
  return Filter.of(index, filter)
    .subjectIds()
    .map((id): [string, number] => [index.subjects.decode(id), index.subjects.count(id)])
    .sort(([a], [b]) => (a < b ? -1 : 1));
}

export function deletedSequences({ messages }: MachineState, limit: number): number[] {
  const { index, firstSequence, lastSequence } = messages;
  const deleted: number[] = [];
  let next = Math.max(1, firstSequence);
  for (const [first, last] of [
    ...index.rangesIn(next, lastSequence),
    [lastSequence + 1, lastSequence] as const,
  ]) {
    while (next < first && deleted.length < limit) deleted.push(next++);
    next = last + 1;
  }
  return deleted;
}
