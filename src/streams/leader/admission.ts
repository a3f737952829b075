import type { Checkpointer } from "../../replica/checkpointer.js";
import type { Usage } from "../../node/kind.js";
import type { Store } from "../../store/store.js";
import type { Refusal } from "../../support/refusal.js";
import { DISK_FULL, OVER_SERVER_LIMIT, OVERLOADED } from "../machine/refusals.js";

const MIB = 1024 * 1024;
/** A stream with this much waiting for the journal holds its publishers back; so does the node with four times it. */
const CONGESTED_BYTES = 8 * MIB;
/** Past this, on the stream or the node, publishes are refused. */
const OVERLOADED_BYTES = 256 * MIB;

/** A limit that a stream shares with others. */
export interface Quota {
  /** Is given what the stream would hold with one more publish, and all that is waiting. */
  refuse(bytes: number): Refusal | undefined;
  /** Is given what the stream holds and has waiting. */
  onApplied(bytes: number): void;
}

/** Decides whether a publish may enter the log. What it knows is this node's alone, so it is no part of the machine. */
export class Admission {
  constructor(
    private readonly store: Store,
    private readonly checkpointer: Checkpointer,
    private readonly usage: Usage,
    private readonly onDisk: boolean,
  ) {}

  /** `pendingBytes` is what the stream already has waiting. */
  refuse(bytes: number, pendingBytes: number): Refusal | undefined {
    const { journal, context } = this.store;
    if (this.usage.bytes + pendingBytes + bytes > this.usage.bytesMax)
      return this.#lack(bytes, OVER_SERVER_LIMIT);
    if (pendingBytes > OVERLOADED_BYTES) return OVERLOADED;
    if (!this.onDisk) return undefined;
    if (journal.queuedBytes > OVERLOADED_BYTES) return OVERLOADED;
    return context.space.admit(bytes) ? undefined : this.#lack(bytes, DISK_FULL);
  }

  /** The stream's own backlog is the trouble, and its progress will end it. */
  isBackedUp(pendingBytes: number): boolean {
    if (pendingBytes > CONGESTED_BYTES) return true;
    return this.onDisk && pendingBytes > 0 && this.store.journal.queuedBytes > 4 * CONGESTED_BYTES;
  }

  get waitsForCheckpoint(): boolean {
    return this.onDisk && this.checkpointer.behind;
  }

  #lack(bytes: number, refusal: Refusal): Refusal {
    this.usage.onRefused?.(bytes);
    return refusal;
  }
}
