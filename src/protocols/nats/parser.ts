import type { Endpoint, Message } from "../../routing/message.js";
import { decodeUtf8, TextCache } from "../../support/text-cache.js";
import { CR, ErrorText, LF, LineFields, ProtocolError, readVerb, type Verb } from "./control-line.js";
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
const CRLF_BYTES = 2;
const LARGE_REMAINDER_BYTES = 64 * 1024;

/** Shared by every parser: a line is done with before the next is read, and the caches hold only plain text. */
const fields = new LineFields();
const subjects = new TextCache(4096);
/** Few, because most reply subjects never come again. */
const replies = new TextCache(64);

/**
 * Turns a client's bytes into operations, wherever the reads happen to be cut. A message that lies within
 * one read is handed over in place. One that spans reads is copied once, into a buffer of its final size.
 */
export class Parser {
  readonly #operations: Operations;
  readonly #limits: ParserLimits;
  readonly #message: Message;
  #decodable = true;
  /** The start of a control line whose end has not come. */
  #line: Buffer | undefined = undefined;
  /** What has come of a message that spans reads. From its second read, this has room for it all and its CRLF. */
  #body: Buffer | undefined = undefined;
  #bodyBytes = 0;
  #bodyFilled = 0;
  #stopped = false;
  #suspended = false;

  constructor(operations: Operations, limits: ParserLimits, origin: Endpoint | undefined) {
    this.#operations = operations;
    this.#limits = limits;
    this.#message = { subject: "", reply: "", bytes: NO_BYTES, start: 0, end: 0, headerBytes: 0, origin };
  }

  /** What is still to come of the message that the last read ended in. */
  get missingBytes(): number {
    return this.#body ? this.#bodyBytes - this.#bodyFilled : 0;
  }

  /**
   * Throws a `ProtocolError` at the first malformed frame, after which it must not be fed again. If it was
   * suspended, it gives the bytes that it has not read.
   */
  feed(bytes: Buffer): Buffer | undefined {
    let at = 0;
    while (at < bytes.length && !this.#stopped) {
      if (this.#body) at = this.#continueBody(this.#body, bytes, at);
      else if (this.#line) at = this.#continueLine(this.#line, bytes, at);
      else at = this.#readOperation(bytes, at);
    }
    // Otherwise every idle connection would keep its last read alive.
    this.#message.bytes = NO_BYTES;
    if (!this.#suspended) return undefined;
    this.#stopped = this.#suspended = false;
    return bytes.subarray(at);
  }

  /** From within an operation: makes `feed` return once that is over. */
  suspend(): void {
    this.#suspended = !this.#stopped;
    this.#stopped = true;
  }

  /** Ignores everything from here on, the rest of the current read included. */
  stop(): void {
    this.#stopped = true;
    this.#suspended = false;
    this.#line = this.#body = undefined;
  }

  #continueLine(begun: Buffer, bytes: Buffer, start: number): number {
    const lineFeed = bytes.indexOf(LF, start);
    const end = lineFeed === -1 ? bytes.length : lineFeed + 1;
    this.#line = undefined;
    this.#readOperation(Buffer.concat([begun, bytes.subarray(start, end)]), 0);
    return end;
  }

  #continueBody(begun: Buffer, bytes: Buffer, start: number): number {
    let body = begun;
    if (begun.length < this.#bodyBytes) begun.copy((body = this.#body = Buffer.allocUnsafe(this.#bodyBytes)));
    const copied = bytes.copy(body, this.#bodyFilled, start);
    const size = body.length - CRLF_BYTES;
    this.#bodyFilled += copied;
    if (this.#bodyFilled === body.length) {
      this.#body = undefined;
      this.#finishPublish(body, 0, size);
    } else if (this.#bodyFilled > size && body[size] !== CR) {
      throw wrongLength();
    }
    return start + copied;
  }

  /** Gives the position after what it has dealt with. */
  #readOperation(bytes: Buffer, start: number): number {
    const verb = readVerb(bytes, start);
    const lineFeed = verb ? this.#scanArguments(bytes, start + verb.name.length) : -1;
    if (!verb || lineFeed === -1) {
      this.#line = Buffer.from(bytes.subarray(start));
      return bytes.length;
    }
    if (verb.name === "PUB") return this.#readPublish(bytes, lineFeed + 1, 1);
    if (verb.name === "HPUB") return this.#readPublish(bytes, lineFeed + 1, 2);
    this.#dispatch(verb, bytes, start + verb.name.length, lineFeed);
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

    const next = bodyStart + size + CRLF_BYTES;
    if (next <= bytes.length) {
      this.#finishPublish(bytes, bodyStart, bodyStart + size);
      return next;
    }
    this.#bodyBytes = size + CRLF_BYTES;
    // A large message takes no memory of its own until its connection, which may have to wait for some, is read again.
    if (next - bytes.length > LARGE_REMAINDER_BYTES) {
      this.#body = bytes.subarray(bodyStart);
      this.#bodyFilled = this.#body.length;
      return bytes.length;
    }
    this.#body = Buffer.allocUnsafe(this.#bodyBytes);
    this.#bodyFilled = 0;
    return bodyStart;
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

  #finishPublish(bytes: Buffer, start: number, end: number): void {
    if (bytes[end] !== CR || bytes[end + 1] !== LF) throw wrongLength();
    const message = this.#message;
    message.bytes = bytes;
    message.start = start;
    message.end = end;
    if (this.#decodable) this.#operations.onPublish(message);
    else this.#operations.onUndecodable(ErrorText.invalidPublishSubject);
  }

  #dispatch(verb: Verb, bytes: Buffer, start: number, end: number): void {
    switch (verb.name) {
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

function wrongLength(): ProtocolError {
  return new ProtocolError(ErrorText.unknownOperation, "a message does not end where its size says");
}
