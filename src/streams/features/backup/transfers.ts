import type { Clock } from "../../../platform/clock.js";
import type { Logger } from "../../../platform/logger.js";
import type { Stream } from "../../leader/stream.js";
import { describeFailure } from "../../api/errors.js";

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
export class Transfers {
  closed = false;
  readonly #all = new Set<Transfer>();
  readonly #sleepers = new Set<() => void>();

  constructor(
    private readonly clock: Clock,
    readonly logger: Logger,
  ) {}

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

  /** Runs work that no request awaits. */
  spawn(work: Promise<unknown>): void {
    work.catch((error: unknown) =>
      this.logger.error(`A backup or restore failed: ${describeFailure(error)}`),
    );
  }

  /** False if the server stops first. */
  sleep(delayMs: number): Promise<boolean> {
    return new Promise((resolve) => {
      if (this.closed) return resolve(false);
      const wake = (): void => {
        timer.cancel();
        this.#sleepers.delete(wake);
        resolve(!this.closed);
      };
      const timer = this.clock.after(delayMs, wake);
      this.#sleepers.add(wake);
    });
  }

  onStreamStopped(stream: Stream): void {
    for (const transfer of this.#all) if (transfer.stream === stream) transfer.interrupt();
  }

  close(): void {
    this.closed = true;
    for (const transfer of this.#all) transfer.interrupt();
    for (const wake of this.#sleepers) wake();
  }
}
