// Takes one consumer's deliveries from request to socket:
//
//   request ─▶ granted (committed by the stream) ─▶ read ─▶ sent, once the recipient's connection has room
//
// Reads finish in the order of their grants. From there each subject has a queue of its own, so a client that
// has stopped reading holds up nobody else.
import type { Router } from "../../routing/router.js";
import type { Consumer, Delivery, Grant, StoredMessage, Unsent } from "../leader/stream.js";
import { Queue } from "../../support/queue.js";
import type { AckSubjects } from "./ack-format.js";
import type { DeliveryContext } from "./outlet.js";
import { annotated, whole } from "./presentation.js";

const GRANT_MESSAGES_MAX = 4096;
const GRANT_SOFT_BYTES_MAX = 1024 * 1024;
/** Sizes are unknown when asking. A small request is given less room, so that many can share a sync. */
const SOFT_BYTES_PER_MESSAGE = 64 * 1024;
/** Bounds the soft bytes of the grants that are being committed or read: 8 large ones, or 128 single messages. */
const WINDOW_BYTES = 8 * GRANT_SOFT_BYTES_MAX;
/** How much is sent between looks at the connection. A whole grant could pass a low `max_pending`. */
const BURST_BYTES = 32 * 1024;

export interface Recipient {
  /** Read when sending, since a push consumer's may change while a grant is in flight. */
  readonly subject: string;
  /** Of a pinned client; empty for any other. */
  readonly pinId?: string;
  /** Called once for each request, unless the dispatcher stops first. */
  onSent(receipt: Receipt): void;
}

export interface Receipt {
  messages: number;
  bytes: number;
  /** The next message would have passed the bytes asked for. */
  readonly nextTooLarge: boolean;
}

interface Parcel {
  readonly recipient: Recipient;
  readonly softBytes: number;
  readonly grant: Grant;
  /** How many rewinds came before it was asked for. */
  readonly rewinds: number;
  /** Undefined while they are being read. */
  messages: readonly (StoredMessage | undefined)[] | undefined;
  /** The first delivery that has not been sent. */
  next: number;
  readonly receipt: Receipt;
}

export interface DispatcherHost {
  readonly context: DeliveryContext;
  readonly consumer: Consumer;
  readonly ackSubjects: AckSubjects;
  wake(): void;
  /** Hears of each grant as it is committed. */
  onGranted(grant: Grant): void;
}

export class Dispatcher {
  lastSent: Delivery | undefined = undefined;
  readonly #host: DispatcherHost;
  readonly #router: Router;
  readonly #reading = new Queue<Parcel>();
  /** By subject, what has been read and not sent. They last only while a connection is congested. */
  readonly #outboxes = new Map<string, Queue<Parcel>>();
  /** Subjects for which a wake-up has been arranged. */
  readonly #awaited = new Set<string>();
  /** Messages asked for and not yet granted, which the consumer still counts as available. */
  #reserved = 0;
  #windowUsed = 0;
  #acksReceived = 0;
  #acksApplied = 0;
  #rewinds = 0;
  /** Those whose messages the disk will not give yet. */
  readonly #unreadable = new Set<Parcel>();
  #stopped = false;

  constructor(host: DispatcherHost) {
    this.#host = host;
    this.#router = host.context.router;
  }

  /** Whether it takes another request. The consumer is woken as each earlier one leaves. */
  get hasRoom(): boolean {
    return this.#windowUsed < WINDOW_BYTES && this.#unreadable.size === 0;
  }

  /** Whether it is waiting for the disk to give it messages that it could not read. */
  get awaitsDisk(): boolean {
    return this.#unreadable.size > 0;
  }

  /** Whether it is waiting for a connection to drain. */
  get isCongested(): boolean {
    return this.#awaited.size > 0 || this.#outboxes.size > 0;
  }

  get reserved(): number {
    return this.#reserved;
  }

  get acksReceived(): number {
    return this.#acksReceived;
  }

  /** How many acks came before a request that has since been granted. Later ones may not be stored yet. */
  get acksApplied(): number {
    return this.#acksApplied;
  }

  noteAck(): void {
    this.#acksReceived++;
  }

  /** In stream order, goes back to the oldest unacknowledged message. Grants on their way would overtake it. */
  rewind(): void {
    const { context, consumer } = this.#host;
    if (consumer.order !== "stream" || (consumer.ackPendingCount === 0 && this.#reserved === 0)) return;
    this.#rewinds++;
    this.noteAck();
    context.stream.rewind(consumer);
  }

  /** Whether deliveries that the consumer has recorded have yet to be sent there. */
  owes(subject: string): boolean {
    return this.#reading.length > 0 || this.#outboxes.has(subject);
  }

  /** Whether the subject's subscribers can take more. If not, the consumer is woken when they can. */
  canSendTo(subject: string): boolean {
    if (this.#awaited.has(subject)) return false;
    const endpoint = this.#router.congestedEndpoint(subject);
    if (!endpoint) return true;
    this.#awaited.add(subject);
    endpoint.whenDrained(() => {
      this.#awaited.delete(subject);
      this.#host.wake();
    });
    return false;
  }

  /** May be granted less than it asks for, or nothing. */
  request(
    recipient: Recipient,
    messagesWanted: number,
    bytes: number,
    softBytesMax = GRANT_SOFT_BYTES_MAX,
  ): void {
    const { context, consumer } = this.#host;
    const messages = Math.min(messagesWanted, GRANT_MESSAGES_MAX);
    const softBytes = Math.min(messages * SOFT_BYTES_PER_MESSAGE, GRANT_SOFT_BYTES_MAX, softBytesMax);
    const acksBefore = this.#acksReceived;
    const rewinds = this.#rewinds;
    this.#reserved += messages;
    this.#windowUsed += softBytes;
    context.stream.deliver(consumer, { messages, bytes, softBytes }, (grant) => {
      if (this.#stopped) return;
      this.#reserved -= messages;
      this.#acksApplied = acksBefore;
      this.#host.onGranted(grant);
      const receipt = { messages: 0, bytes: 0, nextTooLarge: grant.nextTooLarge };
      this.#read({ recipient, softBytes, grant, rewinds, messages: undefined, next: 0, receipt });
    });
  }

  /** What was granted and not sent is redelivered once its ack wait has passed. */
  stop(): void {
    this.#stopped = true;
    this.#reading.clear();
    for (const parcels of this.#outboxes.values()) parcels.clear();
  }

  #read(parcel: Parcel): void {
    const { stream, logger } = this.#host.context;
    this.#reading.push(parcel);
    const { resetCount } = this.#host.consumer;
    const sequences = parcel.grant.deliveries.map((delivery) => delivery.sequence);
    const messages = stream.read(sequences, (error) => {
      this.#onUnreadable(parcel);
      if (this.#stopped || this.#host.consumer.resetCount !== resetCount) throw error;
    });
    if (Array.isArray(messages)) return this.#onRead(parcel, messages);
    messages.then(
      (read) => {
        this.#unreadable.delete(parcel);
        this.#onRead(parcel, read);
      },
      (error: unknown) => {
        const name = `${stream.config.name} > ${this.#host.consumer.config.name}`;
        if (!this.#unreadable.delete(parcel))
          logger.error(`Could not read messages for consumer ${name}: ${String(error)}`);
        this.#onRead(parcel, []);
      },
    );
  }

  /**
   * Nothing more is asked for until the read ends. What has been granted is handed back, so that the wait uses up
   * no ack wait or delivery count, and another leader sends it too.
   */
  #onUnreadable(parcel: Parcel): void {
    const { context, consumer } = this.#host;
    if (this.#unreadable.has(parcel)) return;
    this.#unreadable.add(parcel);
    // Such a delivery has removed its message from the stream, so this read is the only way to it.
    if (consumer.config.ack_policy === "none" && context.stream.config.retention !== "limits")
      return this.#host.wake();
    this.#rewinds++;
    this.#onRead(parcel, []);
  }

  #onRead(read: Parcel, messages: readonly (StoredMessage | undefined)[]): void {
    read.messages = messages;
    for (let parcel = this.#reading.peek(); parcel?.messages; parcel = this.#reading.peek()) {
      this.#reading.shift();
      this.#windowUsed -= parcel.softBytes;
      this.#enqueue(parcel);
    }
    this.#host.wake();
  }

  #enqueue(parcel: Parcel): void {
    const { subject } = parcel.recipient;
    const parcels = this.#outboxes.get(subject) ?? new Queue<Parcel>();
    parcels.push(parcel);
    if (parcels.length > 1) return;
    this.#outboxes.set(subject, parcels);
    this.#flush(subject, parcels);
  }

  #flush(subject: string, parcels: Queue<Parcel>): void {
    for (let parcel = parcels.peek(); parcel; parcel = parcels.peek()) {
      while (parcel.next < parcel.grant.deliveries.length) {
        // A message for a silent node would be taken and kept, while another client could have it at once.
        if (parcel.rewinds !== this.#rewinds || !this.#router.hasInterest(parcel.recipient.subject)) {
          this.#handBackRest(parcel);
          break;
        }
        const endpoint = this.#router.congestedEndpoint(parcel.recipient.subject);
        if (endpoint) return endpoint.whenDrained(() => this.#flush(subject, parcels));
        this.#sendBurst(parcel);
      }
      parcels.shift();
      parcel.recipient.onSent(parcel.receipt);
    }
    this.#outboxes.delete(subject);
    this.#host.wake();
  }

  #sendBurst(parcel: Parcel): void {
    const { ackSubjects, consumer } = this.#host;
    const { grant, messages, receipt } = parcel;
    const { subject, pinId = "" } = parcel.recipient;
    const { headers_only = false } = consumer.config;
    const bytesLimit = receipt.bytes + BURST_BYTES;
    for (; parcel.next < grant.deliveries.length && receipt.bytes < bytesLimit; parcel.next++) {
      const delivery = grant.deliveries[parcel.next];
      const message = messages?.[parcel.next];
      if (!delivery || !message) continue;
      const reply = ackSubjects.format(delivery, message);
      const sent =
        headers_only || pinId !== "" ? annotated(message, reply, pinId, headers_only) : whole(message, reply);
      const taken = this.#router.publishTo(subject, sent);
      // A subscriber that is there and declines would be offered the message again and again.
      if (!taken && !this.#router.hasInterest(subject)) return this.#handBackRest(parcel);
      this.lastSent = delivery;
      receipt.messages++;
      receipt.bytes += delivery.bytes;
    }
  }

  /** The client left while the grant was in flight. The next one should not have to sit out the ack wait. */
  #handBackRest(parcel: Parcel): void {
    const { context, consumer } = this.#host;
    const { deliveries } = parcel.grant;
    const unsent = deliveries
      .slice(parcel.next)
      .map(({ sequence, deliveryCount }): Unsent => ({ sequence, deliveryCount }));
    parcel.next = deliveries.length;
    this.noteAck();
    context.stream.handBack(consumer, unsent);
  }
}
