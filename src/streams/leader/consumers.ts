import type { Clock } from "../../platform/clock.js";
import type { AnyGroup } from "../../replica/group.js";
import { isTransient } from "../../store/errors.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { Serial } from "../../support/serial.js";
import { msToNanoseconds } from "../../support/time.js";
import type { Posting } from "../features/dead-letters/machine.js";
import type { PlainCommand } from "../machine/commands.js";
import { type ConsumerConfig, livesOnLeader } from "../machine/config.js";
import { type ConsumerState, LOCAL } from "../machine/consumer/consumer-state.js";
import {
  type Ack,
  type Budget,
  type Consumer,
  EMPTY_GRANT,
  type Grant,
  type Unsent,
} from "../machine/consumer/consumer.js";
import { deliver, handBack } from "../machine/consumer/delivery.js";
import {
  deleteConsumer,
  putConsumer,
  type PutOptions,
  resetConsumer,
} from "../machine/consumer/lifecycle.js";
import type { Outcome } from "../machine/machine.js";
import { CONSUMER_NOT_FOUND } from "../machine/refusals.js";
import type { MachineState } from "../machine/state.js";

/** What a stream's leader lends to its consumers. */
export interface ConsumerHost {
  readonly group: AnyGroup;
  isStopped(): boolean;
  /** Whether every replica knows format 2. */
  hasFormat2(): boolean;
  findByTime(time: bigint): number;
  send(command: PlainCommand, done: ((outcome: Outcome) => void) | undefined): void;
  ask<T>(command: PlainCommand, interpret: (outcome: Outcome) => T): Promise<T | Refusal>;
  /** Acts on the effects of a change that was made outside the log. */
  announce(): void;
}

/** A leader's changes to its consumers: through the log, or at once for one that lives only on the leader. */
export class LeadingConsumers {
  /** A delivery's message may be gone by the time its grant is handed over, and is to be sent all the same. */
  granting = false;
  readonly #state: MachineState;
  readonly #clock: Clock;
  readonly #changes = new Serial();

  constructor(
    state: MachineState,
    clock: Clock,
    private readonly host: ConsumerHost,
  ) {
    this.#state = state;
    this.#clock = clock;
  }

  put(
    decide: () => ConsumerConfig | Refusal,
    onApplied?: (consumer: Consumer) => void,
  ): Promise<Consumer | Refusal> {
    return this.#change(async () => {
      const config = decide();
      if (config instanceof Refusal) return config;
      const state = this.#state;
      const isLocal = livesOnLeader(config, state.config);
      const id = state.consumers.byName.get(config.name)?.id ?? (isLocal ? LOCAL : state.lastConsumerId + 1);
      const options = this.#optionsFor(config);
      const applied = (consumer: Consumer | undefined): Consumer | Refusal => {
        if (consumer !== undefined) onApplied?.(consumer);
        return consumer ?? CONSUMER_NOT_FOUND;
      };
      if (id === LOCAL)
        return this.#locally(() =>
          applied(putConsumer(state, id, config, msToNanoseconds(this.#clock.nowMs()), options)),
        );
      return this.host.ask({ kind: "putConsumer", consumer: id, config, ...options }, () =>
        applied(state.consumers.get(id)),
      );
    });
  }

  reset(consumer: Consumer, sequence: number, onApplied?: () => void): Promise<number | Refusal> {
    const applied = (outcome: Outcome): number | Refusal => {
      onApplied?.();
      return typeof outcome === "number" ? outcome : CONSUMER_NOT_FOUND;
    };
    return this.#change(async () => {
      const own = this.own(consumer);
      if (own === undefined) return CONSUMER_NOT_FOUND;
      if (own.id === LOCAL) return this.#locally(() => applied(resetConsumer(this.#state, own, sequence)));
      return this.host.ask({ kind: "resetConsumer", consumer: own.id, sequence }, applied);
    });
  }

  delete(consumer: Consumer): Promise<boolean | Refusal> {
    return this.#change(async () => {
      const own = this.own(consumer);
      if (own === undefined) return false;
      if (own.id !== LOCAL) return this.host.ask({ kind: "deleteConsumer", consumer: own.id }, Boolean);
      this.#locally(() => deleteConsumer(this.#state, own));
      return true;
    });
  }

  deliver(consumer: Consumer, budget: Budget, done: (grant: Grant) => void): void {
    const id = this.own(consumer)?.id ?? LOCAL;
    const hand = (outcome: Outcome): void => {
      this.granting = true;
      done(typeof outcome === "object" && "deliveries" in outcome ? outcome : EMPTY_GRANT);
      this.granting = false;
    };
    if (id !== LOCAL && !this.host.isStopped())
      return this.host.send({ kind: "deliver", consumer: id, budget }, hand);
    this.#clock.defer(() => {
      const own = this.host.isStopped() ? undefined : this.own(consumer);
      if (own === undefined) done(EMPTY_GRANT);
      else this.#locally(() => hand(deliver(this.#state, own, budget, this.#clock.nowMs())));
    });
  }

  acknowledge(consumer: Consumer, ack: Ack, done?: () => void): void {
    const own = this.own(consumer);
    if (own === undefined) return;
    if (own.id === LOCAL) done?.();
    else
      this.host.send(
        { kind: "acknowledge", consumer: own.id, ack },
        done && ((outcome) => outcome === undefined && done()),
      );
  }

  rewind(consumer: Consumer): void {
    const own = this.own(consumer);
    if (own?.order === "stream") this.host.send({ kind: "rewind", consumer: own.id }, undefined);
  }

  handBack(consumer: Consumer, unsent: readonly Unsent[]): void {
    const own = this.own(consumer);
    if (own === undefined) return;
    if (own.id !== LOCAL) return this.host.send({ kind: "handBack", consumer: own.id, unsent }, undefined);
    // Like a grant, so that the two keep their order.
    this.#clock.defer(() => {
      if (!this.host.isStopped()) this.#locally(() => handBack(this.#state, own, unsent));
    });
  }

  async recordPosting(consumer: Consumer, posting: Posting): Promise<void> {
    if (this.own(consumer) !== undefined)
      await this.host.ask({ kind: "post", consumer: consumer.id, posting }, Boolean);
  }

  stop(): void {
    // They are in no log, so no later leader would know to delete them.
    for (const consumer of this.#state.consumers.all())
      if (consumer.id === LOCAL) this.#state.consumers.delete(consumer);
  }

  /** Undefined once it has been deleted, even if another has its name. */
  own(consumer: Consumer): ConsumerState | undefined {
    const own = this.#state.consumers.byName.get(consumer.config.name);
    return own === consumer ? own : undefined;
  }

  #optionsFor({ opt_start_time, sourcing }: ConsumerConfig): PutOptions {
    if (!this.host.hasFormat2()) return {};
    // The machine's own search is right only among stamps that never go back.
    const isSearched = opt_start_time !== undefined && this.#state.messages.index.descents.length > 0;
    // A mirror or a source that has changed its filter has no place for what the old one took.
    return {
      start: isSearched ? this.host.findByTime(opt_start_time) : undefined,
      keepsPending: sourcing ? undefined : true,
    };
  }

  /** A consumer's definition has to survive the loss of any one file, so the answer waits for a checkpoint. */
  async #change<T>(change: () => Promise<T>): Promise<T | Refusal> {
    let isStored = false;
    const result = await this.#changes.run(async () => {
      await this.host.group.drained();
      if (this.host.isStopped()) return UNAVAILABLE;
      const changing = change();
      isStored = this.host.group.pendingBytes > 0;
      return changing;
    });
    if (isStored && !this.host.isStopped())
      await this.host.group.checkpoint().catch((error: unknown) => this.#tolerateShortage(error));
    return result;
  }

  /** On a full disk the journal's copy has to do, since a new consumer may be what will drain it. */
  async #tolerateShortage(error: unknown): Promise<void> {
    const { space, halt } = this.host.group.store.store.context;
    if (isTransient(error)) return space.noteFailure(error);
    halt(error);
    throw error;
  }

  #locally<T>(change: () => T): T {
    const result = change();
    this.host.announce();
    return result;
  }
}
