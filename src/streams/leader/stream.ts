import type { ReplicaSetup } from "../../node/kind.js";
import type { Group } from "../../replica/group.js";
import { assert } from "../../support/assert.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import type { Range } from "../../support/ranges.js";
import { type Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { OutcomeOf } from "../machine/commands.js";
import type { StreamConfig } from "../machine/config.js";
import type { Abandoned, Consumer } from "../machine/consumer/consumer.js";
import type { Arrival, Effects } from "../machine/effects.js";
import { Postponed } from "../machine/postponement.js";
import { Duplicate, type PublishOutcome } from "../machine/publish.js";
import { type StreamState, summarize } from "../machine/state.js";
import { StreamConsumers } from "./consumers.js";
import { Ingress } from "./ingress.js";
import { type CommandWaiter, StreamLog } from "./log.js";
import { StreamMessages } from "./messages.js";
import { StreamTimers } from "./timers.js";

/**
 * What the layers above see of a stream, on its leader. Reads show committed state only. A change is answered once it
 * is stored, and changes are applied in the order they were asked for.
 */
export type Stream = Omit<
  StreamLeader,
  `on${string}` | "configure" | "resumeAbove" | "lose" | "closeBatch" | "stop"
>;

/** Why this node has ceased to serve a stream. */
export type StopCause = "deleted" | "shutdown" | "deposed";

export interface StreamListener {
  /** A publish has entered the log, and no other waits there. */
  onLonePublish(subject: string): void;
  onPublished(reply: string, outcome: PublishOutcome): void;
  onConfigured(): void;
  /** Called only for a stream that republishes. The bytes hold until the call returns. */
  onArrived(arrival: Arrival): void;
  /** A consumer was created, reset or given a new configuration. It stays the same object through changes. */
  onConsumerPut(consumer: Consumer): void;
  onConsumerDeleted(consumer: Consumer): void;
  /** The consumer's own state has changed. Called once for a whole batch of changes. */
  onConsumerChanged(consumer: Consumer): void;
  /** Messages that these consumers match have come or gone. */
  onMatched(consumers: readonly Consumer[]): void;
  /** The consumer will not deliver this message again, though it was never acknowledged. */
  onAbandoned(consumer: Consumer, abandoned: Abandoned): void;
}

const isDuplicate = (outcome: unknown): boolean => outcome instanceof Duplicate;

/** Joins the parts of a stream's leader to its replica. It lasts for one spell of leadership, and stores nothing. */
export class StreamLeader {
  /** The id of the stream's group. */
  readonly id: number;
  readonly account: string;
  readonly created: bigint;
  /** For the leader's part of a feature, which has commands and state of its own. */
  readonly log: StreamLog;
  readonly ingress: Ingress;
  readonly messages: StreamMessages;
  readonly consumers: StreamConsumers;
  readonly #timers: StreamTimers;
  #listener: StreamListener | undefined;

  constructor(
    setup: ReplicaSetup,
    identity: { readonly account: string; readonly created: bigint },
    group: Group<CommandWaiter>,
    stored: Pick<StreamLog, "state" | "payloads" | "memory"> & { readonly unsyncedThrough: number },
  ) {
    const log = (this.log = new StreamLog(setup, group, stored));
    this.id = group.id;
    this.account = identity.account;
    this.created = identity.created;
    this.ingress = new Ingress(
      log,
      (reply, outcome) => this.#listener?.onPublished(reply, outcome),
      (subject) => this.#listener?.onLonePublish(subject),
    );
    this.messages = new StreamMessages(log, this.ingress.batches);
    const announce = group.guarded((effects: Effects) => {
      log.memory.count(effects);
      this.#announce(effects);
    });
    this.consumers = new StreamConsumers(log, announce);
    this.#timers = new StreamTimers(log);
    log.checkClock();
    if (stored.unsyncedThrough > log.state.messages.lastSequence)
      log.send({ kind: "skipLost", through: stored.unsyncedThrough });
    log.removals.start();
    this.#timers.review(log.state.consumers.all());
  }

  get config(): StreamConfig {
    return this.log.state.config;
  }

  /** Which of the catalog's configurations it has. */
  get version(): number {
    return this.log.state.version;
  }

  /** It is served here no longer. A message that a read did not find may exist all the same. */
  get stopped(): boolean {
    return this.log.stopped;
  }

  state(): StreamState {
    return summarize(this.log.state);
  }

  /**
   * Resolves once every change asked for so far has been applied, and a majority has confirmed that this replica
   * still leads; false if it does not. An API read waits for this, so that it is linearizable and a client sees
   * the publishes and acks that it sent before asking.
   */
  barrier(): MaybePromise<boolean> {
    const confirm = (): MaybePromise<boolean> => !this.stopped && this.log.group.barrier();
    return this.ingress.batches.drained()?.then(confirm) ?? confirm();
  }

  /** For whoever serves the stream to clients, until the result is called. */
  subscribe(listener: StreamListener): () => void {
    assert(this.#listener === undefined, "a stream is served once at a time");
    this.#listener = listener;
    return () => (this.#listener = undefined);
  }

  async configure(version: number, config: StreamConfig): Promise<void> {
    this.log.isRestoring = false;
    // A batch's time expires messages before its commands are applied, and so by a `max_age` that no longer holds.
    // Until the stream is served, no client has a part in the batch, and it can do without the time.
    if (this.#listener === undefined && this.version > 0 && config.max_age !== this.config.max_age)
      this.log.holdTime();
    const ask = (): Promise<unknown> => this.log.ask({ kind: "configure", version, config });
    // Waiting in the log would hold up the publishes behind it.
    await (this.#listener === undefined ? ask() : this.log.removals.whenDone(ask));
  }

  /** Makes the next sequence follow this one. With `isLost`, those that it passes over are reported as lost. */
  async resumeAbove(sequence: number, isLost: boolean): Promise<Refusal | undefined> {
    const { log } = this;
    if (!isLost) return log.skipTo({ ...log.state.messages.lastStamp, sequence });
    return (await log.ask({ kind: "skipLost", through: sequence })) ?? log.raiseCeiling();
  }

  /** Records the loss of messages whose bytes are damaged. */
  lose(range: Range, done: () => void): void {
    const { log } = this;
    // Waiting in the log would hold up the publishes behind it.
    void andThen(
      log.removals.whenDone(() => log.ask({ kind: "lose", range })),
      done,
    );
  }

  /** The time for the batch that is being proposed. */
  closeBatch(): number {
    return this.log.closeBatch();
  }

  /** Runs an entry's effects. An entry that an earlier leader proposed has no waiters. */
  onApplied(
    waiters: readonly CommandWaiter[],
    outcomes: readonly (OutcomeOf | Postponed)[],
    effects: Effects,
  ): void {
    const { log } = this;
    assert(waiters.length === 0 || waiters.length === outcomes.length, "each command has its waiter");
    log.onApplied();
    for (let at = 0; at < waiters.length; at++) {
      const outcome = outcomes[at];
      if (outcome instanceof Postponed) log.removals.onPostponed(waiters[at]!, outcome);
      else waiters[at]!(outcome);
    }
    log.removals.review();
    this.#announce(effects);
    // Should its ids be lost, a replay could not tell from the batch alone that one publish took no sequence.
    if (waiters.length > 1 && log.group.pendingBytes === 0 && outcomes.some(isDuplicate))
      log.send({ kind: "tick", consumers: [] });
    this.ingress.onApplied();
  }

  onAbandoned(waiters: readonly CommandWaiter[]): void {
    this.log.stop();
    this.ingress.abandon();
    for (const waiter of waiters) waiter(UNAVAILABLE);
  }

  /** The next start would take a step of the clock that is not in the log for time that has passed. */
  onStopping(): void {
    const { ageing, maxAgeMs, duplicates } = this.log.state;
    if (ageing.earliestMs(maxAgeMs) !== Infinity || duplicates.size > 0) this.log.checkClock();
  }

  stop(): void {
    this.log.stop();
    this.#timers.stop();
    this.consumers.stop();
    this.log.memory.recount();
    this.ingress.stop();
  }

  #announce({ arrivals, configured, clockSet, put, deleted, touched, matched, abandoned }: Effects): void {
    const listener = this.#listener;
    if (clockSet) this.#timers.onClockSet();
    this.#timers.review(touched);
    if (listener === undefined) return;
    if (configured) listener.onConfigured();
    if (arrivals) for (const arrival of arrivals) listener.onArrived(arrival);
    if (abandoned) for (const [consumer, message] of abandoned) listener.onAbandoned(consumer, message);
    if (deleted) for (const consumer of deleted) listener.onConsumerDeleted(consumer);
    if (put)
      for (const consumer of put) if (this.consumers.exists(consumer)) listener.onConsumerPut(consumer);
    if (touched) for (const consumer of touched) listener.onConsumerChanged(consumer);
    if (matched) for (const consumers of matched) listener.onMatched(consumers);
  }
}
