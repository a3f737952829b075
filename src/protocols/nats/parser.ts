import type { Endpoint, Message } from "../../routing/message.js";
import { decodeUtf8, TextCache } from "../../support/text-cache.js";
import { CLIENT_VERBS, CR, ErrorText, LineFields, ProtocolError, readVerb } from "./control-line.js";
import { CRLF_BYTES, FrameReader } from "./frame-reader.js";
import type { NatsSettings } from "./info.js";

/** What a client asks for, in the order it asked. */
export interface Operations {
  onConnect(json: string): void;
  onPublish(message: Message): void;
  onSubscribe(subject: string, queue: string, sid: string): void;
  /** `messagesMax` is 0 or less to unsubscribe at once. */
  onUnsubscribe(sid: string, messagesMax: number): void;
  onPing(): void;
  onPong(): void;
  /** The client sent `-ERR`. */
  onClientError(text: string): void;
  /** An operation was well framed and has been skipped, because its text is not UTF-8. */
  onUndecodable(errorText: string): void;
}

export type ParserLimits = Pick<NatsSettings, "maxPayloadBytes" | "maxControlLineBytes">;

const NO_BYTES = Buffer.alloc(0);

/** Shared by every parser: a line is done with before the next is read, and the caches hold only plain text. */
const fields = new LineFields();
const subjects = new TextCache(4096);
/** Few, because most reply subjects never come again. */
const replies = new TextCache(64);

/** Turns a client's bytes into operations. */
export class Parser extends FrameReader {
  readonly #operations: Operations;
  readonly #limits: ParserLimits;
  readonly #message: Message;
  #decodable = true;

  constructor(operations: Operations, limits: ParserLimits, origin: Endpoint | undefined) {
    super();
    this.#operations = operations;
    this.#limits = limits;
    this.#message = { subject: "", reply: "", bytes: NO_BYTES, start: 0, end: 0, headerBytes: 0, origin };
  }

  protected onReadEnd(): void {
    this.#message.bytes = NO_BYTES;
  }

  protected readOperation(bytes: Buffer, start: number): number {
    const verb = readVerb(CLIENT_VERBS, bytes, start);
    const lineFeed = verb ? this.#scanArguments(bytes, start + verb.name.length) : -1;
    if (!verb || lineFeed === -1) return this.keepLine(bytes, start);
    if (verb.name === "PUB") return this.#readPublish(bytes, lineFeed + 1, 1);
    if (verb.name === "HPUB") return this.#readPublish(bytes, lineFeed + 1, 2);
    this.#dispatch(verb.name, bytes, start + verb.name.length, lineFeed);
    return lineFeed + 1;
  }

  /** Gives the position of the line feed, or -1 if it has not come. */
  #scanArguments(bytes: Buffer, verbEnd: number): number {
    const { maxControlLineBytes } = this.#limits;
    const argumentsEndMax = verbEnd + 1 + maxControlLineBytes;
    const lineFeed = fields.scan(bytes, verbEnd, Math.min(bytes.length, argumentsEndMax + CRLF_BYTES));
    const end = lineFeed === -1 ? bytes.length : lineFeed;
    if (end > argumentsEndMax && (end > argumentsEndMax + 1 || bytes[argumentsEndMax] !== CR)) {
      throw new ProtocolError(ErrorText.controlLineTooLong, `max_control_line is ${maxControlLineBytes}`);
    }
    return lineFeed;
  }

  #readPublish(bytes: Buffer, bodyStart: number, sizeFields: number): number {
    expectFields(sizeFields + 1, "PUB takes a subject, an optional reply subject and a size; HPUB two sizes");
    const size = fields.size(bytes, fields.count - 1);
    const headerBytes = sizeFields === 2 ? fields.size(bytes, fields.count - 2) : 0;
    this.#checkSizes(headerBytes, size);

    const message = this.#message;
    const hasReply = fields.count === sizeFields + 2;
    const subject = subjects.decode(bytes, fields.start(0), fields.end(0), message.subject);
    const reply = hasReply ? replies.decode(bytes, fields.start(1), fields.end(1), message.reply) : "";
    this.#decodable = subject !== undefined && reply !== undefined;
    message.subject = subject ?? "";
    message.reply = reply ?? "";
    message.headerBytes = headerBytes;
    return this.readBody(bytes, bodyStart, size);
  }

  #checkSizes(headerBytes: number, size: number): void {
    const { maxPayloadBytes } = this.#limits;
    if (size < 0 || headerBytes < 0) throw new ProtocolError(ErrorText.parser, "a size is not a number");
    if (headerBytes > size)
      throw new ProtocolError(ErrorText.parser, "the headers are longer than the message");
    if (size > maxPayloadBytes) {
      throw new ProtocolError(
        ErrorText.payloadTooLarge,
        `${size} bytes, and max_payload is ${maxPayloadBytes}`,
      );
    }
  }

  protected onBody(bytes: Buffer, start: number, end: number): void {
    const message = this.#message;
    message.bytes = bytes;
    message.start = start;
    message.end = end;
    if (this.#decodable) this.#operations.onPublish(message);
    else this.#operations.onUndecodable(ErrorText.invalidPublishSubject);
  }

  #dispatch(verb: (typeof CLIENT_VERBS)[number]["name"], bytes: Buffer, start: number, end: number): void {
    switch (verb) {
      case "SUB":
        return this.#readSubscribe(bytes);
      case "UNSUB":
        return this.#readUnsubscribe(bytes);
      case "PING":
        return this.#operations.onPing();
      case "PONG":
        return this.#operations.onPong();
      case "CONNECT":
        return this.#operations.onConnect(bytes.toString("utf8", start, end).trim());
      case "-ERR":
        return this.#operations.onClientError(bytes.toString("utf8", start, end).trim());
      default:
        // INFO and +OK are allowed from a client, and mean nothing.
        return;
    }
  }

  #readSubscribe(bytes: Buffer): void {
    expectFields(2, "SUB takes a subject, an optional queue and an id");
    const subject = textOf(bytes, 0);
    const queue = fields.count === 3 ? textOf(bytes, 1) : "";
    const sid = textOf(bytes, fields.count - 1);
    if (subject === undefined || queue === undefined || sid === undefined) {
      this.#operations.onUndecodable(ErrorText.invalidSubject);
    } else {
      this.#operations.onSubscribe(subject, queue, sid);
    }
  }

  #readUnsubscribe(bytes: Buffer): void {
    expectFields(1, "UNSUB takes an id and an optional count");
    // No subscription has the empty id, or one that is not UTF-8.
    this.#operations.onUnsubscribe(textOf(bytes, 0) ?? "", fields.count === 2 ? fields.size(bytes, 1) : 0);
  }
}

/** Each verb with arguments has exactly one that may be left out. */
function expectFields(required: number, usage: string): void {
  if (fields.count < required || fields.count > required + 1 || fields.strayReturn) {
    throw new ProtocolError(ErrorText.parser, usage);
  }
}

function textOf(bytes: Buffer, field: number): string | undefined {
  return decodeUtf8(bytes, fields.start(field), fields.end(field));
}
