// What the layers above see of a stream. Reads show committed state only. A change is answered once it is
// stored, and changes are applied in the order they were asked for.
import type { OnUnreadable } from "../../store/segments/message-store.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Quota } from "../machine/admission.js";
import type { Capture } from "../features/backup/capture.js";
import type { RestoreStep } from "../features/backup/restoring.js";
import type { Intake, Parcel, Source, SourceMarks } from "../machine/carried.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import type { Posting } from "../features/dead-letters/dead-letters.js";
import type { DeadLetters } from "../features/dead-letters/outbox.js";
import type { Copier } from "../features/mirrors/copier.js";
import type { Order } from "../machine/extensions.js";
import type { Content } from "../../support/headers.js";
import type { Run, Verdicts } from "../features/batches/runs.js";
import type { Refusal } from "../../support/refusal.js";
import type { MaybePromise } from "../../support/maybe.js";

export type { StoredMessage };

export interface Stream {
  /** Its group's. */
  readonly id: number;
  readonly account: string;
  readonly config: StreamConfig;
  /** Which of the catalog's configurations it has. */
  readonly version: number;
  readonly created: bigint;
  /** There is one, set by whoever serves the stream to clients. */
  listener: StreamListener | undefined;
  quota: Quota | undefined;

  /**
   * Resolves once every change asked for so far has been applied, and a majority has confirmed that this replica
   * still leads; false if it does not. An API read waits for this, so that it is linearizable and a client sees
   * the publishes and acks that it sent before asking.
   */
  barrier(): MaybePromise<boolean>;
  /** It is served here no longer. A message that `read` did not find may exist all the same. */
  readonly stopped: boolean;
  state(): StreamState;
  /** Message counts of the subjects that match, sorted by subject. */
  subjectCounts(filter: string): [subject: string, count: number][];
  /** The first `limit` sequences missing between the first message and the last. */
  deletedSequences(limit: number): number[];
  /** The first message at or after `from` that matches; 0 if there is none. */
  findNext(from: number, filter: string): number;
  /** The last message that matches; 0 if there is none. */
  findLast(filter: string): number;
  /** The first message stored at or after `time`; the next sequence if there is none. */
  findByTime(time: bigint): number;
  /** When the message was stored, in a time that setting the clock does not move; Infinity if it is gone. */
  storedMs(sequence: number): number;
  /** The time that the message shows; undefined if it is gone. */
  stampMs(sequence: number): number | undefined;
  /**
   * Messages by sequence, undefined for each that is gone. The answer is immediate unless the disk is needed,
   * and a removal after this call does not affect it. If the disk will not give some, it rejects with a
   * `FileAccessError`; or, given `onUnreadable`, tells that and waits until they can be read or are removed.
   */
  read(
    sequences: readonly number[],
    onUnreadable?: OnUnreadable,
  ): MaybePromise<(StoredMessage | undefined)[]>;

  /** Copies the message. The outcome goes to the listener, with `reply`; at once if there is no room for it. */
  publish(message: Publication): void;
  /** For batches and increments. It keeps the messages' bytes, and may call back at once. */
  publishRun(run: Run<Content>, done: (verdicts: Verdicts) => void): void;
  /** Whether publishers should be held back, because storage is behind. Well past it they are refused. */
  readonly congested: boolean;
  /** Calls back once, when it is no longer congested or has stopped. */
  whenDrained(callback: () => void): void;
  /**
   * Stores, in order, the parcels that it does not have yet, and stops at the first that it refuses. Their headers
   * direct nothing. It refuses with `OUTDATED` once its configuration is newer than `version`.
   */
  carry(source: Source, version: number, parcels: readonly Parcel[]): Promise<Intake>;
  readonly sources: Pick<SourceMarks, "all" | "through">;
  /** For outboxes that will never send again. */
  forgetSources(sources: readonly Source[]): void;
  /** Takes copies of other streams' messages, and helps to give them its own. */
  readonly copier: Copier;
  /** Gives the number of messages removed. */
  purge(request: PurgeRequest): Promise<number | Refusal>;
  /** Gives false if there is no such message. With `erase`, each replica goes on to rid its files of it. */
  deleteMessage(sequence: number, erase?: boolean): Promise<boolean | Refusal>;
  /** How many of its messages have been erased. */
  readonly erasureCount: number;

  /** Its messages and consumers as they are now, for a backup. */
  capture(): Capture;
  /** Only for a stream that is staged. */
  restore(step: RestoreStep): Promise<Refusal | undefined>;
  /** Resolves once a checkpoint holds every change asked for so far; false if it has stopped, or has no room. */
  save(): Promise<boolean>;

  readonly consumers: ReadonlyMap<string, Consumer>;
  /** The highest that any of its consumers has had. */
  readonly lastConsumerId: number;
  /**
   * Creates the consumer of that name, or changes its configuration. `decide` runs once every earlier change
   * of a consumer has been applied, so what it checks still holds when its answer takes effect.
   * `onApplied` sees the consumer as the change left it, before it delivers anything more.
   */
  putConsumer(
    decide: () => ConsumerConfig | Refusal,
    onApplied?: (consumer: Consumer) => void,
  ): Promise<Consumer | Refusal>;
  /**
   * Makes it start afresh at `sequence`, or with 0 at its oldest unacknowledged message, and gives where.
   * `onApplied` runs before it delivers anything more.
   */
  resetConsumer(consumer: Consumer, sequence: number, onApplied?: () => void): Promise<number | Refusal>;
  /** Gives false if it was already gone. */
  deleteConsumer(consumer: Consumer): Promise<boolean | Refusal>;
  /**
   * Records the consumer's next deliveries, redeliveries first, then calls back with them. The callback is
   * never called from within this call, and must `read` them before it returns. Callbacks keep their order.
   */
  deliver(consumer: Consumer, budget: Budget, done: (grant: Grant) => void): void;
  /** `done` is called once it is stored, and never if that fails. An ack of nothing pending is no error. */
  acknowledge(consumer: Consumer, ack: Ack, done?: () => void): void;
  /**
   * In stream order, makes the next delivery start from the oldest unacknowledged message, and charges none of
   * them. Grants asked for earlier may be ahead of it, and should be handed back.
   */
  rewind(consumer: Consumer): void;
  /** Undoes granted deliveries that reached nobody. */
  handBack(consumer: Consumer, unsent: readonly Unsent[]): void;
  /** Resolves once it is stored, or the stream has stopped. */
  recordPosting(consumer: Consumer, posting: Posting): Promise<void>;
}

export interface StreamListener {
  onStored(reply: string, sequence: number, duplicate: boolean): void;
  onRefused(reply: string, refusal: Refusal): void;
  onConfigured(): void;
  /** Called only for a stream that republishes. The bytes hold until the call returns. */
  onArrived(arrival: Arrival): void;
  /** A consumer was created, reset or given a new configuration. It stays the same object through changes. */
  onConsumerPut(consumer: Consumer): void;
  onConsumerDeleted(consumer: Consumer): void;
  /** What the consumer can deliver may have changed. Called once for a whole batch of changes. */
  onConsumerReady(consumer: Consumer): void;
  /** The consumer will not deliver this message again, though it was never acknowledged. */
  onAbandoned(consumer: Consumer, abandoned: Abandoned): void;
}

export interface Arrival {
  readonly message: StoredMessage;
  /** The sequence of the last message that the stream had on its subject; 0 if it had none. */
  readonly previousOnSubject: number;
}

export interface Publication {
  readonly subject: string;
  readonly reply: string;
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
  readonly headerBytes: number;
}

export interface StreamState {
  readonly messages: number;
  /** Counted as nats-server counts them, so that `max_bytes` means the same. */
  readonly bytes: number;
  readonly firstSequence: number;
  readonly lastSequence: number;
  readonly firstTime: bigint | undefined;
  readonly lastTime: bigint | undefined;
  readonly subjects: number;
  readonly deleted: number;
  readonly lost: Loss | undefined;
}

/** What damage to the disk has cost the stream. */
export interface Loss {
  /** Inclusive ranges. Where the extent of the damage is unknown, they hold sequences that were never used. */
  readonly ranges: readonly (readonly [first: number, last: number])[];
  /** Of the messages whose size is known. */
  readonly bytes: number;
}

export interface PurgeRequest {
  readonly filter?: string;
  /** Makes it one slice of a long purge, which looks at nothing before this sequence. It needs `below`. */
  readonly from?: number;
  /** On the last slice: whether the others removed anything, since only then are consumers moved up. */
  readonly hasRemoved?: boolean;
  /** Removes only messages below this sequence. */
  readonly below?: number;
  /** Keeps this many of the newest that match. */
  readonly keep?: number;
}

export interface Consumer {
  /** Unique in its stream, except that every consumer which lives only on the leader has 0. */
  readonly id: number;
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly order: Order | undefined;
  /** Matching messages not yet delivered; exact. */
  readonly pendingCount: number;
  readonly ackPendingCount: number;
  /** Undefined until one of its messages has died. Letters are blocked while it has both a `size` and a `failure`. */
  readonly outbox: DeadLetters | undefined;
  /** Goes up with each reset. It is not stored. */
  readonly resetCount: number;
  /**
   * Set by whoever serves it, while it has messages and no pull. The listener is then not told of each further
   * message, which would cost a stream of many idle consumers half of its publish rate. It is not stored.
   */
  awaitsPull: boolean;
  progress(): ConsumerProgress;
  /** When the message was last delivered or reported as in progress; undefined unless it awaits an ack. */
  deliveredAtMs(sequence: number): number | undefined;
  /** How many messages it could deliver now, at most. */
  available(nowMs: number): number;
  /** Why it could deliver none; undefined if it could. The end of a pause is not announced to the listener. */
  obstacle(nowMs: number): Obstacle | undefined;
  /** The oldest of the unacknowledged messages that the obstacle is waiting for. */
  outstanding(obstacle: Obstacle): Outstanding | undefined;
}

export type Obstacle = "paused" | "caught_up" | "ack_limit" | "backing_off" | "subject_blocked";

export interface Outstanding {
  readonly sequence: number;
  readonly subject: string;
  readonly deliveryCount: number;
  /** When its ack wait or its delay ends. */
  readonly deadlineMs: number;
}

export interface ConsumerProgress {
  readonly delivered: Position;
  readonly ackFloor: Position;
  readonly redeliveredCount: number;
}

export interface Position {
  readonly consumerSequence: number;
  readonly streamSequence: number;
  readonly lastActive: bigint | undefined;
}

export interface Budget {
  readonly messages: number;
  /** A bound on the sum of the deliveries' `bytes`; `Infinity` for none. */
  readonly bytes: number;
  /** Stops after the message that takes the sum to this, so that one grant stays small whatever was asked. */
  readonly softBytes: number;
}

export interface Grant {
  readonly deliveries: readonly Delivery[];
  /** The next message was left because it would have passed the budget's `bytes`. */
  readonly nextTooLarge: boolean;
  /** Messages set aside because their subjects are blocked. A grant of nothing else has still got further. */
  readonly passedCount: number;
}

export interface Delivery {
  readonly sequence: number;
  readonly consumerSequence: number;
  readonly deliveryCount: number;
  /** The consumer's `pendingCount` after this delivery. */
  readonly pendingCount: number;
  /**
   * Subject, ack subject, headers and payload, as clients count them against `max_bytes`. The ack subject is
   * `$JS.ACK.<stream>.<consumer>.<deliveryCount>.<sequence>.<consumerSequence>.<nanoseconds>.<pendingCount>`.
   */
  readonly bytes: number;
}

export type Unsent = Pick<Delivery, "sequence" | "deliveryCount">;

export interface Nak {
  readonly kind: "nak";
  readonly sequence: number;
  readonly delayMs: number;
  /** Which delivery is turned down; absent or 0 for the latest. */
  readonly deliveryCount?: number;
}

export type Ack =
  | { readonly kind: "ack" | "progress"; readonly sequence: number }
  | Nak
  | { readonly kind: "term"; readonly sequence: number; readonly reason: string };

export interface Abandoned {
  /** `removed`: the stream's limits or a delete took it while it was awaiting an ack. */
  readonly cause: "terminated" | "max_deliver" | "removed";
  readonly sequence: number;
  readonly consumerSequence: number;
  readonly deliveryCount: number;
  /** The client's words, when it terminated the message. */
  readonly reason: string;
}
