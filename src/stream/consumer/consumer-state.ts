import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { msToNanoseconds, nanosecondsToMs } from "../../support/time.js";
import { type ConsumerConfig, filtersOf } from "../config.js";
import { Filter } from "../index/filter.js";
import type { Messages } from "../messages.js";
import type { Consumer, ConsumerProgress, Obstacle } from "../stream.js";
import { Cursor } from "./cursor.js";
import { EXHAUSTED, NONE, Pending, SETTLED } from "./pending.js";

/** The id of a consumer that is in no log or checkpoint, and lives only on the leader. */
export const LOCAL = 0;

/** All that a stream knows of one consumer. */
export class ConsumerState implements Consumer {
  readonly cursor: Cursor;
  readonly pending = new Pending();
  /** Counts deliveries, repeated ones too. */
  consumerSequence = 0;
  floorSequence = 0;
  floorConsumerSequence = 0;
  lastDeliveryMs = 0;
  lastAckMs = 0;

  #config: ConsumerConfig;
  #leasesMs: number[] = [];
  #pausedUntilMs = 0;

  constructor(
    readonly id: number,
    config: ConsumerConfig,
    readonly created: bigint,
    private readonly messages: Messages,
  ) {
    this.cursor = new Cursor(messages, new Filter(messages.index, filtersOf(config)));
    this.#config = config;
    this.#derive();
  }

  get config(): ConsumerConfig {
    return this.#config;
  }

  get pendingCount(): number {
    return this.cursor.count;
  }

  get ackPendingCount(): number {
    return this.pending.awaitedCount;
  }

  /** How many more messages may await an ack. */
  get window(): number {
    const limit = this.#config.max_ack_pending ?? -1;
    return limit <= 0 || this.#config.ack_policy === "none"
      ? Infinity
      : Math.max(0, limit - this.pending.awaitedCount);
  }

  configure(config: ConsumerConfig): void {
    this.#config = config;
    this.#derive();
  }

  /** How long the given delivery of a message, counting from 1, waits for its ack. */
  leaseMs(delivery: number): number {
    return this.#leasesMs[Math.min(delivery, this.#leasesMs.length) - 1]!;
  }

  isOutOfDeliveries(row: number): boolean {
    return this.#config.max_deliver > 0 && this.pending.deliveries(row) >= this.#config.max_deliver;
  }

  /** Whether retention has to keep, for this consumer, a message that matches its filter. */
  needs(sequence: number): boolean {
    return this.cursor.awaits(sequence) || this.pending.find(sequence) !== NONE;
  }

  obstacle(nowMs: number): Obstacle | undefined {
    if (nowMs < this.#pausedUntilMs) return "paused";
    if (this.pending.dueCount > 0) return undefined;
    if (this.cursor.count === 0) return "caught_up";
    return this.window === 0 ? "ack_limit" : undefined;
  }

  available(nowMs: number): number {
    return this.obstacle(nowMs) === undefined
      ? this.pending.dueCount + Math.min(this.cursor.count, this.window)
      : 0;
  }

  /** The message awaits an ack no longer. If it was the oldest that did, the ack floor moves up. */
  conclude(row: number, state: typeof SETTLED | typeof EXHAUSTED): void {
    const wasOldest = row === this.pending.firstAwaited();
    this.pending.setState(row, state);
    if (wasOldest) this.raiseFloor();
  }

  raiseFloor(): void {
    const { pending } = this;
    const oldest = pending.firstAwaited();
    this.floorSequence = oldest === NONE ? this.cursor.passed : pending.sequence(oldest) - 1;
    this.floorConsumerSequence =
      oldest === NONE ? this.consumerSequence : pending.consumerSequence(oldest) - 1;
  }

  /** Catches up with messages that went without this consumer being told of each. */
  forgetMissing(): void {
    this.cursor.recount();
    this.#dropMissingPending();
  }

  progress(): ConsumerProgress {
    const timeOf = (ms: number): bigint | undefined => (ms === 0 ? undefined : msToNanoseconds(ms));
    return {
      delivered: {
        consumerSequence: this.consumerSequence,
        streamSequence: this.cursor.passed,
        lastActive: timeOf(this.lastDeliveryMs),
      },
      ackFloor: {
        consumerSequence: this.floorConsumerSequence,
        streamSequence: this.floorSequence,
        lastActive: timeOf(this.lastAckMs),
      },
      redeliveredCount: this.pending.redeliveredCount,
    };
  }

  encode(): Buffer {
    const writer = new ByteWriter().bytes(encodeJson({ config: this.#config, created: this.created }));
    writer.count(this.consumerSequence).count(this.floorSequence).count(this.floorConsumerSequence);
    writer.float(this.lastDeliveryMs).float(this.lastAckMs);
    this.cursor.encode(writer);
    this.pending.encode(writer);
    return writer.view();
  }

  static decode(id: number, bytes: Buffer, messages: Messages): ConsumerState {
    const reader = new ByteReader(bytes);
    const { config, created } = decodeJson<{ config: ConsumerConfig; created: bigint }>(reader.bytes());
    const consumer = new ConsumerState(id, config, created, messages);
    consumer.consumerSequence = reader.count();
    consumer.floorSequence = reader.count();
    consumer.floorConsumerSequence = reader.count();
    consumer.lastDeliveryMs = reader.float();
    consumer.lastAckMs = reader.float();
    consumer.cursor.decode(reader);
    consumer.pending.decode(reader);
    consumer.#dropMissingPending();
    return consumer;
  }

  #dropMissingPending(): void {
    this.pending.forEach((row) => {
      if (!this.messages.index.has(this.pending.sequence(row))) this.conclude(row, SETTLED);
    });
  }

  #derive(): void {
    const { backoff = [], ack_wait = 0n, pause_until = 0n } = this.#config;
    this.#leasesMs = (backoff.length > 0 ? backoff : [ack_wait]).map(nanosecondsToMs);
    this.#pausedUntilMs = nanosecondsToMs(pause_until);
  }
}
