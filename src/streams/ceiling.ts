import type { GroupStore } from "../replica/group-store.js";

const STEP_MIN = 4096;
/** The step is sized so that a reservation lasts about this long. */
const LASTS_MS = 2000;

/**
 * A sequence that the stream has not passed, saved in the superblock ahead of use. If the journal is lost and
 * with it the last sequence, the stream resumes above this, so no sequence is ever given out twice.
 */
export class Ceiling {
  #value: number;
  #step: number;
  #raisedAtMs = -Infinity;
  #raising: Promise<void> | undefined;

  constructor(private readonly store: GroupStore) {
    this.#value = store.files === undefined ? Infinity : store.ceiling;
    this.#step = Math.min(STEP_MIN, store.store.context.tuning.ceilingStep);
  }

  get value(): number {
    return this.#value;
  }

  /** Undefined if sequences through this one may be used now; otherwise, ask again when it resolves. */
  reserve(sequence: number): Promise<void> | undefined {
    if (sequence + this.#step / 2 > this.#value) this.#raising ??= this.#raise(sequence);
    return sequence <= this.#value ? undefined : this.#raising;
  }

  /** No sequence above this one may have been used, nor be used before the next start. */
  async lowerTo(sequence: number): Promise<void> {
    if (sequence < this.#value) await this.store.saveCeiling((this.#value = sequence));
  }

  #raise(sequence: number): Promise<void> {
    const { platform, tuning, halt } = this.store.store.context;
    const nowMs = platform.clock.monotonicMs();
    // A small step keeps the gap small if it is ever jumped, and a large one keeps a busy stream from waiting.
    const step = nowMs - this.#raisedAtMs < LASTS_MS ? 4 * this.#step : Math.max(STEP_MIN, this.#step / 2);
    this.#step = Math.min(Math.floor(step), tuning.ceilingStep);
    this.#raisedAtMs = nowMs;
    const value = sequence + this.#step;
    const raising = this.store.saveCeiling(value).then(() => {
      this.#value = value;
      this.#raising = undefined;
    });
    raising.catch(halt);
    return raising;
  }
}
