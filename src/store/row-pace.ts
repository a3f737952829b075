import { type Clock, nextTurn } from "../platform/clock.js";
import type { StoreContext } from "./context.js";

const TURN_MS_MAX = 12;
/** A clock that does not move while work is done, as the simulator's, ends no turn. */
const GROWTH_MAX = 32;

/**
 * Divides work that a checkpoint or a load does for each message into turns. Each may last twice as long as the
 * node's other work did just before it, so the checkpoint keeps up with publishers that leave no pause, and holds
 * up a light load only briefly.
 */
export class RowPace {
  readonly #clock: Clock;
  readonly #rowsMin: number;
  #rows = 0;
  #checkedRows = 0;
  #endsAtMs = 0;

  constructor({ platform, tuning }: StoreContext) {
    this.#clock = platform.clock;
    this.#rowsMin = tuning.rowsPerTurn;
  }

  /** Follows the work for so many rows. Undefined if more may be done at once. */
  rest(rows: number): Promise<void> | undefined {
    if ((this.#rows += rows) < this.#checkedRows + this.#rowsMin) return undefined;
    const clock = this.#clock;
    const nowMs = clock.monotonicMs();
    this.#checkedRows = this.#rows;
    if (nowMs < this.#endsAtMs && this.#rows < GROWTH_MAX * this.#rowsMin) return undefined;
    this.#rows = this.#checkedRows = 0;
    return nextTurn(clock).then(() => {
      const resumedMs = clock.monotonicMs();
      this.#endsAtMs = resumedMs + Math.min(TURN_MS_MAX, 2 * (resumedMs - nowMs));
    });
  }
}
