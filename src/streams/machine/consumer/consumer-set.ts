import { SubjectTrie } from "../../../subject/trie.js";
import { assert } from "../../../support/assert.js";
import { Filter } from "../../index/filter.js";
import type { MessageIndex } from "../../index/message-index.js";
import { filtersOf } from "../config.js";
import type { Effects } from "../effects.js";
import type { ConsumerState } from "./consumer-state.js";
import type { Cursor } from "./cursor.js";
import { SETTLED } from "./pending.js";

const MATCHES_CACHED = 16_384;
const IDS_CACHED = 65_536;
/** Finding what a wildcard takes may look at every subject, which is worth it only while many have a cached match. */
const SUBJECTS_SEARCHED_PER_MATCH = 2;
/** The budget is consulted only between entries, and not during a replay. */
const LIST_BYTES_MAX = 32 * 1024 * 1024;
/** A map's entry with its string, or an array, beside their contents. */
const CACHED_OVERHEAD_BYTES = 80;
const REFERENCE_BYTES = 8;

/** A stream's consumers, by name, by id, and by the subjects that they match. */
export class ConsumerSet {
  readonly byName = new Map<string, ConsumerState>();
  /** Consumers that may await the ack of a message which their filter no longer takes, so its subject misses them. */
  readonly refiltered = new Set<ConsumerState>();
  /** How often a removal has left a consumer with nothing to deliver. Only its growth means anything. */
  drainedCount = 0;
  readonly #byId = new Map<number, ConsumerState>();
  readonly #filtered = new SubjectTrie<ConsumerState>();
  #unfiltered: ConsumerState[] = [];
  readonly #matches = new Map<string, readonly ConsumerState[]>();
  /** The matches by subject id, which spares a publish the decoding of its subject. */
  #matchesById: (readonly ConsumerState[] | undefined)[] = [];
  /** The cursor of a match that is one consumer. Reaching it through the list misses the processor's cache four times. */
  #soleCursorsById: (Cursor | undefined)[] = [];
  /** Most subjects have the same consumers as the one before, and share its list. */
  #lastList: readonly ConsumerState[] = [];
  #subjectBytes = 0;
  #listBytes = 0;
  #withLanesCount = 0;
  readonly #index: MessageIndex;

  constructor(index: MessageIndex) {
    this.#index = index;
  }

  /** What `forgetMatches` would free. */
  get matchBytes(): number {
    return this.#subjectBytes + this.#listBytes + 2 * REFERENCE_BYTES * this.#matchesById.length;
  }

  /** Whether any consumer delivers in subject order. */
  get hasLanes(): boolean {
    return this.#withLanesCount > 0;
  }

  get(id: number): ConsumerState | undefined {
    return this.#byId.get(id);
  }

  all(): Iterable<ConsumerState> {
    return this.byName.values();
  }

  add(consumer: ConsumerState): void {
    const { filter } = consumer.cursor;
    this.byName.set(consumer.config.name, consumer);
    this.#byId.set(consumer.id, consumer);
    if (filter.matchesAll) this.#unfiltered.push(consumer);
    else for (const subject of filter.subjects) this.#filtered.insert(subject, consumer);
    if (consumer.lanes !== undefined) this.#withLanesCount++;
    this.#forgetMatchesOf(filter);
    this.notePending(consumer);
  }

  /** To be called when the consumer's pending messages may have come by another filter than its present one. */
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
    if (consumer.lanes !== undefined) this.#withLanesCount--;
    this.#forgetMatchesOf(filter);
  }

  /** Gives the consumer the filter of its configuration. False if it had that already. */
  refilter(consumer: ConsumerState, keepsPending: boolean): boolean {
    const { cursor, pending } = consumer;
    const subjects = filtersOf(consumer.config);
    if (subjects.join(" ") === cursor.filter.subjects.join(" ")) return false;
    this.delete(consumer);
    cursor.refilter(new Filter(this.#index, subjects));
    pending.forEach((row) => {
      if (!keepsPending && !cursor.filter.includes(pending.sequence(row))) consumer.conclude(row, SETTLED);
    });
    this.add(consumer);
    consumer.lanes?.rebuild();
    return true;
  }

  /** Counts a message that has just been stored, and gives the consumers that match it. */
  noteStored(subjectId: number, sequence: number): readonly ConsumerState[] {
    // The id of a subject's only message may have been another subject's before.
    this.#forgetIfOnlyMessage(subjectId);
    const consumers = this.matchingId(subjectId);
    const sole = subjectId < this.#soleCursorsById.length ? this.#soleCursorsById[subjectId] : undefined;
    if (sole !== undefined) sole.onStored(sequence);
    else for (const { cursor } of consumers) cursor.onStored(sequence);
    return consumers;
  }

  /** Stops counting a message that is about to be removed, and gives the consumers that match it. */
  noteRemoving(subjectId: number, sequence: number, effects: Effects): readonly ConsumerState[] {
    const consumers = this.matchingId(subjectId);
    for (const consumer of consumers) {
      if (!consumer.cursor.awaits(sequence)) continue;
      assert(consumer.cursor.count > 0, "a cursor counts each message that it awaits");
      effects.noteMatched(consumers);
      if (--consumer.cursor.count > 0) continue;
      this.drainedCount++;
      effects.touch(consumer);
    }
    // Once its subject has gone, no filter would find this match, and it would keep a deleted consumer alive.
    this.#forgetIfOnlyMessage(subjectId);
    return consumers;
  }

  /** Those that share a subject with the filter. One may be there more than once. */
  overlapping(filter: string): ConsumerState[] {
    return [...this.#unfiltered, ...this.#filtered.overlapping(filter)];
  }

  matchingId(subjectId: number): readonly ConsumerState[] {
    if (this.#filtered.size === 0) return this.#unfiltered;
    const known = subjectId < this.#matchesById.length ? this.#matchesById[subjectId] : undefined;
    if (known !== undefined) return known;
    const consumers = this.matching(this.#index.subjects.text(subjectId));
    if (subjectId >= IDS_CACHED) return consumers;
    while (this.#matchesById.length <= subjectId) {
      this.#matchesById.push(undefined);
      this.#soleCursorsById.push(undefined);
    }
    this.#matchesById[subjectId] = consumers;
    this.#soleCursorsById[subjectId] = consumers.length === 1 ? consumers[0]!.cursor : undefined;
    return consumers;
  }

  matching(subject: string): readonly ConsumerState[] {
    let consumers = this.#matches.get(subject);
    if (consumers === undefined) {
      if (this.#listBytes > LIST_BYTES_MAX) this.forgetMatches();
      if (this.#matches.size === MATCHES_CACHED) this.#forgetSubjects();
      // The trie only narrows the search. Each consumer's own filter decides, as it does when it counts.
      const filtered = this.#filtered.match(subject).filter(({ cursor }) => cursor.filter.takes(subject));
      consumers =
        filtered.length === 0 ? this.#unfiltered : this.#shared([...this.#unfiltered, ...new Set(filtered)]);
      this.#matches.set(subject, consumers);
      this.#subjectBytes += CACHED_OVERHEAD_BYTES + subject.length;
    }
    return consumers;
  }

  /** It changes no result, so each replica may do it when it likes. */
  forgetMatches(): void {
    this.#forgetSubjects();
    this.#matchesById = [];
    this.#soleCursorsById = [];
    this.#lastList = [];
    this.#listBytes = 0;
  }

  /** A consumer with this filter has come or gone. Other subjects keep their matches where that is the cheaper. */
  #forgetMatchesOf(filter: Filter): void {
    const { size } = this.#index.subjects;
    const cachedCount = this.#matchesById.length;
    // With far more matches than subjects, a purge has taken subjects without a word, and no filter finds theirs.
    if (filter.matchesAll || cachedCount === 0 || cachedCount > 2 * size) return this.forgetMatches();
    if (!filter.isLiteral && size > SUBJECTS_SEARCHED_PER_MATCH * cachedCount) return this.forgetMatches();
    const ids = filter.subjectIds();
    if (2 * ids.length > cachedCount) return this.forgetMatches();
    for (const id of ids) this.#forgetId(id);
    this.#lastList = [];
    if (!filter.isLiteral) return this.#forgetSubjects();
    for (const subject of filter.subjects)
      if (this.#matches.delete(subject)) this.#subjectBytes -= CACHED_OVERHEAD_BYTES + subject.length;
  }

  #forgetIfOnlyMessage(subjectId: number): void {
    if (subjectId < this.#matchesById.length && this.#index.subjects.count(subjectId) === 1)
      this.#forgetId(subjectId);
  }

  #forgetId(id: number): void {
    if (id < this.#matchesById.length) this.#matchesById[id] = this.#soleCursorsById[id] = undefined;
  }

  #forgetSubjects(): void {
    this.#matches.clear();
    this.#subjectBytes = 0;
  }

  #shared(list: readonly ConsumerState[]): readonly ConsumerState[] {
    const last = this.#lastList;
    if (list.length === last.length && list.every((consumer, at) => consumer === last[at])) return last;
    this.#listBytes += CACHED_OVERHEAD_BYTES + REFERENCE_BYTES * list.length;
    return (this.#lastList = list);
  }
}
