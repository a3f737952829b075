import type { Clock } from "../platform/clock.js";

const TURN_MS_MAX = 4;

/** For each server, the last turn that has been promised. */
const lastTurns = new WeakMap<Clock, Promise<void>>();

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

  /** One piece goes on in each turn, or a crowd of watchers would add up to a stall. */
  async rest(): Promise<void> {
    const { clock } = this;
    const nextTurn = (): Promise<void> => new Promise((resolve) => clock.defer(resolve));
    const turn = lastTurns.get(clock)?.then(nextTurn) ?? nextTurn();
    lastTurns.set(clock, turn);
    await turn;
    this.#turnBeganMs = this.clock.monotonicMs();
  }

  async each<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
    for (const item of items) {
      visit(item);
      if (this.due) await this.rest();
    }
  }
}
