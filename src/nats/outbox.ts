import type { Clock, Timer } from "../platform/clock.js";
import type { Connection } from "../platform/network.js";
import type { Message } from "../routing/message.js";
import { Queue } from "../support/queue.js";
import { CHUNK_BYTES_MAX, ChunkPool } from "./chunk-pool.js";
import { messageLineBytesMax, putBytes, putLineEnd, putMessageLine } from "./frame.js";

const NO_CHUNK = Buffer.alloc(0);
const CRLF_BYTES = 2;

export interface OutboxOwner {
  /** The operating system took some bytes. */
  onProgress(): void;
  /** It has taken none for the whole write deadline. */
  onWriteDeadline(): void;
}

/** What the outboxes of one server share: their buffers, and one flush at the end of each turn. */
export class Outboxes {
  readonly clock: Clock;
  readonly writeDeadlineMs: number;
  readonly pool = new ChunkPool();
  #due: Outbox[] = [];

  constructor(clock: Clock, writeDeadlineMs: number) {
    this.clock = clock;
    this.writeDeadlineMs = writeDeadlineMs;
  }

  flushSoon(outbox: Outbox): void {
    if (this.#due.push(outbox) === 1) this.clock.defer(this.#flush);
  }

  readonly #flush = (): void => {
    const due = this.#due;
    this.#due = [];
    for (const outbox of due) outbox.flush();
  };
}

interface SealedChunk {
  readonly chunk: Buffer;
  readonly length: number;
}

/**
 * The bytes waiting to go to one client. They gather in a chunk, which leaves when it is full or the turn
 * ends. Only one chunk is with the connection at a time, so that progress is seen chunk by chunk, and a
 * client that lags has its messages packed tightly rather than a chunk for each turn.
 */
export class Outbox {
  readonly #connection: Connection;
  readonly #shared: Outboxes;
  readonly #owner: OutboxOwner;
  #chunk: Buffer = NO_CHUNK;
  #used = 0;
  /** Oldest first. While `#writing`, the first is with the connection. */
  readonly #sealed = new Queue<SealedChunk>();
  #sealedBytes = 0;
  #writing = false;
  #writeBeganMs = 0;
  #deadline: Timer | undefined = undefined;
  #flushDue = false;
  #ending = false;

  constructor(connection: Connection, shared: Outboxes, owner: OutboxOwner) {
    this.#connection = connection;
    this.#shared = shared;
    this.#owner = owner;
  }

  get pendingBytes(): number {
    return this.#sealedBytes + this.#used;
  }

  addText(text: string): void {
    this.#reserve(Buffer.byteLength(text));
    this.#used += this.#chunk.write(text, this.#used);
  }

  /** Frames a message, leaving out its headers for a client that cannot take them. Gives the size sent. */
  addMessage(message: Message, sid: string, withHeaders: boolean): number {
    const { bytes, end } = message;
    const headerBytes = withHeaders ? message.headerBytes : 0;
    const start = message.start + message.headerBytes - headerBytes;
    const size = end - start;
    const lineBytesMax = messageLineBytesMax(message, sid);
    const frameBytesMax = lineBytesMax + size + CRLF_BYTES;
    if (frameBytesMax <= this.#chunk.length - this.#used) {
      const chunk = this.#chunk;
      const bodyAt = putMessageLine(chunk, this.#used, message, sid, headerBytes, size);
      this.#used = putLineEnd(chunk, putBytes(chunk, bodyAt, bytes, start, end));
      return size;
    }
    this.#reserve(lineBytesMax, frameBytesMax);
    this.#used = putMessageLine(this.#chunk, this.#used, message, sid, headerBytes, size);
    this.#addAcrossChunks(bytes, start, end);
    this.#reserve(CRLF_BYTES);
    this.#used = putLineEnd(this.#chunk, this.#used);
    return size;
  }

  flush(): void {
    this.#flushDue = false;
    if (!this.#writing) this.#seal();
  }

  /** Sends what is pending, and then closes the connection. */
  end(): void {
    this.#ending = true;
    this.#seal();
  }

  /** Forgets what is pending, once the connection is closed. */
  discard(): void {
    this.#deadline?.cancel();
    this.#sealed.clear();
    this.#chunk = NO_CHUNK;
    this.#used = this.#sealedBytes = 0;
  }

  #addAcrossChunks(bytes: Buffer, start: number, end: number): void {
    for (let from = start; from < end;) {
      this.#reserve(1, end - from + CRLF_BYTES);
      const to = Math.min(end, from + this.#chunk.length - this.#used);
      this.#used = putBytes(this.#chunk, this.#used, bytes, from, to);
      from = to;
    }
  }

  /** Makes room for `needed` bytes in a row, and for `wanted` if a larger chunk would give it. */
  #reserve(needed: number, wanted = needed): void {
    if (this.#used + needed > Math.max(CHUNK_BYTES_MAX, this.#chunk.length)) this.#seal();
    const size = Math.max(this.#used + needed, Math.min(this.#used + wanted, CHUNK_BYTES_MAX));
    if (size <= this.#chunk.length) return;
    const { pool } = this.#shared;
    const larger = pool.take(this.#sealed.length > 0 ? Math.max(size, CHUNK_BYTES_MAX) : size);
    putBytes(larger, 0, this.#chunk, 0, this.#used);
    pool.give(this.#chunk);
    this.#chunk = larger;
    this.#flushSoon();
  }

  #flushSoon(): void {
    if (this.#flushDue) return;
    this.#flushDue = true;
    this.#shared.flushSoon(this);
  }

  #seal(): void {
    if (this.#used > 0) {
      this.#sealed.push({ chunk: this.#chunk, length: this.#used });
      this.#sealedBytes += this.#used;
      this.#chunk = NO_CHUNK;
      this.#used = 0;
    }
    this.#writeNext();
  }

  #writeNext(): void {
    if (this.#writing) return;
    const next = this.#sealed.peek();
    if (!next) {
      if (this.#ending) this.#connection.end();
      return;
    }
    this.#writing = true;
    this.#connection.write(next.chunk.subarray(0, next.length), this.#onWritten);
    if (this.#connection.pendingBytes === 0) return;
    const { clock, writeDeadlineMs } = this.#shared;
    this.#writeBeganMs = clock.monotonicMs();
    this.#deadline ??= clock.after(writeDeadlineMs, this.#checkDeadline);
  }

  readonly #onWritten = (): void => {
    const written = this.#sealed.shift();
    if (!written) return;
    this.#writing = false;
    this.#sealedBytes -= written.length;
    this.#shared.pool.give(written.chunk);
    this.#writeNext();
    if (this.#used > 0) this.#flushSoon();
    this.#owner.onProgress();
  };

  readonly #checkDeadline = (): void => {
    this.#deadline = undefined;
    if (this.#connection.pendingBytes === 0) return;
    const { clock, writeDeadlineMs } = this.#shared;
    const remainingMs = this.#writeBeganMs + writeDeadlineMs - clock.monotonicMs();
    if (remainingMs > 0) this.#deadline = clock.after(remainingMs, this.#checkDeadline);
    else this.#owner.onWriteDeadline();
  };
}
