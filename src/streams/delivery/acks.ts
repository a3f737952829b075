// An ack is a publish to a delivery's reply subject:
//   $JS.ACK.<stream>.<consumer>.<deliveryCount>.<sequence>.<consumerSequence>.<nanoseconds>.<pendingCount>
import { z } from "zod";
import type { Message } from "../../routing/message.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { ByteWriter } from "../../support/bytes.js";
import { DECIMAL_DIGITS_MAX, putDecimal, putDigits } from "../../support/put.js";
import { parseGoDuration } from "../../support/go-duration.js";
import { clampDuration, msToNanoseconds, nanosecondsToMs } from "../../support/time.js";
import type { AdvisedDelivery } from "../advisories.js";
import type { Ack, Delivery } from "../machine/consumer/consumer.js";
import { timeMsOf } from "../machine/messages.js";
import { type ConsumerContext, payloadText } from "./context.js";

const DOT = 0x2e;
const DIGIT_ZERO = 0x30;
/** Four counts, a time, and the dots between them. */
const NUMBERS_BYTES_MAX = 4 * DECIMAL_DIGITS_MAX + 19 + 4;
/** A term's reason is stored in the stream's log, and is cut to this. */
const REASON_LENGTH_MAX = 4096;

const nakOptions = z.object({ delay: z.number().refine(Number.isInteger) });

/** Starts the body of an ack that is also a pull; the pull's request follows. */
const ACK_AND_NEXT = "+NXT";

/** One consumer's ack subjects. */
export class AckSubjects {
  /** Matches all of them. */
  readonly filter: string;
  readonly #prefix: string;
  readonly #sequenceBase: number;
  /** Begins with the prefix. Made for the first delivery, since many consumers have none. */
  #written: ByteWriter | undefined = undefined;
  readonly #prefixBytes: number;

  constructor(stream: string, consumer: string, sequenceBase = 0) {
    this.#sequenceBase = sequenceBase;
    this.#prefix = `$JS.ACK.${stream}.${consumer}.`;
    this.#prefixBytes = Buffer.byteLength(this.#prefix);
    this.filter = `${this.#prefix}*.*.*.*.*`;
  }

  format(delivery: Delivery, message: StoredMessage): string {
    const { buffer, length } = this.write(delivery, message);
    return buffer.toString("utf8", 0, length);
  }

  /** As `format`, in bytes that hold until the next call. */
  write(delivery: Delivery, { seconds, nanoseconds }: StoredMessage): ByteWriter {
    const written = (this.#written ??= this.#beginWriting());
    const target = written.buffer;
    let at = putToken(target, this.#prefixBytes, delivery.deliveryCount);
    at = putToken(target, at, delivery.sequence);
    at = putToken(target, at, this.#sequenceBase + delivery.consumerSequence);
    if (seconds === 0) at = putDecimal(target, at, nanoseconds);
    else at = putDigits(target, putDecimal(target, at, seconds), nanoseconds, 9);
    target[at] = DOT;
    written.length = putDecimal(target, at + 1, delivery.pendingCount);
    return written;
  }

  /** For a subject that matches the filter; 0 if it names no message. */
  sequenceOf(subject: string): number {
    return numberAt(subject, subject.indexOf(".", this.#prefix.length) + 1);
  }

  /** The time of the message that the subject was made for; 0 if it states none. */
  stampMsOf(subject: string): number {
    const end = subject.lastIndexOf(".");
    return Number(subject.slice(subject.lastIndexOf(".", end - 1) + 1, end)) / 1e6 || 0;
  }

  deliveryOf(subject: string): AdvisedDelivery {
    const sequenceOffset = subject.indexOf(".", this.#prefix.length) + 1;
    return {
      deliveryCount: numberAt(subject, this.#prefix.length),
      sequence: numberAt(subject, sequenceOffset),
      consumerSequence: numberAt(subject, subject.indexOf(".", sequenceOffset) + 1),
    };
  }

  #beginWriting(): ByteWriter {
    // A pooled buffer would keep its whole pool alive for as long as the consumer lasts.
    const buffer = Buffer.allocUnsafeSlow(this.#prefixBytes + NUMBERS_BYTES_MAX);
    buffer.write(this.#prefix);
    return new ByteWriter(buffer);
  }
}

function putToken(target: Buffer, start: number, value: number): number {
  const end = putDecimal(target, start, value);
  target[end] = DOT;
  return end + 1;
}

/** Undefined for a body that is no kind of ack. */
export function parseAck(sequence: number, body: string): Ack | undefined {
  if (body === "" || body === "+ACK" || body === "+OK" || body.startsWith(ACK_AND_NEXT)) {
    return { kind: "ack", sequence };
  }
  if (body === "+WPI") return { kind: "progress", sequence };
  if (body.startsWith("-NAK")) return { kind: "nak", sequence, delayMs: nakDelayMs(body.slice(4).trim()) };
  if (body.startsWith("+TERM")) {
    return { kind: "term", sequence, reason: body.slice(5).trim().slice(0, REASON_LENGTH_MAX) };
  }
  return undefined;
}

/** A delay that cannot be read leaves a plain nak, since the client has still turned the message down. */
function nakDelayMs(text: string): number {
  const delay = (text.startsWith("{") ? parseJsonDelay(text) : parseGoDuration(text)) ?? 0n;
  return delay <= 0n ? 0 : nanosecondsToMs(clampDuration(delay));
}

function parseJsonDelay(text: string): bigint | undefined {
  try {
    return BigInt(nakOptions.parse(JSON.parse(text)).delay);
  } catch {
    return undefined;
  }
}

/** The token at `offset`, which is not the last; 0 unless it is a number that a sequence can be. */
function numberAt(subject: string, offset: number): number {
  let value = 0;
  for (let index = offset; index < subject.length; index++) {
    const code = subject.charCodeAt(index);
    if (code === DOT) return value <= Number.MAX_SAFE_INTEGER ? value : 0;
    const digit = code - DIGIT_ZERO;
    if (digit < 0 || digit > 9) break;
    value = value * 10 + digit;
  }
  return 0;
}

const NO_BYTES = Buffer.alloc(0);
/** A double holds a time in nanoseconds a little more exactly than this. */
const STAMP_ERROR_MS_MAX = 0.0009;

interface AckHost extends ConsumerContext {
  readonly ackSubjects: AckSubjects;
  acknowledge(ack: Ack, onStored: (() => void) | undefined): void;
  pull(message: Message, request: string): void;
}

/** Reads what clients send to a consumer's ack subjects, and sees to the confirmations and advisories. */
export class AckReader {
  readonly #host: AckHost;
  /** `sample_freq`: the share of acks whose wait is reported. The share is evenly spaced. */
  #samplePercent = 0;
  #owedPercent = 0;

  constructor(host: AckHost) {
    this.#host = host;
  }

  configure(): void {
    this.#samplePercent = samplePercentOf(this.#host.consumer.config.sample_freq ?? "") ?? 0;
    this.#owedPercent = 0;
  }

  read(message: Message): void {
    const { subject, reply } = message;
    const sequence = this.#host.ackSubjects.sequenceOf(subject);
    if (sequence === 0 || this.#isAnothers(subject, sequence)) return;
    const body = payloadText(message);
    let ack = parseAck(sequence, body);
    if (!ack) return;
    if (ack.kind === "nak") {
      const delivery = this.#host.ackSubjects.deliveryOf(subject);
      this.#announceNak(delivery);
      ack = { ...ack, deliveryCount: delivery.deliveryCount };
    }
    const isAlsoPull = reply !== "" && body.startsWith(ACK_AND_NEXT);
    const confirm = reply === "" || isAlsoPull ? undefined : this.#confirmation(reply);
    const isSampled = ack.kind === "ack" && this.#samplePercent > 0;
    this.#host.acknowledge(ack, isSampled ? this.#withSample(subject, confirm) : confirm);
    if (isAlsoPull) this.#host.pull(message, body.slice(ACK_AND_NEXT.length));
  }

  /**
   * An ack subject names no account or site, and imports and leaf links carry it into others, which may have a stream
   * and a consumer of the same names. Only the time in it tells their messages apart.
   */
  #isAnothers(subject: string, sequence: number): boolean {
    const { router, stream } = this.#host.context;
    if (!router.mayGetForeignAcks) return false;
    // A message that is still being stored has no time yet, and may be delivered before this ack is applied.
    if (sequence > stream.log.state.messages.lastSequence) return true;
    const statedMs = this.#host.ackSubjects.stampMsOf(subject);
    const stored = stream.messages.describe(sequence);
    if (statedMs === 0) return false;
    if (stored !== undefined) return Math.abs(statedMs - timeMsOf(stored)) > STAMP_ERROR_MS_MAX;
    // With the message gone there is no telling. Ignoring an ack for all before it costs only their redelivery.
    const { consumer } = this.#host;
    const { ack_policy } = consumer.config;
    return (
      ack_policy === "all" &&
      consumer.ackPendingCount > 0 &&
      sequence > consumer.progress().ackFloor.streamSequence
    );
  }

  #confirmation(subject: string): () => void {
    return () => this.#host.context.router.reply(subject, NO_BYTES);
  }

  /** To be called before the ack is applied. If it is in the sample, the report is added to what follows its storing. */
  #withSample(subject: string, confirm: (() => void) | undefined): (() => void) | undefined {
    const { ackSubjects, consumer, context } = this.#host;
    const delivery = ackSubjects.deliveryOf(subject);
    const deliveredAtMs = consumer.deliveredAtMs(delivery.sequence);
    if (deliveredAtMs === undefined || (this.#owedPercent += this.#samplePercent) < 100) return confirm;
    this.#owedPercent -= 100;
    const delay = msToNanoseconds(Math.max(0.001, context.platform.clock.nowMs() - deliveredAtMs));
    return () => {
      context.advisories.ackSampled(context.stream.config.name, consumer.config.name, delivery, delay);
      confirm?.();
    };
  }

  #announceNak(delivery: AdvisedDelivery): void {
    const { advisories, stream } = this.#host.context;
    const { ackFloor, delivered } = this.#host.consumer.progress();
    if (delivery.sequence <= ackFloor.streamSequence || delivery.sequence > delivered.streamSequence) return;
    advisories.nak(stream.config.name, this.#host.consumer.config.name, delivery);
  }
}

const PERCENTAGE = /^\+?\d{1,18}%?$/;

/** Reads a `sample_freq`, such as `25` or `25%`; undefined if it is no percentage. */
export function samplePercentOf(frequency: string): number | undefined {
  return PERCENTAGE.test(frequency) ? Math.min(100, Number.parseInt(frequency, 10)) : undefined;
}
