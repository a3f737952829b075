import type { Clock, Timer } from "../platform/clock.js";
import { Queue } from "../support/queue.js";

const TICK_MS = 100;
const ENTRY_OVERHEAD_BYTES = 512;

export interface Paced {
  readonly wantsTicks: boolean;
  tick(): void;
  /** The entries through this index need be kept no longer. */
  trimTail(index: number): void;
}

/** What the groups of a node share so that each can be cheap: one ticker, and one budget for their logs' tails. */
export class Pacer {
  readonly #awake = new Set<Paced>();
  readonly #tail = new Queue<{ readonly group: Paced; readonly index: number; readonly bytes: number }>();
  #tailBytes = 0;
  #timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly tailBytesMax: number,
  ) {}

  /** Ticks it for as long as it wants. With no group awake there is no timer. */
  wake(group: Paced): void {
    this.#awake.add(group);
    this.#timer ??= this.clock.after(TICK_MS, () => this.#tick());
  }

  keepInTail(group: Paced, index: number, dataBytes: number): void {
    const bytes = dataBytes + ENTRY_OVERHEAD_BYTES;
    this.#tail.push({ group, index, bytes });
    this.#tailBytes += bytes;
    while (this.#tailBytes > this.tailBytesMax) {
      const oldest = this.#tail.shift()!;
      this.#tailBytes -= oldest.bytes;
      oldest.group.trimTail(oldest.index);
    }
  }

  stop(): void {
    this.#timer?.cancel();
    this.#awake.clear();
    this.#tail.clear();
  }

  #tick(): void {
    const groups = [...this.#awake];
    this.#awake.clear();
    this.#timer = undefined;
    for (const group of groups) if (group.wantsTicks) group.tick();
  }
}
