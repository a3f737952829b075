// Fills an order from a limits stream. It keeps its messages whoever reads them, so no consumer is needed.
import type { StoredMessage, Stream } from "../../leader/stream.js";
import { firstWanted } from "./resume-point.js";
import type { Backlog, Order } from "./wire.js";

export interface Picked {
  /** Undefined for one that could not be read. */
  readonly messages: readonly (StoredMessage | undefined)[];
  readonly backlog: Backlog;
}

export class DirectSupply {
  readonly #origin: Stream;
  readonly #order: Order;
  /** Nothing up to here is wanted, so an order that waits looks at each new message once. */
  #scannedThrough: number;

  constructor(origin: Stream, order: Order, unwantedThrough = 0) {
    this.#origin = origin;
    this.#order = order;
    this.#scannedThrough = unwantedThrough;
  }

  /** Undefined if there is nothing to send. */
  pick(): Promise<Picked> | undefined {
    const origin = this.#origin;
    const { filters, messagesMax, softBytes } = this.#order;
    const matching = origin.copier.matching(filters);
    const through = origin.state().lastSequence;
    const sequences: number[] = [];
    let next = matching.next(Math.max(firstWanted(origin, this.#order), this.#scannedThrough + 1));
    for (let bytes = 0; next !== 0 && sequences.length < messagesMax && bytes < softBytes;) {
      sequences.push(next);
      bytes += origin.copier.outlineOf(next)!.recordBytes;
      next = matching.next(next + 1);
    }
    if (sequences.length === 0) {
      this.#scannedThrough = through;
      return undefined;
    }
    const backlog = { count: next === 0 ? 0 : this.#countFrom(next, sequences.length, through), through };
    return Promise.resolve(origin.read(sequences)).then((messages) => ({ messages, backlog }));
  }

  /** Counting a filter's messages visits each, so a long backlog is counted once and then kept up. */
  #countFrom(next: number, pickedCount: number, through: number): number {
    const { filters, backlog } = this.#order;
    const matching = this.#origin.copier.matching(filters);
    if (backlog === undefined || backlog.through < next || backlog.through > through)
      return matching.countFrom(next);
    const count = backlog.count + matching.countFrom(backlog.through + 1) - pickedCount;
    return Math.max(1, Math.min(count, through - next + 1));
  }
}
