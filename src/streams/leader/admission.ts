import { type Allocation, type Budget, Shortage } from "../../platform/budget.js";
import type { Checkpointer } from "../../replica/checkpointer.js";
import type { Usage } from "../../node/kind.js";
import type { Store } from "../../store/store.js";
import type { Refusal } from "../../support/refusal.js";
import { DISK_FULL, OVER_SERVER_LIMIT, OVERLOADED } from "../machine/refusals.js";

/** The parts of the budget that all waiting publishes take when their publishers are held, and when they are refused. */
const CONGESTED_BUDGET_DIVISOR = 8;
const OVERLOADED_BUDGET_DIVISOR = 4;

/** A limit that a stream shares with others. */
export interface Quota {
  /** Is given what the stream would hold with one more publish, and all that is waiting. */
  refuse(bytes: number): Refusal | undefined;
  /** Is given what the stream holds and has waiting. */
  onApplied(bytes: number): void;
}

/** Decides whether a publish may enter the log. What it knows is this node's alone, so it is no part of the machine. */
export class Admission {
  /** For what the group's publishes take until they are applied. */
  readonly waiting: Allocation;
  readonly #budget: Budget;
  readonly #congestedBytes: number;
  readonly #overloadedBytes: number;
  readonly #store: Store;
  readonly #checkpointer: Checkpointer;
  readonly #usage: Usage;
  readonly #onDisk: boolean;

  constructor(store: Store, checkpointer: Checkpointer, usage: Usage, onDisk: boolean) {
    this.#store = store;
    this.#checkpointer = checkpointer;
    this.#usage = usage;
    this.#onDisk = onDisk;
    const budget = (this.#budget = store.context.platform.budget);
    this.waiting = budget.allocation("publishes");
    this.#congestedBytes = budget.share(CONGESTED_BUDGET_DIVISOR);
    this.#overloadedBytes = budget.share(OVERLOADED_BUDGET_DIVISOR);
  }

  /** `pendingBytes` is what the stream already has waiting. */
  refuse(bytes: number, pendingBytes: number): Refusal | undefined {
    const { journal, context } = this.#store;
    if (this.#usage.bytes + pendingBytes + bytes > this.#usage.bytesMax)
      return this.#lack(bytes, OVER_SERVER_LIMIT);
    if (pendingBytes > context.tuning.overloadedBytes) return OVERLOADED;
    if (this.#budget.shortage >= Shortage.RefusePublishers || this.waiting.useBytes > this.#overloadedBytes)
      return OVERLOADED;
    if (!this.#onDisk) return undefined;
    if (journal.queuedBytes > context.tuning.overloadedBytes) return OVERLOADED;
    return context.space.admit(bytes) ? undefined : this.#lack(bytes, DISK_FULL);
  }

  /** The stream's own backlog is the trouble, and its progress will end it. */
  isBackedUp(pendingBytes: number): boolean {
    const { congestedBytes } = this.#store.context.tuning;
    if (pendingBytes > congestedBytes) return true;
    if (pendingBytes === 0) return false;
    if (this.#budget.shortage >= Shortage.HoldPublishers || this.waiting.useBytes > this.#congestedBytes)
      return true;
    return this.#onDisk && this.#store.journal.queuedBytes > 4 * congestedBytes;
  }

  /** Publishes alone never come to this, so the backlog is of acks, which can be dropped and are then asked for again. */
  isFlooded(pendingBytes: number): boolean {
    return pendingBytes > this.#overloadedBytes && this.#budget.shortage >= Shortage.TrimLogs;
  }

  get waitsForCheckpoint(): boolean {
    return this.#onDisk && this.#checkpointer.behind;
  }

  #lack(bytes: number, refusal: Refusal): Refusal {
    if (this.#onDisk) this.#store.context.space.refused.notify(bytes);
    return refusal;
  }
}
