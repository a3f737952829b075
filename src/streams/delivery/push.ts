import type { StreamTuning } from "../../config/stream-tuning.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Message, Subscriber } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { assert } from "../../support/assert.js";
import { nanosecondsToMs } from "../../support/time.js";
import { listen } from "./context.js";
import type { Recipient, SentCount } from "./dispatcher.js";
import type { Activity, ClientObstacle, DeliveryMode, ModeHost } from "./mode.js";
import { FLOW_CONTROL_REQUEST, heartbeat, PUSH_BASED, sendStatus } from "./status.js";

const FLOW_CONTROL_ID_BYTES = 4;
/** What a rate limit lets through at once, unless the stream has a `max_msg_size`. */
const BURST_BYTES_DEFAULT = 1024 * 1024;

/** A push consumer's deliver subject. It is bound while a client subscribes to it. */
export class PushMode implements DeliveryMode, Recipient {
  subject = "";
  readonly #host: ModeHost;
  readonly #router: Router;
  readonly #clock: Clock;
  readonly #flowControlPrefix: string;
  readonly #stopListening: () => void;
  #stopWatching: (() => void) | undefined;
  #bound = false;
  #subscribers: readonly Subscriber[] = [];
  #grantInFlight = false;
  /** Only while bound. A new subscriber has not seen the last one's request, and so starts afresh. */
  #flowControl: FlowControl | undefined;
  #rateLimit: RateLimit | undefined;
  #heartbeatTimer: Timer | undefined;
  #lastSentMs = 0;

  constructor(host: ModeHost) {
    const { router, platform, stream } = host.context;
    this.#host = host;
    this.#router = router;
    this.#clock = platform.clock;
    this.#flowControlPrefix = `$JS.FC.${stream.config.name}.${host.consumer.config.name}.`;
    const onAnswer = stream.log.group.guarded((message: Message) => {
      if (message.subject === this.#flowControl?.awaitedReply) takeFlowAck(host, message);
      this.#flowControl?.onAnswer(message.subject);
      this.#requestFlowControl();
      host.wake();
    });
    this.#stopListening = listen(router, `${this.#flowControlPrefix}*`, onAnswer);
    host.inactivity.restart();
    this.configure();
  }

  configure(): void {
    const subject = this.#host.consumer.config.deliver_subject;
    assert(subject !== undefined, "a push consumer stays one");
    if (subject !== this.subject) {
      this.#unbind();
      this.subject = subject;
      this.#stopWatching?.();
      const onInterest = this.#host.context.stream.log.group.guarded(() => this.#followInterest());
      this.#stopWatching = this.#router.watchInterest(subject, onInterest);
    }
    this.#limitRate();
    this.#followInterest();
  }

  pull({ reply }: Message): void {
    sendStatus(this.#router, reply, PUSH_BASED);
  }

  obstacle(): ClientObstacle | undefined {
    if (!this.#bound) return "no_subscriber";
    if (this.#flowControl?.stalled) return "flow_control";
    return this.#rateLimit?.isSpent ? "rate_limited" : undefined;
  }

  serve(messages: number): void {
    const { dispatcher } = this.#host;
    if (this.#grantInFlight || !dispatcher.canSendTo(this.subject)) return;
    this.#grantInFlight = true;
    dispatcher.request(this, messages, Infinity, this.#rateLimit?.allowanceBytes());
  }

  onSent(sentCount: SentCount): void {
    this.#grantInFlight = false;
    if (sentCount.messages > 0) this.#lastSentMs = this.#clock.monotonicMs();
    this.#rateLimit?.spend(sentCount.bytes);
    this.#flowControl?.onSent(sentCount.bytes);
    this.#requestFlowControl(needsFlowAck(this.#host));
  }

  activity(): Activity {
    return { waitingPulls: 0, pushBound: this.#bound };
  }

  stop(): void {
    this.#unbind();
    this.#stopWatching?.();
    this.#stopListening();
    this.#rateLimit?.stop();
  }

  #limitRate(): void {
    const { consumer, context } = this.#host;
    const rate = consumer.config.rate_limit_bps;
    if (rate === this.#rateLimit?.bitsPerSecond) return;
    const { max_msg_size } = context.stream.config;
    const burstBytes = max_msg_size > 0 ? max_msg_size : BURST_BYTES_DEFAULT;
    this.#rateLimit?.stop();
    this.#rateLimit = rate
      ? new RateLimit(this.#clock, rate, burstBytes, () => this.#host.wake())
      : undefined;
  }

  #followInterest(): void {
    const group = this.#host.consumer.config.deliver_group ?? "";
    const before = this.#subscribers;
    this.#subscribers = this.#router.receivers(this.subject, group);
    // A client can be back before its old connection is known to be dead. One more member of a group is no return.
    const isReturn = group === "" || !this.#bound;
    if (isReturn && this.#subscribers.some((subscriber) => !before.includes(subscriber))) {
      this.#unbind();
      this.#host.dispatcher.rewind();
    }
    if (this.#subscribers.length > 0) this.#bind();
    else this.#unbind();
  }

  #bind(): void {
    if (this.#bound) return;
    this.#bound = true;
    if (this.#host.consumer.config.flow_control) {
      const { random } = this.#host.context.platform;
      this.#flowControl = new FlowControl(
        this.#host.context.stream.log.tuning,
        () => this.#flowControlPrefix + random.bytes(FLOW_CONTROL_ID_BYTES).toString("hex"),
      );
    }
    this.#lastSentMs = this.#clock.monotonicMs();
    this.#keepHeartbeat();
    this.#host.inactivity.suspend();
    this.#host.wake();
  }

  #unbind(): void {
    if (!this.#bound) return;
    this.#bound = false;
    this.#flowControl = undefined;
    this.#heartbeatTimer?.cancel();
    this.#host.inactivity.restart();
  }

  #requestFlowControl(isUrgent = false): void {
    // A work queue need not keep what a taker has stored until the next heartbeat, nor stop at `max_ack_pending`.
    const isEager = this.#host.consumer.config.sourcing === true && awaitsFlowAck(this.#host);
    const reply = this.#flowControl?.dueRequest(isUrgent || (isEager && this.#flowControl.hasUnconfirmed));
    if (reply === undefined) return;
    // A stream or a device behind a service import hears no status, and so would never answer.
    if (this.#subscribers.some(({ endpoint }) => endpoint === undefined)) this.#flowControl?.onAnswer(reply);
    else sendStatus(this.#router, this.subject, FLOW_CONTROL_REQUEST, reply);
  }

  #keepHeartbeat(): void {
    const { consumer, dispatcher } = this.#host;
    if (!consumer.config.idle_heartbeat) return;
    const intervalMs = nanosecondsToMs(consumer.config.idle_heartbeat);
    const nowMs = this.#clock.monotonicMs();
    const isDue = nowMs >= this.#lastSentMs + intervalMs;
    if (isDue) this.#lastSentMs = nowMs;
    // Set before sending, which may drop the subscriber as too slow and so cancel the timer.
    this.#heartbeatTimer = this.#clock.after(this.#lastSentMs + intervalMs - nowMs, () =>
      this.#keepHeartbeat(),
    );
    // A client takes a heartbeat that is ahead of its messages to mean that it has lost some.
    if (!isDue || dispatcher.owes(this.subject)) return;
    const status = heartbeat(this.#host, this.#flowControl?.awaitedReply);
    sendStatus(this.#router, this.subject, status);
    if (awaitsFlowAck(this.#host)) this.#requestFlowControl(true);
  }
}

/**
 * Bounds what a push subscriber has been sent and has not worked through. A request goes out among the
 * messages at half the window, and the client answers when it gets to it. Each answer doubles the window.
 */
class FlowControl {
  readonly #newReplySubject: () => string;
  readonly #windowBytesMax: number;
  #windowBytes: number;
  #unconfirmedBytes = 0;
  #request: { readonly reply: string; readonly confirmsBytes: number } | undefined;

  constructor(tuning: StreamTuning, newReplySubject: () => string) {
    this.#windowBytes = tuning.flowWindowBytesMin;
    this.#windowBytesMax = tuning.flowWindowBytesMax;
    this.#newReplySubject = newReplySubject;
  }

  get stalled(): boolean {
    return this.#unconfirmedBytes > this.#windowBytes;
  }

  get hasUnconfirmed(): boolean {
    return this.#unconfirmedBytes > 0;
  }

  /** The reply subject of the request that has not been answered, if there is one. */
  get awaitedReply(): string | undefined {
    return this.#request?.reply;
  }

  onSent(bytes: number): void {
    this.#unconfirmedBytes += bytes;
  }

  onAnswer(subject: string): void {
    if (subject !== this.#request?.reply) return;
    this.#unconfirmedBytes -= this.#request.confirmsBytes;
    this.#windowBytes = Math.min(this.#windowBytes * 2, this.#windowBytesMax);
    this.#request = undefined;
  }

  /**
   * The reply subject of a request that should be sent now. Ask after every send and every answer, so that a
   * stalled consumer always has a request out.
   */
  dueRequest(isUrgent = false): string | undefined {
    if (this.#request || (!isUrgent && this.#unconfirmedBytes <= this.#windowBytes / 2)) return undefined;
    this.#request = { reply: this.#newReplySubject(), confirmsBytes: this.#unconfirmedBytes };
    return this.#request.reply;
  }
}

// `ack_policy: flow_control`. The answer to a flow control request says how far its sender has stored.

const LAST_STREAM_HEADER = /\r\nNats-Last-Stream: *(\d{1,15})\r\n/;

function awaitsFlowAck({ consumer }: ModeHost): boolean {
  return consumer.config.ack_policy === "flow_control" && consumer.ackPendingCount > 0;
}

/** Nothing more can be delivered until there is an answer. */
function needsFlowAck(host: ModeHost): boolean {
  return (
    awaitsFlowAck(host) && host.consumer.ackPendingCount >= (host.consumer.config.max_ack_pending ?? Infinity)
  );
}

function takeFlowAck(host: ModeHost, { bytes, start, headerBytes }: Message): void {
  if (!awaitsFlowAck(host)) return;
  const [, sequence] = LAST_STREAM_HEADER.exec(bytes.toString("latin1", start, start + headerBytes)) ?? [];
  if (sequence !== undefined)
    host.context.stream.consumers.acknowledge(host.consumer, { kind: "ack", sequence: Number(sequence) });
}

/** Waiting for single bytes would cost a grant, and so a sync, for each message. */
const WAIT_MS_MIN = 10;

/** `rate_limit_bps`, as a bucket of bytes. A message is never split, so the bucket may be overdrawn by one. */
export class RateLimit {
  readonly bitsPerSecond: number;
  readonly #clock: Clock;
  readonly #burstBytes: number;
  readonly #bytesPerMs: number;
  readonly #wake: () => void;
  #bytes: number;
  #filledAtMs: number;
  #timer: Timer | undefined;

  constructor(clock: Clock, bitsPerSecond: number, burstBytes: number, wake: () => void) {
    this.bitsPerSecond = bitsPerSecond;
    this.#clock = clock;
    this.#burstBytes = burstBytes;
    this.#bytesPerMs = bitsPerSecond / 8 / 1000;
    this.#wake = wake;
    this.#bytes = burstBytes;
    this.#filledAtMs = clock.monotonicMs();
  }

  /** It wakes the consumer when this ends. */
  get isSpent(): boolean {
    return this.#timer !== undefined;
  }

  /** Sending stops after the message that reaches this. */
  allowanceBytes(): number {
    this.#fill();
    return Math.max(1, this.#bytes);
  }

  spend(bytes: number): void {
    this.#fill();
    this.#bytes -= bytes;
    if (this.#bytes > 0) return;
    this.#timer ??= this.#clock.after(Math.max(WAIT_MS_MIN, -this.#bytes / this.#bytesPerMs), () => {
      this.#timer = undefined;
      this.#wake();
    });
  }

  stop(): void {
    this.#timer?.cancel();
  }

  #fill(): void {
    const nowMs = this.#clock.monotonicMs();
    this.#bytes = Math.min(this.#burstBytes, this.#bytes + (nowMs - this.#filledAtMs) * this.#bytesPerMs);
    this.#filledAtMs = nowMs;
  }
}
