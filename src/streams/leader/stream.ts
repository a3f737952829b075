// What the layers above see of a stream. Reads show committed state only. A change is answered once it is
// stored, and changes are applied in the order they were asked for.
import type { OnUnreadable } from "../../store/segments/message-store.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Content } from "../../support/headers.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { Refusal } from "../../support/refusal.js";
import type { BackupContents } from "../features/backup/leader.js";
import type { RestoreStep } from "../features/backup/machine.js";
import type { Run, Verdicts } from "../features/batches/machine.js";
import type { Posting } from "../features/dead-letters/machine.js";
import type { Copier } from "../features/mirrors/copier.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import type { Abandoned, Ack, Budget, Consumer, Grant, Unsent } from "../machine/consumer/consumer.js";
import type { Intake, Parcel } from "../machine/outbox.js";
import type { PurgeRequest } from "../machine/retention.js";
import type { Arrival, Source, SourceMarks, StreamState } from "../machine/state.js";
import type { Quota } from "./admission.js";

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
  capture(): BackupContents;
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

/** Why this node has ceased to serve a stream. */
export type StopCause = "deleted" | "shutdown" | "deposed";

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

export interface Publication {
  readonly subject: string;
  readonly reply: string;
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
  readonly headerBytes: number;
}
