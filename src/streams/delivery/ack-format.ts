// An ack is a publish to a delivery's reply subject:
//   $JS.ACK.<stream>.<consumer>.<deliveryCount>.<sequence>.<consumerSequence>.<nanoseconds>.<pendingCount>
import { z } from "zod";
import type { Ack, Delivery, StoredMessage } from "../leader/stream.js";
import { parseGoDuration } from "../../support/go-duration.js";
import { clampDuration, nanosecondsToMs } from "../../support/time.js";
import type { AdvisedDelivery } from "../advisories.js";

const DOT = 0x2e;
const DIGIT_ZERO = 0x30;
/** A term's reason is stored in the stream's log, and is cut to this. */
const REASON_LENGTH_MAX = 4096;

const nakOptions = z.object({ delay: z.number().refine(Number.isInteger) });

/** Starts the body of an ack that is also a pull; the pull's request follows. */
export const ACK_AND_NEXT = "+NXT";

/** One consumer's ack subjects. */
export class AckSubjects {
  /** Matches all of them. */
  readonly filter: string;
  readonly #prefix: string;
  readonly #sequenceBase: number;
  /** Neighbours often share their time, and printing one costs as much as the rest of the subject. */
  #seconds = 0;
  #nanoseconds = 0;
  #timeToken = ".0.";

  constructor(stream: string, consumer: string, sequenceBase = 0) {
    this.#sequenceBase = sequenceBase;
    this.#prefix = `$JS.ACK.${stream}.${consumer}.`;
    this.filter = `${this.#prefix}*.*.*.*.*`;
  }

  format(delivery: Delivery, { seconds, nanoseconds }: StoredMessage): string {
    if (seconds !== this.#seconds || nanoseconds !== this.#nanoseconds) {
      this.#seconds = seconds;
      this.#nanoseconds = nanoseconds;
      const time = seconds === 0 ? nanoseconds : `${seconds}${String(nanoseconds).padStart(9, "0")}`;
      this.#timeToken = `.${time}.`;
    }
    const { deliveryCount, sequence, pendingCount } = delivery;
    const consumerSequence = this.#sequenceBase + delivery.consumerSequence;
    return `${this.#prefix}${deliveryCount}.${sequence}.${consumerSequence}${this.#timeToken}${pendingCount}`;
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
