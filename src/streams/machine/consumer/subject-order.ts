// `holdfast.order: subject`. The cursor passes each message once. If the message's subject is taken, it is left
// waiting, which costs no memory: what waits on a subject is the stretch of the index's chain from the lane's
// `next` up to the cursor. A lane is opened only when no other is ready and the window has room, so there are
// never more lanes than `max_ack_pending`.
import { assert } from "../../../support/assert.js";
import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import type { MessageIndex } from "../../index/message-index.js";
import { PagedTable, SequenceSet } from "../paged-table.js";
import type { Cursor } from "./cursor.js";
import type { Pending } from "./pending.js";

/** A subject that has a message out, or messages waiting, or both. */
interface Lane {
  /** The message that awaits an ack; 0 if none does. */
  out: number;
  /** The oldest message that waits; 0 if none does. */
  next: number;
}

/** Where a subject's waiting messages begin. It has the name, since the message may be lost and ids differ. */
type Backlog = readonly [subject: string, next: number];

/** Its rows are the backlogs. */
export class SubjectLanes extends PagedTable {
  /** Messages that the cursor has passed and that have not been delivered. */
  waitingCount = 0;
  highestDelivered = 0;

  /** By subject id, which holds because a lane always has a message that exists. */
  readonly #lanes = new Map<number, Lane>();
  /** The `next` of each lane that has one, and of those among them that have nothing out. */
  #backlogs = new SequenceSet();
  #ready = new SequenceSet();
  /** A backlog that was loaded did not begin where its page says. */
  #isAltered = false;
  readonly #index: MessageIndex;
  readonly #cursor: Cursor;
  readonly #pending: Pending;

  constructor(index: MessageIndex, cursor: Cursor, pending: Pending) {
    super();
    this.#index = index;
    this.#cursor = cursor;
    this.#pending = pending;
  }

  get size(): number {
    return this.#backlogs.size;
  }

  get readyCount(): number {
    return this.#ready.size;
  }

  /** The oldest waiting message whose subject is free; 0 if there is none. */
  get firstReady(): number {
    return this.#ready.first;
  }

  /** The oldest waiting message; 0 if there is none. */
  get firstWaiting(): number {
    return this.#backlogs.first;
  }

  /** Whether the message waits in a lane. */
  holds(sequence: number): boolean {
    const next = this.#laneOf(sequence)?.next ?? 0;
    return next !== 0 && next <= sequence && sequence <= this.#cursor.passed;
  }

  /** Whether a message of the same subject is out. */
  isTaken(sequence: number): boolean {
    return (this.#laneOf(sequence)?.out ?? 0) !== 0;
  }

  /** The oldest message that is out and has others waiting behind it; 0 if there is none. */
  oldestBlocker(): number {
    let oldest = 0;
    for (const { out, next } of this.#lanes.values())
      if (out !== 0 && next !== 0 && (oldest === 0 || out < oldest)) oldest = out;
    return oldest;
  }

  /** Worked out when asked for, since deliveries here are not in the order of their sequences. */
  floor(deliveries: number): { consumerSequence: number; streamSequence: number } {
    const pending = this.#pending;
    let consumerSequence = deliveries;
    let streamSequence = Math.min(this.highestDelivered, (this.firstReady || Infinity) - 1);
    pending.forEach((row) => {
      if (!pending.isAwaited(row)) return;
      consumerSequence = Math.min(consumerSequence, pending.consumerSequence(row) - 1);
      streamSequence = Math.min(streamSequence, pending.sequence(row) - 1);
    });
    return { consumerSequence, streamSequence: deliveries === 0 ? 0 : streamSequence };
  }

  /** Nothing at or before this is to come: the consumer starts after it, or a purge took it. */
  skipThrough(sequence: number): void {
    this.highestDelivered = Math.max(this.highestDelivered, sequence);
  }

  /** Moves the cursor past at most `limit` messages whose subjects are taken, and gives how many. */
  passBlocked(limit: number): number {
    let count = 0;
    for (; count < limit; count++) {
      const sequence = this.#cursor.peek();
      const lane = this.#laneOf(sequence);
      if (lane === undefined) break;
      if (lane.next === 0) this.#moveBacklog(lane, sequence);
      this.#cursor.advance();
    }
    this.waitingCount += count;
    return count;
  }

  /** The message is `firstReady`, or else the cursor's next. */
  take(sequence: number): void {
    const lane = this.#laneOf(sequence);
    this.highestDelivered = Math.max(this.highestDelivered, sequence);
    if (lane === undefined) {
      this.#lanes.set(this.#index.subjectOf(sequence), { out: sequence, next: 0 });
      return this.#cursor.advance();
    }
    assert(lane.out === 0 && lane.next === sequence, "a subject has one message out, in its order");
    this.#ready.delete(sequence);
    this.waitingCount--;
    lane.out = sequence;
    this.#moveBacklog(lane, this.#waitingAfter(sequence));
  }

  /** The message awaits an ack no longer. */
  release(sequence: number): void {
    const lane = this.#laneOf(sequence);
    if (lane?.out !== sequence) return;
    lane.out = 0;
    this.#reopen(sequence, lane);
  }

  /** To be called while the message still exists. True if it was waiting. */
  onRemoving(sequence: number): boolean {
    const lane = this.#laneOf(sequence);
    if (lane === undefined || !this.holds(sequence)) return false;
    this.waitingCount--;
    if (lane.next !== sequence) return true;
    this.#moveBacklog(lane, this.#waitingAfter(sequence));
    if (lane.out !== 0) return true;
    this.#ready.delete(sequence);
    this.#reopen(sequence, lane);
    return true;
  }

  /** Nothing is out any more, and the cursor has moved. */
  restart(): void {
    this.highestDelivered = this.#cursor.passed;
    this.restore([]);
  }

  /** After the filter has changed, or the stream has been emptied. */
  rebuild(): void {
    this.restore(this.backlogs());
  }

  backlogs(): Backlog[] {
    return this.#backlogsAt(this.sequencesFrom(0, Infinity));
  }

  restore(backlogs: readonly Backlog[]): void {
    this.#lanes.clear();
    this.#backlogs = new SequenceSet();
    this.waitingCount = 0;
    for (const backlog of backlogs) this.#addBacklog(backlog);
    this.#isAltered = true;
    this.finishLoading();
  }

  /** Follows the last backlog, once the pending messages are there too. */
  finishLoading(): void {
    const index = this.#index;
    const pending = this.#pending;
    pending.forEach((row) => {
      const out = pending.sequence(row);
      if (pending.isAwaited(row) && index.has(out))
        this.#lanes.set(index.subjectOf(out), { out, next: this.#laneOf(out)?.next ?? 0 });
    });
    this.#ready = new SequenceSet();
    for (const { out, next } of this.#lanes.values()) if (out === 0) this.#ready.add(next);
    if (this.#isAltered) this.touchAll();
    this.#isAltered = false;
  }

  override encode(writer: ByteWriter): void {
    super.encode(writer.count(this.highestDelivered));
  }

  /** The cursor must have been decoded. */
  override decode(reader: ByteReader): void {
    this.highestDelivered = reader.count();
    super.decode(reader);
  }

  protected sequencesFrom(first: number, limit: number): number[] {
    return this.#backlogs.from(first, limit);
  }

  protected encodeRows(writer: ByteWriter, sequences: readonly number[]): void {
    const backlogs = this.#backlogsAt(sequences);
    writer.count(backlogs.length);
    for (const [subject, next] of backlogs) writer.text(subject).count(next);
  }

  protected decodeRows(reader: ByteReader): void {
    for (let left = reader.count(); left > 0; left--) this.#addBacklog([reader.text(), reader.count()]);
  }

  #backlogsAt(sequences: readonly number[]): Backlog[] {
    const index = this.#index;
    return sequences
      .filter((next) => index.has(next))
      .map((next) => [index.subjects.decode(index.subjectOf(next)), next]);
  }

  #addBacklog([subject, from]: Backlog): void {
    const index = this.#index;
    const cursor = this.#cursor;
    const id = index.subjectOf(from) || index.subjects.find(subject);
    let next = index.has(from) ? from : index.subjects.first(id);
    while (next !== 0 && next < from) next = index.nextOfSubject(next);
    const waits = next <= cursor.passed && cursor.filter.includes(next) && !this.#lanes.has(id);
    this.#isAltered ||= !waits || next !== from;
    if (!waits) return;
    this.#lanes.set(id, { out: 0, next });
    this.#backlogs.add(next);
    for (let at = next; at !== 0; at = this.#waitingAfter(at)) this.waitingCount++;
  }

  #moveBacklog(lane: Lane, next: number): void {
    if (lane.next !== 0) {
      this.#backlogs.delete(lane.next);
      this.touch(lane.next);
    }
    lane.next = next;
    if (next === 0) return;
    this.#backlogs.add(next);
    this.touch(next);
  }

  #laneOf(sequence: number): Lane | undefined {
    return this.#lanes.get(this.#index.subjectOf(sequence));
  }

  #waitingAfter(sequence: number): number {
    const next = this.#index.nextOfSubject(sequence);
    return next <= this.#cursor.passed ? next : 0;
  }

  /** For a lane with nothing out. `sequence` is any message of its subject. */
  #reopen(sequence: number, { next }: Lane): void {
    if (next === 0) this.#lanes.delete(this.#index.subjectOf(sequence));
    else this.#ready.add(next);
  }
}
