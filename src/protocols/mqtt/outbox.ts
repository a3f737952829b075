import type { Clock } from "../../platform/clock.js";
import type { Connection } from "../../platform/network.js";
import { ByteWriter } from "../../support/bytes.js";
import { Queue } from "../../support/queue.js";

/** The most in one write, so that a slow reader is seen to make progress. */
const SLICE_BYTES = 64 * 1024;

/** Flushes, at the end of a turn, every outbox that was written to in it. */
export class Flusher {
  #due: Outbox[] = [];

  constructor(private readonly clock: Clock) {}

  add(outbox: Outbox): void {
    if (this.#due.push(outbox) === 1) this.clock.defer(() => this.#flush());
  }

  #flush(): void {
    const due = this.#due;
    this.#due = [];
    for (const outbox of due) outbox.flush();
  }
}

export interface OutboxOwner {
  /** The operating system has taken a write. */
  onProgress(): void;
  /** The operating system has not taken all of a write. */
  onBlocked(): void;
}

/** Gathers a turn's packets into one write. It holds no buffer while it has nothing to send. */
export class Outbox {
  #open: ByteWriter | undefined = undefined;
  /** Older than what is open. */
  #slices: Queue<Buffer> | undefined = undefined;
  #sliceBytes = 0;

  constructor(
    private readonly connection: Connection,
    private readonly flusher: Flusher,
    private readonly owner: OutboxOwner,
  ) {}

  get pendingBytes(): number {
    return this.connection.pendingBytes + this.#sliceBytes + (this.#open?.length ?? 0);
  }

  /** Where to write one packet. */
  next(): ByteWriter {
    if (this.#open !== undefined) {
      if (this.#open.length < SLICE_BYTES) return this.#open;
      this.#seal(this.#open.view());
      this.flush();
    }
    this.flusher.add(this);
    return (this.#open = new ByteWriter(64));
  }

  flush(): void {
    while (this.connection.pendingBytes === 0) {
      const bytes = this.#take();
      if (bytes === undefined) return;
      this.connection.write(bytes, () => {
        this.owner.onProgress();
        this.flush();
      });
    }
    this.owner.onBlocked();
  }

  /** Hands the connection all that is left, and has it close after that. */
  end(): void {
    for (let bytes = this.#take(); bytes !== undefined; bytes = this.#take()) this.connection.write(bytes);
    this.connection.end();
  }

  discard(): void {
    this.#open = this.#slices = undefined;
    this.#sliceBytes = 0;
  }

  #take(): Buffer | undefined {
    if (this.#slices === undefined) {
      const bytes = this.#open?.view();
      this.#open = undefined;
      if (bytes === undefined || bytes.length <= SLICE_BYTES) return bytes;
      this.#seal(bytes);
    }
    const slice = this.#slices?.shift();
    this.#sliceBytes -= slice?.length ?? 0;
    if (this.#sliceBytes === 0) this.#slices = undefined;
    return slice;
  }

  #seal(bytes: Buffer): void {
    this.#open = undefined;
    this.#slices ??= new Queue();
    this.#sliceBytes += bytes.length;
    for (let at = 0; at < bytes.length; at += SLICE_BYTES) {
      this.#slices.push(bytes.subarray(at, at + SLICE_BYTES));
    }
  }
}
