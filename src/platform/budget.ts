import { Watchers } from "../support/watchers.js";
import type { Clock } from "./clock.js";
import type { Logger } from "./logger.js";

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
  "deliveries",
  "pulls",
  "cursors",
  "client_input",
  "client_output",
  "resends",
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
/** State is nearly full from this part of its limit, and the same hysteresis applies. */
const NEARLY_FULL = 0.9;
/** State can pass its limit on a replica, which refuses nothing. This part of the working memory is then still used. */
const WORKING_SHARE_KEPT = 0.625;
/** What a client needs in order to empty a full server. Each has a reserve that other state cannot take. */
const RESERVED_USES = indexesOf(["connections", "subscriptions", "consumers", "pending_acks"]);
const RESERVES_IN_WORKING_MEMORY = 12;
/** State that is made of objects, which V8's own limit binds however much memory there is. */
const HEAP_USES = indexesOf(["sessions", "streams", "consumers", "subscriptions", "connections"]);

/** How often a large message that waits for `areLinksBacklogged` to end looks again. */
export const LINKS_POLL_MS = 10;

function indexesOf(uses: readonly MemoryUse[]): number[] {
  return uses.map((use) => MEMORY_USES.indexOf(use));
}

/** Two fifths of a small size. A large one needs more than a small one, but not in proportion. */
function marginOf(bytes: number, baseBytes: number, share: number): number {
  return Math.ceil(Math.min(0.4 * bytes, baseBytes + share * bytes));
}

/**
 * The memory that one server may hold for others. It only counts: drawing never fails, since a replica must apply
 * what its leader admitted. Whoever admits work asks first, and whoever can let go of memory watches the shortage.
 */
export class Budget {
  /** What state leaves free, so that it can always be served and checkpointed. */
  readonly workingBytesMin: number;
  readonly stateBytesMax: number;
  /** The most that state which is made of objects could take, if there were no other. */
  readonly objectBytesMax: number;
  readonly #heapStateBytesMax: number;
  readonly #clock: Pick<Clock, "defer">;
  readonly #bytesByUse = new Float64Array(MEMORY_USES.length);
  readonly #watchers = new Watchers();
  #stateBytes = 0;
  #workingBytes = 0;
  #shortage: Shortage = Shortage.None;
  #isNearlyFull = false;
  #isExhausted = false;
  #isNoticeDue = false;

  constructor(
    readonly sizeBytes: number,
    clock: Pick<Clock, "defer">,
    heapBytesMax = Infinity,
  ) {
    this.#clock = clock;
    this.workingBytesMin = marginOf(sizeBytes, 512 * MIB, 0.05);
    this.stateBytesMax = sizeBytes - this.workingBytesMin;
    this.#heapStateBytesMax = heapBytesMax / 2;
    this.objectBytesMax = Math.min(this.stateBytesMax, this.#heapStateBytesMax);
  }

  get shortage(): Shortage {
    return this.#shortage;
  }

  get isNearlyFull(): boolean {
    return this.#isNearlyFull;
  }

  get stateBytes(): number {
    return this.#stateBytes;
  }

  get usedBytes(): number {
    return this.#stateBytes + this.#workingBytes;
  }

  /** State has gone as far past its limit as it safely can, so the leaders of this node's replicas have to stop. */
  get isOverdrawn(): boolean {
    return this.#stateBytes > this.sizeBytes - this.workingBytesMin * WORKING_SHARE_KEPT;
  }

  /** So much waits to go to other nodes that no large message is to be read, from a client or from the store. */
  get areLinksBacklogged(): boolean {
    return this.bytesOf("links") > this.share(8, 128 * MIB);
  }

  /** A larger message is sure to congest a lane by itself. */
  get largeMessageBytes(): number {
    return this.share(32, 4 * MIB);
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
    return this.#stateBytes + bytes <= this.stateBytesMax && !this.#isExhausted;
  }

  /** How far state that is made of objects may grow, or if negative how far it is over its limit. */
  get freeObjectBytes(): number {
    const heapBytes = HEAP_USES.reduce((sum, each) => sum + this.totalOf(each), 0);
    return Math.min(this.stateBytesMax - this.#stateBytes, this.#heapStateBytesMax - heapBytes);
  }

  /** A default limit: one part in `divisor` of the budget, and no more than `bytesMax`. */
  share(divisor: number, bytesMax = Infinity): number {
    return Math.min(bytesMax, Math.floor(this.sizeBytes / divisor));
  }

  /** Calls back after the shortage or `isNearlyFull` has changed, and never from inside a draw. Returns the way to stop. */
  watch(watcher: () => void): () => void {
    return this.#watchers.add(watcher);
  }

  /** Says whether the process, as measured, is nearly out of memory. While it is, nothing is admitted. */
  setExhausted(isExhausted: boolean): void {
    this.#isExhausted = isExhausted;
    this.count(0, 0);
  }

  // The next three take a use by its place in `MEMORY_USES`, and are only for `Allocation`.

  totalOf(use: number): number {
    return this.#bytesByUse[use]!;
  }

  admitsTo(use: number, bytes: number): boolean {
    const reserveBytes = this.workingBytesMin / RESERVES_IN_WORKING_MEMORY;
    if (this.totalOf(use) + bytes <= reserveBytes && RESERVED_USES.includes(use)) return true;
    if (!this.admits(bytes)) return false;
    if (!HEAP_USES.includes(use)) return true;
    return HEAP_USES.reduce((sum, each) => sum + this.totalOf(each), bytes) <= this.#heapStateBytesMax;
  }

  count(use: number, bytes: number): void {
    this.#bytesByUse[use]! += bytes;
    if (use < STATE_USES.length) this.#stateBytes += bytes;
    else this.#workingBytes += bytes;
    const roomBytes = Math.max(this.sizeBytes - this.#stateBytes, this.workingBytesMin * WORKING_SHARE_KEPT);
    const used = this.#isExhausted ? 1 : this.#workingBytes / roomBytes;
    let shortage: number = this.#shortage;
    while (used >= SHORTAGE_BEGINS[shortage + 1]!) shortage++;
    while (used < SHORTAGE_BEGINS[shortage]! - SHORTAGE_HYSTERESIS) shortage--;
    const fullShare = this.#isNearlyFull ? NEARLY_FULL - SHORTAGE_HYSTERESIS : NEARLY_FULL;
    const isNearlyFull = this.#stateBytes > fullShare * this.stateBytesMax;
    if (shortage !== this.#shortage || isNearlyFull !== this.#isNearlyFull)
      this.#change(shortage as Shortage, isNearlyFull);
  }

  #change(shortage: Shortage, isNearlyFull: boolean): void {
    this.#shortage = shortage;
    this.#isNearlyFull = isNearlyFull;
    if (this.#isNoticeDue) return;
    this.#isNoticeDue = true;
    this.#clock.defer(() => {
      this.#isNoticeDue = false;
      this.#watchers.notify();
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

  /** What all owners together hold of the same use. */
  get useBytes(): number {
    return this.#budget.totalOf(this.#use);
  }

  /** As the budget's `admits`, with this use's reserve, and V8's limit if it is on the heap. */
  admits(bytes: number): boolean {
    return this.#budget.admitsTo(this.#use, bytes);
  }

  draw(bytes: number): void {
    this.#bytes += bytes;
    this.#budget.count(this.#use, bytes);
  }

  release(bytes: number): void {
    // Negating 0 gives -0, which is no small integer, and V8 would then recompile every caller.
    this.draw(0 - bytes);
  }

  /** For an owner that knows its size, and not what changed. */
  set(bytes: number): void {
    if (bytes !== this.#bytes) this.draw(bytes - this.#bytes);
  }
}

/** Tells the log when state comes near its limit and when it has room again. */
export function logFullness(budget: Budget, logger: Logger): void {
  let wasNearlyFull = false;
  budget.watch(() => {
    if (budget.isNearlyFull === wasNearlyFull) return;
    wasNearlyFull = budget.isNearlyFull;
    if (!wasNearlyFull) return logger.info("The memory budget has room for state again");
    const largest = STATE_USES.reduce((one, other) =>
      budget.bytesOf(other) > budget.bytesOf(one) ? other : one,
    );
    logger.warn(
      `State takes nearly all of the ${budget.stateBytesMax} bytes that the memory budget has for it, with most in '${largest}'. At that limit, publishes and new streams are refused`,
    );
  });
}

/** Node.js, the server's code, V8's young generation and the kernel's share, before anything is held for others. */
const RUNTIME_BYTES = 112 * MIB;
const BUDGET_BYTES_MIN = 16 * MIB;

/** The budget of a process that must stay within `limitBytes`. */
export function budgetBytesFor(limitBytes: number): number {
  const freeBytes = limitBytes - RUNTIME_BYTES;
  // The margin is for garbage that has not been collected yet, and for what the allocator cannot reuse.
  return Math.max(BUDGET_BYTES_MIN, freeBytes - marginOf(freeBytes, 256 * MIB, 0.1));
}
