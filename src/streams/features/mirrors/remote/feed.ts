// What one remote consumer delivers, from its first message until one is missed. Messages wait here in order, among
// the answers that the origin expects, and an answer leaves once every message before it is stored and synced.
import type { Allocation } from "../../../../platform/budget.js";
import type { Timer } from "../../../../platform/clock.js";
import type { Endpoint, Message } from "../../../../routing/message.js";
import type { Router } from "../../../../routing/router.js";
import type { StoredMessage } from "../../../../store/segments/stored-message.js";
import { isPublishSubject } from "../../../../subject/syntax.js";
import { copyOf, headerOf, sizeOf } from "../../../../support/headers.js";
import { Queue } from "../../../../support/queue.js";
import type { Refusal } from "../../../../support/refusal.js";
import type { StreamLog } from "../../../leader/log.js";
import type { Stamp } from "../../../machine/messages.js";
import { originReplaced } from "../wire.js";
import { listenAcrossLinks, sendAcrossLinks } from "./api.js";
import type { OpenedConsumer } from "./consumer.js";
import type { ResumePoint } from "./resume-point.js";

/** A link carries others' messages too, so it is held for no longer than this. */
const HOLD_MS_MAX = 1000;
const ENTRY_OVERHEAD_BYTES = 256;
/** An origin that still awaits an answer to flow control after this many has not been getting them. */
const REPEATED_ANSWERS_MAX = 3;

/** The longer form has a domain and an account before the names, and may have more tokens at its end. */
const ACK_SUBJECT =
  /^\$JS\.ACK\.(?:[^.]+\.([^.]+)\.\d+\.(\d{1,15})\.(\d{1,15})\.(\d{1,19})\.(\d+)$|(?:[^.]+\.){3}([^.]+)\.\d+\.(\d{1,15})\.(\d{1,15})\.(\d{1,19})\.(\d+)(?:\.|$))/;
const STATUS = /^NATS\/1\.0 +(\d{3})/;

/** Why a feed takes no more. What it has is still good. */
export type FeedEnd = "missed" | "diverged" | "full" | "lost" | Refusal;

/** What all the feeds of a node hold. */
export interface FeedMemory {
  readonly allocation: Allocation;
  /** Past this, links are held. Past twice this, feeds end. */
  readonly bytesMax: number;
}

interface FeedSetup {
  readonly router: Router;
  readonly log: StreamLog;
  readonly memory: FeedMemory;
  readonly originName: string;
  readonly consumer: OpenedConsumer;
  readonly point: ResumePoint;
  /** A mirror's last sequence. */
  readonly mirroredThrough: number | undefined;
  readonly withholdsAcks: boolean;
  /** It has heard something, or has ended. */
  readonly onChange: () => void;
}

interface Reply {
  readonly to: string;
  readonly headers?: readonly string[];
}

type Entry = StoredMessage | Reply;

const isReply = (entry: Entry): entry is Reply => "to" in entry;
const bytesOf = (entry: Entry): number => ENTRY_OVERHEAD_BYTES + (isReply(entry) ? 0 : sizeOf(entry));

export class Feed {
  end: FeedEnd | undefined;
  heardAtMs: number;
  /** It has brought a new message, or a heartbeat which showed that none was missed. */
  isProven = false;
  /** The prefix of the subjects on which the origin is not getting its answers. */
  blockedPrefix: string | undefined;
  /** Messages that the origin has yet to send. */
  pendingCount: number;
  messageCount = 0;
  readonly #setup: FeedSetup;
  readonly #entries = new Queue<Entry>();
  readonly #stopListening: readonly (() => void)[];
  #bytes = 0;
  #latestMessageBytes = 0;
  #consumerSequence = 0;
  #sequence = 0;
  #flowRequest = { reply: "", isQueued: false, answerCount: 0 };
  #isRefused = false;
  #hold: { readonly release: () => void; readonly timer: Timer } | undefined;

  constructor(setup: FeedSetup) {
    const { router, log, originName, consumer } = (this.#setup = setup);
    this.heardAtMs = log.clock.monotonicMs();
    this.pendingCount = consumer.pendingCount;
    const onMessage = log.group.guarded((message: Message) => {
      this.#receive(message);
      setup.onChange();
    });
    // The consumer listens here for as long as it is served, so its end shows long before its heartbeats are missed.
    const flowSubject = `$JS.FC.${originName}.${consumer.name}.any`;
    let wasServed = router.hasInterest(flowSubject);
    const onInterest = log.group.guarded(() => {
      const isServed = router.hasInterest(flowSubject);
      if (wasServed && !isServed) this.finish("lost");
      wasServed = isServed;
    });
    this.#stopListening = [
      router.watchInterest(flowSubject, onInterest),
      listenAcrossLinks(router, consumer.deliverSubject, onMessage),
    ];
  }

  /** It holds more than a little, while the node's feeds together are over their share. */
  get crowdsOthers(): boolean {
    return this.#crowdsOthers(1, 0);
  }

  /** The oldest messages. They stay until they are settled. */
  peek(countMax: number): StoredMessage[] {
    const messages: StoredMessage[] = [];
    let bytes = 0;
    for (const entry of this.#entries) {
      if (messages.length >= countMax || bytes >= this.#setup.log.tuning.fetchBytesMax) break;
      if (isReply(entry)) continue;
      messages.push(entry);
      bytes += bytesOf(entry);
    }
    return messages;
  }

  /** So many of the oldest messages are stored and synced. `isRefused` if the taker would not store the next. */
  settle(storedCount: number, isRefused: boolean): void {
    if (this.#setup.point.isInDoubt) return;
    let left = storedCount;
    for (let entry = this.#entries.peek(); entry !== undefined; entry = this.#entries.peek()) {
      if (!isReply(entry) && left-- === 0) break;
      this.#entries.shift();
      this.#count(-bytesOf(entry));
      if (isReply(entry)) this.#send(entry);
      else this.messageCount--;
    }
    this.#isRefused = isRefused;
    if (!this.#isOver(1)) this.#release();
    else if (isRefused) this.finish("full");
  }

  finish(end: FeedEnd): void {
    if (this.end !== undefined) return;
    this.end = end;
    for (const stopListening of this.#stopListening) stopListening();
    this.#release();
    this.#setup.onChange();
  }

  /** Ends it, and drops what it has, which the origin then has to send again. */
  discard(): void {
    this.#entries.clear();
    this.pendingCount += this.messageCount;
    this.messageCount = 0;
    this.#count(-this.#bytes);
    this.finish("full");
  }

  #receive(message: Message): void {
    const { consumer, log } = this.#setup;
    const delivery = deliveryOf(message.reply);
    const { bytes, start, headerBytes } = message;
    if (delivery === undefined) {
      const status = STATUS.exec(bytes.toString("latin1", start, start + headerBytes))?.[1];
      if (status === undefined) return;
      if (status !== "100") this.finish("lost");
      else if (message.reply === "") this.#onHeartbeat(message);
      else this.#onFlowRequest(message.reply);
    } else if (delivery.consumer === consumer.name) this.#onDelivery(message, delivery);
    this.heardAtMs = log.clock.monotonicMs();
    if (this.end === undefined && this.#isOver(1)) this.#pushBack(message.origin);
  }

  #onDelivery(message: Message, { consumerSequence, pendingCount, stamp }: Delivery): void {
    const { point, consumer, mirroredThrough = 0, withholdsAcks } = this.#setup;
    if (consumerSequence !== this.#consumerSequence + 1) return this.finish("missed");
    const verdict = point.judge(stamp);
    if (verdict === "diverged") return this.finish(verdict);
    if (verdict === "new") {
      if (stamp.sequence <= mirroredThrough)
        return this.finish(originReplaced(stamp.sequence, mirroredThrough));
      const { subject, bytes, start, end, headerBytes } = copyOf(message);
      const { sequence, seconds, nanoseconds } = stamp;
      this.#enqueue({ sequence, seconds, nanoseconds, subject, bytes, start, end, headerBytes });
      this.messageCount++;
      this.#latestMessageBytes = end - start;
      this.isProven = true;
    }
    this.#consumerSequence = consumerSequence;
    this.#sequence = stamp.sequence;
    this.pendingCount = pendingCount;
    if (consumer.ackPolicy === "explicit" && !withholdsAcks) this.#enqueue({ to: message.reply });
    if (pendingCount === 0 && !point.endCheck()) this.finish("diverged");
  }

  #onHeartbeat(message: Message): void {
    if (Number(headerOf(message, "Nats-Last-Consumer")) !== this.#consumerSequence)
      return this.finish("missed");
    const stalledOn = headerOf(message, "Nats-Consumer-Stalled");
    if (stalledOn !== undefined) return this.#onFlowRequest(stalledOn);
    // It does not end a check that has raised no doubt, since the origin may only be waiting for acknowledgements.
    if (this.#setup.point.isInDoubt) return this.finish("diverged");
    this.isProven = true;
    // On a slow link, the heartbeats that asked again had only left before the answer came.
    if (this.blockedPrefix === "$JS.FC") this.blockedPrefix = undefined;
  }

  #onFlowRequest(reply: string): void {
    const { consumer, point, withholdsAcks } = this.#setup;
    // Whoever can publish to the deliver subject chooses this one, and must not have the server publish elsewhere.
    if (!reply.startsWith("$JS.FC.") || !isPublishSubject(reply)) return;
    if (reply !== this.#flowRequest.reply) this.#flowRequest = { reply, isQueued: false, answerCount: 0 };
    if (this.#flowRequest.isQueued) return;
    const acknowledges =
      consumer.ackPolicy === "flow_control" && !withholdsAcks && !point.isInDoubt && this.#sequence > 0;
    const headers = [`Nats-Last-Consumer: ${this.#consumerSequence}`, `Nats-Last-Stream: ${this.#sequence}`];
    const answer = { to: reply, headers: acknowledges ? headers : [] };
    if (point.isChecking) return this.#send(answer);
    this.#flowRequest.isQueued = true;
    this.#enqueue(answer);
  }

  #send(reply: Reply): void {
    let isBlocked = !sendAcrossLinks(this.#setup.router, reply.to, reply);
    if (reply.to === this.#flowRequest.reply) {
      this.#flowRequest.isQueued = false;
      isBlocked ||= ++this.#flowRequest.answerCount > REPEATED_ANSWERS_MAX;
    }
    const prefix = reply.to.startsWith("$JS.FC.") ? "$JS.FC" : "$JS.ACK";
    if (isBlocked) this.blockedPrefix = prefix;
    else if (this.blockedPrefix === prefix) this.blockedPrefix = undefined;
  }

  #enqueue(entry: Entry): void {
    this.#entries.push(entry);
    this.#count(bytesOf(entry));
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    this.#setup.memory.allocation.draw(bytes);
  }

  /** Whether it has more than `times` its share. Its own is two fetches: one being stored, and the next. */
  #isOver(times: number, exceptBytes = 0): boolean {
    const shareBytes = 2 * this.#setup.log.tuning.fetchBytesMax;
    return this.#bytes - exceptBytes > times * shareBytes || this.#crowdsOthers(times, exceptBytes);
  }

  #crowdsOthers(times: number, exceptBytes: number): boolean {
    const { memory, log } = this.#setup;
    return (
      this.#bytes - exceptBytes > log.tuning.fetchBytesMin &&
      memory.allocation.bytes > times * memory.bytesMax
    );
  }

  /**
   * The origin's window grows to tens of megabytes, and no answer shrinks it. So the link is not read while the taker
   * catches up. If that does not help, the rest is let go by, and asked for again once there is room.
   */
  #pushBack(link: Endpoint | undefined): void {
    // One message may be larger than any share, and is no sign that the taker has fallen behind.
    const isFarBehind = this.#isOver(2, this.#latestMessageBytes);
    if (this.#isRefused || isFarBehind) return this.finish("full");
    if (this.#hold !== undefined || link === undefined) return;
    const timer = this.#setup.log.clock.after(HOLD_MS_MAX, () => this.finish("full"));
    this.#hold = { release: link.holdReads(), timer };
  }

  #release(): void {
    const hold = this.#hold;
    // A link that is released may deliver at once, and be held anew.
    this.#hold = undefined;
    hold?.timer.cancel();
    hold?.release();
  }
}

interface Delivery {
  readonly consumer: string;
  readonly consumerSequence: number;
  readonly pendingCount: number;
  readonly stamp: Stamp;
}

/** Undefined for a reply subject that is no delivery's. */
function deliveryOf(reply: string): Delivery | undefined {
  const match = ACK_SUBJECT.exec(reply);
  if (match === null) return undefined;
  const at = match[1] === undefined ? 6 : 1;
  const time = match[at + 3]!;
  return {
    consumer: match[at]!,
    consumerSequence: Number(match[at + 2]),
    pendingCount: Number(match[at + 4]),
    stamp: {
      sequence: Number(match[at + 1]),
      seconds: Number(time.slice(0, -9)),
      nanoseconds: Number(time.slice(-9)),
    },
  };
}
