import type { Clock } from "../../platform/clock.js";
import type { Group, GroupSetup } from "../../replica/group.js";
import { FileAccessError } from "../../store/errors.js";
import type { OnUnreadable } from "../../store/segments/message-store.js";
import { HEADER_BYTES_MAX, isStorableSubject, writeMessage } from "../../store/segments/record.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { assert } from "../../support/assert.js";
import type { ByteWriter } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { Range } from "../../support/ranges.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { type BackupContents, capture } from "../features/backup/leader.js";
import type { RestoreStep } from "../features/backup/machine.js";
import type { Run, RunsOutcome, Verdicts } from "../features/batches/machine.js";
import { type FeatureOrder, sequencesOf, writeFeature } from "../features/commands.js";
import type { Posting } from "../features/dead-letters/machine.js";
import { Copier } from "../features/mirrors/copier.js";
import { rewritten } from "../features/transforms/config.js";
import { Filter } from "../index/filter.js";
import { FEATURE, type PlainCommand, PUBLISH, writeCarry, writeCommand } from "../machine/commands.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import type { ConsumerState } from "../machine/consumer/consumer-state.js";
import type { Ack, Budget, Consumer, Grant, Unsent } from "../machine/consumer/consumer.js";
import type { Outcome } from "../machine/machine.js";
import { type Intake, OUTDATED, type Parcel } from "../machine/outbox.js";
import { DISK_FULL, HEADERS_TOO_LARGE, TOO_LARGE_TO_STORE } from "../machine/refusals.js";
import type { PurgeRequest } from "../machine/retention.js";
import {
  deletedSequences,
  type Effects,
  type MachineState,
  type Source,
  type StreamState,
  subjectCounts,
  summarize,
} from "../machine/state.js";
import type { StoredStream } from "../stored-stream.js";
import { Admission, type Quota } from "./admission.js";
import type { Usage } from "../../node/kind.js";
import { StreamClock } from "./clock.js";
import { LeadingConsumers } from "./consumers.js";
import { LeadingFeatures } from "./features.js";
import { type PurgeHost, purgeInSlices } from "./purge.js";
import type { Publication, Stream, StreamListener } from "./stream.js";
import { Alarm } from "./timers.js";

/** Who awaits a command: a publish's reply subject, a callback, or nobody. */
export type Waiter = string | ((outcome: Outcome) => void) | undefined;

const giveUp: OnUnreadable = (error) => {
  throw error;
};

const isRepeat = (outcome: Outcome): boolean => typeof outcome === "number" && outcome < 0;

/** A stream as its leader serves it. It lasts for one spell of leadership, and holds nothing that is stored. */
export class StreamLeader implements Stream {
  readonly id: number;
  readonly account: string;
  readonly created: bigint;
  listener: StreamListener | undefined;
  readonly copier: Copier;
  quota: Quota | undefined = undefined;

  readonly #state: MachineState;
  readonly #clock: Clock;
  readonly #streamClock: StreamClock;
  readonly #admission: Admission;
  readonly #alarm: Alarm;
  readonly #features: LeadingFeatures;
  readonly #consumers: LeadingConsumers;
  #whenDrained: (() => void)[] = [];
  #stopped = false;
  /** The wall clock has been looked at since the last batch was proposed. */
  #isClockChecked = false;
  #hasProposed = false;
  /** Its first batch, which no client has a part in, brings an update that was made while the stream had no leader. */
  #holdsTime = false;
  /** From the first step of a restore until the configuration that reveals it. Nothing else may take a sequence. */
  #restoring = false;

  constructor(
    private readonly setup: GroupSetup & { readonly usage: Usage; readonly format: () => number },
    definition: { readonly account: string; readonly created: bigint },
    private readonly group: Group<Waiter>,
    private readonly stored: StoredStream,
  ) {
    const { store, files } = setup.store;
    this.id = group.id;
    this.account = definition.account;
    this.created = definition.created;
    this.#state = stored.state;
    this.#clock = store.context.platform.clock;
    const hasFormat2 = (): boolean => setup.format() >= 2;
    this.#streamClock = new StreamClock(this.#clock, this.#state, hasFormat2);
    this.#admission = new Admission(store, setup.checkpointer, setup.usage, files !== undefined);
    this.#consumers = new LeadingConsumers(this.#state, this.#clock, {
      group,
      isStopped: () => this.#stopped,
      hasFormat2,
      findByTime: (time) => this.findByTime(time),
      send: (command, done) => this.#send(command, done),
      ask: (command, interpret) => this.#ask(command, interpret),
      announce: () => this.#announce(this.#state.takeEffects()),
    });
    this.copier = new Copier({
      state: this.#state,
      refuse: (message) => this.#refuse(message),
      command: (done) => this.#command(done),
      ask: (command) => this.#ask(command, Boolean),
      drained: () => group.drained(),
      isVolatile: files === undefined,
      flushed: () => store.journal.flushed().then(() => !this.#stopped),
      skipLost: (through) => this.#sendFeature({ kind: "skip", through }),
      withCounters: (subjects, use) => this.#features.runs.withCounters(subjects, use),
    });
    this.#alarm = new Alarm(this.#clock, this.#streamClock, this.#state, (consumers, toReview) =>
      this.#send({ kind: "tick", consumers }, () => this.#review(toReview)),
    );
    this.#features = new LeadingFeatures({
      state: this.#state,
      clock: this.#clock,
      streamClock: this.#streamClock,
      checkClock: () => this.#checkClock(),
      read: (sequences) => this.#readOrNothing(sequences),
      refuse: (message, earlierBytes) => this.#refuse(message, earlierBytes),
      send: (order, done) => this.#sendFeature(order, done),
      drained: () => group.drained(),
      fail: store.context.halt,
    });
    this.#checkClock();
    if (stored.unsyncedThrough > this.#state.messages.lastSequence)
      this.#sendFeature({ kind: "skip", through: stored.unsyncedThrough });
    this.#review(this.#state.consumers.all());
  }

  get config(): StreamConfig {
    return this.#state.config;
  }

  get consumers(): ReadonlyMap<string, Consumer> {
    return this.#state.consumers.byName;
  }

  get lastConsumerId(): number {
    return this.#state.lastConsumerId;
  }

  get congested(): boolean {
    return this.#isBackedUp || this.#admission.waitsForCheckpoint;
  }

  whenDrained(callback: () => void): void {
    if (this.#admission.waitsForCheckpoint) this.setup.checkpointer.afterRound(callback);
    else if (this.congested) this.#whenDrained.push(callback);
    else this.#clock.defer(callback);
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  /** Which of the catalog's configurations it has. */
  get version(): number {
    return this.#state.version;
  }

  barrier(): MaybePromise<boolean> {
    const confirm = (): MaybePromise<boolean> => !this.#stopped && this.group.barrier();
    return this.#features.runs.drained()?.then(confirm) ?? confirm();
  }

  state(): StreamState {
    return summarize(this.#state);
  }

  subjectCounts(filter: string): [string, number][] {
    return subjectCounts(this.#state, filter);
  }

  deletedSequences(limit: number): number[] {
    return deletedSequences(this.#state, limit);
  }

  findNext(from: number, filter: string): number {
    return Filter.of(this.#state.messages.index, filter).next(Math.max(1, from));
  }

  findLast(filter: string): number {
    return Filter.of(this.#state.messages.index, filter).last();
  }

  findByTime(time: bigint): number {
    return this.#streamClock.findByTime(time);
  }

  storedMs(sequence: number): number {
    return this.#state.messages.storedMs(sequence);
  }

  stampMs(sequence: number): number | undefined {
    return this.#state.messages.stampMs(sequence);
  }

  /** The time for the batch that is being proposed. */
  closeBatch(): number {
    const nowMs = this.#holdsTime ? this.#state.nowMs : this.#streamClock.nowMs();
    this.#isClockChecked = this.#holdsTime = false;
    this.#hasProposed = true;
    return nowMs;
  }

  read(
    sequences: readonly number[],
    onUnreadable: OnUnreadable = giveUp,
  ): MaybePromise<(StoredMessage | undefined)[]> {
    const { index } = this.#state.messages;
    return this.stored.payloads.read(
      this.#consumers.granting ? sequences : sequences.map((at) => (index.has(at) ? at : 0)),
      onUnreadable,
    );
  }

  publish(publication: Publication): void {
    const message = this.#rewritten(publication);
    const refusal = this.#refuse(message);
    if (refusal !== undefined) this.listener?.onRefused(message.reply, refusal);
    else writeMessage(this.#command(message.reply).byte(PUBLISH), message);
  }

  publishRun(run: Run<Content>, done: (verdicts: Verdicts) => void): void {
    const messages = this.config.subject_transform && run.messages.map((message) => this.#rewritten(message));
    this.#features.runs.submit(messages ? { ...run, messages } : run, done);
  }

  async carry(source: Source, version: number, parcels: readonly Parcel[]): Promise<Intake> {
    const { sources } = this.#state;
    // Answered without the log, so that a full disk cannot keep a sender from moving on.
    if (version < this.version) return this.#intake(source, OUTDATED);
    let unadmitted: Refusal | undefined;
    let refusal: Refusal | undefined;
    const note = (outcome: Outcome): void => {
      if (outcome instanceof Refusal) refusal ??= outcome;
    };
    const through = sources.through(source);
    let after = 0;
    for (const addressed of parcels.filter(({ position }) => position > through)) {
      const parcel = this.#rewritten(addressed);
      unadmitted = this.#refuse(parcel);
      if (unadmitted !== undefined) break;
      writeCarry(this.#command(note), { source, version, after }, parcel);
      after = parcel.position;
    }
    await this.group.drained();
    return this.#intake(source, refusal ?? unadmitted);
  }

  /** The sender gives up what the answer covers, so a stream that acks before the sync waits for it here. */
  async #intake(source: Source, refusal: Refusal | undefined): Promise<Intake> {
    const through = this.#state.sources.through(source);
    return (await this.copier.synced()) ? { through, refusal } : { through: 0, refusal: UNAVAILABLE };
  }

  get sources(): Stream["sources"] {
    return this.#state.sources;
  }

  forgetSources(sources: readonly Source[]): void {
    this.#send({ kind: "forgetSources", sources }, undefined);
  }

  purge(request: PurgeRequest): Promise<number | Refusal> {
    const host: PurgeHost = {
      state: this.#state,
      drained: () => this.group.drained(),
      rest: () => new Promise((resolve) => this.#clock.defer(resolve)),
      ask: (slice) => this.#ask({ kind: "purge", request: slice }, Number),
    };
    const ask = (): Promise<number | Refusal> => purgeInSlices(host, request);
    return this.#features.runs.drained()?.then(ask) ?? ask();
  }

  deleteMessage(sequence: number, erase = false): Promise<boolean | Refusal> {
    return this.#ask({ kind: "deleteMessage", sequence, erase: erase || undefined }, Boolean);
  }

  get erasureCount(): number {
    return this.#state.erasures.count;
  }

  capture(): BackupContents {
    return capture(this.#state, this.stored.payloads);
  }

  restore(step: RestoreStep): Promise<Refusal | undefined> {
    this.#restoring = true;
    const bytes = step.kind === "restoreMessages" ? step.records.length : 0;
    const refusal = this.#stopped ? UNAVAILABLE : this.#refuseBytes(bytes, 0);
    if (refusal !== undefined) return Promise.resolve(refusal);
    const hasFormat2 = this.setup.format() >= 2;
    if (step.kind === "restoreStart" && !hasFormat2) return Promise.resolve(undefined);
    const keepsPending = step.kind === "restoreConsumer" && hasFormat2;
    return this.#ask(keepsPending ? { ...step, keepsPending } : step, () => undefined);
  }

  async save(): Promise<boolean> {
    await this.group.drained();
    return !this.#stopped && this.group.tryCheckpoint();
  }

  async configure(version: number, config: StreamConfig): Promise<void> {
    this.#restoring = false;
    // A batch's time expires messages before its commands are applied, and so by a `max_age` that no longer holds.
    const isNew = !this.#hasProposed && this.listener === undefined;
    this.#holdsTime ||= isNew && this.version > 0 && config.max_age !== this.config.max_age;
    await this.#ask({ kind: "configure", version, config }, Boolean);
  }

  /** Records the loss of messages whose bytes are damaged. */
  lose(range: Range, done: () => void): void {
    this.#send({ kind: "lose", range }, done);
  }

  putConsumer(
    decide: () => ConsumerConfig | Refusal,
    onApplied?: (consumer: Consumer) => void,
  ): Promise<Consumer | Refusal> {
    return this.#consumers.put(decide, onApplied);
  }

  resetConsumer(consumer: Consumer, sequence: number, onApplied?: () => void): Promise<number | Refusal> {
    return this.#consumers.reset(consumer, sequence, onApplied);
  }

  deleteConsumer(consumer: Consumer): Promise<boolean | Refusal> {
    return this.#consumers.delete(consumer);
  }

  deliver(consumer: Consumer, budget: Budget, done: (grant: Grant) => void): void {
    this.#consumers.deliver(consumer, budget, done);
  }

  acknowledge(consumer: Consumer, ack: Ack, done?: () => void): void {
    this.#consumers.acknowledge(consumer, ack, done);
  }

  rewind(consumer: Consumer): void {
    this.#consumers.rewind(consumer);
  }

  handBack(consumer: Consumer, unsent: readonly Unsent[]): void {
    this.#consumers.handBack(consumer, unsent);
  }

  recordPosting(consumer: Consumer, posting: Posting): Promise<void> {
    return this.#consumers.recordPosting(consumer, posting);
  }

  /** The waiters are this leader's own, one to an outcome, or there are none. */
  onApplied(waiters: readonly Waiter[], outcomes: readonly Outcome[], effects: Effects): void {
    this.quota?.onApplied(this.#state.messages.bytes + this.group.pendingBytes);
    for (let at = 0; at < waiters.length; at++) this.#answer(waiters[at], outcomes[at]);
    this.#announce(effects);
    this.copier.onChanged();
    // Should its ids be lost, a replay could not tell from the batch alone that one publish took no sequence.
    if (waiters.length > 1 && this.group.pendingBytes === 0 && outcomes.some(isRepeat))
      this.#send({ kind: "tick", consumers: [] }, undefined);
    if (this.#whenDrained.length > 0 && !this.#isBackedUp) this.#releasePublishers();
  }

  onAbandoned(waiters: readonly Waiter[]): void {
    this.#stopped = true;
    for (const waiter of waiters) this.#answer(waiter, UNAVAILABLE);
  }

  /** The next start would take a step of the clock that is not in the log for time that has passed. */
  onStopping(): void {
    const { ageing, maxAgeMs, duplicates } = this.#state;
    if (ageing.earliestMs(maxAgeMs) !== Infinity || duplicates.size > 0) this.#checkClock();
  }

  stop(): void {
    this.#stopped = true;
    this.#alarm.cancel();
    this.copier.onChanged();
    this.#features.stop();
    this.#consumers.stop();
    this.#releasePublishers();
  }

  /** A feature refuses, or tries again later, what needs a message that it was not given. */
  #readOrNothing(sequences: readonly number[]): MaybePromise<(StoredMessage | undefined)[]> {
    const messages = this.#stopped ? [] : this.read(sequences);
    if (Array.isArray(messages)) return messages;
    return messages.catch((error: unknown) => {
      if (error instanceof FileAccessError) return [];
      throw error;
    });
  }

  get #isBackedUp(): boolean {
    return this.#admission.isBackedUp(this.group.pendingBytes + this.#features.runs.waitingBytes);
  }

  #rewritten<Message extends Content>(message: Message): Message {
    const transform = this.#state.config.subject_transform;
    return transform
      ? rewritten(transform, message, this.setup.store.store.context.platform.random)
      : message;
  }

  #refuse({ subject, start, end, headerBytes }: Content, earlierBytes = 0): Refusal | undefined {
    if (this.#stopped) return UNAVAILABLE;
    if (headerBytes > HEADER_BYTES_MAX) return HEADERS_TOO_LARGE;
    if (!isStorableSubject(subject)) return TOO_LARGE_TO_STORE;
    return this.#refuseBytes(subject.length + end - start, earlierBytes);
  }

  #refuseBytes(bytes: number, earlierBytes: number): Refusal | undefined {
    if (this.group.consensus!.lacksSpace) return DISK_FULL;
    const pendingBytes = this.group.pendingBytes + earlierBytes;
    return (
      this.#admission.refuse(bytes, pendingBytes) ??
      this.quota?.refuse(this.#state.messages.bytes + pendingBytes + bytes)
    );
  }

  #command(waiter: Waiter, count?: number): ByteWriter {
    if (!this.#isClockChecked) {
      this.#isClockChecked = true;
      this.#checkClock();
    }
    return this.group.command(waiter, count);
  }

  #checkClock(): void {
    const correction = this.#stopped ? undefined : this.#streamClock.takeCorrection();
    if (correction !== undefined) this.#send(correction, () => this.#features.onClockSet());
  }

  #send(command: PlainCommand, waiter: Waiter): void {
    if (this.#stopped) this.#answer(waiter, UNAVAILABLE);
    else writeCommand(this.#command(waiter), command);
  }

  #sendFeature(order: FeatureOrder, done?: (outcome: RunsOutcome | Refusal) => void): void {
    // Only runs are awaited, and they have no other outcome.
    const waiter = done && ((outcome: Outcome) => done(outcome as RunsOutcome | Refusal));
    if (this.#stopped) this.#answer(waiter, UNAVAILABLE);
    else writeFeature(this.#command(waiter, Math.max(1, sequencesOf(order))).byte(FEATURE), order);
  }

  #ask<T>(command: PlainCommand, interpret: (outcome: Outcome) => T): Promise<T | Refusal> {
    return new Promise((resolve) => {
      this.#send(command, (outcome) => resolve(outcome instanceof Refusal ? outcome : interpret(outcome)));
    });
  }

  #answer(waiter: Waiter, outcome: Outcome): void {
    if (typeof waiter !== "string") return waiter?.(outcome);
    if (typeof outcome === "number") return this.listener?.onStored(waiter, Math.abs(outcome), outcome < 0);
    assert(outcome instanceof Refusal, "a publish is stored or refused");
    this.listener?.onRefused(waiter, outcome);
  }

  #announce({ arrivals, configured, put, deleted, touched, abandoned }: Effects): void {
    this.#review(touched);
    const { listener } = this;
    if (configured) listener?.onConfigured();
    if (arrivals !== undefined) for (const arrival of arrivals) listener?.onArrived(arrival);
    for (const [consumer, message] of abandoned) listener?.onAbandoned(consumer, message);
    for (const consumer of deleted) listener?.onConsumerDeleted(consumer);
    for (const consumer of put)
      if (this.#consumers.own(consumer) !== undefined) listener?.onConsumerPut(consumer);
    for (const consumer of touched)
      if (this.#consumers.own(consumer) !== undefined) listener?.onConsumerReady(consumer);
  }

  #review(consumers: Iterable<ConsumerState>): void {
    if (this.#stopped) return;
    this.#alarm.review(consumers);
    if (this.#restoring) return;
    if (this.#streamClock.hasStampAhead) this.#checkClock();
    this.#features.review();
  }

  #releasePublishers(): void {
    for (const callback of this.#whenDrained.splice(0)) callback();
  }
}
