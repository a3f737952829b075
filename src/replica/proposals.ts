import type { ByteWriter } from "../support/bytes.js";
import { Queue } from "../support/queue.js";
import { beginCommandBatch } from "./command-batch.js";

const CAPACITY_BYTES_MIN = 128;

export interface Proposal<Waiter> {
  readonly writer: ByteWriter;
  readonly waiters: Waiter[];
  /** See `CommandBatch.count`. */
  count: number;
  /** Someone waits for it, and the log has been told. */
  isAwaited: boolean;
  /** Called after it is applied or given up. */
  readonly barriers: (() => void)[];
  /** By the monotonic clock. */
  readonly beganMs: number;
  /** 0 until it is in the log. */
  index: number;
  term: number;
}

/** A leader's commands from the time they are given until they are applied. */
export class Proposals<Waiter> {
  /** Still taking commands. */
  #open: Proposal<Waiter> | undefined;
  readonly #logged = new Queue<Proposal<Waiter>>();
  #loggedBytes = 0;
  #lastBytes = 0;

  get open(): Proposal<Waiter> | undefined {
    return this.#open;
  }

  get newest(): Proposal<Waiter> | undefined {
    return this.#open ?? this.#logged.at(-1);
  }

  get bytes(): number {
    return this.#loggedBytes + (this.#open?.writer.length ?? 0);
  }

  /** A busy group's batches are much of a size, so the last one says how much room the next needs. */
  begin(beganMs: number): Proposal<Waiter> {
    const writer = beginCommandBatch(Math.max(CAPACITY_BYTES_MIN, Math.ceil(1.25 * this.#lastBytes)));
    return (this.#open = {
      writer,
      waiters: [],
      count: 0,
      isAwaited: false,
      barriers: [],
      beganMs,
      index: 0,
      term: 0,
    });
  }

  /** The open proposal is in the log. */
  log(proposal: Proposal<Waiter>, index: number, term: number, capacityBytesMax: number): void {
    proposal.index = index;
    proposal.term = term;
    this.#open = undefined;
    this.#logged.push(proposal);
    this.#loggedBytes += proposal.writer.length;
    this.#lastBytes = Math.min(proposal.writer.length, capacityBytesMax);
  }

  /** The proposal that went into the log at this index, if any did. */
  take(index: number): Proposal<Waiter> | undefined {
    const oldest = this.#logged.peek();
    if (oldest?.index !== index) return undefined;
    this.#loggedBytes -= oldest.writer.length;
    return this.#logged.shift();
  }

  takeAll(): Proposal<Waiter>[] {
    const all = [...this.#logged, ...(this.#open === undefined ? [] : [this.#open])];
    this.#logged.clear();
    this.#open = undefined;
    this.#loggedBytes = 0;
    return all;
  }
}
