import { ByteReader, ByteWriter, unshared } from "../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import { msToNanoseconds, nanosecondsToMs } from "../../../support/time.js";
import { DeadLetterQueue } from "../../features/dead-letters/state.js";
import { Filter } from "../../index/filter.js";
import {
  type ConsumerConfig,
  deadLetterSubjectOf,
  type DeliveryOrder,
  filtersOf,
  orderOf,
} from "../config.js";
import type { Messages } from "../messages.js";
import type { PagedTable } from "../paged-table.js";
import type { Consumer, ConsumerProgress, Obstacle, Outstanding } from "./consumer.js";
import { Cursor } from "./cursor.js";
import { type EXHAUSTED, NONE, Pending, SETTLED } from "./pending.js";
import { SubjectLanes } from "./subject-order.js";

/** A century. What is acknowledged by flow control is delivered again by a rewind, and never for being late. */
const FLOW_CONTROL_LEASE_MS = 100 * 365 * 86_400_000;

const PROGRESS_BYTES_USUAL = 64;

/** All that a stream knows of one consumer. */
export class ConsumerState implements Consumer {
  readonly cursor: Cursor;
  readonly pending = new Pending();
  /** Only in subject order, which a consumer has for life. */
  readonly lanes: SubjectLanes | undefined;
  order: DeliveryOrder | undefined;
  /** Undefined until the consumer's first dead letter. */
  deadLetters: DeadLetterQueue | undefined;
  /** Counts deliveries, repeated ones too. */
  consumerSequence = 0;
  floorSequence = 0;
  floorConsumerSequence = 0;
  lastDeliveryMs = 0;
  lastAckMs = 0;
  resetCount = 0;

  #config: ConsumerConfig;
  /** Encoded once, since it is most of the cost of a checkpoint of many consumers. */
  #definition: Buffer | undefined;
  #leasesMs: number[] = [];
  #pausedUntilMs = 0;
  #hasDeadLetterSubject = false;
  readonly #messages: Messages;

  constructor(
    readonly id: number,
    config: ConsumerConfig,
    readonly created: bigint,
    messages: Messages,
  ) {
    this.#messages = messages;
    this.cursor = new Cursor(messages, new Filter(messages.index, filtersOf(config)));
    this.#config = config;
    this.#derive();
    this.lanes =
      this.order === "subject" ? new SubjectLanes(messages.index, this.cursor, this.pending) : undefined;
  }

  get config(): ConsumerConfig {
    return this.#config;
  }

  get pendingCount(): number {
    return this.cursor.count + (this.lanes?.waitingCount ?? 0) + this.#handedBackCount;
  }

  get ackPendingCount(): number {
    return this.pending.awaitedCount - this.#handedBackCount;
  }

  /** A consumer without acks has nothing else pending. To its clients these have yet to be delivered. */
  get #handedBackCount(): number {
    return this.#config.ack_policy === "none" ? this.pending.awaitedCount : 0;
  }

  /** How many more messages may await an ack. */
  get window(): number {
    const limit = this.#config.max_ack_pending ?? -1;
    if (this.#config.ack_policy === "none") return Infinity;
    const { deadLettersMax, lanesMax } = this.#messages.limits;
    // Any message that is out may die, and has to find room among the dead letters.
    const room = this.#hasDeadLetterSubject ? deadLettersMax - (this.deadLetters?.size ?? 0) : Infinity;
    const lanes = this.lanes === undefined ? Infinity : lanesMax;
    return Math.max(0, Math.min(limit <= 0 ? Infinity : limit, room, lanes) - this.pending.awaitedCount);
  }

  configure(config: ConsumerConfig): void {
    this.#config = config;
    this.#definition = undefined;
    this.#derive();
  }

  /** How long a message that has been charged this many deliveries waits for its ack. */
  leaseMs(charges: number): number {
    return this.#leasesMs[Math.min(charges || 1, this.#leasesMs.length) - 1]!;
  }

  isOutOfDeliveries(row: number): boolean {
    return this.#config.max_deliver > 0 && this.pending.charges(row) >= this.#config.max_deliver;
  }

  /** Whether retention has to keep, for this consumer, a message that matches its filter. */
  needs(sequence: number): boolean {
    return (
      this.cursor.awaits(sequence) ||
      this.pending.find(sequence) !== NONE ||
      this.lanes?.holds(sequence) === true
    );
  }

  obstacle(nowMs: number): Obstacle | undefined {
    if (nowMs < this.#pausedUntilMs) return "paused";
    if (this.order === "stream" && isHeldBack(this.pending)) return "backing_off";
    if (this.pending.dueCount > 0) return undefined;
    if (this.#unblockedCount > 0) return this.window === 0 ? "ack_limit" : undefined;
    if (this.pendingCount > 0) return "subject_blocked";
    return this.pending.delayedCount > 0 ? "backing_off" : "caught_up";
  }

  available(nowMs: number): number {
    return this.obstacle(nowMs) === undefined
      ? this.pending.dueCount + Math.min(this.#unblockedCount, this.window)
      : 0;
  }

  /** At most this many could be delivered for the first time, if the window allowed. */
  get #unblockedCount(): number {
    return this.cursor.count + (this.lanes?.readyCount ?? 0);
  }

  outstanding(obstacle: Obstacle): Outstanding | undefined {
    const messages = this.#messages;
    const { pending, lanes } = this;
    let row = obstacle === "backing_off" ? pending.firstDelayed() : pending.firstAwaited();
    if (obstacle === "subject_blocked") row = pending.find(lanes?.oldestBlocker() ?? 0);
    if (row === NONE) return undefined;
    const sequence = pending.sequence(row);
    return {
      sequence,
      subject: () => messages.index.subjects.decode(messages.index.subjectOf(sequence)),
      deliveryCount: pending.deliveries(row),
      deadlineMs: this.wallDeadlineMs(row),
    };
  }

  deliveredAtMs(sequence: number): number | undefined {
    const { pending } = this;
    const row = pending.find(sequence);
    if (row === NONE || !pending.isAwaited(row)) return undefined;
    return this.wallDeadlineMs(row) - this.leaseMs(pending.charges(row));
  }

  wallDeadlineMs(row: number): number {
    return this.pending.deadlineMs(row) + this.#messages.clockSteps.offsetMs;
  }

  /** The message awaits an ack no longer. If it was the oldest that did, the ack floor moves up. */
  conclude(row: number, state: typeof SETTLED | typeof EXHAUSTED): void {
    const sequence = this.pending.sequence(row);
    const wasOldest = row === this.pending.firstAwaited();
    this.pending.setState(row, state);
    this.lanes?.release(sequence);
    if (wasOldest) this.raiseFloor();
  }

  raiseFloor(): void {
    const { pending } = this;
    // What a consumer without acks has pending was handed back, and lies below its floor.
    const oldest = this.#config.ack_policy === "none" ? NONE : pending.firstAwaited();
    this.floorSequence = oldest === NONE ? this.cursor.passed : pending.sequence(oldest) - 1;
    this.floorConsumerSequence =
      oldest === NONE ? this.consumerSequence : pending.consumerSequence(oldest) - 1;
  }

  /** Catches up with messages that went without this consumer being told of each. */
  forgetMissing(): void {
    this.cursor.recount();
    this.#dropMissingPending();
    this.lanes?.rebuild();
  }

  progress(): ConsumerProgress {
    const timeOf = (ms: number): bigint | undefined => (ms === 0 ? undefined : msToNanoseconds(ms));
    const floor = this.lanes?.floor(this.consumerSequence);
    return {
      delivered: {
        consumerSequence: this.consumerSequence,
        streamSequence: this.lanes?.highestDelivered ?? this.cursor.passed,
        lastActive: timeOf(this.lastDeliveryMs),
      },
      ackFloor: {
        consumerSequence: floor?.consumerSequence ?? this.floorConsumerSequence,
        streamSequence: floor?.streamSequence ?? this.floorSequence,
        lastActive: timeOf(this.lastAckMs),
      },
      redeliveredCount: this.pending.redeliveredCount,
    };
  }

  /** By the names that their pages have in a checkpoint. */
  get tables(): Record<string, PagedTable | undefined> {
    return { chosen: this.cursor, pending: this.pending, backlogs: this.lanes, letters: this.deadLetters };
  }

  /** Its tables' pages must have been saved. */
  encode(): Buffer {
    const definition = (this.#definition ??= unshared(
      encodeJson({ config: this.#config, created: this.created }),
    ));
    const writer = new ByteWriter(definition.length + PROGRESS_BYTES_USUAL).bytes(definition);
    writer.count(this.consumerSequence).count(this.floorSequence).count(this.floorConsumerSequence);
    writer.float(this.lastDeliveryMs).float(this.lastAckMs);
    this.cursor.encode(writer);
    this.pending.encode(writer);
    this.lanes?.encode(writer);
    this.deadLetters?.encode(writer);
    return writer.view();
  }

  /** Its tables' pages are to follow, and then `finishLoading`. */
  static decode(id: number, bytes: Buffer, messages: Messages): ConsumerState {
    const reader = new ByteReader(bytes);
    const definition = reader.bytes();
    const { config, created } = decodeJson<{ config: ConsumerConfig; created: bigint }>(definition);
    const consumer = new ConsumerState(id, config, created, messages);
    consumer.#definition = unshared(definition);
    consumer.consumerSequence = reader.count();
    consumer.floorSequence = reader.count();
    consumer.floorConsumerSequence = reader.count();
    consumer.lastDeliveryMs = reader.float();
    consumer.lastAckMs = reader.float();
    consumer.cursor.decode(reader);
    consumer.pending.decode(reader);
    consumer.lanes?.decode(reader);
    if (!reader.done) (consumer.deadLetters = new DeadLetterQueue("", messages)).decode(reader);
    return consumer;
  }

  /** `count` is its cursor's, if the checkpoint has that. */
  finishLoading(count?: number): void {
    this.cursor.recount(count);
    this.#dropMissingPending();
    this.lanes?.finishLoading();
    this.deadLetters?.finishLoading();
  }

  #dropMissingPending(): void {
    this.pending.forEach((row) => {
      if (!this.#messages.index.has(this.pending.sequence(row))) this.conclude(row, SETTLED);
    });
  }

  #derive(): void {
    const { backoff = [], ack_wait = 0n, pause_until = 0n } = this.#config;
    this.#leasesMs = (backoff.length > 0 ? backoff : [ack_wait]).map(nanosecondsToMs);
    if (this.#config.ack_policy === "flow_control") this.#leasesMs = [FLOW_CONTROL_LEASE_MS];
    this.order = orderOf(this.#config);
    this.#hasDeadLetterSubject = deadLetterSubjectOf(this.#config) !== undefined;
    this.#pausedUntilMs = nanosecondsToMs(pause_until);
  }
}

/** In stream order, whether a delayed message comes before everything that could be delivered. */
function isHeldBack(pending: Pending): boolean {
  return pending.delayedCount > 0 && (pending.dueCount === 0 || pending.firstDelayed() < pending.firstDue());
}
