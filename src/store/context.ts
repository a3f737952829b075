import type { Clock } from "../platform/clock.js";
import { LatencyHistogram } from "../support/histogram.js";
import type { DiskContext, FreeSpace } from "./free-space.js";

/** What every part of one store shares. */
export interface StoreContext extends DiskContext {
  readonly space: FreeSpace;
  readonly meters: StoreMeters;
}

/** What a store has done since it was opened. Each is touched once for a batch at most, never for a message. */
export class StoreMeters {
  /** A write to the journal, with its sync. */
  readonly sync = new LatencyHistogram();
  /** On a leader, from a batch's first command until the batch is applied. */
  readonly commit = new LatencyHistogram();
  commands = 0;
  damageFound = 0;
  /** By the wall clock; 0 for never. */
  damageFoundAtMs = 0;
  /** Replicas that were made whole from another. */
  repairs = 0;
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  noteDamage(): void {
    this.damageFound++;
    this.damageFoundAtMs = this.#clock.nowMs();
  }
}
