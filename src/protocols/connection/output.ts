import type { Allocation, Budget } from "../../platform/budget.js";
import type { Clock } from "../../platform/clock.js";
import type { Connection } from "../../platform/network.js";
import { ByteWriter } from "../../support/bytes.js";
import { Queue } from "../../support/queue.js";

/** A connection's output starts in the smallest chunk and moves up, so that a fan-out to thousands stays small. */
const CHUNK_SIZES = [2 * 1024, 16 * 1024, 128 * 1024];
const CHUNK_BYTES_MAX = Math.max(...CHUNK_SIZES);
const SPARE_BYTES_PER_SIZE_MAX = 4 * 1024 * 1024;
/** Outputs are flushed before the turn ends once they have taken this much, or less under a small budget. */
const UNFLUSHED_BYTES_MAX = 256 * 1024 * 1024;
const NO_CHUNK = new ByteWriter(0);

/** What the outputs of one server share: their spare chunks, and one flush at the end of each turn. */
export class OutputPool {
  readonly budget: Budget;
  readonly #clock: Clock;
  readonly #spare = new Map<number, ByteWriter[]>(CHUNK_SIZES.map((size) => [size, []]));
  readonly #spareBytesPerSizeMax: number;
  readonly #unflushedBytesMax: number;
  #unflushedBytes = 0;
  #due: Output[] = [];

  constructor(clock: Clock, budget: Budget) {
    this.budget = budget;
    this.#clock = clock;
    this.#spareBytesPerSizeMax = budget.share(128, SPARE_BYTES_PER_SIZE_MAX);
    this.#unflushedBytesMax = budget.share(8, UNFLUSHED_BYTES_MAX);
  }

  /** An empty chunk with at least that much room. */
  take(bytesMin: number): ByteWriter {
    const size = CHUNK_SIZES.find((candidate) => candidate >= bytesMin) ?? bytesMin;
    this.#unflushedBytes += size;
    return this.#spare.get(size)?.pop() ?? new ByteWriter(Buffer.allocUnsafeSlow(size));
  }

  give(chunk: ByteWriter): void {
    const size = chunk.buffer.length;
    const spare = this.#spare.get(size);
    chunk.length = 0;
    if (spare && spare.length * size < this.#spareBytesPerSizeMax) spare.push(chunk);
  }

  flushSoon(output: Output): void {
    if (this.#due.push(output) === 1) this.#clock.defer(this.#flush);
  }

  /** One message to thousands of clients would otherwise be held once for each of them. */
  flushIfFull(): void {
    if (this.#unflushedBytes > this.#unflushedBytesMax) this.#flush();
  }

  readonly #flush = (): void => {
    const due = this.#due;
    this.#due = [];
    this.#unflushedBytes = 0;
    for (const output of due) output.flush();
  };
}

export interface OutputOwner {
  /** The operating system has not taken all of a write. */
  onBlocked(): void;
  /** The operating system has taken all that was written to it. */
  onProgress(): void;
}

/**
 * The bytes waiting to go to one client. They gather in a chunk, which leaves when it is full or the turn
 * ends. Once the operating system stops taking chunks the rest wait here, so that progress is seen chunk by
 * chunk, and a client that lags has its messages packed tightly rather than a chunk for each turn.
 */
export class Output {
  /** The chunks that it holds, by their capacity. */
  readonly memory: Allocation;
  readonly #connection: Connection;
  readonly #pool: OutputPool;
  readonly #owner: OutputOwner;
  #chunk = NO_CHUNK;
  /** Full chunks that wait for the connection, oldest first. */
  readonly #sealed = new Queue<ByteWriter>();
  /** The last chunk written, if the operating system did not take it at once. */
  #blocked: ByteWriter | undefined = undefined;
  /** The contents of the sealed chunks and of the blocked one. */
  #sealedBytes = 0;
  #unconfirmedWrites = 0;
  #isFlushDue = false;
  #turnsToGather = 0;
  #isEnding = false;

  constructor(connection: Connection, pool: OutputPool, owner: OutputOwner) {
    this.memory = pool.budget.allocation("client_output");
    this.#connection = connection;
    this.#pool = pool;
    this.#owner = owner;
  }

  get pendingBytes(): number {
    return this.#sealedBytes + this.#chunk.length;
  }

  get isBlocked(): boolean {
    return this.#blocked !== undefined;
  }

  /** Gives a chunk to write at most `needed` bytes in, at once. `wanted` also counts what is about to follow them. */
  reserve(needed: number, wanted = needed): ByteWriter {
    const chunk = this.#chunk;
    return chunk.length + wanted <= chunk.buffer.length ? chunk : this.#grow(needed, wanted);
  }

  /** Adds bytes of any length, across as many chunks as they need. */
  add(bytes: Buffer, start = 0, end = bytes.length): void {
    for (let from = start; from < end;) {
      const chunk = this.reserve(1, end - from);
      const to = Math.min(end, from + chunk.buffer.length - chunk.length);
      chunk.raw(bytes, from, to);
      from = to;
    }
  }

  flush(): void {
    this.#isFlushDue = false;
    if (this.#turnsToGather > 0) {
      this.#turnsToGather--;
      this.#flushSoon();
    } else if (!this.#blocked) this.#seal();
  }

  /** Lets what is added over the next few turns leave in the same write as what is added now. */
  gather(turns: number): void {
    if (this.pendingBytes === 0) this.#turnsToGather = turns;
  }

  /** Sends what is pending, and then closes the connection. */
  end(): void {
    this.#isEnding = true;
    this.#seal();
  }

  /** Forgets what is pending, once the connection is closed. */
  discard(): void {
    this.#sealed.clear();
    this.#blocked = undefined;
    this.#chunk = NO_CHUNK;
    this.#sealedBytes = 0;
    this.memory.set(0);
  }

  #grow(needed: number, wanted: number): ByteWriter {
    this.#pool.flushIfFull();
    const neededEnd = this.#chunk.length + needed;
    if (neededEnd > this.#chunk.buffer.length && neededEnd > CHUNK_BYTES_MAX) this.#seal();
    const current = this.#chunk;
    const size = Math.max(current.length + needed, Math.min(current.length + wanted, CHUNK_BYTES_MAX));
    if (size <= current.buffer.length) return current;
    // Behind a full chunk, this one is likely to fill too.
    const chunk = this.#pool.take(
      this.#sealedBytes >= CHUNK_BYTES_MAX / 2 ? Math.max(size, CHUNK_BYTES_MAX) : size,
    );
    this.memory.draw(chunk.buffer.length);
    if (current !== NO_CHUNK) {
      chunk.raw(current.buffer, 0, current.length);
      this.#give(current);
    }
    this.#flushSoon();
    return (this.#chunk = chunk);
  }

  #give(chunk: ByteWriter): void {
    this.memory.release(chunk.buffer.length);
    this.#pool.give(chunk);
  }

  #flushSoon(): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    this.#pool.flushSoon(this);
  }

  #seal(): void {
    if (this.#chunk.length > 0) {
      this.#sealed.push(this.#chunk);
      this.#sealedBytes += this.#chunk.length;
      this.#chunk = NO_CHUNK;
    }
    this.#writeSealed();
  }

  #writeSealed(): void {
    while (!this.#blocked) {
      const chunk = this.#sealed.shift();
      if (!chunk) break;
      this.#unconfirmedWrites++;
      this.#connection.write(chunk.view(), this.#onWritten);
      // A chunk that has left is reused at once, or a large message to many clients would be held once for each.
      if (this.#connection.pendingBytes === 0) this.#retire(chunk);
      else {
        this.#blocked = chunk;
        this.#owner.onBlocked();
      }
    }
    if (this.#isEnding && !this.#blocked) this.#connection.end();
  }

  #retire(chunk: ByteWriter): void {
    this.#sealedBytes -= chunk.length;
    this.#give(chunk);
  }

  /** Writes are confirmed in order, and a blocked one is always the last. */
  readonly #onWritten = (): void => {
    if (--this.#unconfirmedWrites > 0) return;
    const blocked = this.#blocked;
    if (blocked) {
      this.#blocked = undefined;
      this.#retire(blocked);
      this.#writeSealed();
      if (this.#chunk.length > 0) this.#flushSoon();
    }
    this.#owner.onProgress();
  };
}
