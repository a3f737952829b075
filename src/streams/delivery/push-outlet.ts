import type { Clock, Timer } from "../../platform/clock.js";
import type { Message, Subscriber } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { assert } from "../../support/assert.js";
import { nanosecondsToMs } from "../../support/time.js";
import type { Receipt, Recipient } from "./dispatcher.js";
import { awaitsFlowAck, needsFlowAck, takeFlowAck } from "./flow-acks.js";
import { FlowControl } from "./flow-control.js";
import { type Activity, listen, type Outlet, type OutletHost, type OutletObstacle } from "./outlet.js";
import { RateLimit } from "./rate-limit.js";
import { FLOW_CONTROL_REQUEST, heartbeat, PUSH_BASED, sendStatus } from "./status.js";

const FLOW_CONTROL_ID_BYTES = 4;
/** What a rate limit lets through at once, unless the stream has a `max_msg_size`. */
const BURST_BYTES_DEFAULT = 1024 * 1024;

/** A push consumer's deliver subject. It is bound while a client subscribes to it. */
export class PushOutlet implements Outlet, Recipient {
  readonly #host: OutletHost;
  readonly #router: Router;
  readonly #clock: Clock;
  readonly #flowControlPrefix: string;
  readonly #stopListening: () => void;
  #stopWatching: (() => void) | undefined;
  #subject = "";
  #bound = false;
  #subscribers: readonly Subscriber[] = [];
  #grantInFlight = false;
  /** Only while bound. A new subscriber has not seen the last one's request, and so starts afresh. */
  #flowControl: FlowControl | undefined;
  #rateLimit: RateLimit | undefined;
  #heartbeatTimer: Timer | undefined;
  #lastSentMs = 0;

  constructor(host: OutletHost) {
    const { router, platform, stream } = host.context;
    this.#host = host;
    this.#router = router;
    this.#clock = platform.clock;
    this.#flowControlPrefix = `$JS.FC.${stream.config.name}.${host.consumer.config.name}.`;
    this.#stopListening = listen(router, `${this.#flowControlPrefix}*`, (message) => {
      if (message.subject === this.#flowControl?.awaitedReply) takeFlowAck(host, message);
      this.#flowControl?.onAnswer(message.subject);
      this.#requestFlowControl();
      host.wake();
    });
    host.inactivity.restart();
    this.configure();
  }

  get subject(): string {
    return this.#subject;
  }

  configure(): void {
    const subject = this.#host.consumer.config.deliver_subject;
    assert(subject !== undefined, "a push consumer stays one");
    if (subject !== this.#subject) {
      this.#unbind();
      this.#subject = subject;
      this.#stopWatching?.();
      this.#stopWatching = this.#router.watchInterest(subject, () => this.#followInterest());
    }
    this.#limitRate();
    this.#followInterest();
  }

  pull({ reply }: Message): void {
    sendStatus(this.#router, reply, PUSH_BASED);
  }

  obstacle(): OutletObstacle | undefined {
    if (!this.#bound) return "no_subscriber";
    if (this.#flowControl?.stalled) return "flow_control";
    return this.#rateLimit?.isSpent ? "rate_limited" : undefined;
  }

  serve(messages: number): void {
    const { dispatcher } = this.#host;
    if (this.#grantInFlight || !dispatcher.canSendTo(this.#subject)) return;
    this.#grantInFlight = true;
    dispatcher.request(this, messages, Infinity, this.#rateLimit?.allowanceBytes());
  }

  onSent(receipt: Receipt): void {
    this.#grantInFlight = false;
    if (receipt.messages > 0) this.#lastSentMs = this.#clock.monotonicMs();
    this.#rateLimit?.spend(receipt.bytes);
    this.#flowControl?.onSent(receipt.bytes);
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
    this.#subscribers = this.#router.receivers(this.#subject, group);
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
    const reply = this.#flowControl?.dueRequest(isUrgent);
    if (reply === undefined) return;
    // A stream or a device behind a service import hears no status, and so would never answer.
    if (this.#subscribers.some(({ endpoint }) => endpoint === undefined)) this.#flowControl?.onAnswer(reply);
    else sendStatus(this.#router, this.#subject, FLOW_CONTROL_REQUEST, reply);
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
    if (!isDue || dispatcher.owes(this.#subject)) return;
    const status = heartbeat(this.#host, this.#flowControl?.awaitedReply);
    sendStatus(this.#router, this.#subject, status);
    if (awaitsFlowAck(this.#host)) this.#requestFlowControl(true);
  }
}
