import { SubjectTrie } from "../subject/trie.js";
import { AudienceIndex } from "./audience-index.js";
import { type Audience, deliver } from "./audience.js";
import type { Endpoint, Message, Subscription } from "./message.js";

export interface SendOptions {
  readonly reply?: string;
  /** The whole header block, from `NATS/1.0` through its blank line. */
  readonly headers?: string;
}

const SCRATCH_BYTES = 8 * 1024;
const UTF8_BYTES_PER_UNIT_MAX = 3;

/**
 * Who is subscribed to what in one account. Delivery is synchronous and re-entrant: a subscription may
 * publish, subscribe or unsubscribe while it is handed a message. Every message passes through `#route`,
 * and every change of subscriptions through `#changed`.
 */
export class Router {
  readonly #index = new AudienceIndex();
  readonly #watchers = new SubjectTrie<() => void>();
  /** Holds the bytes of small messages that `send` is delivering, as a stack, since sends may nest. */
  readonly #scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  #scratchUsed = 0;
  #subscriptionCount = 0;

  get subscriptionCount(): number {
    return this.#subscriptionCount;
  }

  /** Its subject must be valid. Subscribing it again changes nothing. */
  subscribe(subscription: Subscription): void {
    const audience = this.#index.get(subscription.subject) ?? this.#index.add(subscription.subject);
    if (audience.add(subscription)) this.#changed(subscription, +1);
  }

  /** It gets nothing more, not even a message that is being delivered. Unsubscribing it again changes nothing. */
  unsubscribe(subscription: Subscription): void {
    const audience = this.#index.get(subscription.subject);
    if (!audience?.remove(subscription)) return;
    if (audience.empty) this.#index.remove(audience);
    this.#changed(subscription, -1);
  }

  /** True if anyone took it. */
  publish(message: Message): boolean {
    return this.#route(message.subject, message, false);
  }

  /**
   * Routes by `target` a message that shows its own subject, as a consumer's deliveries do. Only clients
   * get it: users choose the target, and must not be able to aim stored messages at the server's API.
   */
  publishTo(target: string, message: Message): boolean {
    return this.#route(target, message, true);
  }

  /** Publishes a message of the server's own. True if anyone took it. */
  send(subject: string, payload: string | Buffer, options?: SendOptions): boolean {
    const mark = this.#scratchUsed;
    try {
      return this.publish(this.#compose(subject, options?.reply ?? "", options?.headers ?? "", payload));
    } finally {
      this.#scratchUsed = mark;
    }
  }

  /** Whether a client subscribes to it: in the queue group named, in none for "", or else in any way. */
  hasInterest(subject: string, queue?: string): boolean {
    return this.#index.match(subject).some((audience) => hasClients(audience, queue));
  }

  /** Every subscription that matches, the server's own and each member of a queue group included. */
  subscribers(subject: string): readonly Subscription[] {
    return this.#index
      .match(subject)
      .flatMap((audience) => audience.allMembers().flatMap(({ list }) => list));
  }

  /** A subscriber's connection that a sender on this subject should wait for, if there is one. */
  congestedEndpoint(subject: string): Endpoint | undefined {
    for (const { plain, queues } of this.#index.match(subject)) {
      const congested = plain?.list.find(isCongested);
      if (congested) return congested.endpoint;
      if (!queues) continue;
      for (const { list } of queues.values()) {
        const member = list.find(isCongested);
        if (member) return member.endpoint;
      }
    }
    return undefined;
  }

  /** Calls back just after a client's subscription that matches comes or goes, until the result is called. */
  watchInterest(literalSubject: string, callback: () => void): () => void {
    let watching = true;
    const watcher = (): void => {
      if (watching) callback();
    };
    this.#watchers.insert(literalSubject, watcher);
    return () => {
      watching = false;
      this.#watchers.remove(literalSubject, watcher);
    };
  }

  #route(target: string, message: Message, clientsOnly: boolean): boolean {
    return deliver(this.#index.match(target), message, clientsOnly);
  }

  #changed(subscription: Subscription, change: number): void {
    this.#subscriptionCount += change;
    if (!subscription.endpoint || this.#watchers.size === 0) return;
    for (const watcher of this.#watchers.overlapping(subscription.subject)) watcher();
  }

  #compose(subject: string, reply: string, headers: string, payload: string | Buffer): Message {
    const isText = typeof payload === "string";
    if (!isText && headers === "") {
      return {
        subject,
        reply,
        bytes: payload,
        start: 0,
        end: payload.length,
        headerBytes: 0,
        origin: undefined,
      };
    }
    const bytesMax = (headers.length + payload.length) * UTF8_BYTES_PER_UNIT_MAX;
    const fits = bytesMax <= SCRATCH_BYTES - this.#scratchUsed;
    const bytes = fits
      ? this.#scratch
      : Buffer.allocUnsafe(Buffer.byteLength(headers) + Buffer.byteLength(payload));
    const start = fits ? this.#scratchUsed : 0;
    const headerBytes = headers === "" ? 0 : bytes.write(headers, start);
    const payloadStart = start + headerBytes;
    const end =
      payloadStart + (isText ? bytes.write(payload, payloadStart) : payload.copy(bytes, payloadStart));
    if (fits) this.#scratchUsed = end;
    return { subject, reply, bytes, start, end, headerBytes, origin: undefined };
  }
}

function hasClients(audience: Audience, queue: string | undefined): boolean {
  if (queue !== undefined) return (audience.members(queue)?.clients ?? 0) > 0;
  return hasClients(audience, "") || audience.allMembers().some(({ clients }) => clients > 0);
}

function isCongested(subscription: Subscription): boolean {
  return subscription.endpoint?.congested === true;
}
