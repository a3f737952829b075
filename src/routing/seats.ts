import type { Subscription } from "./message.js";
import type { Router } from "./router.js";

/** Clients may not publish to it. */
const SUBJECT = "_GR_.connections";
const QUEUE = "seats";

interface Seat extends Subscription {
  evict(): void;
}

/**
 * An account's connections, against its limit. While there is a limit, each is a member of a queue group that
 * takes nothing, because nodes already tell each other the size of those.
 */
export class Seats {
  /** Oldest first. */
  readonly #taken = new Set<Seat>();
  #limit = Infinity;

  constructor(private readonly router: Router) {}

  /** Gives the way to leave, or undefined if the account is full. `evict` is called if a lower limit leaves no room. */
  take(evict: () => void): (() => void) | undefined {
    if (this.#limit < Infinity && this.#taken.size + this.#elsewhere() >= this.#limit) return undefined;
    const seat = {
      subject: SUBJECT,
      queue: QUEUE,
      endpoint: undefined,
      shared: true,
      deliver: decline,
      evict,
    };
    this.#taken.add(seat);
    if (this.#limit < Infinity) this.router.subscribe(seat);
    return () => this.#leave(seat);
  }

  /** Evicts the newest, and only those that this node alone has too many of: the others reload for themselves. */
  setLimit(limit: number): void {
    if (limit === this.#limit) return;
    this.#limit = limit;
    for (const seat of [...this.#taken].slice(limit)) {
      this.#leave(seat);
      seat.evict();
    }
    for (const seat of this.#taken) {
      if (limit < Infinity) this.router.subscribe(seat);
      else this.router.unsubscribe(seat);
    }
  }

  #leave(seat: Seat): void {
    if (this.#taken.delete(seat)) this.router.unsubscribe(seat);
  }

  #elsewhere(): number {
    const nodes = this.router.remoteMembers(SUBJECT, QUEUE);
    return nodes.reduce((sum, { shared, weight }) => sum + (shared ? weight : 0), 0);
  }
}

function decline(): boolean {
  return false;
}
