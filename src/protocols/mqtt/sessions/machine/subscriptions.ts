import { SubjectTrie } from "../../../../subject/trie.js";
import type { Qos, SubscribeRequest } from "../sessions.js";
import { isHiddenFrom, parseFilter, patternToKeys } from "../topics.js";
import {
  type MessageRef,
  type QueueEntry,
  type Session,
  type SubscriptionRow,
  subscriptionMemoryBytes,
} from "./rows.js";

/** How a subscriber takes a message, given all of its subscriptions that match. */
export interface DeliveryOptions {
  qos: Qos;
  retainAsPublished: boolean;
  /** Ascending. */
  subscriptionIds: readonly number[];
}

export const NO_IDS: readonly number[] = [];

export function deliveryOptionsOf({ qos, retainAsPublished, id }: SubscribeRequest): DeliveryOptions {
  return { qos, retainAsPublished, subscriptionIds: id === 0 ? NO_IDS : [id] };
}

export function entryFor(
  message: MessageRef,
  retains: boolean,
  terms: DeliveryOptions,
  share = "",
): QueueEntry {
  const qos = lower(message.qos, terms.qos);
  const retain = retains && terms.retainAsPublished;
  return { message, qos, retain, replayed: false, subscriptionIds: terms.subscriptionIds, share };
}

export function lower(a: Qos, b: Qos): Qos {
  return a < b ? a : b;
}

/** Overlapping subscriptions get one copy, at the highest QoS and with every identifier. */
export function mergeDeliveryOptions<Key>(
  all: Map<Key, DeliveryOptions>,
  subscriber: Key,
  options: SubscribeRequest,
): void {
  const terms = all.get(subscriber);
  if (terms === undefined) return void all.set(subscriber, deliveryOptionsOf(options));
  if (options.qos > terms.qos) terms.qos = options.qos;
  terms.retainAsPublished ||= options.retainAsPublished;
  if (options.id !== 0) terms.subscriptionIds = [...terms.subscriptionIds, options.id].sort((a, b) => a - b);
}

/** Every session's subscriptions, by what they match. */
export class Subscriptions {
  count = 0;
  memoryBytes = 0;
  /** By filter, the members of each shared subscription. */
  readonly shares = new Map<string, Set<SubscriptionRow>>();
  readonly #plain = new SubjectTrie<SubscriptionRow>();
  readonly #shareFilters = new SubjectTrie<string>();

  /** Takes the place of the session's subscription with that filter. */
  add(subscription: SubscriptionRow): void {
    const { filter } = subscription.options;
    const { share, pattern } = parseFilter(filter);
    this.remove(subscription.session, filter);
    subscription.session.subscriptions.set(filter, subscription);
    this.count++;
    this.memoryBytes += subscriptionMemoryBytes(subscription.options);
    for (const key of patternToKeys(pattern)) {
      if (share === undefined) this.#plain.insert(key, subscription);
      else this.#shareFilters.insert(key, filter);
    }
    if (share !== undefined)
      this.shares.set(filter, (this.shares.get(filter) ?? new Set<SubscriptionRow>()).add(subscription));
  }

  /** False if the session has none with that filter. */
  remove(session: Session, filter: string): boolean {
    const subscription = session.subscriptions.get(filter);
    if (subscription === undefined) return false;
    session.subscriptions.delete(filter);
    this.count--;
    this.memoryBytes -= subscriptionMemoryBytes(subscription.options);
    const members = this.shares.get(filter);
    members?.delete(subscription);
    if (members?.size === 0) this.shares.delete(filter);
    for (const key of patternToKeys(parseFilter(filter).pattern)) {
      if (members === undefined) this.#plain.remove(key, subscription);
      else if (members.size === 0) this.#shareFilters.remove(key, filter);
    }
    return true;
  }

  /** The sessions that take a topic by subscriptions of their own, in an order that may differ between replicas. */
  sessionsFor(key: string, publisher: Session | undefined): Map<Session, DeliveryOptions> {
    const takers = new Map<Session, DeliveryOptions>();
    for (const { session, options } of this.#plain.match(key)) {
      if ((options.noLocal && session === publisher) || isHiddenFrom(options.filter, key)) continue;
      mergeDeliveryOptions(takers, session, options);
    }
    return takers;
  }

  /** The filters of the shared subscriptions that take a topic, sorted. */
  sharesFor(key: string): string[] {
    if (this.shares.size === 0) return [];
    return this.#shareFilters
      .match(key)
      .filter((filter) => !isHiddenFrom(parseFilter(filter).pattern, key))
      .sort();
  }
}
