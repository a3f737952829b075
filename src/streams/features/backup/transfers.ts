import type { Allocation, Budget } from "../../../platform/budget.js";
import type { Clock } from "../../../platform/clock.js";
import type { Logger } from "../../../platform/logger.js";
import { TaskScope } from "../../../platform/task-scope.js";
import type { Stream } from "../../leader/stream.js";
import { describeBug } from "../../../support/errors.js";

/** Backups and restores together, on one node. */
const TRANSFERS_MAX = 64;
/** What each holds: a run of messages, and its compressed form. */
const TRANSFER_BYTES = 4 * 1024 * 1024;
/** How long a client may send nothing before it is taken to have gone. */
export const SILENCE_MS_MAX = 30_000;

export interface ArchiveTransfer {
  readonly stream: Stream;
  /** Called when the transfer's stream is served here no longer. */
  interrupt(): void;
}

/** The backups and restores that this node has under way, as the leader of their streams. */
export class ArchiveTransfers extends TaskScope {
  /** The transfers themselves, and the chunks that restores have yet to handle. */
  readonly memory: Allocation;
  readonly bytesMax: number;
  readonly #all = new Set<ArchiveTransfer>();

  constructor(clock: Clock, logger: Logger, budget: Budget) {
    super(clock, (error) => logger.error(`A backup or restore failed: ${describeBug(error)}`));
    this.memory = budget.allocation("backups");
    this.bytesMax = Math.max(2 * TRANSFER_BYTES, budget.share(4));
  }

  get full(): boolean {
    return this.#all.size >= TRANSFERS_MAX || this.memory.bytes + 2 * TRANSFER_BYTES > this.bytesMax;
  }

  has(stream: Stream): boolean {
    return [...this.#all].some((transfer) => transfer.stream === stream);
  }

  add(transfer: ArchiveTransfer): void {
    this.#all.add(transfer);
    this.memory.draw(TRANSFER_BYTES);
  }

  remove(transfer: ArchiveTransfer): boolean {
    if (this.#all.has(transfer)) this.memory.release(TRANSFER_BYTES);
    return this.#all.delete(transfer);
  }

  onStreamStopped(stream: Stream): void {
    for (const transfer of this.#all) if (transfer.stream === stream) transfer.interrupt();
  }

  override stop(): void {
    super.stop();
    for (const transfer of this.#all) transfer.interrupt();
  }
}
