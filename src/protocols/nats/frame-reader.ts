import { CR, ErrorText, LF, ProtocolError } from "./control-line.js";

export const CRLF_BYTES = 2;
const LARGE_REMAINDER_BYTES = 64 * 1024;

/**
 * Finds the control lines and the bodies of NATS's protocols, wherever the reads happen to be cut. A message that lies
 * within one read is handed over in place. One that spans reads is copied once, into a buffer of its final size.
 */
export abstract class FrameReader {
  /** The start of a control line whose end has not come. */
  #line: Buffer | undefined = undefined;
  /** What has come of a message that spans reads. From its second read, this has room for it all and its CRLF. */
  #body: Buffer | undefined = undefined;
  #bodyBytes = 0;
  #bodyFilled = 0;
  #bytesToSkip = 0;
  #stopped = false;
  #suspended = false;

  /** Gives the position after what it has dealt with. It must refuse a line that is too long, even an unfinished one. */
  protected abstract readOperation(bytes: Buffer, start: number): number;
  protected abstract onBody(bytes: Buffer, start: number, end: number): void;
  /** Nothing may keep the read from here on, or every idle connection would keep its last one alive. */
  protected abstract onReadEnd(): void;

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
      else if (this.#bytesToSkip > 0) at = this.#continueSkip(bytes, at);
      else at = this.readOperation(bytes, at);
    }
    this.onReadEnd();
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

  /** For a control line that the read ends in. */
  protected keepLine(bytes: Buffer, start: number): number {
    this.#line = Buffer.from(bytes.subarray(start));
    return bytes.length;
  }

  protected readBody(bytes: Buffer, start: number, size: number): number {
    const next = start + size + CRLF_BYTES;
    if (next <= bytes.length) {
      this.#finishBody(bytes, start, start + size);
      return next;
    }
    this.#bodyBytes = size + CRLF_BYTES;
    // A large message takes no memory of its own until its connection, which may have to wait for some, is read again.
    if (next - bytes.length > LARGE_REMAINDER_BYTES) {
      this.#body = bytes.subarray(start);
      this.#bodyFilled = this.#body.length;
      return bytes.length;
    }
    this.#body = Buffer.allocUnsafe(this.#bodyBytes);
    this.#bodyFilled = 0;
    return start;
  }

  protected skipBody(start: number, size: number): number {
    this.#bytesToSkip = size + CRLF_BYTES;
    return start;
  }

  #continueLine(begun: Buffer, bytes: Buffer, start: number): number {
    const lineFeed = bytes.indexOf(LF, start);
    const end = lineFeed === -1 ? bytes.length : lineFeed + 1;
    this.#line = undefined;
    this.readOperation(Buffer.concat([begun, bytes.subarray(start, end)]), 0);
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
      this.#finishBody(body, 0, size);
    } else if (this.#bodyFilled > size && body[size] !== CR) {
      throw wrongLength();
    }
    return start + copied;
  }

  #continueSkip(bytes: Buffer, start: number): number {
    const skipped = Math.min(this.#bytesToSkip, bytes.length - start);
    this.#bytesToSkip -= skipped;
    return start + skipped;
  }

  #finishBody(bytes: Buffer, start: number, end: number): void {
    if (bytes[end] !== CR || bytes[end + 1] !== LF) throw wrongLength();
    this.onBody(bytes, start, end);
  }
}

function wrongLength(): ProtocolError {
  return new ProtocolError(ErrorText.unknownOperation, "a message does not end where its size says");
}
