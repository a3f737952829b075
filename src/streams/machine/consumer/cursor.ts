import { assert } from "../../../support/assert.js";
import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { firstIndexWhere } from "../../../support/search.js";
import type { Filter } from "../../index/filter.js";
import type { ConsumerConfig } from "../config.js";
import { type Messages, timeOf } from "../messages.js";
import { PagedTable } from "../paged-table.js";

const NO_SEQUENCES = new Float64Array(0);

/**
 * The messages that a consumer has yet to deliver for the first time, and exactly how many they are. Its rows are the
 * chosen ones. Those that it has passed may stay in their pages, since `recount` drops them after a load.
 */
export class Cursor extends PagedTable {
  /** Nothing at or before this is still to come. */
  passed = 0;
  count = 0;

  /** Nothing between `passed` and this is to come either. It spares a caught-up consumer any scanning. */
  #from = 1;
  /** For `last_per_subject`: of the messages up to `#chosenThrough`, only these are to come. */
  #chosen: Float64Array = NO_SEQUENCES;
  #chosenThrough = 0;
  readonly #messages: Messages;

  constructor(
    messages: Messages,
    public filter: Filter,
  ) {
    super();
    this.#messages = messages;
  }

  get size(): number {
    return this.#chosen.length - this.#chosenIndexFrom(this.passed + 1);
  }

  get memoryBytes(): number {
    return this.#chosen.byteLength;
  }

  /** The leader gives the `sequence` of a start time where stamps go back. */
  start(config: ConsumerConfig, sequence?: number): void {
    if (config.deliver_policy !== "last_per_subject") return this.#moveTo(sequence ?? this.#startOf(config));
    this.#chosen = this.filter.lastOfEachSubject();
    this.#chosenThrough = this.#messages.lastSequence;
    if (sequence !== undefined) return this.#moveTo(sequence);
    // All that was just chosen exists, and `recount` would take longer to check that than the choice took.
    this.#from = this.#startOf(config);
    this.passed = this.#from - 1;
    this.count = this.#chosen.length;
    this.touchAll();
  }

  /** Every match from `sequence` on is to come, whatever the consumer began with. */
  restartAt(sequence: number): void {
    this.#chosen = NO_SEQUENCES;
    this.#chosenThrough = 0;
    this.#moveTo(sequence);
  }

  /** Of the messages that the consumer began by choosing among, only the wanted are to come. */
  goBackTo(sequence: number, isWanted: (sequence: number) => boolean): void {
    const { filter } = this;
    const chosen = [];
    for (let at = filter.next(sequence); at !== 0 && at <= this.#chosenThrough; at = filter.next(at + 1))
      if (isWanted(at)) chosen.push(at);
    this.#chosen = Float64Array.from(chosen);
    this.#moveTo(sequence);
  }

  /** Of the messages up to `through`, only these are to come. */
  get choice(): { readonly through: number; readonly sequences: readonly number[] } | undefined {
    if (this.#chosenThrough <= this.passed) return undefined;
    const sequences = [...this.#chosen.subarray(this.#chosenIndexFrom(this.passed + 1))];
    return { through: this.#chosenThrough, sequences };
  }

  /** Takes up where a cursor of another copy of the stream left off. */
  resume(passed: number, choice: Cursor["choice"]): void {
    this.passed = passed;
    this.#chosenThrough = choice?.through ?? 0;
    this.#chosen = Float64Array.from(choice?.sequences ?? []).filter((at) => at <= this.#chosenThrough);
    this.refilter(this.filter);
  }

  /** Every match after this is still to come. */
  get awaitsAllAfter(): number {
    return Math.max(this.passed, this.#chosenThrough);
  }

  /** Whether a message that matches the filter is still to come. */
  awaits(sequence: number): boolean {
    if (sequence <= this.passed) return false;
    return sequence > this.#chosenThrough || this.#chosen[this.#chosenIndexFrom(sequence)] === sequence;
  }

  /** 0 if there is none. */
  peek(): number {
    if (this.count === 0) return 0;
    const next = this.peekFrom(this.#from);
    if (next === 0 || next > this.#chosenThrough) this.#chosen = NO_SEQUENCES;
    return (this.#from = next);
  }

  /** What `peek` would give once all before that sequence had been passed. */
  peekFrom(from: number): number {
    for (let at = this.#chosenIndexFrom(from); at < this.#chosen.length; at++)
      if (this.#messages.index.has(this.#chosen[at]!)) return this.#chosen[at]!;
    return this.filter.next(Math.max(from, this.#chosenThrough + 1));
  }

  /** Moves past what `peek` gave. */
  advance(): void {
    assert(this.count > 0 && this.#from > this.passed, "a cursor moves on to a message that it counts");
    this.passed = this.#from++;
    if (--this.count === 0 && this.size === 0) this.#chosen = NO_SEQUENCES;
    // Found now, while the message just passed still exists and its chain leads straight on.
    if (!this.filter.matchesAll) this.peek();
  }

  /** Moves past messages that no longer exist. */
  skipThrough(sequence: number): void {
    this.passed = Math.max(this.passed, sequence);
    this.#from = Math.max(this.#from, sequence + 1);
  }

  onStored(sequence: number): void {
    if (sequence > this.#chosenThrough && this.count++ === 0) this.#from = sequence;
  }

  /** A chosen message that no longer matches is dropped. */
  refilter(filter: Filter): void {
    this.filter = filter;
    this.#keepChosen((sequence) => filter.includes(sequence));
    this.recount();
    this.touchAll();
  }

  recount(known?: number): void {
    const { index } = this.#messages;
    this.#from = this.passed + 1;
    this.#keepChosen((sequence) => sequence > this.passed && index.has(sequence));
    this.count = known ?? this.#chosen.length + this.filter.countFrom(this.awaitsAllAfter + 1);
  }

  override encode(writer: ByteWriter): void {
    super.encode(writer.count(this.passed).count(this.#chosenThrough));
  }

  /** The count is not stored here, as it would change with every publish. `recount` must follow the last page. */
  override decode(reader: ByteReader): void {
    this.passed = reader.count();
    this.#chosenThrough = reader.count();
    super.decode(reader);
  }

  protected sequencesFrom(first: number, limit: number): number[] {
    const at = this.#chosenIndexFrom(Math.max(first, this.passed + 1));
    return [...this.#chosen.subarray(at, at + limit)];
  }

  protected encodeRows(writer: ByteWriter, sequences: readonly number[]): void {
    writer.count(sequences.length);
    sequences.forEach((sequence, at) => writer.count(sequence - (sequences[at - 1] ?? 0)));
  }

  protected decodeRows(reader: ByteReader): void {
    const earlier = this.#chosen;
    const length = earlier.length + reader.count();
    // The buffer doubles, or each page would copy all of those before it.
    const hasRoom = length * earlier.BYTES_PER_ELEMENT <= earlier.buffer.byteLength;
    const chosen = hasRoom ? new Float64Array(earlier.buffer) : new Float64Array(length + earlier.length);
    if (!hasRoom) chosen.set(earlier);
    for (let at = earlier.length, sequence = 0; at < length; at++) chosen[at] = sequence += reader.count();
    this.#chosen = chosen.subarray(0, length);
  }

  /**
   * A start beyond the stream's end is honoured, but as a choice of nothing before it, so that the consumer's
   * position is never ahead of its stream.
   */
  #moveTo(sequence: number): void {
    this.passed = Math.min(sequence - 1, this.#messages.lastSequence);
    this.#chosenThrough = Math.max(this.#chosenThrough, sequence - 1);
    this.recount();
    this.touchAll();
  }

  /** A typed array's own `filter` is several times slower, and gives each of many consumers an empty array of its own. */
  #keepChosen(isKept: (sequence: number) => boolean): void {
    const chosen = this.#chosen;
    if (chosen.length === 0) return;
    const kept = new Float64Array(chosen.length);
    let count = 0;
    for (let at = 0; at < chosen.length; at++) if (isKept(chosen[at]!)) kept[count++] = chosen[at]!;
    this.#chosen = count === kept.length ? kept : kept.slice(0, count);
  }

  #chosenIndexFrom(sequence: number): number {
    const chosen = this.#chosen;
    return chosen.length === 0 ? 0 : firstIndexWhere(chosen.length, (at) => chosen[at]! >= sequence);
  }

  #startOf(config: ConsumerConfig): number {
    const { firstSequence, lastSequence } = this.#messages;
    const oldest = Math.max(1, firstSequence);
    switch (config.deliver_policy) {
      case "all":
        return oldest;
      case "new":
        return lastSequence + 1;
      case "last":
        return this.filter.last() || lastSequence + 1;
      case "last_per_subject":
        return this.#chosen[0] ?? lastSequence + 1;
      case "by_start_sequence":
        return Math.max(oldest, config.opt_start_seq ?? 0);
      case "by_start_time":
        return this.#messages.firstWhere(
          oldest,
          lastSequence + 1,
          (row) => timeOf(row) >= (config.opt_start_time ?? 0n),
        );
    }
  }
}
