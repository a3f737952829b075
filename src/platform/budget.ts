import type { Clock } from "./clock.js";

const MIB = 1024 * 1024;

/** What lasts until a client removes it. It cannot be dropped, so it is limited where it is admitted. */
const STATE_USES = [
  "index",
  "duplicates",
  "pending_acks",
  "memory_streams",
  "retained",
  "sessions",
  "streams",
  "consumers",
  "subscriptions",
  "connections",
] as const;

/** What passes through. It is dropped, or drains once publishers are held. */
const WORKING_USES = [
  "publishes",
  "client_input",
  "client_output",
  "routes",
  "links",
  "logs",
  "transfers",
  "checkpoints",
  "unwritten",
  "cache",
  "batches",
  "requests",
  "backups",
] as const;

export const MEMORY_USES = [...STATE_USES, ...WORKING_USES] as const;
export type MemoryUse = (typeof MEMORY_USES)[number];

/** The steps that a node takes as working memory runs out. Each includes those before it, so compare with `>=`. */
export const Shortage = {
  None: 0,
  DropCaches: 1,
  /** Logs are no longer kept for followers that are behind, which fall back to catch-up. */
  TrimLogs: 2,
  HoldPublishers: 3,
  RefusePublishers: 4,
} as const;
export type Shortage = (typeof Shortage)[keyof typeof Shortage];

/** For each shortage, the part of working memory whose use begins it. */
const SHORTAGE_BEGINS = [-Infinity, 0.5, 0.65, 0.8, 1, Infinity];
/** A shortage ends this far below where it began, so that it does not come and go with each message. */
const SHORTAGE_HYSTERESIS = 0.1;
/** The part of the budget that state may take. The rest is always there to serve and checkpoint that state. */
const STATE_SHARE = 0.6;
/** State can pass its share on a replica, which refuses nothing. The node then still has this part to work in. */
const WORKING_SHARE_MIN = 0.25;

/**
 * The memory that one server may hold for others. It only counts: drawing never fails, since a replica must apply
 * what its leader admitted. Whoever admits work asks first, and whoever can let go of memory watches the shortage.
 */
export class Budget {
  readonly stateBytesMax: number;
  readonly #clock: Pick<Clock, "defer">;
  readonly #bytesByUse = new Float64Array(MEMORY_USES.length);
  readonly #watchers = new Set<() => void>();
  #stateBytes = 0;
  #workingBytes = 0;
  #shortage: Shortage = Shortage.None;
  #isNoticeDue = false;

  constructor(
    readonly sizeBytes: number,
    clock: Pick<Clock, "defer">,
  ) {
    this.#clock = clock;
    this.stateBytesMax = Math.floor(sizeBytes * STATE_SHARE);
  }

  get shortage(): Shortage {
    return this.#shortage;
  }

  get stateBytes(): number {
    return this.#stateBytes;
  }

  get usedBytes(): number {
    return this.#stateBytes + this.#workingBytes;
  }

  bytesOf(use: MemoryUse): number {
    return this.#bytesByUse[MEMORY_USES.indexOf(use)]!;
  }

  /** Makes a count for one owner, which keeps it for as long as it lives. */
  allocation(use: MemoryUse): Allocation {
    return new Allocation(this, MEMORY_USES.indexOf(use));
  }

  /** Whether state may grow by this much. Ask on the leader before proposing, and never in a machine. */
  admits(bytes = 0): boolean {
    return this.#stateBytes + bytes <= this.stateBytesMax;
  }

  /** A default limit: one part in `divisor` of the budget, and no more than `bytesMax`. */
  share(divisor: number, bytesMax = Infinity): number {
    return Math.min(bytesMax, Math.floor(this.sizeBytes / divisor));
  }

  /** Calls back after the shortage has changed, and never from inside a draw. Returns the way to stop. */
  watch(watcher: () => void): () => void {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  /** Only for `Allocation`. */
  count(use: number, bytes: number): void {
    this.#bytesByUse[use]! += bytes;
    if (use < STATE_USES.length) this.#stateBytes += bytes;
    else this.#workingBytes += bytes;
    const roomBytes = Math.max(this.sizeBytes - this.#stateBytes, this.sizeBytes * WORKING_SHARE_MIN);
    const used = this.#workingBytes / roomBytes;
    let shortage: number = this.#shortage;
    while (used >= SHORTAGE_BEGINS[shortage + 1]!) shortage++;
    while (used < SHORTAGE_BEGINS[shortage]! - SHORTAGE_HYSTERESIS) shortage--;
    if (shortage !== this.#shortage) this.#change(shortage as Shortage);
  }

  #change(shortage: Shortage): void {
    this.#shortage = shortage;
    if (this.#isNoticeDue) return;
    this.#isNoticeDue = true;
    this.#clock.defer(() => {
      this.#isNoticeDue = false;
      for (const watcher of this.#watchers) watcher();
    });
  }
}

/** The bytes that one owner holds of a budget. The owner sets it to 0 when it closes. */
export class Allocation {
  readonly #budget: Budget;
  readonly #use: number;
  #bytes = 0;

  constructor(budget: Budget, use: number) {
    this.#budget = budget;
    this.#use = use;
  }

  get bytes(): number {
    return this.#bytes;
  }

  draw(bytes: number): void {
    this.#bytes += bytes;
    this.#budget.count(this.#use, bytes);
  }

  release(bytes: number): void {
    this.draw(-bytes);
  }

  /** For an owner that knows its size, and not what changed. */
  set(bytes: number): void {
    if (bytes !== this.#bytes) this.draw(bytes - this.#bytes);
  }
}

/** Node.js, the server's code, V8's young generation and the kernel's share, before anything is held for others. */
const RUNTIME_BYTES = 112 * MIB;
/** The rest is for garbage that has not been collected yet, and for what the allocator cannot reuse. */
const LIVE_SHARE = 0.6;
const BUDGET_BYTES_MIN = 16 * MIB;

/** The budget of a process that must stay within `limitBytes`. */
export function budgetBytesFor(limitBytes: number): number {
  return Math.max(BUDGET_BYTES_MIN, Math.floor((limitBytes - RUNTIME_BYTES) * LIVE_SHARE));
}
