import type { Clock, Timer } from "../../platform/clock.js";
import type { Connection } from "../../platform/network.js";
import type { Message } from "../../routing/message.js";
import { Queue } from "../../support/queue.js";
import { Chunk, CHUNK_BYTES_MAX, ChunkPool } from "./chunk.js";
import { messageLineBytesMax, putLineEnd, putMessageLine } from "./frame.js";

const NO_CHUNK = new Chunk(0);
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
  writeDeadlineMs: number;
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

/**
 * The bytes waiting to go to one client. They gather in a chunk, which leaves when it is full or the turn
 * ends. Once the operating system stops taking chunks the rest wait here, so that progress is seen chunk by
 * chunk, and a client that lags has its messages packed tightly rather than a chunk for each turn.
 */
export class Outbox {
  readonly #connection: Connection;
  readonly #shared: Outboxes;
  readonly #owner: OutboxOwner;
  #chunk = NO_CHUNK;
  /** Waiting for the connection, oldest first. */
  readonly #sealed = new Queue<Chunk>();
  /** Of those, and of the blocked one. */
  #sealedBytes = 0;
  /** With the connection, which may still read them. */
  readonly #lent = new Queue<Chunk>();
  /** The last chunk lent, if the operating system did not take it at once. */
  #blocked: Chunk | undefined = undefined;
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
    return this.#sealedBytes + this.#chunk.used;
  }

  addText(text: string): void {
    const chunk = this.#reserve(Buffer.byteLength(text));
    chunk.used += chunk.bytes.write(text, chunk.used);
  }

  /** Frames a message, leaving out its headers for a client that cannot take them. Gives the size sent. */
  addMessage(message: Message, sid: string, withHeaders: boolean): number {
    const { bytes, end } = message;
    const headerBytes = withHeaders ? message.headerBytes : 0;
    const start = message.start + message.headerBytes - headerBytes;
    const size = end - start;
    const lineBytesMax = messageLineBytesMax(message, sid);
    const frameBytesMax = lineBytesMax + size + CRLF_BYTES;
    const fits = frameBytesMax <= this.#chunk.room;
    let chunk = fits ? this.#chunk : this.#reserve(lineBytesMax, frameBytesMax);
    chunk.used = putMessageLine(chunk.bytes, chunk.used, message, sid, headerBytes, size);
    if (fits) chunk.append(bytes, start, end);
    else chunk = this.#addAcrossChunks(bytes, start, end);
    chunk.used = putLineEnd(chunk.bytes, chunk.used);
    return size;
  }

  flush(): void {
    this.#flushDue = false;
    if (!this.#blocked) this.#seal();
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
    this.#lent.clear();
    this.#blocked = undefined;
    this.#chunk = NO_CHUNK;
    this.#sealedBytes = 0;
  }

  /** Gives the chunk in which the line end that follows has room. */
  #addAcrossChunks(bytes: Buffer, start: number, end: number): Chunk {
    for (let from = start; from < end;) {
      const chunk = this.#reserve(1, end - from + CRLF_BYTES);
      const to = Math.min(end, from + chunk.room);
      chunk.append(bytes, from, to);
      from = to;
    }
    return this.#reserve(CRLF_BYTES);
  }

  /** Gives a chunk with room for `needed` bytes, and for `wanted` if a larger chunk can have it. */
  #reserve(needed: number, wanted = needed): Chunk {
    if (needed > this.#chunk.room && this.#chunk.used + needed > CHUNK_BYTES_MAX) this.#seal();
    const current = this.#chunk;
    const size = Math.max(current.used + needed, Math.min(current.used + wanted, CHUNK_BYTES_MAX));
    if (size <= current.bytes.length) return current;
    const { pool } = this.#shared;
    // Behind a chunk that is still on its way, this one is likely to fill.
    this.#chunk = pool.take(this.#lent.length > 0 ? Math.max(size, CHUNK_BYTES_MAX) : size);
    this.#chunk.append(current.bytes, 0, current.used);
    pool.give(current);
    this.#flushSoon();
    return this.#chunk;
  }

  #flushSoon(): void {
    if (this.#flushDue) return;
    this.#flushDue = true;
    this.#shared.flushSoon(this);
  }

  #seal(): void {
    if (this.#chunk.used > 0) {
      this.#sealed.push(this.#chunk);
      this.#sealedBytes += this.#chunk.used;
      this.#chunk = NO_CHUNK;
    }
    this.#writeNext();
  }

  #writeNext(): void {
    while (!this.#blocked) {
      const next = this.#sealed.shift();
      if (!next) break;
      const { used } = next;
      this.#lent.push(next);
      this.#connection.write(next.bytes.subarray(0, used), this.#onWritten);
      if (this.#connection.pendingBytes === 0) this.#sealedBytes -= used;
      else this.#blockOn(next);
    }
    if (this.#ending && !this.#blocked) this.#connection.end();
  }

  #blockOn(chunk: Chunk): void {
    this.#blocked = chunk;
    const { clock, writeDeadlineMs } = this.#shared;
    this.#writeBeganMs = clock.monotonicMs();
    this.#deadline ??= clock.after(writeDeadlineMs, this.#checkDeadline);
  }

  readonly #onWritten = (): void => {
    const written = this.#lent.shift();
    if (!written) return;
    if (written === this.#blocked) {
      this.#blocked = undefined;
      this.#sealedBytes -= written.used;
      this.#writeNext();
      if (this.#chunk.used > 0) this.#flushSoon();
    }
    this.#shared.pool.give(written);
    this.#owner.onProgress();
  };

  readonly #checkDeadline = (): void => {
    this.#deadline = undefined;
    if (!this.#blocked) return;
    const { clock, writeDeadlineMs } = this.#shared;
    const remainingMs = this.#writeBeganMs + writeDeadlineMs - clock.monotonicMs();
    if (remainingMs > 0) this.#deadline = clock.after(remainingMs, this.#checkDeadline);
    else this.#owner.onWriteDeadline();
  };
}
