import type { Clock, Timer } from "../platform/clock.js";

const TICK_MS = 100;

export interface Ticked {
  readonly wantsTicks: boolean;
  tick(): void;
}

/** The one timer that all the groups of a node share. With no group awake, it is not set. */
export class Ticker {
  readonly #clock: Clock;
  readonly #awake = new Set<Ticked>();
  #timer: Timer | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Ticks the group once, if it still wants that by then. */
  wake(group: Ticked): void {
    this.#awake.add(group);
    this.#timer ??= this.#clock.after(TICK_MS, () => this.#tick());
  }

  stop(): void {
    this.#timer?.cancel();
    this.#awake.clear();
  }

  #tick(): void {
    const groups = [...this.#awake];
    this.#awake.clear();
    this.#timer = undefined;
    for (const group of groups) if (group.wantsTicks) group.tick();
  }
}
