// Flow control for what a server sends of its own accord, so that a slow reader on another node holds a consumer back
// as one on the consumer's node does. The reader's node names the interests of each client that is congested, and
// gives credit for the server's messages as it handles them. The credit bounds what can still be on its way when a
// client is named. A frame is a run of records, each a kind and then a count of bytes or the key of an interest.
import type { Peer } from "../../mesh/mesh.js";
import type { Clock } from "../../platform/clock.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { Endpoint, Message, Subscriber } from "../message.js";

const CREDIT = 0;
const CONGESTED = 1;
const DRAINED = 2;

/** The core lane's own window, so that this one costs no speed. */
const WINDOW_BYTES_MAX = 2 * 1024 * 1024;
/** A client is congested at a quarter of `max_pending`, and four other nodes may each have a window on its way to it. */
const WINDOW_SHARE = 1 / 8;
/** About what a delivery's subjects add to a client's backlog. */
const MESSAGE_OVERHEAD_BYTES = 128;

/** Unique among a node's client interests, since neither a subject nor a queue has a blank. */
export function flowKey(account: string, { subject, queue }: Subscriber): string {
  return `${subject} ${queue} ${account}`;
}

function costOf({ start, end }: Message): number {
  return end - start + MESSAGE_OVERHEAD_BYTES;
}

/** Whether the server may send more to one peer's clients. It lasts as long as one link. */
export class SendWindow {
  #creditBytes: number;
  #awaitingCredit: (() => void)[] = [];
  /** By the key of each interest whose client is congested, those who wait for it. */
  readonly #congested = new Map<string, (() => void)[]>();
  readonly #clock: Clock;
  readonly #peer: Peer;

  constructor(clock: Clock, peer: Peer) {
    this.#clock = clock;
    this.#peer = peer;
    this.#creditBytes = peer.resumable ? 0 : Infinity;
  }

  charge(message: Message): void {
    this.#creditBytes -= costOf(message);
  }

  isClosedTo(account: string, interest: Subscriber): boolean {
    if (this.#creditBytes <= 0 || this.#peer.congested("core")) return true;
    return this.#congested.size > 0 && this.#congested.has(flowKey(account, interest));
  }

  whenOpenTo(account: string, interest: Subscriber, callback: () => void): void {
    const waiting = this.#congested.get(flowKey(account, interest));
    if (waiting) waiting.push(callback);
    else if (this.#creditBytes <= 0) this.#awaitingCredit.push(callback);
    else this.#peer.whenDrained("core", callback);
  }

  /** Throws if the frame is malformed. */
  onFrame(frame: Buffer): void {
    for (const reader = new ByteReader(frame); !reader.done;) {
      const kind = reader.byte();
      if (kind === CREDIT) {
        this.#creditBytes += reader.count();
        if (this.#creditBytes > 0) this.#wake(this.#awaitingCredit.splice(0));
      } else if (kind === CONGESTED) {
        const key = reader.text();
        if (!this.#congested.has(key)) this.#congested.set(key, []);
      } else if (kind === DRAINED) {
        const key = reader.text();
        this.#wake(this.#congested.get(key) ?? []);
        this.#congested.delete(key);
      } else {
        throw new Error(`no record of flow control has the kind ${kind}`);
      }
    }
  }

  close(): void {
    this.#wake(this.#awaitingCredit.splice(0));
    for (const waiting of this.#congested.values()) this.#wake(waiting);
    this.#congested.clear();
  }

  #wake(callbacks: readonly (() => void)[]): void {
    for (const callback of callbacks) this.#clock.defer(callback);
  }
}

/** Gives one peer its credit. It lasts as long as one link. */
export class ReceiveWindow {
  readonly #windowBytes: number;
  #owedBytes: number;
  readonly #send: (frame: Buffer) => void;

  constructor(maxPendingBytes: number, send: (frame: Buffer) => void) {
    this.#send = send;
    this.#owedBytes = this.#windowBytes = Math.ceil(
      Math.min(maxPendingBytes * WINDOW_SHARE, WINDOW_BYTES_MAX),
    );
    this.credit();
  }

  charge(message: Message): void {
    this.#owedBytes += costOf(message);
  }

  credit(): void {
    if (this.#owedBytes < this.#windowBytes / 4) return;
    this.#send(new ByteWriter(16).byte(CREDIT).count(this.#owedBytes).view());
    this.#owedBytes = 0;
  }
}

/**
 * This node's clients that another node's deliveries have found congested. All of such a client's interests are
 * named, or each of its consumers in turn could add a window to its backlog.
 */
export class SlowReaders {
  /** The account of each subscription of each client. */
  readonly #subscriptions = new Map<Endpoint, Map<Subscriber, string>>();
  readonly #congested = new Set<Endpoint>();
  /** By key, how many subscriptions of congested clients an interest stands for. */
  readonly #counts = new Map<string, number>();
  readonly #broadcast: (frame: Buffer) => void;

  constructor(broadcast: (frame: Buffer) => void) {
    this.#broadcast = broadcast;
  }

  /** What a peer has to be told when a link is made. */
  get frame(): Buffer {
    const writer = new ByteWriter();
    for (const key of this.#counts.keys()) writer.byte(CONGESTED).text(key);
    return writer.view();
  }

  onSubscription(account: string, subscription: Subscriber, change: number): void {
    const { endpoint } = subscription;
    if (!endpoint) return;
    let own = this.#subscriptions.get(endpoint);
    if (!own) this.#subscriptions.set(endpoint, (own = new Map<Subscriber, string>()));
    if (change > 0) own.set(subscription, account);
    else if (own.delete(subscription) && own.size === 0) this.#subscriptions.delete(endpoint);
    if (this.#congested.has(endpoint)) this.#count([[subscription, account]], change);
  }

  readonly onCongested = (endpoint: Endpoint): void => {
    if (this.#congested.has(endpoint)) return;
    this.#congested.add(endpoint);
    this.#count(this.#subscriptions.get(endpoint) ?? [], +1);
    const review = (): void => {
      if (endpoint.congested) return endpoint.whenDrained(review);
      this.#congested.delete(endpoint);
      this.#count(this.#subscriptions.get(endpoint) ?? [], -1);
    };
    endpoint.whenDrained(review);
  };

  #count(subscriptions: Iterable<readonly [Subscriber, string]>, change: number): void {
    const writer = new ByteWriter();
    for (const [subscription, account] of subscriptions) {
      const key = flowKey(account, subscription);
      const before = this.#counts.get(key) ?? 0;
      if (before + change === 0) this.#counts.delete(key);
      else this.#counts.set(key, before + change);
      if (before === 0) writer.byte(CONGESTED).text(key);
      else if (before + change === 0) writer.byte(DRAINED).text(key);
    }
    if (writer.length > 0) this.#broadcast(writer.view());
  }
}
