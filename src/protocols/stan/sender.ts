// Passes one consumer's deliveries on to its subscription, or to the members of its queue group.
//
// It listens to the consumer only while some member's inbox has a listener. Whenever deliveries may have been lost,
// it moves the consumer to a new subject: a consumer with stream order takes that for its subscriber's return, and
// goes back to the oldest unacknowledged message, while whatever was on its way to the old subject is dropped.
import { isDeepStrictEqual } from "node:util";
import type { Timer } from "../../platform/clock.js";
import type { Endpoint, Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { payloadOf } from "../../support/headers.js";
import { type Context, countListeners, listenAsClient, newId, sendToClient, stampOf } from "./context.js";
import type { ConsumerHandle, ConsumerTerms, StartPoint } from "./channels.js";
import { describeStanError, ignoreNotFound, isNotFound } from "./errors.js";
import { labelOf, ownSubject } from "./names.js";
import type { SubscriptionRecord } from "./registry.js";
import { encodeDelivery, type StanSubscribeRequest } from "./wire.js";

const RETRY_MS = 250;
const IN_FLIGHT_MAX = 2 ** 31 - 1;
const ACK = Buffer.alloc(0);

interface Presence {
  listeners: number;
  readonly stopWatching: () => void;
}

export interface SenderOptions {
  readonly context: Context;
  readonly consumer: ConsumerHandle;
  readonly channel: string;
  /** Empty for a subscription that is in none. */
  readonly group: string;
  /** Its consumer turned out to have been deleted. */
  readonly onOrphaned: () => void;
}

export class SubscriptionSender implements Endpoint {
  readonly #options: SenderOptions;
  readonly #router: Router;
  readonly #label: string;
  readonly #workload: Workload | undefined;
  readonly #members = new Map<SubscriptionRecord, Presence>();
  /** The members whose inboxes have a listener. */
  #present: SubscriptionRecord[] = [];
  /** Stays true while the last of several members remains, since what it holds is not to be repeated either. */
  #isShared = false;
  #origin: StartPoint | undefined;
  /** What the consumer is known to have been given. */
  #applied: ConsumerTerms | undefined;
  #subject: string;
  #stopListening: (() => void) | undefined;
  #deliveredThrough = 0;
  #updating: Promise<void> | undefined;
  #retryTimer: Timer | undefined;
  #isInDoubt = false;
  #hasWarned = false;

  constructor(options: SenderOptions) {
    this.#options = options;
    this.#router = options.context.account.router;
    this.#workload = options.group === "" ? undefined : new Workload();
    this.#label = labelOf(options);
    this.#subject = this.#newSubject();
  }

  get members(): SubscriptionRecord[] {
    return [...this.#members.keys()];
  }

  get congested(): boolean {
    return this.#present.length > 0 && this.#present.every((member) => this.#congestionOf(member));
  }

  whenDrained(callback: () => void): void {
    let called = false;
    const once = (): void => {
      if (called) return;
      called = true;
      callback();
    };
    const endpoints = this.#present.flatMap((member) => this.#congestionOf(member) ?? []);
    if (endpoints.length === 0) once();
    for (const endpoint of endpoints) endpoint.whenDrained(once);
  }

  holdReads(): () => void {
    return () => {};
  }

  /** Creates the consumer for its first member, or resumes the one there is, whatever start was asked for. */
  async establish(request: StanSubscribeRequest): Promise<void> {
    const { consumer, context } = this.#options;
    const origin =
      (await consumer.origin().catch(ignoreNotFound)) ??
      (await consumer.originFor(request, context.platform.clock.nowMs()));
    const terms = termsOf(this.#subject, [request]);
    this.#deliveredThrough = await consumer.put(origin, terms);
    this.#origin = origin;
    this.#applied = terms;
  }

  add(member: SubscriptionRecord): void {
    const stopWatching = this.#router.watchInterest(member.inbox, () => this.#onInterest(member));
    this.#members.set(member, { listeners: countListeners(this.#router, member.inbox), stopWatching });
    this.#review();
  }

  remove(member: SubscriptionRecord): void {
    this.#members.get(member)?.stopWatching();
    if (!this.#members.delete(member)) return;
    this.#takeBackFrom(member);
    this.#review();
  }

  acknowledge(sequence: number): void {
    this.#workload?.release(sequence);
    this.#router.send(this.#options.consumer.ackSubject(sequence), ACK);
  }

  /** Finds out whether the consumer is as it was left, by giving it its terms again. */
  doubt(): void {
    this.#isInDoubt = true;
    this.#review();
  }

  /** Resolves once it has no request in flight. It must have no members. */
  async idle(): Promise<void> {
    await this.#updating;
  }

  close(): void {
    for (const { stopWatching } of this.#members.values()) stopWatching();
    this.#members.clear();
    this.#review();
  }

  #onInterest(member: SubscriptionRecord): void {
    const presence = this.#members.get(member);
    const listeners = countListeners(this.#router, member.inbox);
    if (!presence || listeners === presence.listeners) return;
    // A client may be back before its old connection is known to be dead, and the end of that one loses nothing.
    if (listeners === 0 || listeners > presence.listeners) this.#takeBackFrom(member);
    presence.listeners = listeners;
    this.#review();
  }

  /** What the member was sent may not have reached it, or will never be acknowledged. */
  #takeBackFrom(member: SubscriptionRecord): void {
    if (this.#workload?.releaseAllOf(member) ?? true) this.#hangUp();
  }

  #hangUp(): void {
    if (!this.#stopListening) return;
    this.#stopListening();
    this.#stopListening = undefined;
    this.#subject = this.#newSubject();
  }

  /** Brings the consumer, and the listening to it, into line with the members that are present. */
  #review(): void {
    this.#present = this.members.filter((member) => this.#members.get(member)?.listeners);
    if (this.#present.length !== 1) this.#isShared = this.#present.length > 1;
    this.#retryTimer?.cancel();
    if (this.#present.length === 0) return this.#hangUp();
    const wanted = termsOf(this.#subject, this.#present);
    const applied = this.#applied;
    if (applied?.subject === wanted.subject) {
      this.#stopListening ??= listenAsClient(this.#router, wanted.subject, this.#onDelivery, this);
      if (!this.#isInDoubt && isDeepStrictEqual(applied, wanted)) return;
    }
    this.#updating ??= this.#update(wanted).then(
      () => {
        this.#updating = undefined;
        this.#hasWarned = false;
        this.#review();
      },
      (error: unknown) => {
        this.#updating = undefined;
        this.#onUpdateFailed(error);
      },
    );
  }

  async #update(terms: ConsumerTerms): Promise<void> {
    const { consumer, context } = this.#options;
    this.#isInDoubt = false;
    // Interest leaves in batches, and the consumer does not move while its old subject has any.
    await new Promise<void>((resolve) => context.platform.clock.defer(resolve));
    this.#origin ??= await consumer.origin();
    const deliveredThrough = await consumer.put(this.#origin, terms, "update");
    if (!this.#stopListening) this.#deliveredThrough = Math.max(this.#deliveredThrough, deliveredThrough);
    this.#applied = terms;
  }

  #onUpdateFailed(error: unknown): void {
    const { context, consumer, onOrphaned } = this.#options;
    if (this.#present.length === 0) return;
    if (isNotFound(error)) return onOrphaned();
    if (!this.#hasWarned) {
      context.logger.warn(
        `Consumer ${consumer.stream} > ${consumer.name} is not ready: ${describeStanError(error)}`,
      );
    }
    this.#hasWarned = true;
    // It may have been carried out all the same.
    this.#isInDoubt = true;
    this.#retryTimer = context.platform.clock.after(RETRY_MS, () => this.#review());
  }

  readonly #onDelivery = (message: Message): void => {
    const stamp = stampOf(message);
    const member = stamp && this.#recipientOf(stamp.sequence);
    if (!member) return;
    const { sequence, time, deliveryCount } = stamp;
    // A message that is sent again only to keep the order is not counted by the consumer.
    const redeliveries = Math.max(deliveryCount - 1, sequence <= this.#deliveredThrough ? 1 : 0);
    this.#deliveredThrough = Math.max(this.#deliveredThrough, sequence);
    const delivery = { sequence, time, redeliveries, data: payloadOf(message) };
    const { channel, context } = this.#options;
    const label = context.authenticator.restrictsSubscribing ? this.#label : "";
    sendToClient(this.#router, member.inbox, encodeDelivery(channel, delivery), label);
  };

  #recipientOf(sequence: number): SubscriptionRecord | undefined {
    if (!this.#workload) return this.#present[0];
    const nowMs = this.#options.context.platform.clock.monotonicMs();
    // Several members have no order to keep, and one's failure must not repeat the work of the others.
    if (this.#isShared && this.#workload.isInHand(sequence, nowMs)) return undefined;
    const ready = this.#isShared ? this.#present.filter((member) => !this.#congestionOf(member)) : [];
    return this.#workload.assign(sequence, ready.length > 0 ? ready : this.#present, nowMs);
  }

  #congestionOf({ inbox }: SubscriptionRecord): Endpoint | undefined {
    return this.#router.congestedEndpoint(inbox);
  }

  #newSubject(): string {
    return ownSubject("deliver", newId(this.#options.context));
  }
}

function termsOf(subject: string, members: readonly Omit<ConsumerTerms, "subject">[]): ConsumerTerms {
  const inFlight = members.reduce((sum, member) => sum + member.inFlightMax, 0);
  const ackWaitSeconds = members.reduce((least, member) => Math.min(least, member.ackWaitSeconds), Infinity);
  return { subject, inFlightMax: Math.min(inFlight, IN_FLIGHT_MAX), ackWaitSeconds };
}

// Shares a queue group's messages among its members. The consumer bounds what the whole group has in flight;
// this keeps each member within its own part of that.

/** The consumer's clock for a delivery starts a little before ours. */
const ACK_WAIT_SHARE = 0.9;
/** A message that has not come again after this many ack waits has left the channel. */
const ACK_WAITS_REMEMBERED = 3;

interface Lease {
  readonly member: SubscriptionRecord;
  readonly sentMs: number;
}

class Workload {
  /** By sequence, oldest sent first. */
  readonly #leases = new Map<number, Lease>();
  readonly #loads = new Map<SubscriptionRecord, number>();
  #turn = 0;
  #sweptMs = 0;

  /** Whether a member has it, and still has time to acknowledge it. */
  isInHand(sequence: number, nowMs: number): boolean {
    const lease = this.#leases.get(sequence);
    return lease !== undefined && ackWaitsSince(lease, nowMs) < ACK_WAIT_SHARE;
  }

  /** To the member with the least in flight of those that have room, and to another than the one it timed out on. */
  assign(
    sequence: number,
    members: readonly SubscriptionRecord[],
    nowMs: number,
  ): SubscriptionRecord | undefined {
    const failed = this.#leases.get(sequence)?.member;
    this.release(sequence);
    this.#sweep(nowMs);
    let chosen: SubscriptionRecord | undefined;
    let lowestRank = Infinity;
    this.#turn++;
    for (let offset = 0; offset < members.length; offset++) {
      const member = members[(this.#turn + offset) % members.length];
      const rank = member ? this.#rank(member, member === failed) : Infinity;
      if (rank < lowestRank) [chosen, lowestRank] = [member, rank];
    }
    if (!chosen) return undefined;
    this.#leases.set(sequence, { member: chosen, sentMs: nowMs });
    this.#loads.set(chosen, (this.#loads.get(chosen) ?? 0) + 1);
    return chosen;
  }

  release(sequence: number): void {
    const lease = this.#leases.get(sequence);
    if (!lease) return;
    this.#leases.delete(sequence);
    this.#loads.set(lease.member, (this.#loads.get(lease.member) ?? 0) - 1);
  }

  /** True if it had any. */
  releaseAllOf(member: SubscriptionRecord): boolean {
    const hadAny = (this.#loads.get(member) ?? 0) > 0;
    this.#loads.delete(member);
    if (!hadAny) return false;
    for (const [sequence, lease] of this.#leases) if (lease.member === member) this.#leases.delete(sequence);
    return true;
  }

  #rank(member: SubscriptionRecord, hasFailed: boolean): number {
    const load = this.#loads.get(member) ?? 0;
    return (load >= member.inFlightMax ? 2 ** 41 : 0) + (hasFailed ? 2 ** 40 : 0) + load;
  }

  #sweep(nowMs: number): void {
    if (nowMs - this.#sweptMs < 1000) return;
    this.#sweptMs = nowMs;
    for (const [sequence, lease] of this.#leases) {
      if (ackWaitsSince(lease, nowMs) < ACK_WAITS_REMEMBERED) return;
      this.release(sequence);
    }
  }
}

function ackWaitsSince({ member, sentMs }: Lease, nowMs: number): number {
  return (nowMs - sentMs) / (member.ackWaitSeconds * 1000);
}
