import { isTransient } from "../../store/errors.js";
import { assert } from "../../support/assert.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { Serial } from "../../support/serial.js";
import { msToNanoseconds } from "../../support/time.js";
import { type ConsumerConfig, livesOnLeader } from "../machine/config.js";
import { ConsumerSet } from "../machine/consumer/consumer-set.js";
import { ConsumerState } from "../machine/consumer/consumer-state.js";
import {
  type Ack,
  type Consumer,
  EMPTY_GRANT,
  type Grant,
  type GrantLimits,
  LOCAL,
  type Unsent,
} from "../machine/consumer/consumer.js";
import { grantDeliveries, handBack } from "../machine/consumer/delivery.js";
import { type PutOptions, restartConsumer, startConsumer } from "../machine/consumer/lifecycle.js";
import { NONE, SETTLED } from "../machine/consumer/pending.js";
import { Effects } from "../machine/effects.js";
import { CONSUMER_NOT_FOUND, OUT_OF_MEMORY } from "../machine/refusals.js";
import { rehearseConsumer, rehearseReset } from "../machine/rehearsal.js";
import { skipPurged } from "../machine/removals.js";
import type { MachineState, MessageWatcher } from "../machine/state.js";
import type { StreamLog } from "./log.js";

/** A stream's consumers, on its leader. Changes go through the log, or are made at once for one that is `LOCAL`. */
export class StreamConsumers {
  readonly #log: StreamLog;
  readonly #local: LocalConsumers;
  readonly #changes = new Serial();

  /** `announce` acts on the effects of a change that was made outside the log. */
  constructor(log: StreamLog, announce: (effects: Effects) => void) {
    this.#log = log;
    this.#local = new LocalConsumers(log.state, announce);
  }

  get size(): number {
    return this.#log.state.consumers.byName.size + this.#local.byName.size;
  }

  get(name: string): Consumer | undefined {
    return this.#stateOf(name);
  }

  has(name: string): boolean {
    return this.get(name) !== undefined;
  }

  *values(): Generator<Consumer> {
    yield* this.#log.state.consumers.all();
    yield* this.#local.byName.values();
  }

  /** Those that could be given a message which the filter takes. One may be there more than once. */
  overlapping(filter: string): Consumer[] {
    return [
      ...this.#log.state.consumers.overlapping(filter),
      ...(this.#local.consumers?.overlapping(filter) ?? []),
    ];
  }

  /** False once it has been deleted, even if another has its name. */
  exists(consumer: Consumer): consumer is ConsumerState {
    return this.get(consumer.config.name) === consumer;
  }

  /**
   * Creates the consumer of that name, or changes its configuration. `decide` runs once every earlier change
   * of a consumer has been applied, so what it checks still holds when its answer takes effect. It may run earlier too.
   * `onApplied` sees the consumer as the change left it, before it delivers anything more.
   */
  put(
    decide: () => ConsumerConfig | Refusal,
    onApplied?: (consumer: Consumer) => void,
  ): Promise<Consumer | Refusal> {
    const { state, clock } = this.#log;
    const rehearse = (): void => {
      const config = decide();
      if (config instanceof Refusal) return;
      rehearseConsumer(state, this.#stateOf(config.name), config, this.#optionsFor(config).start);
    };
    return this.#change<Consumer>(rehearse, (done) => {
      const config = decide();
      if (config instanceof Refusal) return done(config);
      const before = this.get(config.name);
      const id = before?.id ?? (livesOnLeader(config, state.config) ? LOCAL : state.lastConsumerId + 1);
      const isFollowerFull = id !== LOCAL && this.#log.group.consensus?.lacksMemory === true;
      if (!this.#log.memory.admitsConsumer(config, before?.config, isFollowerFull))
        return done(OUT_OF_MEMORY);
      const options = this.#optionsFor(config);
      const applied = (consumer: Consumer | undefined): void => {
        if (consumer !== undefined) onApplied?.(consumer);
        done(consumer ?? CONSUMER_NOT_FOUND);
      };
      if (id === LOCAL) return this.#local.put(config, msToNanoseconds(clock.nowMs()), options, applied);
      this.#log.send({ kind: "putConsumer", consumer: id, config, ...options }, (refusal) =>
        refusal === undefined ? applied(state.consumers.get(id)) : done(refusal),
      );
    });
  }

  /**
   * Makes it start afresh at `sequence`, or with 0 at its oldest unacknowledged message, and gives where.
   * `onApplied` runs before it delivers anything more.
   */
  reset(consumer: Consumer, sequence: number, onApplied?: () => void): Promise<number | Refusal> {
    const rehearse = (): unknown => this.exists(consumer) && rehearseReset(consumer, sequence);
    return this.#change<number>(rehearse, (done) => {
      const applied = (start: number | Refusal): void => {
        if (!(start instanceof Refusal)) onApplied?.();
        done(start);
      };
      if (!this.exists(consumer)) done(CONSUMER_NOT_FOUND);
      else if (consumer.id === LOCAL) this.#local.reset(consumer, sequence, applied);
      else this.#log.send({ kind: "resetConsumer", consumer: consumer.id, sequence }, applied);
    });
  }

  /** Gives false if it was already gone. */
  delete(consumer: Consumer): Promise<boolean | Refusal> {
    return this.#change<boolean>(undefined, (done) => {
      if (!this.exists(consumer)) return done(false);
      if (consumer.id !== LOCAL)
        return this.#log.send({ kind: "deleteConsumer", consumer: consumer.id }, done);
      this.#local.delete(consumer);
      done(true);
    });
  }

  /**
   * Records the consumer's next deliveries, redeliveries first, then calls back with them. The callback is
   * never called from within this call, and must `readGranted` them before it returns. Callbacks keep their order.
   */
  deliver(consumer: Consumer, limits: GrantLimits, done: (grant: Grant) => void): void {
    const log = this.#log;
    if (consumer.id !== LOCAL && !log.stopped && this.exists(consumer)) {
      return log.send({ kind: "deliver", consumer: consumer.id, limits }, (grant) =>
        done(grant instanceof Refusal ? EMPTY_GRANT : grant),
      );
    }
    log.clock.defer(() => {
      if (log.stopped || log.removals.isBusy || !this.exists(consumer)) return done(EMPTY_GRANT);
      const grant = grantDeliveries(log.state, consumer, limits, log.clock.nowMs());
      log.memory.countProgress(consumer);
      done(grant);
    });
  }

  /** How many messages the node's memory lets it be given now. */
  deliveriesAllowed(consumer: Consumer): number {
    return this.exists(consumer) ? this.#log.memory.deliveriesAllowed(consumer) : 0;
  }

  /** `done` is called once it is stored, and never if that fails. An ack of nothing pending is no error. */
  acknowledge(consumer: Consumer, ack: Ack, done?: () => void): void {
    if (!this.exists(consumer)) return;
    if (consumer.id === LOCAL) return done?.();
    if (this.#log.admission.isFlooded(this.#log.pendingBytes)) return;
    // With no backlog, a plain ack frees nothing for delivery.
    const isAwaited = done !== undefined || ack.kind !== "ack" || consumer.pendingCount > 0;
    this.#log.send(
      { kind: "acknowledge", consumer: consumer.id, ack },
      done && ((refusal) => refusal ?? done()),
      isAwaited,
    );
  }

  /**
   * In stream order, makes the next delivery start from the oldest unacknowledged message, and charges none of
   * them. Grants asked for earlier may be ahead of it, and should be handed back.
   */
  rewind(consumer: Consumer): void {
    if (consumer.order === "stream" && this.exists(consumer))
      this.#log.send({ kind: "rewind", consumer: consumer.id });
  }

  /** Undoes granted deliveries that reached nobody. */
  handBack(consumer: Consumer, unsent: readonly Unsent[]): void {
    const log = this.#log;
    if (!this.exists(consumer)) return;
    if (consumer.id !== LOCAL) return log.send({ kind: "handBack", consumer: consumer.id, unsent });
    // It waits a turn as a grant does, so that the two keep their order.
    log.clock.defer(() => log.stopped || this.#local.handBack(consumer, unsent));
  }

  stop(): void {
    this.#local.clear();
  }

  #stateOf(name: string): ConsumerState | undefined {
    return this.#log.state.consumers.byName.get(name) ?? this.#local.byName.get(name);
  }

  #optionsFor({ opt_start_time, sourcing }: ConsumerConfig): PutOptions {
    const { hasFormat2, state, streamClock } = this.#log;
    if (!hasFormat2) return {};
    // The machine's own search is right only among stamps that never go back.
    const isSearched = opt_start_time !== undefined && state.messages.index.descents.length > 0;
    // A mirror or a source that has changed its filter has no place for what the old one took.
    return {
      start: isSearched ? streamClock.findByTime(opt_start_time) : undefined,
      keepsPending: sourcing ? undefined : true,
    };
  }

  /** A consumer's definition has to survive the loss of any one file, so the answer waits for a checkpoint. */
  async #change<T>(
    rehearse: (() => unknown) | undefined,
    change: (done: (result: T | Refusal) => void) => void,
  ): Promise<T | Refusal> {
    const log = this.#log;
    let isLogged = false;
    const result = await this.#changes.run(async () => {
      const fetching = rehearse && log.state.messages.index.prefetch(() => log.stopped || rehearse());
      if (fetching !== undefined) await fetching;
      await log.drained();
      if (log.stopped) return UNAVAILABLE;
      return log.removals.whenDone(() => {
        const changing = new Promise<T | Refusal>(change);
        isLogged = log.pendingBytes > 0;
        return changing;
      });
    });
    // What the consumer kept may take longer to remove, but the change itself is made.
    await log.removals.whenDone(() => undefined, log.tuning.removalWaitMs);
    if (isLogged && !log.stopped)
      await log.group.checkpoint().catch((error: unknown) => this.#tolerateShortage(error));
    return result;
  }

  /** On a full disk the journal's copy has to do, since a new consumer may be what will drain it. */
  async #tolerateShortage(error: unknown): Promise<void> {
    const { space, halt } = this.#log.setup.store.store.context;
    if (isTransient(error)) return space.noteFailure(error);
    halt(error);
    throw error;
  }
}

const NO_CONSUMERS = new Map<string, ConsumerState>();

/**
 * The consumers that are in no log and end with their leader. They take no acks and hold no message back, so the
 * replicated state never depends on them, and they only watch its messages come and go.
 */
class LocalConsumers implements MessageWatcher {
  readonly #state: MachineState;
  readonly #announce: (effects: Effects) => void;
  /** Only while there are any, so that other streams pay nothing. */
  #live: { readonly set: ConsumerSet; readonly stopWatching: () => void } | undefined;

  constructor(state: MachineState, announce: (effects: Effects) => void) {
    this.#state = state;
    this.#announce = announce;
  }

  get consumers(): ConsumerSet | undefined {
    return this.#live?.set;
  }

  get byName(): ReadonlyMap<string, ConsumerState> {
    return this.#live?.set.byName ?? NO_CONSUMERS;
  }

  put(
    config: ConsumerConfig,
    created: bigint,
    options: PutOptions,
    applied: (consumer: Consumer) => void,
  ): void {
    assert(config.ack_policy === "none", "a consumer that takes acks is in the log");
    const { messages } = this.#state;
    const { set } = (this.#live ??= {
      set: new ConsumerSet(messages.index),
      stopWatching: this.#state.watch(this),
    });
    let consumer = set.byName.get(config.name);
    if (consumer === undefined) {
      consumer = startConsumer(new ConsumerState(LOCAL, config, created, messages), options.start);
      set.add(consumer);
    } else {
      consumer.configure(config);
      set.refilter(consumer, false);
    }
    applied(consumer);
    this.#tell(consumer, "put");
  }

  reset(consumer: ConsumerState, sequence: number, applied: (start: number) => void): void {
    applied(restartConsumer(consumer, sequence));
    this.#tell(consumer, "put");
  }

  delete(consumer: ConsumerState): void {
    this.#live?.set.delete(consumer);
    if (this.byName.size === 0) this.clear();
    this.#tell(consumer, "deleted");
  }

  handBack(consumer: ConsumerState, unsent: readonly Unsent[]): void {
    handBack(consumer, unsent);
    this.#tell(consumer);
  }

  clear(): void {
    this.#live?.stopWatching();
    this.#live = undefined;
  }

  onStored(subjectId: number, sequence: number, effects: Effects): void {
    effects.noteMatched(this.#live!.set.noteStored(subjectId, sequence));
  }

  onRemoving(subjectId: number, sequence: number, effects: Effects): void {
    for (const consumer of this.#live!.set.noteRemoving(subjectId, sequence, effects)) {
      const handedBack = consumer.pending.find(sequence);
      if (handedBack === NONE) continue;
      consumer.conclude(handedBack, SETTLED);
      effects.touch(consumer);
    }
  }

  onEmptied(): void {
    for (const consumer of this.byName.values()) consumer.forgetMissing();
  }

  onPurged(effects: Effects): void {
    for (const consumer of this.byName.values()) {
      skipPurged(consumer, this.#state.messages);
      effects.touch(consumer);
    }
  }

  #tell(consumer: ConsumerState, change?: "put" | "deleted"): void {
    const effects = new Effects();
    effects.touch(consumer);
    if (change !== undefined) effects[change] = [consumer];
    this.#announce(effects);
  }
}
