import { giveUp, type OnUnreadable } from "../../store/segments/message-store.js";
import type { Row } from "../../store/segments/record.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal } from "../../support/refusal.js";
import type { BatchProposer } from "../features/batches/leader.js";
import { Filter } from "../index/filter.js";
import type { Messages } from "../machine/messages.js";
import type { PurgeRequest } from "../machine/removals.js";
import type { StreamLog } from "./log.js";
import { purgeInParts } from "./purge-in-parts.js";

/** A stream's messages, on its leader. Reads show committed state only. */
export class StreamMessages {
  readonly #log: StreamLog;
  readonly #messages: Messages;
  readonly #batches: BatchProposer;

  constructor(log: StreamLog, batches: BatchProposer) {
    this.#log = log;
    this.#messages = log.state.messages;
    this.#batches = batches;
  }

  /** How many of them have been erased. */
  get erasureCount(): number {
    return this.#log.state.erasures.count;
  }

  /** Visits the subjects that match any of the filters, in no order, until `visit` gives true. */
  someSubject(filters: readonly string[], visit: (subject: string) => boolean): boolean {
    const { index } = this.#messages;
    return new Filter(index, filters).someSubject((id) => visit(index.subjects.decode(id)));
  }

  /** As the index's. Whoever is about to ask for old messages does this first. */
  prefetch(query: () => unknown): Promise<void> | undefined {
    return this.#messages.index.prefetch(query);
  }

  /** As the index's. */
  reach(): (sequence: number) => boolean {
    return this.#messages.index.reach();
  }

  /** The messages that match any of the subjects. */
  matching(subjects: readonly string[]): Pick<Filter, "next" | "countFrom"> {
    return new Filter(this.#messages.index, subjects);
  }

  /** The first message at or after `from` that matches; 0 if there is none. */
  findNext(from: number, filter: string): number {
    return Filter.of(this.#messages.index, filter).next(Math.max(1, from));
  }

  /** The last message that matches; 0 if there is none. */
  findLast(filter: string): number {
    return Filter.lastOn(this.#messages.index, filter);
  }

  /** The last message at or before the sequence; 0 if there is none. */
  previous(sequence: number): number {
    return sequence < 1 ? 0 : this.#messages.index.previous(sequence);
  }

  /** The first message stored at or after `time`; the next sequence if there is none. */
  findByTime(time: bigint): number {
    return this.#log.streamClock.findByTime(time);
  }

  /** What the index knows of the message. It holds until the stream is next used. */
  describe(sequence: number): Pick<Row, "seconds" | "nanoseconds" | "recordBytes"> | undefined {
    return this.#messages.describe(sequence);
  }

  /** When the message was stored, in a time that setting the clock does not move; Infinity if it is gone. */
  storedMs(sequence: number): number {
    return this.#messages.storedMs(sequence);
  }

  /**
   * Messages by sequence, undefined for each that is gone. The answer is immediate unless the disk is needed or a long removal is under way,
   * and a removal after this call does not affect it. If the disk will not give some, it rejects with a
   * `FileAccessError`; or, given `onUnreadable`, tells that and waits until they can be read or are removed.
   */
  read(
    sequences: readonly number[],
    onUnreadable?: OnUnreadable,
  ): MaybePromise<(StoredMessage | undefined)[]> {
    const log = this.#log;
    if (!log.removals.isBusy) return log.read(sequences, onUnreadable);
    return andThen(
      log.removals.whenDone(() => log.read(sequences, onUnreadable)),
      (messages) => (messages instanceof Refusal ? sequences.map(() => undefined) : messages),
    );
  }

  /** The last message that matches, if nothing has to be waited for in order to find and read it. */
  lastHeldOn(filter: string): StoredMessage | undefined {
    if (this.#log.removals.isBusy || !this.#messages.index.cold.isEmpty) return undefined;
    return this.#log.payloads.readHeld(this.findLast(filter), filter);
  }

  /** As `read`, from within the callback of a grant. It also gives the messages that the grant's own entry removed. */
  readGranted(
    sequences: readonly number[],
    onUnreadable: OnUnreadable = giveUp,
  ): MaybePromise<(StoredMessage | undefined)[]> {
    return this.#log.payloads.read(sequences, onUnreadable);
  }

  /** Gives the number of messages removed. */
  purge(request: PurgeRequest): Promise<number | Refusal> {
    const log = this.#log;
    const begin = (): Promise<number | Refusal> =>
      log.hasFormat2 ? log.removals.purge(request) : purgeInParts(log, request);
    return this.#batches.drained()?.then(begin) ?? begin();
  }

  /** Gives false if there is no such message. With `erase`, each replica goes on to rid its files of it. */
  delete(sequence: number, erase = false): Promise<boolean | Refusal> {
    const ask = (): Promise<boolean | Refusal> =>
      this.#log.ask({ kind: "deleteMessage", sequence, erase: erase || undefined });
    return this.prefetch(() => this.describe(sequence))?.then(ask) ?? ask();
  }
}
