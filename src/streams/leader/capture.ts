// Takes what is published on a stream's subjects into the stream, and answers the publishers.
import type { Clock, Timer } from "../../platform/clock.js";
import type { Endpoint, Message, Subscription } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { withoutRequestInfo } from "../../routing/sharing/requests.js";
import { withoutStatus } from "../../routing/status-line.js";
import { errorView, type Refusal } from "../../support/refusal.js";
import type { Advisories } from "../advisories.js";
import { type BatchTotals, PublishSorter } from "../features/batches/api.js";
import type { StoredAck } from "../features/batches/machine.js";
import { isHeld } from "../machine/config.js";
import { HELD } from "../machine/refusals.js";
import type { Stream } from "./stream.js";

/** A hold also delays the publisher's acks and PONGs, so past this the stream is left to refuse instead. */
const HOLD_MS_MAX = 1000;

const SEQUENCE_DIGITS_MAX = 16;
/** The space is the reference's. */
const DUPLICATE_ENDING = ',"duplicate": true}';
const DIGIT_ZERO = 0x30;
const CLOSING_BRACE = 0x7d;

export class Capture {
  readonly #router: Router;
  readonly #stream: Stream;
  readonly #brake: Brake;
  readonly #sorter: PublishSorter;
  readonly #subscriptions = new Map<string, Subscription>();
  /** Reused for every ack: only the subject, and the bytes from the sequence on, differ. */
  readonly #ack: Message;
  readonly #sequenceOffset: number;
  #isHeld = false;
  /** Refusals come in runs of the same one. */
  #lastRefusal: Refusal | undefined;
  #lastRefusalBytes = Buffer.alloc(0);

  constructor(options: {
    clock: Clock;
    router: Router;
    stream: Stream;
    advisories: Advisories;
    totals: BatchTotals;
    domain?: string | undefined;
  }) {
    this.#router = options.router;
    this.#stream = options.stream;
    this.#brake = new Brake(options.clock, options.stream);
    const domain = options.domain === undefined ? "" : `"domain":${JSON.stringify(options.domain)},`;
    this.#sorter = new PublishSorter({
      ...options,
      send: (reply, text) => this.#send(reply, text),
      confirm: (reply, receipt, batch) => this.#confirmInFull(reply, receipt, batch),
      refuse: (reply, refusal) => this.refuse(reply, refusal),
    });
    const opening = `{"stream":${JSON.stringify(options.stream.config.name)},${domain}"seq":`;
    this.#sequenceOffset = Buffer.byteLength(opening);
    const bytes = Buffer.alloc(this.#sequenceOffset + SEQUENCE_DIGITS_MAX + DUPLICATE_ENDING.length);
    bytes.write(opening);
    this.#ack = answer("", bytes);
    this.configure();
  }

  /** Follows the stream's subjects. It takes one turn, so no publish falls between the old and the new. */
  configure(): void {
    this.#isHeld = isHeld(this.#stream.config);
    this.#sorter.configure();
    this.#subscribeTo(new Set(this.#stream.config.subjects));
  }

  stop(): void {
    this.#subscribeTo(new Set());
    this.#sorter.stop();
    this.#brake.release();
  }

  confirm(reply: string, sequence: number, duplicate: boolean): void {
    if (reply === "" || this.#stream.config.no_ack) return;
    const ack = this.#ack;
    let end = writeDecimal(ack.bytes, this.#sequenceOffset, sequence);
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
    this.#router.publishTo(reply, answer(reply, this.#lastRefusalBytes));
  }

  #confirmInFull(reply: string, receipt: StoredAck, batch?: { id: string; count: number }): void {
    const { sequence: seq, duplicate, value: val } = receipt;
    const stream = this.#stream.config.name;
    const ack = {
      stream,
      seq,
      duplicate: duplicate || undefined,
      val,
      batch: batch?.id,
      count: batch?.count,
    };
    this.#send(reply, JSON.stringify(ack));
  }

  #send(reply: string, text: string): void {
    if (reply !== "" && !this.#stream.config.no_ack)
      this.#router.publishTo(reply, answer(reply, Buffer.from(text)));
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
        deliver: this.#take,
      };
      this.#subscriptions.set(subject, subscription);
      this.#router.subscribe(subscription);
    }
  }

  readonly #take = (routed: Message): boolean => {
    const message = routed.headerBytes === 0 ? routed : withoutRequestInfo(withoutStatus(routed));
    if (this.#isHeld) this.refuse(message.reply, HELD);
    else this.#sorter.take(message);
    const { ingress } = this.#stream;
    ingress.count();
    if (ingress.congested && message.origin) this.#brake.hold(message.origin);
    return true;
  };
}

/** Holds publishers back during the first moments of a spell of congestion. */
class Brake {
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

function answer(subject: string, bytes: Buffer): Message {
  return { subject, reply: "", bytes, start: 0, end: bytes.length, headerBytes: 0, origin: undefined };
}

/** Gives the offset after the last digit. */
function writeDecimal(bytes: Buffer, offset: number, value: number): number {
  let end = offset + 1;
  for (let power = 10; power <= value; power *= 10) end++;
  for (let index = end - 1, rest = value; index >= offset; index--) {
    const tens = Math.floor(rest / 10);
    bytes[index] = DIGIT_ZERO + (rest - tens * 10);
    rest = tens;
  }
  return end;
}
