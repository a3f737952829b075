// Format 1 has no sliced removal, so while a cluster has a member of that format, the leader sends a long purge as many
// short ones. Readers may see it half done. If the leader is lost meanwhile, the oldest messages are gone, the rest
// remain, and the client is not told success.
import { nextTurn } from "../../platform/clock.js";
import { Refusal } from "../../support/refusal.js";
import { Filter } from "../index/filter.js";
import { SEALED } from "../machine/refusals.js";
import type { PurgeRequest } from "../machine/removals.js";
import type { StreamLog } from "./log.js";

/** Gives the number of messages removed. What is published once it has begun is neither removed nor counted as kept. */
export async function purgeInParts(log: StreamLog, request: PurgeRequest): Promise<number | Refusal> {
  const { state, removals, tuning } = log;
  const { index } = state.messages;
  const filter = Filter.of(index, request.filter);
  if (isQuick(log, filter, request)) return removals.purge(request);

  await log.drained();
  const end = state.messages.lastSequence + 1;
  const below = Math.min(end, request.below ?? (await oldestKept(log, filter, end, request.keep ?? 0)));
  const candidates = filter.isLiteral ? filter : index;
  let count = 0;
  for (let from = candidates.next(1); from !== 0 && from < below;) {
    if (state.config.sealed) return SEALED;
    let last = from;
    for (let left = tuning.removalSlice - 1; left > 0; left--) last = candidates.next(last + 1) || last;
    const removed = await removals.purge({ filter: request.filter, from, below: Math.min(last + 1, below) });
    if (removed instanceof Refusal) return removed;
    count += removed;
    from = candidates.next(last + 1);
  }
  // This moves the consumers, once. It has to commit even if nothing was removed, or a leader that has been deposed
  // would report success.
  const confirmed = await removals.purge({ from: below, below, hasRemoved: count > 0 });
  return confirmed instanceof Refusal ? confirmed : count;
}

function isQuick({ state, tuning }: StreamLog, filter: Filter, { below, keep = 0 }: PurgeRequest): boolean {
  const { index } = state.messages;
  const { removalSlice } = tuning;
  if (index.count <= removalSlice) return true;
  if (!filter.matchesAll)
    return filter.candidateCount() <= removalSlice && filter.countFrom(1) <= removalSlice;
  const staying = below === undefined ? keep : index.countFrom(below);
  return staying === 0 || index.count - staying <= removalSlice;
}

/** The sequence of the oldest of the last `keep` matches before `end`; 0 if there are not so many. */
async function oldestKept(log: StreamLog, filter: Filter, end: number, keep: number): Promise<number> {
  const { index } = log.state.messages;
  let at = end;
  for (let left = keep, steps = 1; left > 0 && at !== 0; steps++) {
    if (steps % log.tuning.removalSlice === 0) await nextTurn(log.clock);
    at = index.previous(at - 1);
    if (filter.includes(at)) left--;
  }
  return at;
}
