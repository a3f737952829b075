import type { Clock } from "../../../platform/clock.js";
import type { Logger } from "../../../platform/logger.js";
import type { Stream } from "../../leader/stream.js";
import { describeFailure } from "../../api/errors.js";
import { TaskScope } from "../../../platform/task-scope.js";

/** Backups and restores together, on one node. Each holds a few megabytes. */
const TRANSFERS_MAX = 64;
/** How long a client may send nothing before it is taken to have gone. */
export const SILENCE_MS_MAX = 30_000;

export interface Transfer {
  readonly stream: Stream;
  /** Its stream is served here no longer. */
  interrupt(): void;
}

/** The backups and restores that this node has under way, as the leader of their streams. */
export class Transfers extends TaskScope {
  readonly #all = new Set<Transfer>();

  constructor(clock: Clock, logger: Logger) {
    super(clock, (error) => logger.error(`A backup or restore failed: ${describeFailure(error)}`));
  }

  get full(): boolean {
    return this.#all.size >= TRANSFERS_MAX;
  }

  has(stream: Stream): boolean {
    return [...this.#all].some((transfer) => transfer.stream === stream);
  }

  add(transfer: Transfer): void {
    this.#all.add(transfer);
  }

  remove(transfer: Transfer): boolean {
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
