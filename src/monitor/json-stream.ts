// JSON that is made a piece at a time, so that a large answer neither holds the event loop nor sits whole in memory.
import { type Clock, nextTurn } from "../platform/clock.js";
import { stringify } from "../streams/api/json.js";

const CHUNK_LENGTH = 64 * 1024;

/** An array whose rows are made as they are written. It is found only as a field of a row, or near the top. */
export class LazyRows<Item> {
  readonly #items: Iterable<Item>;
  /** Gives undefined to leave the item out. */
  readonly #view: (item: Item) => unknown;

  constructor(items: Iterable<Item>, view: (item: Item) => unknown) {
    this.#items = items;
    this.#view = view;
  }

  *[Symbol.iterator](): Iterator<unknown> {
    for (const item of this.#items) {
      const row = this.#view(item);
      if (row !== undefined) yield row;
    }
  }
}

export async function* jsonChunks(body: object, clock: Clock): AsyncGenerator<string> {
  const pacing = new Pacing(clock);
  let chunk = "";
  for (const piece of pieces(body, true)) {
    chunk += piece;
    if (chunk.length >= CHUNK_LENGTH) {
      yield chunk;
      chunk = "";
    }
    if (pacing.due) await pacing.rest();
  }
  yield chunk;
}

function* pieces(value: unknown, isTop = false): Generator<string> {
  if (value instanceof LazyRows) {
    let separator = "[";
    for (const row of value) {
      yield separator;
      yield* pieces(row);
      separator = ",";
    }
    yield separator === "[" ? "[]" : "]";
  } else if (typeof value === "object" && value !== null && (isTop || holdsRows(value))) {
    let separator = "{";
    for (const [key, field] of Object.entries(value)) {
      if (field === undefined) continue;
      yield `${separator}${JSON.stringify(key)}:`;
      yield* pieces(field);
      separator = ",";
    }
    yield separator === "{" ? "{}" : "}";
  } else yield stringify(value);
}

function holdsRows(value: object): boolean {
  return Object.values(value).some((field) => field instanceof LazyRows);
}

/** A publish takes several turns to be acknowledged, and waits this long in each. */
const TURN_MS_MAX = 1;

/** For each server, the last turn that has been promised. */
const lastTurns = new WeakMap<Clock, Promise<void>>();

/** Lets a long piece of monitoring share the event loop with the clients that it describes. */
export class Pacing {
  readonly #clock: Clock;
  #turnBeganMs: number;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#turnBeganMs = clock.monotonicMs();
  }

  /** This turn has had its share. */
  get due(): boolean {
    return this.#clock.monotonicMs() - this.#turnBeganMs >= TURN_MS_MAX;
  }

  /** One piece goes on in each turn, or a crowd of watchers would add up to a stall. */
  async rest(): Promise<void> {
    const clock = this.#clock;
    const turn = lastTurns.get(clock)?.then(() => nextTurn(clock)) ?? nextTurn(clock);
    lastTurns.set(clock, turn);
    await turn;
    this.#turnBeganMs = this.#clock.monotonicMs();
  }

  async each<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
    for (const item of items) {
      visit(item);
      if (this.due) await this.rest();
    }
  }
}
