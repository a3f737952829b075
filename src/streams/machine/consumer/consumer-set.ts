import { SubjectTrie } from "../../../subject/trie.js";
import type { MessageIndex } from "../../index/message-index.js";
import { type ConsumerState, LOCAL } from "./consumer-state.js";

const MATCHES_CACHED = 16_384;
const IDS_CACHED = 65_536;

/** A stream's consumers, by name, by id, and by the subjects that they match. */
export class ConsumerSet {
  readonly byName = new Map<string, ConsumerState>();
  /** Those that may await the ack of a message which their filter no longer takes, and so are not found by its subject. */
  readonly refiltered = new Set<ConsumerState>();
  readonly #byId = new Map<number, ConsumerState>();
  readonly #filtered = new SubjectTrie<ConsumerState>();
  #unfiltered: ConsumerState[] = [];
  readonly #matches = new Map<string, readonly ConsumerState[]>();
  /** The same by subject id, which spares a publish the decoding of its subject. */
  #matchesById: (readonly ConsumerState[] | undefined)[] = [];

  constructor(private readonly index: MessageIndex) {}

  get(id: number): ConsumerState | undefined {
    return this.#byId.get(id);
  }

  all(): Iterable<ConsumerState> {
    return this.byName.values();
  }

  /** Those that are in the log. Only they may affect what the stream keeps. */
  replicated(): Iterable<ConsumerState> {
    return this.#byId.values();
  }

  add(consumer: ConsumerState): void {
    const { filter } = consumer.cursor;
    this.byName.set(consumer.config.name, consumer);
    if (consumer.id !== LOCAL) this.#byId.set(consumer.id, consumer);
    if (filter.matchesAll) this.#unfiltered.push(consumer);
    else for (const subject of filter.subjects) this.#filtered.insert(subject, consumer);
    this.#forgetMatches();
    this.notePending(consumer);
  }

  /** Its pending messages have come from elsewhere than its present filter. */
  notePending(consumer: ConsumerState): void {
    const { pending, cursor } = consumer;
    if (cursor.filter.matchesAll) return;
    pending.forEach((row) => {
      if (!cursor.filter.includes(pending.sequence(row))) this.refiltered.add(consumer);
    });
  }

  delete(consumer: ConsumerState): void {
    const { filter } = consumer.cursor;
    this.byName.delete(consumer.config.name);
    this.#byId.delete(consumer.id);
    this.refiltered.delete(consumer);
    if (filter.matchesAll) this.#unfiltered = this.#unfiltered.filter((other) => other !== consumer);
    else for (const subject of filter.subjects) this.#filtered.remove(subject, consumer);
    this.#forgetMatches();
  }

  matchingId(subjectId: number): readonly ConsumerState[] {
    if (this.#filtered.size === 0) return this.#unfiltered;
    const known = this.#matchesById;
    if (subjectId >= IDS_CACHED) return this.matching(this.index.subjects.text(subjectId));
    while (known.length <= subjectId) known.push(undefined);
    return (known[subjectId] ??= this.matching(this.index.subjects.text(subjectId)));
  }

  matching(subject: string): readonly ConsumerState[] {
    let consumers = this.#matches.get(subject);
    if (consumers === undefined) {
      if (this.#matches.size === MATCHES_CACHED) this.#matches.clear();
      // The trie only narrows the search. Each consumer's own filter decides, as it does when it counts.
      const filtered = this.#filtered.match(subject).filter(({ cursor }) => cursor.filter.takes(subject));
      consumers = filtered.length === 0 ? this.#unfiltered : [...this.#unfiltered, ...new Set(filtered)];
      this.#matches.set(subject, consumers);
    }
    return consumers;
  }

  #forgetMatches(): void {
    this.#matches.clear();
    this.#matchesById = [];
    this.index.onNewSubject = this.#filtered.size === 0 ? undefined : this.#forgetSubject;
  }

  readonly #forgetSubject = (id: number): void => {
    if (id < this.#matchesById.length) this.#matchesById[id] = undefined;
  };
}
