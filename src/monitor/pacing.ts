import type { Clock } from "../platform/clock.js";

const TURN_MS_MAX = 4;

/** Lets a long piece of monitoring share the event loop with the clients that it describes. */
export class Pacing {
  #turnBeganMs: number;

  constructor(private readonly clock: Clock) {
    this.#turnBeganMs = clock.monotonicMs();
  }

  /** This turn has had its share. */
  get due(): boolean {
    return this.clock.monotonicMs() - this.#turnBeganMs >= TURN_MS_MAX;
  }

  async rest(): Promise<void> {
    await new Promise<void>((resolve) => this.clock.defer(resolve));
    this.#turnBeganMs = this.clock.monotonicMs();
  }

  async each<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
    for (const item of items) {
      visit(item);
      if (this.due) await this.rest();
    }
  }
}
