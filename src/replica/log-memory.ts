// The memory that Raft logs take, limited for the node as a whole. An entry passes through up to three stages:
//
//   unapplied  A leader's are limited by holding publishers. A follower's are limited here.
//   tail       The newest applied entries of all groups, for a follower that is briefly away.
//   held       Older ones that a follower which is up still lacks. When there are too many, the group with the
//              most drops its own, and its follower falls back to catch-up.
import { type Allocation, type Budget, Shortage } from "../platform/budget.js";
import type { Entry } from "../raft/raft.js";
import type { StoreTuning } from "../store/tuning.js";
import { Queue } from "../support/queue.js";

/** The entry's object, its buffer's, and their places in the log and the queues. */
const ENTRY_OVERHEAD_BYTES = 512;
/** While memory is short, the tail and the held entries get one part in this many of their usual limits. */
const SHORTAGE_DIVISOR = 4;

/** A group's Raft log. It reports whatever it drops to `LogMemory.release`. */
export interface TrimmedLog {
  /** Drops the entries through `index`, as far as no follower needs them. Gives the index that it then begins after. */
  trim(index: number): number;
  /** Drops the entries through `index`, whoever needs them. */
  drop(index: number): void;
}

/** One group's share of the memory. It outlives the group for as long as the tail has entries of it. */
export class LogShare {
  /** Undefined once the group has stopped, so that the tail does not keep its machine alive. */
  log: TrimmedLog | undefined;
  /** A follower is in what should be its last round of catch-up, so the node may pass its usual limit. */
  isExtended = false;
  unappliedBytes = 0;
  followedBytes = 0;
  readonly held = new Queue<Entry>();
  heldDataBytes = 0;

  constructor(log: TrimmedLog) {
    this.log = log;
  }
}

/** What some entries keep alive. An entry's data is a view, which pins all of a buffer that others may share. */
class Footprint {
  bytes = 0;
  readonly #viewCounts = new Map<ArrayBufferLike, number>();

  add({ data: { buffer } }: Entry): void {
    const count = this.#viewCounts.get(buffer) ?? 0;
    this.#viewCounts.set(buffer, count + 1);
    this.bytes += ENTRY_OVERHEAD_BYTES + (count === 0 ? buffer.byteLength : 0);
  }

  remove({ data: { buffer } }: Entry): void {
    const count = this.#viewCounts.get(buffer)! - 1;
    if (count === 0) this.#viewCounts.delete(buffer);
    else this.#viewCounts.set(buffer, count);
    this.bytes -= ENTRY_OVERHEAD_BYTES + (count === 0 ? buffer.byteLength : 0);
  }
}

type LogLimits = Pick<StoreTuning, "logTailBytes" | "heldLogBytes" | "extendedHoldBytes" | "unappliedBytes">;

export class LogMemory {
  readonly #limits: LogLimits;
  readonly #budget: Budget;
  readonly #allocation: Allocation;
  readonly #unwatch: () => void;
  /** Oldest first, and beside them the share that each belongs to. */
  readonly #tailEntries = new Queue<Entry>();
  readonly #tailShares = new Queue<LogShare>();
  readonly #tail = new Footprint();
  readonly #held = new Footprint();
  readonly #holders = new Set<LogShare>();
  #unappliedBytes = 0;
  /** The part of `#unappliedBytes` that is in groups which this node does not lead. */
  #followedBytes = 0;

  constructor(limits: LogLimits, budget: Budget) {
    this.#limits = limits;
    this.#budget = budget;
    this.#allocation = budget.allocation("logs");
    this.#unwatch = budget.watch(() => this.#enforceLimits());
  }

  /** Other nodes' entries are waiting here in such numbers that a group which is behind is to take no more. */
  get isBacklogged(): boolean {
    return this.#followedBytes > this.#limits.unappliedBytes;
  }

  setUnapplied(share: LogShare, count: number, dataBytes: number, leads: boolean): void {
    const bytes = dataBytes + count * ENTRY_OVERHEAD_BYTES;
    const followedBytes = leads ? 0 : bytes;
    this.#unappliedBytes += bytes - share.unappliedBytes;
    this.#followedBytes += followedBytes - share.followedBytes;
    share.unappliedBytes = bytes;
    share.followedBytes = followedBytes;
    this.#count();
  }

  /** The entry has been applied, and joins the tail. */
  keep(share: LogShare, entry: Entry): void {
    this.#tailEntries.push(entry);
    this.#tailShares.push(share);
    this.#tail.add(entry);
    this.#enforceLimits();
  }

  /** The group's log now begins after this index. */
  release(share: LogShare, baseIndex: number): void {
    const { held } = share;
    if (held.length === 0) return;
    while (held.length > 0 && held.peek()!.index <= baseIndex) {
      const entry = held.shift()!;
      share.heldDataBytes -= entry.data.length + ENTRY_OVERHEAD_BYTES;
      this.#held.remove(entry);
    }
    if (held.length === 0) this.#holders.delete(share);
    this.#count();
  }

  close(share: LogShare): void {
    share.log = undefined;
    this.release(share, Infinity);
    this.setUnapplied(share, 0, 0, false);
  }

  /** To be called once every group has stopped. */
  stop(): void {
    this.#unwatch();
    this.#trimTail(0);
    this.#count();
  }

  #enforceLimits(): void {
    const isShort = this.#budget.shortage >= Shortage.TrimLogs;
    const divisor = isShort ? SHORTAGE_DIVISOR : 1;
    this.#trimTail(this.#limits.logTailBytes / divisor);
    const bytesMax = this.#limits.heldLogBytes / divisor;
    while (this.#held.bytes > bytesMax) {
      // The largest goes first, and an extended hold only when no other is left.
      let largest: LogShare | undefined;
      let extendedBytes = 0;
      for (const share of this.#holders) {
        if (share.isExtended && !isShort) extendedBytes = this.#limits.extendedHoldBytes;
        const isFirst =
          share.isExtended === largest?.isExtended
            ? share.heldDataBytes > largest.heldDataBytes
            : !share.isExtended;
        if (largest === undefined || isFirst) largest = share;
      }
      if (largest === undefined || this.#held.bytes <= bytesMax + extendedBytes) break;
      largest.log!.drop(largest.held.at(-1)!.index);
    }
    this.#count();
  }

  #trimTail(bytesMax: number): void {
    while (this.#tail.bytes > bytesMax) {
      const entry = this.#tailEntries.shift()!;
      const share = this.#tailShares.shift()!;
      this.#tail.remove(entry);
      if (share.log === undefined || share.log.trim(entry.index) >= entry.index) continue;
      share.held.push(entry);
      share.heldDataBytes += entry.data.length + ENTRY_OVERHEAD_BYTES;
      this.#held.add(entry);
      this.#holders.add(share);
    }
  }

  #count(): void {
    this.#allocation.set(this.#unappliedBytes + this.#tail.bytes + this.#held.bytes);
  }
}
