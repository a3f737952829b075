// What an origin's leader keeps for the mirrors and sources that fetch from it, each under its key. A new message is
// looked at once for all of them, and wakes only those that want it. Any of this can be rebuilt from the next fetch.
import { type Allocation, type Budget, Shortage } from "../../../platform/budget.js";
import { subjectMatches } from "../../../subject/syntax.js";
import { SubjectTrie } from "../../../subject/trie.js";
import { firstIndexWhere } from "../../../support/search.js";
import { Watchers } from "../../../support/watchers.js";
import type { Stream } from "../../leader/stream.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { Wakeup } from "./wakeup.js";

const SEQUENCE_BYTES = 8;

type Matching = ReturnType<Stream["messages"]["matching"]>;

export class OriginWatch {
  readonly #origin: Stream;
  readonly #budget: Budget;
  readonly #memory: Allocation;
  /** Each key's latest fetch, which may have been answered. */
  readonly #wakeups = new Map<string, Wakeup>();
  readonly #byConsumer = new WeakMap<Consumer, Watchers>();
  readonly #unfiltered = new Set<string>();
  readonly #lists = new Map<string, MatchList>();
  readonly #byFilter = new SubjectTrie<MatchList>();
  #listedThrough: number;

  constructor(origin: Stream, onStopped: (keys: readonly string[]) => void) {
    const { log } = (this.#origin = origin);
    this.#budget = log.setup.store.store.context.platform.budget;
    this.#memory = this.#budget.allocation("cache");
    this.#listedThrough = log.state.messages.lastSequence;
    log.progressed.add(() => (origin.stopped ? onStopped([...this.#wakeups.keys()]) : this.#listArrivals()));
  }

  /** Begins a fetch, and ends the key's last one. */
  open(key: string): Wakeup {
    const wakeup = new Wakeup(this.#origin.log.clock);
    this.#wake(key);
    this.#wakeups.set(key, wakeup);
    return wakeup;
  }

  isOpen(key: string, wakeup: Wakeup): boolean {
    return this.#wakeups.get(key) === wakeup;
  }

  close(key: string): void {
    this.#wake(key);
    this.#wakeups.delete(key);
    this.unfollow(key);
  }

  wakeAll(): void {
    for (const wakeup of this.#wakeups.values()) wakeup.notify();
  }

  /**
   * Gives the matches at or after `from`, for use at once, and wakes the key's fetch at each new one. They are listed
   * between fetches too, or a busy source would search through all that the other sources take.
   */
  follow(key: string, filters: readonly string[], from: number): Matching {
    const { messages, log } = this.#origin;
    this.#listArrivals();
    let list = this.#lists.get(key);
    if (list?.filters.join(" ") !== filters.join(" ")) {
      this.unfollow(key);
      if (filters.includes(">")) {
        this.#unfiltered.add(key);
        return messages.matching(filters);
      }
      list = new MatchList(key, filters, log.state.messages.lastSequence, this.#memory);
      this.#lists.set(key, list);
      for (const filter of filters) this.#byFilter.insert(filter, list);
    }
    list.dropBefore(from);
    return list.matching(messages);
  }

  /** Moves past what the key's list shows to have no match, which may be a long way for a source that is quiet. */
  skipAhead(key: string, from: number): number {
    return this.#lists.get(key)?.skipAhead(from) ?? from;
  }

  unfollow(key: string): void {
    this.#unfiltered.delete(key);
    const list = this.#lists.get(key);
    if (list === undefined) return;
    this.#lists.delete(key);
    list.dropBefore(Infinity);
    for (const filter of list.filters) this.#byFilter.remove(filter, list);
  }

  /** Calls back when what the consumer can deliver may have changed, until the result is called. */
  watchConsumer(consumer: Consumer, callback: () => void): () => void {
    const watchers = this.#byConsumer.get(consumer) ?? new Watchers();
    this.#byConsumer.set(consumer, watchers);
    return watchers.add(callback);
  }

  onConsumers(consumers: readonly Consumer[]): void {
    for (const consumer of consumers) this.#byConsumer.get(consumer)?.notify();
  }

  #listArrivals(): void {
    const { index, lastSequence } = this.#origin.log.state.messages;
    const from = this.#listedThrough + 1;
    if (from > lastSequence) return;
    this.#listedThrough = lastSequence;
    for (const key of this.#unfiltered) this.#wake(key);
    if (this.#lists.size === 0) return;
    for (let at = index.next(from); at !== 0; at = index.next(at + 1)) {
      const subject = index.subjects.text(index.subjectOf(at));
      // The trie only narrows the search, so that a list and a search of the index cannot disagree.
      for (const list of this.#byFilter.match(subject))
        if (list.filters.some((filter) => subjectMatches(filter, subject))) this.#add(list, at);
    }
  }

  /** A taker that is far behind, or gone, loses its list, and its next fetch searches the index. */
  #add(list: MatchList, sequence: number): void {
    if (this.#lists.get(list.key) !== list) return;
    const isFull = list.length >= this.#origin.log.tuning.fetchMessages;
    if (isFull || this.#budget.shortage >= Shortage.DropCaches) this.unfollow(list.key);
    else list.add(sequence);
    this.#wake(list.key);
  }

  #wake(key: string): void {
    this.#wakeups.get(key)?.notify();
  }
}

/** The newest messages that one mirror or source wants. */
class MatchList {
  /** Ascending. Some may have been removed from the stream. */
  readonly #sequences: number[] = [];
  /** Every match after this is listed. */
  #completeAfter: number;
  readonly #memory: Allocation;

  constructor(
    readonly key: string,
    readonly filters: readonly string[],
    lastSequence: number,
    memory: Allocation,
  ) {
    this.#completeAfter = lastSequence;
    this.#memory = memory;
  }

  get length(): number {
    return this.#sequences.length;
  }

  /** A message comes once for each filter that takes it. */
  add(sequence: number): void {
    if (this.#sequences.at(-1) === sequence) return;
    this.#sequences.push(sequence);
    this.#memory.draw(SEQUENCE_BYTES);
  }

  dropBefore(from: number): void {
    const dropped = this.#sequences.splice(0, this.#indexFrom(from));
    this.#completeAfter = dropped.at(-1) ?? this.#completeAfter;
    this.#memory.release(SEQUENCE_BYTES * dropped.length);
  }

  skipAhead(from: number): number {
    return from <= this.#completeAfter ? from : (this.#sequences[this.#indexFrom(from)] ?? Infinity);
  }

  /** Answers from the list, and searches the stream for what is older. */
  matching(messages: Stream["messages"]): Matching {
    const sequences = this.#sequences;
    const search = messages.matching(this.filters);
    const exists = (sequence: number): boolean => messages.describe(sequence) !== undefined;
    return {
      next: (from) => {
        if (from <= this.#completeAfter) {
          const found = search.next(from);
          if (found === 0 || found > this.#completeAfter) this.#completeAfter = from - 1;
          return found;
        }
        let at = this.#indexFrom(from);
        while (at < sequences.length && !exists(sequences[at]!)) at++;
        return sequences[at] ?? 0;
      },
      countFrom: (from) =>
        from <= this.#completeAfter
          ? search.countFrom(from)
          : sequences.slice(this.#indexFrom(from)).filter(exists).length,
    };
  }

  #indexFrom(from: number): number {
    return firstIndexWhere(this.length, (at) => this.#sequences[at]! >= from);
  }
}
