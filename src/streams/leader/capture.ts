// Takes what is published on a stream's subjects into the stream, and answers the publishers.
import type { Clock, Timer } from "../../platform/clock.js";
import { type Endpoint, type Message, messageOf, type Subscription } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { withoutRequestInfo } from "../../routing/sharing/requests.js";
import { withoutStatus } from "../../routing/status-line.js";
import { DECIMAL_DIGITS_MAX, putDecimal } from "../../support/put.js";
import { copyOf, headerOf } from "../../support/headers.js";
import { errorView, Refusal } from "../../support/refusal.js";
import type { DeliveryContext } from "../delivery/context.js";
import {
  AtomicBatches,
  type BatchContext,
  type BatchTotals,
  FastBatches,
  isFastReply,
} from "../features/batches/api.js";
import type { StoredAck } from "../features/batches/machine.js";
import { vetSchedule } from "../features/schedules/leader.js";
import { isHeld } from "../machine/config.js";
import { HELD, SEALED } from "../machine/refusals.js";
import type { Stream } from "./stream.js";

/** A hold also delays the publisher's acks and PONGs, so past this the stream is left to refuse instead. */
const HOLD_MS_MAX = 1000;

/** The space is as nats-server writes it. */
const DUPLICATE_ENDING = ',"duplicate": true}';
const CLOSING_BRACE = 0x7d;

export class Capture {
  readonly #router: Router;
  readonly #stream: Stream;
  readonly #publishers: PublisherHolds;
  readonly #atomic: AtomicBatches;
  readonly #fast: FastBatches;
  readonly #subscriptions = new Map<string, Subscription>();
  /** Reused for every ack: only the subject, and the bytes from the sequence on, differ. */
  readonly #ack: Message;
  readonly #sequenceOffset: number;
  #isHeld = false;
  /** No feature is on that reads a publish's headers before the log does. */
  #isPlain = true;
  /** Refusals come in runs of the same one. */
  #lastRefusal: Refusal | undefined;
  #lastRefusalBytes = Buffer.alloc(0);

  constructor(
    { platform: { clock }, router, stream, advisories, domain }: DeliveryContext,
    totals: BatchTotals,
  ) {
    this.#router = router;
    this.#stream = stream;
    this.#publishers = new PublisherHolds(clock, stream);
    const context: BatchContext = {
      clock,
      stream,
      advisories,
      totals,
      send: (reply, text) => this.#send(reply, text),
      confirm: (reply, stored, batch) => this.#confirmInFull(reply, stored, batch),
      refuse: (reply, refusal) => this.refuse(reply, refusal),
    };
    this.#atomic = new AtomicBatches(context);
    this.#fast = new FastBatches(context);
    const domainField = domain === undefined ? "" : `"domain":${JSON.stringify(domain)},`;
    const opening = `{"stream":${JSON.stringify(stream.config.name)},${domainField}"seq":`;
    this.#sequenceOffset = Buffer.byteLength(opening);
    const bytes = Buffer.alloc(this.#sequenceOffset + DECIMAL_DIGITS_MAX + DUPLICATE_ENDING.length);
    bytes.write(opening);
    this.#ack = messageOf("", bytes);
    this.configure();
  }

  /** Follows the stream's subjects. It takes one turn, so no publish falls between the old and the new. */
  configure(): void {
    const { config } = this.#stream;
    this.#isHeld = isHeld(config);
    this.#isPlain = !(config.allow_atomic || config.allow_msg_counter || config.allow_msg_schedules);
    if (!config.allow_atomic) this.#atomic.abandonAll();
    if (!config.allow_batched) this.#fast.closeAll();
    this.#subscribeTo(new Set(config.subjects));
  }

  stop(): void {
    this.#subscribeTo(new Set());
    this.#atomic.abandonAll();
    this.#fast.closeAll();
    this.#publishers.release();
  }

  confirm(reply: string, sequence: number, duplicate: boolean): void {
    if (reply === "" || this.#stream.config.no_ack) return;
    const ack = this.#ack;
    let end = putDecimal(ack.bytes, this.#sequenceOffset, sequence);
    if (duplicate) end += ack.bytes.write(DUPLICATE_ENDING, end, "latin1");
    else ack.bytes[end++] = CLOSING_BRACE;
    ack.subject = reply;
    ack.end = end;
    this.#router.publishTo(reply, ack);
  }

  refuse(reply: string, refusal: Refusal): void {
    if (reply === "" || this.#stream.config.no_ack) return;
    if (refusal !== this.#lastRefusal) {
      const error = errorView(refusal);
      this.#lastRefusalBytes = Buffer.from(
        JSON.stringify({ error, stream: this.#stream.config.name, seq: 0 }),
      );
      this.#lastRefusal = refusal;
    }
    this.#router.publishTo(reply, messageOf(reply, this.#lastRefusalBytes));
  }

  #confirmInFull(reply: string, stored: StoredAck, batch?: { id: string; count: number }): void {
    const { sequence: seq, duplicate, value: val } = stored;
    const ack = { stream: this.#stream.config.name, seq, duplicate: duplicate || undefined, val };
    this.#send(reply, JSON.stringify({ ...ack, batch: batch?.id, count: batch?.count }));
  }

  #send(reply: string, text: string): void {
    if (reply !== "" && !this.#stream.config.no_ack)
      this.#router.publishTo(reply, messageOf(reply, Buffer.from(text)));
  }

  #subscribeTo(subjects: ReadonlySet<string>): void {
    const elected = this.#stream.config.num_replicas > 1;
    for (const [subject, subscription] of this.#subscriptions) {
      if (subjects.has(subject) && subscription.elected === elected) continue;
      this.#router.unsubscribe(subscription);
      this.#subscriptions.delete(subject);
    }
    for (const subject of subjects) {
      if (this.#subscriptions.has(subject)) continue;
      const subscription = {
        subject,
        queue: "",
        endpoint: undefined,
        shared: true,
        elected,
        stream: this.#stream.config.name,
        deliver: this.#stream.log.group.guarded(this.#take),
      };
      this.#subscriptions.set(subject, subscription);
      this.#router.subscribe(subscription);
    }
  }

  readonly #take = (routed: Message): void => {
    if (routed.skipsStreams === true) return;
    const message = routed.headerBytes === 0 ? routed : withoutRequestInfo(withoutStatus(routed));
    const { ingress } = this.#stream;
    if (this.#isHeld) this.refuse(message.reply, HELD);
    else if (isFastReply(message.reply)) this.#fast.take(message);
    else if (this.#isPlain) ingress.publish(message);
    else this.#takeForFeatures(message);
    if (ingress.review(message.end - message.start) && message.origin) this.#publishers.hold(message.origin);
  };

  #takeForFeatures(message: Message): void {
    const { config, ingress, log } = this.#stream;
    const { reply } = message;
    if (config.sealed) return this.refuse(reply, SEALED);
    const batch = config.allow_atomic && headerOf(message, "Nats-Batch-Id");
    if (batch) return this.#atomic.take(batch, message);
    if (config.allow_msg_counter) {
      return ingress.batches.submit({ mode: "each", messages: [copyOf(message)] }, ([result]) =>
        result instanceof Refusal ? this.refuse(reply, result) : this.#confirmInFull(reply, result!),
      );
    }
    const refusal = vetSchedule(config, message, log.clock.nowMs());
    if (refusal === undefined) ingress.publish(message);
    else this.refuse(reply, refusal);
  }
}

/** Holds publishers back during the first moments of a spell of congestion. */
class PublisherHolds {
  readonly #clock: Clock;
  readonly #stream: Stream;
  readonly #holds = new Map<Endpoint, () => void>();
  #state: "free" | "holding" | "overloaded" = "free";
  #timer: Timer | undefined;

  constructor(clock: Clock, stream: Stream) {
    this.#clock = clock;
    this.#stream = stream;
  }

  hold(publisher: Endpoint): void {
    if (this.#state === "free") this.#engage();
    if (this.#state !== "holding" || this.#holds.has(publisher)) return;
    this.#holds.set(publisher, publisher.holdReads());
  }

  release(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    // A released publisher may publish at once, and be held anew.
    const releases = [...this.#holds.values()];
    this.#holds.clear();
    for (const release of releases) release();
  }

  #engage(): void {
    this.#state = "holding";
    this.#timer = this.#clock.after(HOLD_MS_MAX, () => {
      this.#state = "overloaded";
      this.release();
    });
    this.#stream.ingress.whenDrained(() => {
      this.#state = "free";
      this.release();
    });
  }
}
