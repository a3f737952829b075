// Subscriptions, and the consumers behind them. A record is stored before its consumer is created and removed after
// that is deleted, so a crash in between leaves no consumer that nothing knows of.
import type { Allocation } from "../../platform/budget.js";
import { type ServiceContext, listenAsClient, newId } from "./context.js";
import { type Channels, ConsumerHandle } from "./channels.js";
import * as errors from "./errors.js";
import { SubscriptionSender } from "./sender.js";
import type { JetStreamClient } from "./jetstream-client.js";
import { consumerOf, fitsName, streamOf } from "./names.js";
import type { Registry, SubscriptionRecord } from "./registry.js";
import type { StanSubscribeRequest } from "./wire.js";

/** Its record, and its part of a sender. Its consumer is counted by the stream. */
const SUBSCRIPTION_BYTES = 4096;
const DELETIONS = "$JS.EVENT.ADVISORY.CONSUMER.DELETED.";

/** Closing keeps a durable's place in its channel, and unsubscribing gives it up. */
export type Parting = "close" | "unsubscribe";

export class StanSubscriptions {
  readonly #context: ServiceContext;
  readonly #jetstream: JetStreamClient;
  readonly #registry: Registry;
  readonly #channels: Channels;
  /** The client has a subscription that can deliver nothing more. */
  readonly #onStranded: (clientId: string, reason: string) => void;
  /** By client, and then by id. */
  readonly #ofClient = new Map<string, Map<string, SubscriptionRecord>>();
  readonly #countOfChannel = new Map<string, number>();
  /** By `keyOf`, those that have members. */
  readonly #senders = new Map<string, SubscriptionSender>();
  /** By the id of each member. */
  readonly #served = new Map<string, { readonly sender: SubscriptionSender; readonly channel: string }>();
  readonly #lanes = new Lanes();
  readonly #memory: Allocation;

  constructor(
    context: ServiceContext,
    jetstream: JetStreamClient,
    registry: Registry,
    channels: Channels,
    onStranded: (clientId: string, reason: string) => void,
  ) {
    this.#context = context;
    this.#jetstream = jetstream;
    this.#registry = registry;
    this.#channels = channels;
    this.#onStranded = onStranded;
    this.#memory = context.platform.budget.allocation("subscriptions");
    const stopListening = listenAsClient(context.account.router, `${DELETIONS}*.*`, ({ subject }) =>
      this.#senders.get(subject.slice(DELETIONS.length))?.doubt(),
    );
    context.tasks.stopped.add(() => {
      stopListening();
      this.#memory.set(0);
      for (const sender of this.#senders.values()) sender.close();
    });
  }

  of(clientId: string): SubscriptionRecord[] {
    return [...(this.#ofClient.get(clientId)?.values() ?? [])];
  }

  restore(record: SubscriptionRecord): void {
    this.#remember(record);
    this.#attach(record, this.#senders.get(keyOf(record)) ?? this.#newSender(record));
  }

  /** Calls `confirm` ahead of the first delivery, which the client could not acknowledge without it. */
  async subscribe(request: StanSubscribeRequest, confirm: (id: string) => void): Promise<void> {
    const { clientId, channel, group, durable, inbox, inFlightMax, ackWaitSeconds } = request;
    const id = newId(this.#context);
    const record = { id, clientId, channel, group, durable, inbox, inFlightMax, ackWaitSeconds };
    if (!fitsName(consumerOf(record))) throw new errors.StreamingError(errors.NAME_TOO_LONG);
    await this.#channels.ensure(channel);
    const [holder] = group === "" ? (this.#senders.get(keyOf(record))?.members ?? []) : [];
    if (holder && !this.#context.options.streamingReplacesDurables)
      throw new errors.StreamingError(errors.DUPLICATE_DURABLE);
    if (holder) await this.end(holder, "close");

    const limit = this.#channels.limits(channel).subscriptionsMax || Infinity;
    if ((this.#countOfChannel.get(channel) ?? 0) >= limit || !this.#memory.admits(SUBSCRIPTION_BYTES))
      throw new errors.StreamingError(errors.TOO_MANY_SUBSCRIPTIONS);
    this.#remember(record);
    try {
      await this.#registry.putSubscription(record);
      await this.#lanes.run(keyOf(record), async () => {
        const existing = this.#senders.get(keyOf(record));
        const sender = existing ?? this.#newSender(record);
        if (!existing) await sender.establish(request);
        if (this.#context.tasks.stopping) throw new errors.StreamingError(errors.STORE_UNAVAILABLE);
        confirm(id);
        this.#attach(record, sender);
      });
    } catch (error) {
      // What cannot be undone now goes with the client.
      await this.end(record, "close").catch(() => {});
      throw error;
    }
  }

  acknowledge(id: string, channel: string, sequence: number): void {
    const served = this.#served.get(id);
    if (served?.channel === channel) served.sender.acknowledge(sequence);
  }

  /** May be called again if it fails. */
  async end(record: SubscriptionRecord, parting: Parting): Promise<void> {
    await this.#leave(record, parting);
    await this.#registry.removeSubscription(record);
    this.#forget(record);
  }

  /** Closes the client's subscriptions, and removes their records with its own. May be called again if it fails. */
  async endClient(clientId: string): Promise<void> {
    const records = this.of(clientId);
    await Promise.all(records.map((record) => this.#leave(record, "close")));
    await this.#registry.removeClient(clientId);
    for (const record of records) this.#forget(record);
  }

  #leave(record: SubscriptionRecord, parting: Parting): Promise<void> {
    const key = keyOf(record);
    return this.#lanes.run(key, async () => {
      const sender = this.#senders.get(key);
      this.#served.delete(record.id);
      sender?.remove(record);
      if (sender?.members.length) return;
      this.#senders.delete(key);
      await sender?.idle();
      if (record.durable === "" || parting === "unsubscribe") await this.#consumerOf(record).delete();
    });
  }

  #attach(record: SubscriptionRecord, sender: SubscriptionSender): void {
    this.#senders.set(keyOf(record), sender);
    this.#served.set(record.id, { sender, channel: record.channel });
    sender.add(record);
  }

  #newSender(record: SubscriptionRecord): SubscriptionSender {
    const consumer = this.#consumerOf(record);
    const onOrphaned = (): void => {
      const reason = `consumer ${consumer.stream} > ${consumer.name} was deleted`;
      for (const { clientId } of sender.members) this.#onStranded(clientId, reason);
    };
    const { channel, group } = record;
    const sender = new SubscriptionSender({ context: this.#context, consumer, channel, group, onOrphaned });
    return sender;
  }

  #consumerOf(record: SubscriptionRecord): ConsumerHandle {
    return new ConsumerHandle(this.#jetstream, streamOf(record.channel), consumerOf(record));
  }

  #remember(record: SubscriptionRecord): void {
    const records = this.#ofClient.get(record.clientId) ?? new Map<string, SubscriptionRecord>();
    this.#ofClient.set(record.clientId, records.set(record.id, record));
    this.#count(record.channel, +1);
  }

  #forget(record: SubscriptionRecord): void {
    const records = this.#ofClient.get(record.clientId);
    if (!records?.delete(record.id)) return;
    if (records.size === 0) this.#ofClient.delete(record.clientId);
    this.#count(record.channel, -1);
  }

  #count(channel: string, change: number): void {
    if (!this.#context.tasks.stopping) this.#memory.draw(change * SUBSCRIPTION_BYTES);
    const count = (this.#countOfChannel.get(channel) ?? 0) + change;
    if (count === 0) this.#countOfChannel.delete(channel);
    else this.#countOfChannel.set(channel, count);
  }
}

function keyOf(record: SubscriptionRecord): string {
  return `${streamOf(record.channel)}.${consumerOf(record)}`;
}

/** Runs the tasks of each key one after another. A key with no task takes no memory. */
export class Lanes {
  readonly #last = new Map<string, Promise<unknown>>();

  run<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    const result = (this.#last.get(key) ?? Promise.resolve()).then(task);
    const forget = (): void => {
      if (this.#last.get(key) === ended) this.#last.delete(key);
    };
    const ended = result.then(forget, forget);
    this.#last.set(key, ended);
    return result;
  }
}
