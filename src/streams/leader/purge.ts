// A purge of very many messages goes through the log in slices, so that no one entry stalls the event loop.
// If the leader is lost meanwhile, the oldest of them are gone, the rest remain, and the client is not told success.
import { Refusal } from "../../support/refusal.js";
import { Filter } from "../index/filter.js";
import type { MessageIndex } from "../index/message-index.js";
import { SEALED } from "../machine/refusals.js";
import type { PurgeRequest } from "../machine/retention.js";
import type { MachineState } from "../machine/state.js";

/** How many messages or subjects one step looks at. */
export const PURGE_SLICE = 2048;

export interface PurgeHost {
  readonly state: MachineState;
  /** Resolves once the commands given so far have been applied. */
  drained(): Promise<void> | undefined;
  /** Lets other work have a turn. */
  rest(): Promise<void>;
  ask(request: PurgeRequest): Promise<number | Refusal>;
}

/** Gives the number of messages removed. What is published once it has begun is neither removed nor counted as kept. */
export async function purgeInSlices(host: PurgeHost, request: PurgeRequest): Promise<number | Refusal> {
  const { state } = host;
  const { index } = state.messages;
  const filter = Filter.of(index, request.filter);
  if (isQuick(index, filter, request)) return host.ask(request);

  await host.drained();
  const end = state.messages.lastSequence + 1;
  const below = Math.min(end, request.below ?? (await oldestKept(host, filter, end, request.keep ?? 0)));
  let count = 0;
  for (let from = index.first; from !== 0 && from < below;) {
    if (state.config.sealed) return SEALED;
    const slice = filter.sliceFrom(from, below, PURGE_SLICE);
    if (slice.first === 0) await host.rest();
    else {
      const removed = await host.ask({ filter: request.filter, from: slice.first, below: slice.end });
      if (removed instanceof Refusal) return removed;
      count += removed;
    }
    from = slice.end;
  }
  // This moves the consumers, once. It has to commit even if nothing was removed, or
  // a leader that has been deposed would report success.
  const confirmed = await host.ask({ from: below, below, hasRemoved: count > 0 });
  return confirmed instanceof Refusal ? confirmed : count;
}

function isQuick(index: MessageIndex, filter: Filter, { below, keep = 0 }: PurgeRequest): boolean {
  if (index.count <= PURGE_SLICE) return true;
  if (filter.matchesAll) {
    const staying = below === undefined ? keep : index.countFrom(below);
    return staying === 0 || index.count - staying <= PURGE_SLICE;
  }
  return (filter.isLiteral || index.subjects.size <= PURGE_SLICE) && filter.countFrom(1) <= PURGE_SLICE;
}

/** The sequence of the oldest of the last `keep` matches before `end`; 0 if there are not so many. */
async function oldestKept(host: PurgeHost, filter: Filter, end: number, keep: number): Promise<number> {
  const { index } = host.state.messages;
  let at = end;
  for (let left = keep, steps = 1; left > 0 && at !== 0; steps++) {
    if (steps % PURGE_SLICE === 0) await host.rest();
    at = index.previous(at - 1);
    if (filter.includes(at)) left--;
  }
  return at;
}
