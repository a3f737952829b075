// What the sessions' state takes of a node's memory. The machine refuses by these figures, so they are the same on
// every replica and after every start, and changing one changes the format.
import type { SubscribeRequest } from "../sessions.js";
import type { PostedWill } from "./requests.js";
import type { Parcel } from "./rows.js";

/** In bytes, with what the checkpoint's directory keeps, and what a start needs while it loads. */
export const MemoryCost = {
  /** A queued message, with its row in the index and one entry that plain subscribers share. */
  message: 256,
  /** What a retained message adds while it is queued. */
  heldRetained: 128,
  place: 32,
  /** A queue entry that is one session's own, and what subscription identifiers add to that. */
  ownEntry: 72,
  subscriptionIds: 64,
  flight: 256,
  receivedId: 48,
  session: 1800,
  will: 512,
  subscription: 500,
  filterLevel: 330,
} as const;

/** The part of `memoryBytesMax` at which each kind of growth is refused. */
export const MemoryShare = {
  /** These two are compared with what does not drain, so that queues always have some memory. */
  retained: 5 / 8,
  lastingSessions: 3 / 4,
  /** Absent sessions are evicted from here on, well before the machine has to refuse. */
  eviction: 7 / 8,
  /** The rest is for sessions that end with their connections. */
  queues: 15 / 16,
} as const;

export function entryMemoryBytes({ replayed, share, subscriptionIds }: Parcel): number {
  const { place, ownEntry } = MemoryCost;
  if (subscriptionIds.length > 0)
    return place + ownEntry + MemoryCost.subscriptionIds + 8 * subscriptionIds.length;
  return replayed || share !== "" ? place + ownEntry : place;
}

/** Its id is also in the key of each of its three records, and a character may take two bytes. */
export function sessionMemoryBytes(clientId: string): number {
  return MemoryCost.session + 8 * clientId.length;
}

export function willMemoryBytes(will: PostedWill | undefined): number {
  return will === undefined ? 0 : MemoryCost.will + will.message.length + 2 * will.user.length;
}

/** It counts every level as a node of the trie, though filters that begin alike share theirs. */
export function subscriptionMemoryBytes({ filter }: SubscribeRequest): number {
  return MemoryCost.subscription + 4 * filter.length + MemoryCost.filterLevel * filter.split("/").length;
}
