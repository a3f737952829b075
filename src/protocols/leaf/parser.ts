// The operations of a leaf link. Besides INFO, CONNECT, PING, PONG, +OK and -ERR, which are as for a client:
//   LS+ <filter> [<queue> <weight>]
//   LS- <filter> [<queue>]
//   LMSG <subject> [<reply>] <size>
//   LMSG <subject> + <reply> <queue>... <size>
//   LMSG <subject> | <queue>... <size>
// HMSG is LMSG with the size of the headers before the size.
import { PAYLOAD_BYTES_MAX } from "../../config/options.js";
import { ACK_PREFIX } from "../../routing/leaves.js";
import { type Endpoint, type Message, messageOf } from "../../routing/message.js";
import { isValidSubject } from "../../subject/syntax.js";
import { decodeUtf8, TextCache } from "../../support/text-cache.js";
import {
  ErrorText,
  FIELDS_MAX,
  LineFields,
  ProtocolError,
  readVerb,
  type Verb,
} from "../nats/control-line.js";
import { FrameReader } from "../nats/frame-reader.js";

/** Of a line before the login, which a CONNECT with a large JWT fits. */
export const STRANGER_LINE_BYTES_MAX = 32 * 1024;
/** An INFO lists every subject of its user's permissions. */
export const LINE_BYTES_MAX = 1024 * 1024;
/** A server adds headers to a stored message of the largest size as it sends it. */
export const ADDED_BYTES_MAX = 64 * 1024;

/** What the other end says, in the order it said it. */
export interface LeafOperations {
  onInfo(json: string): void;
  onConnect(json: string): void;
  /** The weight is 1 outside a queue group, and 0 withdraws the interest. */
  onInterest(filter: string, queue: string, weight: number): void;
  onMessage(message: Message, queues: readonly string[]): void;
  /** A message was well framed, and has been skipped. */
  onSkipped(cause: string): void;
  onPing(): void;
  onPong(): void;
  onError(text: string): void;
}

export interface LeafParserLimits {
  readonly lineBytesMax: number;
  readonly maxPayloadBytes: number;
  /** A delivery of any size is read, since a consumer whose worker went on without it might settle it. */
  readonly takesDeliveries: boolean;
}

/** Commonest first. */
const VERBS = [
  { name: "LMSG", spaced: true },
  { name: "HMSG", spaced: true },
  { name: "LS+", spaced: true },
  { name: "LS-", spaced: true },
  { name: "PING", spaced: false },
  { name: "PONG", spaced: false },
  { name: "INFO", spaced: false },
  { name: "CONNECT", spaced: false },
  { name: "+OK", spaced: false },
  { name: "-ERR", spaced: true },
] as const satisfies readonly Verb<string>[];

const NO_BYTES = Buffer.alloc(0);
const NO_QUEUES: readonly string[] = [];
const BLANKS = /[ \t\r]+/;
const COUNT = /^\d{1,10}$/;

/** Shared by every parser: a line is done with before the next is read, and the caches hold only plain text. */
const fields = new LineFields();
const subjects = new TextCache(4096);
const replies = new TextCache(64);

export class LeafParser extends FrameReader {
  readonly #operations: LeafOperations;
  readonly #limits: LeafParserLimits;
  readonly #message: Message;
  #queues = NO_QUEUES;

  constructor(operations: LeafOperations, limits: LeafParserLimits, origin: Endpoint | undefined) {
    super();
    this.#operations = operations;
    this.#limits = limits;
    this.#message = { ...messageOf("", NO_BYTES, "", origin), leaf: undefined };
  }

  protected readOperation(bytes: Buffer, start: number): number {
    const verb = readVerb(VERBS, bytes, start);
    if (verb === undefined) return this.keepLine(bytes, start);
    const { lineBytesMax } = this.#limits;
    const verbEnd = start + verb.name.length;
    const end = fields.scan(bytes, verbEnd, Math.min(bytes.length, start + lineBytesMax));
    if (end === -1 && bytes.length - start >= lineBytesMax)
      throw new ProtocolError(ErrorText.controlLineTooLong, `a line may have ${lineBytesMax} bytes`);
    if (end === -1) return this.keepLine(bytes, start);
    if (verb.name === "LMSG") return this.#readMessage(bytes, verbEnd, end, 1);
    if (verb.name === "HMSG") return this.#readMessage(bytes, verbEnd, end, 2);
    this.#dispatch(verb.name, bytes, verbEnd, end);
    return end + 1;
  }

  protected onBody(bytes: Buffer, start: number, end: number): void {
    const message = this.#message;
    message.bytes = bytes;
    message.start = start;
    message.end = end;
    this.#operations.onMessage(message, this.#queues);
  }

  protected onReadEnd(): void {
    this.#message.bytes = NO_BYTES;
  }

  #readMessage(bytes: Buffer, start: number, end: number, sizeFields: number): number {
    const nameFields = fields.count - sizeFields;
    if (nameFields < 1 || fields.strayReturn) throw malformed("a message needs a subject and its sizes");
    if (nameFields > 2 || fields.count > FIELDS_MAX)
      return this.#readQueuedMessage(bytes, start, end, sizeFields);
    const message = this.#message;
    const subject = subjects.decode(bytes, fields.start(0), fields.end(0), message.subject);
    const reply =
      nameFields === 1 ? "" : replies.decode(bytes, fields.start(1), fields.end(1), message.reply);
    message.subject = subject ?? "";
    message.reply = reply ?? "";
    message.headerBytes = sizeFields === 2 ? fields.size(bytes, nameFields) : 0;
    this.#queues = NO_QUEUES;
    const isText = subject !== undefined && reply !== undefined;
    return this.#beginBody(bytes, end + 1, fields.size(bytes, fields.count - 1), isText);
  }

  #readQueuedMessage(bytes: Buffer, start: number, end: number, sizeFields: number): number {
    const text = decodeUtf8(bytes, start, end);
    const [subject = "", indicator, ...rest] = wordsOf(text ?? bytes.toString("latin1", start, end));
    if (indicator !== "+" && indicator !== "|") throw malformed("a message's queues must follow + or |");
    const message = this.#message;
    const size = countOf(rest.pop());
    message.headerBytes = sizeFields === 2 ? countOf(rest.pop()) : 0;
    message.subject = subject;
    message.reply = indicator === "+" ? (rest.shift() ?? "") : "";
    // A group that is named twice would be served twice.
    this.#queues = rest.length > 1 ? [...new Set(rest)] : rest;
    return this.#beginBody(bytes, end + 1, size, text !== undefined);
  }

  /** The other end may allow larger messages than this one. Closing the link would cost every other message on it. */
  #beginBody(bytes: Buffer, start: number, size: number, isText: boolean): number {
    const { headerBytes, subject, reply } = this.#message;
    const { maxPayloadBytes, takesDeliveries } = this.#limits;
    if (size < 0 || headerBytes < 0) throw malformed("a size is not a number");
    if (headerBytes > size) throw malformed("the headers are longer than the message");
    if (size > PAYLOAD_BYTES_MAX + ADDED_BYTES_MAX)
      throw new ProtocolError(ErrorText.payloadTooLarge, `no server allows a message of ${size} bytes`);
    const fits = size - headerBytes <= maxPayloadBytes && size <= maxPayloadBytes + ADDED_BYTES_MAX;
    if (isText && (fits || (takesDeliveries && reply.startsWith(ACK_PREFIX))))
      return this.readBody(bytes, start, size);
    this.#operations.onSkipped(
      isText
        ? `a message on ${subject} has ${size} bytes, and max_payload is ${maxPayloadBytes}`
        : "a message has a subject or a queue that is not UTF-8",
    );
    return this.skipBody(start, size);
  }

  #dispatch(verb: (typeof VERBS)[number]["name"], bytes: Buffer, start: number, end: number): void {
    switch (verb) {
      case "LS+":
      case "LS-":
        return this.#readInterest(verb === "LS+", decodeUtf8(bytes, start, end));
      case "PING":
        return this.#operations.onPing();
      case "PONG":
        return this.#operations.onPong();
      case "INFO":
        return this.#operations.onInfo(bytes.toString("utf8", start, end));
      case "CONNECT":
        return this.#operations.onConnect(bytes.toString("utf8", start, end));
      case "-ERR":
        return this.#operations.onError(bytes.toString("utf8", start, end).trim().replaceAll(/^'|'$/g, ""));
      default:
        return;
    }
  }

  /** nats-server takes subscriptions that are not UTF-8. No message here could match one, so it is left out. */
  #readInterest(isAdded: boolean, text: string | undefined): void {
    if (text === undefined) return;
    const words = wordsOf(text);
    const [filter = "", queue = "", weight = "1"] = words;
    if (
      (words.length !== 1 && words.length !== (isAdded ? 3 : 2)) ||
      fields.strayReturn ||
      countOf(weight) < 0
    )
      throw malformed("LS+ takes a filter, or that with a queue and a weight; LS- takes no weight");
    if (isValidSubject(filter))
      this.#operations.onInterest(filter, queue, isAdded ? Math.max(1, countOf(weight)) : 0);
  }
}

function wordsOf(text: string): string[] {
  return text.split(BLANKS).filter((word) => word !== "");
}

/** -1 if it is no count. */
function countOf(word = ""): number {
  return COUNT.test(word) ? Number(word) : -1;
}

function malformed(detail: string): ProtocolError {
  return new ProtocolError(ErrorText.parser, detail);
}
