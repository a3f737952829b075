import type { Timer } from "../../platform/clock.js";
import { filtersOf } from "../machine/config.js";
import type { Consumer } from "../leader/stream.js";
import { ANY_TAIL } from "../../subject/syntax.js";
import type { DeliveryContext } from "./outlet.js";

/**
 * The `original` replay policy: the messages that the stream held at the start go out as far apart as they
 * came in. The wait comes before the grant, so that it does not use up the message's ack wait.
 */
export class Replay {
  /** The consumer's, when this began. A reset begins another replay. */
  readonly resetCount: number;
  readonly #context: DeliveryContext;
  readonly #consumer: Consumer;
  readonly #wake: () => void;
  readonly #lastSequence: number;
  /** The next message to go out, and when it was stored. */
  #dueSequence = 0;
  #dueStoredMs: number | undefined;
  #state: "ready" | "waiting" | "over" = "ready";
  #timer: Timer | undefined;

  constructor(context: DeliveryContext, consumer: Consumer, wake: () => void) {
    this.resetCount = consumer.resetCount;
    this.#context = context;
    this.#consumer = consumer;
    this.#wake = wake;
    this.#lastSequence = context.stream.state().lastSequence;
  }

  get isWaiting(): boolean {
    return this.#state === "waiting";
  }

  /** How many messages may be in flight now. After giving 0, it wakes the consumer when that changes. */
  allowance(): number {
    if (this.#state !== "ready") return this.#state === "over" ? Infinity : 0;
    const sequence = this.#nextSequence();
    if (sequence > this.#lastSequence) {
      this.#state = "over";
      return Infinity;
    }
    if (sequence === this.#dueSequence) return 1;
    const storedMs = this.#context.stream.storedMs(sequence);
    const gapMs = storedMs - (this.#dueStoredMs ?? storedMs);
    this.#dueSequence = sequence;
    this.#dueStoredMs = storedMs;
    if (gapMs < 1) return 1;
    this.#state = "waiting";
    this.#timer = this.#context.platform.clock.after(gapMs, () => {
      this.#state = "ready";
      this.#wake();
    });
    return 0;
  }

  stop(): void {
    this.#state = "over";
    this.#timer?.cancel();
  }

  /** `Infinity` if there is none. */
  #nextSequence(): number {
    const from = this.#consumer.progress().delivered.streamSequence + 1;
    const filters = filtersOf(this.#consumer.config);
    return (filters.length === 0 ? [ANY_TAIL] : filters)
      .map((filter) => this.#context.stream.findNext(from, filter) || Infinity)
      .reduce((first, sequence) => Math.min(first, sequence));
  }
}
