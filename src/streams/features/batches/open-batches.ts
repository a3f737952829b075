import type { Clock, Timer } from "../../../platform/clock.js";

/** A stream's open batches by id, with one timer for all, set only while there are any. */
export class OpenBatches<Batch> {
  readonly #entries = new Map<string, { readonly batch: Batch; activeMs: number }>();
  #timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly idleMsMax: () => number,
    private readonly onIdle: (batch: Batch) => void,
  ) {}

  get size(): number {
    return this.#entries.size;
  }

  all(): Batch[] {
    return Array.from(this.#entries.values(), ({ batch }) => batch);
  }

  /** Counts as activity. */
  touch(id: string): Batch | undefined {
    const entry = this.#entries.get(id);
    if (entry !== undefined) entry.activeMs = this.clock.monotonicMs();
    return entry?.batch;
  }

  add(id: string, batch: Batch): void {
    this.#entries.set(id, { batch, activeMs: this.clock.monotonicMs() });
    this.#timer ??= this.clock.after(this.idleMsMax(), () => this.#sweep());
  }

  delete(id: string): void {
    this.#entries.delete(id);
    if (this.size > 0) return;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #sweep(): void {
    const nowMs = this.clock.monotonicMs();
    let oldestMs = nowMs;
    for (const { batch, activeMs } of this.#entries.values()) {
      if (activeMs + this.idleMsMax() <= nowMs) this.onIdle(batch);
      else oldestMs = Math.min(oldestMs, activeMs);
    }
    const waitMs = Math.max(1, oldestMs + this.idleMsMax() - nowMs);
    this.#timer = this.size === 0 ? undefined : this.clock.after(waitMs, () => this.#sweep());
  }
}
