// Takes one consumer's deliveries from request to socket:
//
//   request ─▶ granted (committed by the stream) ─▶ read ─▶ sent, once the recipient's connection has room
//
// Reads finish in the order of their grants. From there each subject has a queue of its own, so a client that
// has stopped reading holds up nobody else.
import type { StreamTuning } from "../../config/stream-tuning.js";
import type { Allocation } from "../../platform/budget.js";
import type { Endpoint, Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { withoutStatus } from "../../routing/status-line.js";
import type { ReplayPace } from "../../store/replay-pace.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { Queue } from "../../support/queue.js";
import { type Delivery, EMPTY_GRANT, type Grant, type Unsent } from "../machine/consumer/consumer.js";
import type { AckSubjects } from "./acks.js";
import type { ConsumerContext } from "./context.js";
import { ReadAhead } from "./read-ahead.js";

/** Sizes are unknown when asking. A small request is given less room, so that many can share a sync. */
const SOFT_BYTES_PER_MESSAGE = 64 * 1024;
/** All consumers' grants together take one part in this many of the budget, until they have been sent. */
const BUDGET_DIVISOR = 8;
/** A grant takes no more than this part of what they have left, so that it takes many slow clients to use it up. */
const GRANT_SHARE = 1 / 16;
/** The objects of one delivery and of its message. */
const DELIVERY_OVERHEAD_BYTES = 192;

export interface Recipient {
  /** Read when sending, since a push consumer's may change while a grant is in flight. */
  readonly subject: string;
  /** The id of a pinned client; empty for any other. */
  readonly pinId?: string;
  /** Called once for each request, unless the dispatcher stops first. */
  onSent(sentCount: SentCount): void;
}

export interface SentCount {
  messages: number;
  bytes: number;
  /** The next message would have passed the bytes asked for. */
  readonly nextTooLarge: boolean;
}

interface GrantInFlight {
  readonly recipient: Recipient;
  readonly softBytes: number;
  readonly memoryBytes: number;
  readonly grant: Grant;
  /** How many rewinds came before it was asked for. */
  readonly rewinds: number;
  /** Undefined while they are being read. */
  messages: readonly (StoredMessage | undefined)[] | undefined;
  /** The first delivery that has not been sent. */
  next: number;
  readonly sentCount: SentCount;
}

export interface DispatcherHost extends ConsumerContext {
  readonly ackSubjects: AckSubjects;
  /** Hears of each grant as it is committed. */
  onGranted(grant: Grant): void;
}

export class Dispatcher {
  lastSent: Delivery | undefined = undefined;
  /** Messages asked for and not yet granted, which the consumer still counts as available. */
  reserved = 0;
  /** Counts all that may free a message: acks, rewinds and deliveries handed back. */
  acksReceived = 0;
  /** How many acks came before a request that has since been granted. Later ones may not be stored yet. */
  acksApplied = 0;
  readonly #host: DispatcherHost;
  readonly #router: Router;
  readonly #tuning: StreamTuning;
  readonly #memory: Allocation;
  readonly #memoryBytesMax: number;
  readonly #reading = new Queue<GrantInFlight>();
  /** By subject, what has been read and not sent. They last only while a connection is congested. */
  readonly #unsent = new Map<string, Queue<GrantInFlight>>();
  /** Subjects for which a wake-up has been arranged. */
  readonly #awaited = new Set<string>();
  #windowUsed = 0;
  #rewinds = 0;
  /** The grants whose messages the disk will not give yet. */
  readonly #unreadable = new Set<GrantInFlight>();
  readonly #readAhead: ReadAhead;
  readonly #pace: ReplayPace;
  readonly #wake = (): void => this.#host.wake();
  #stopped = false;

  constructor(host: DispatcherHost) {
    this.#host = host;
    this.#readAhead = new ReadAhead(host);
    this.#pace = host.context.stream.log.replayPace;
    this.#router = host.context.router;
    this.#tuning = host.context.stream.log.tuning;
    const { budget } = host.context.platform;
    this.#memory = budget.allocation("deliveries");
    this.#memoryBytesMax = budget.share(BUDGET_DIVISOR);
  }

  /** Whether the node's grants have used up their memory. Nothing announces the end of that. */
  get lacksMemory(): boolean {
    return this.#memory.useBytes >= this.#memoryBytesMax;
  }

  /** Whether it takes another request. The consumer is woken as each earlier one leaves. */
  get hasRoom(): boolean {
    return this.#windowUsed < this.#tuning.grantWindowBytes && !this.isHeld;
  }

  /** Whether the disk keeps it from taking any request. The consumer is woken when that ends. */
  get isHeld(): boolean {
    return this.#unreadable.size > 0 || this.#readAhead.isBusy;
  }

  /** Whether it is waiting for the disk to give it messages that it could not read. */
  get awaitsDisk(): boolean {
    return this.#unreadable.size > 0 || this.#readAhead.isFailing;
  }

  /** Whether it is waiting for a connection to drain. */
  get isCongested(): boolean {
    return this.#awaited.size > 0 || this.#unsent.size > 0;
  }

  /** In stream order, goes back to the oldest unacknowledged message. Grants on their way would overtake it. */
  rewind(): void {
    const { context, consumer } = this.#host;
    if (consumer.order !== "stream" || (consumer.ackPendingCount === 0 && this.reserved === 0)) return;
    this.#rewinds++;
    this.acksReceived++;
    context.stream.consumers.rewind(consumer);
  }

  /** Whether deliveries that the consumer has recorded have yet to be sent there. */
  owes(subject: string): boolean {
    return this.#reading.length > 0 || this.#unsent.has(subject);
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

  /** Whether a replay has to let publishers go first. The consumer is woken when its turn comes. */
  givesWay(): boolean {
    return this.#isReplaying && !this.#pace.allows(this.#wake);
  }

  /** Where acks remove messages, holding a consumer back would only make its stream grow. */
  get #isReplaying(): boolean {
    const { context, consumer } = this.#host;
    const { config, messages } = context.stream.log.state;
    const { cold } = messages.index;
    if (cold.isEmpty || config.retention !== "limits") return false;
    const isLong = consumer.pendingCount > this.#tuning.grantMessagesMax;
    return isLong && context.stream.consumers.exists(consumer) && consumer.cursor.passed < cold.last;
  }

  /** May be granted less than it asks for, or nothing. */
  request(recipient: Recipient, messagesWanted: number, bytes: number, softBytesMax = Infinity): void {
    const { context, consumer } = this.#host;
    const { grantMessagesMax, grantBytesMax, burstBytes } = this.#tuning;
    const messages = Math.min(messagesWanted, grantMessagesMax);
    const shareBytes = Math.max(
      burstBytes,
      Math.floor(GRANT_SHARE * (this.#memoryBytesMax - this.#memory.useBytes)),
    );
    const softBytes = Math.min(messages * SOFT_BYTES_PER_MESSAGE, grantBytesMax, softBytesMax, shareBytes);
    const { contentBytes, count } = context.stream.log.state.messages.index;
    const meanBytes = Math.ceil((contentBytes + 1) / (count || 1));
    const memoryBytes =
      Math.min(messages, Math.ceil(softBytes / meanBytes)) * (meanBytes + DELIVERY_OVERHEAD_BYTES);
    this.#memory.draw(memoryBytes);
    const limits = { messages, bytes, softBytes };
    const isFirst = this.reserved === 0;
    if (this.#isReplaying) this.#pace.charge(messages);
    this.reserved += messages;
    this.#windowUsed += softBytes;
    const acksBefore = this.acksReceived;
    const rewinds = this.#rewinds;
    const onAnswer = (grant?: Grant): void => {
      if (this.#stopped) return;
      this.reserved -= messages;
      if (grant !== undefined) {
        this.acksApplied = acksBefore;
        this.#host.onGranted(grant);
      }
      this.#read({
        recipient,
        softBytes,
        memoryBytes,
        grant: grant ?? EMPTY_GRANT,
        rewinds,
        messages: undefined,
        next: 0,
        sentCount: { messages: 0, bytes: 0, nextTooLarge: grant?.nextTooLarge === true },
      });
    };
    const allowed = this.#readAhead.allow(limits, isFirst, onAnswer);
    if (allowed !== undefined) context.stream.consumers.deliver(consumer, allowed, onAnswer);
  }

  /** What was granted and not sent is redelivered once its ack wait has passed. */
  stop(): void {
    this.#stopped = true;
    this.#pace.withdraw(this.#wake);
    this.#readAhead.stop();
    this.#memory.set(0);
    this.#reading.clear();
    for (const flights of this.#unsent.values()) flights.clear();
  }

  #read(flight: GrantInFlight): void {
    const { stream, logger } = this.#host.context;
    this.#reading.push(flight);
    const { resetCount } = this.#host.consumer;
    const sequences = flight.grant.deliveries.map((delivery) => delivery.sequence);
    const messages = stream.messages.readGranted(sequences, (error) => {
      this.#onUnreadable(flight);
      if (this.#stopped || this.#host.consumer.resetCount !== resetCount) throw error;
    });
    if (Array.isArray(messages)) return this.#onRead(flight, messages);
    const { group } = stream.log;
    messages.then(
      group.guarded((read) => {
        this.#unreadable.delete(flight);
        this.#onRead(flight, read);
      }),
      group.guarded((error: unknown) => {
        const name = `${stream.config.name} > ${this.#host.consumer.config.name}`;
        if (!this.#unreadable.delete(flight))
          logger.error(`Could not read messages for consumer ${name}: ${String(error)}`);
        this.#onRead(flight, []);
      }),
    );
  }

  /**
   * Nothing more is asked for until the read ends. What has been granted is handed back, so that the wait uses up
   * no ack wait or delivery count, and another leader sends it too.
   */
  #onUnreadable(flight: GrantInFlight): void {
    const { context, consumer } = this.#host;
    if (this.#unreadable.has(flight)) return;
    this.#unreadable.add(flight);
    // Such a delivery has removed its message from the stream, so this read is the only way to it.
    if (consumer.config.ack_policy === "none" && context.stream.config.retention !== "limits")
      return this.#host.wake();
    this.#rewinds++;
    this.#onRead(flight, []);
  }

  #onRead(read: GrantInFlight, messages: readonly (StoredMessage | undefined)[]): void {
    read.messages = messages;
    for (let flight = this.#reading.peek(); flight?.messages; flight = this.#reading.peek()) {
      this.#reading.shift();
      this.#windowUsed -= flight.softBytes;
      this.#enqueue(flight);
    }
    this.#host.wake();
  }

  #enqueue(flight: GrantInFlight): void {
    const { subject } = flight.recipient;
    const flights = this.#unsent.get(subject) ?? new Queue<GrantInFlight>();
    flights.push(flight);
    if (flights.length > 1) return;
    this.#unsent.set(subject, flights);
    this.#flush(subject, flights);
  }

  #flush(subject: string, flights: Queue<GrantInFlight>): void {
    for (let flight = flights.peek(); flight; flight = flights.peek()) {
      while (flight.next < flight.grant.deliveries.length) {
        // A message for a silent node would be taken and kept, while another client could have it at once.
        if (flight.rewinds !== this.#rewinds || !this.#router.hasInterest(flight.recipient.subject)) {
          this.#handBackRest(flight);
          break;
        }
        const endpoint = this.#router.congestedEndpoint(flight.recipient.subject);
        if (endpoint) return this.#flushWhenDrained(endpoint, subject, flights);
        this.#sendBurst(flight);
      }
      flights.shift();
      if (!this.#stopped) this.#memory.release(flight.memoryBytes);
      flight.recipient.onSent(flight.sentCount);
    }
    this.#unsent.delete(subject);
    this.#host.wake();
  }

  #flushWhenDrained(endpoint: Endpoint, subject: string, flights: Queue<GrantInFlight>): void {
    endpoint.whenDrained(this.#host.context.stream.log.group.guarded(() => this.#flush(subject, flights)));
  }

  #sendBurst(flight: GrantInFlight): void {
    const { ackSubjects, consumer } = this.#host;
    const { grant, messages, sentCount } = flight;
    const { subject, pinId = "" } = flight.recipient;
    const { headers_only = false } = consumer.config;
    const isAnnotated = headers_only || pinId !== "";
    // Passing by the router, with no string made for the reply subject, saves a third of a replay's time.
    const sole = isAnnotated ? undefined : this.#router.soleClient(subject);
    const bytesLimit = sentCount.bytes + this.#tuning.burstBytes;
    for (; flight.next < grant.deliveries.length && sentCount.bytes < bytesLimit; flight.next++) {
      const delivery = grant.deliveries[flight.next];
      const message = messages?.[flight.next];
      if (!delivery || !message) continue;
      let taken = sole?.deliverStored?.(withoutStatus(message), ackSubjects.write(delivery, message));
      if (taken !== true) {
        const reply = ackSubjects.format(delivery, message);
        const sent = isAnnotated ? annotated(message, reply, pinId, headers_only) : whole(message, reply);
        taken = this.#router.publishTo(subject, sent);
      }
      // A subscriber that is there and declines would be offered the message again and again.
      if (!taken && !this.#router.hasInterest(subject)) return this.#handBackRest(flight);
      this.lastSent = delivery;
      sentCount.messages++;
      sentCount.bytes += delivery.bytes;
    }
  }

  /** The client left while the grant was in flight. The next one should not have to sit out the ack wait. */
  #handBackRest(flight: GrantInFlight): void {
    const { context, consumer } = this.#host;
    const { deliveries } = flight.grant;
    const unsent = deliveries
      .slice(flight.next)
      .map(({ sequence, deliveryCount }): Unsent => ({ sequence, deliveryCount }));
    flight.next = deliveries.length;
    this.acksReceived++;
    context.stream.consumers.handBack(consumer, unsent);
  }
}

// A stored message as a consumer's client receives it. The stream counts these same bytes against `max_bytes`.

const STATUS_LINE = Buffer.from("NATS/1.0\r\n");
const LINE_END = "\r\n";

function whole(message: StoredMessage, reply: string): Message {
  const { subject, bytes, start, end, headerBytes } = withoutStatus(message);
  return { subject, reply, bytes, start, end, headerBytes, origin: undefined };
}

/** With a pin's id, unless that is empty; and with the payload's size in place of the payload, if asked. */
function annotated(original: StoredMessage, reply: string, pinId: string, headersOnly: boolean): Message {
  const message = withoutStatus(original);
  const { subject, start, end } = message;
  const payloadStart = start + message.headerBytes;
  const stored =
    payloadStart === start ? STATUS_LINE : message.bytes.subarray(start, payloadStart - LINE_END.length);
  const size = headersOnly ? `Nats-Msg-Size: ${end - payloadStart}${LINE_END}` : "";
  const pin = pinId === "" ? "" : `Nats-Pin-Id: ${pinId}${LINE_END}`;
  const added = Buffer.from(size + pin + LINE_END);
  const bytes = Buffer.concat([stored, added, message.bytes.subarray(headersOnly ? end : payloadStart, end)]);
  const headerBytes = stored.length + added.length;
  return { subject, reply, bytes, start: 0, end: bytes.length, headerBytes, origin: undefined };
}
