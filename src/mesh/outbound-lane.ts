import { assert } from "../support/assert.js";
import { Queue } from "../support/queue.js";
import type { Lane, Unconfirmed } from "./mesh.js";
import { CHUNK_BYTES_MAX, HEADER_BYTES, header, LANES, WINDOW_BYTES } from "./wire.js";

/** Congestion begins with this much queued, and ends with half of it. */
const CONGESTED_BYTES: Readonly<Record<Lane, number>> = { raft: 8 << 20, core: 4 << 20, bulk: 1 << 20 };

/** The sending end of one lane: frames that wait, and the credit to send them with. */
export class OutboundLane {
  queuedBytes = 0;
  congested = false;
  /** Chunks of other lanes that were sent while this one was ready. */
  passedOver = 0;
  /** Called when the congestion ends. */
  readonly waiters: (() => void)[] = [];
  private creditBytes: number;
  private readonly parts = new Queue<Buffer>();
  /** How much of the first part has been sent. */
  private offset = 0;
  private pushedBytes = 0;
  private creditedBytes = 0;
  /** Frames that may have to be sent again, until they are credited, and where in the lane's bytes each ends. */
  private readonly kept = new Queue<readonly Buffer[]>();
  private readonly keptEnds = new Queue<number>();
  private confirmedCount = 0;

  constructor(readonly name: Lane) {
    this.creditBytes = WINDOW_BYTES[name];
  }

  get ready(): boolean {
    return this.queuedBytes > 0 && this.creditBytes > 0;
  }

  get unconfirmed(): Unconfirmed {
    return { confirmedCount: this.confirmedCount, frames: [...this.kept] };
  }

  push(tag: number, parts: readonly Buffer[], length: number, keep: boolean): void {
    this.parts.push(header(tag, length));
    for (const part of parts) if (part.length > 0) this.parts.push(part);
    this.queuedBytes += HEADER_BYTES + length;
    this.pushedBytes += HEADER_BYTES + length;
    if (this.queuedBytes >= CONGESTED_BYTES[this.name]) this.congested = true;
    if (!keep) return;
    this.kept.push(parts);
    this.keptEnds.push(this.pushedBytes);
  }

  credit(bytes: number): void {
    this.creditBytes += bytes;
    if (this.creditBytes > WINDOW_BYTES[this.name]) throw new Error("credit was given for bytes never sent");
    this.creditedBytes += bytes;
    while ((this.keptEnds.peek() ?? Infinity) <= this.creditedBytes) {
      this.kept.shift();
      this.keptEnds.shift();
      this.confirmedCount++;
    }
  }

  /** Gives the next chunk to `emit`, as a header and then views of the parts. */
  takeChunk(emit: (bytes: Buffer) => void): void {
    let length = Math.min(this.queuedBytes, this.creditBytes, CHUNK_BYTES_MAX);
    this.queuedBytes -= length;
    this.creditBytes -= length;
    if (this.queuedBytes <= CONGESTED_BYTES[this.name] / 2) this.congested = false;
    emit(header(LANES.indexOf(this.name), length));
    while (length > 0) {
      const piece = this.takePiece(length);
      length -= piece.length;
      emit(piece);
    }
  }

  clear(): void {
    this.parts.clear();
    this.kept.clear();
    this.keptEnds.clear();
    this.queuedBytes = 0;
    this.congested = false;
  }

  private takePiece(bytesMax: number): Buffer {
    const part = this.parts.peek();
    assert(part !== undefined, "queued bytes are in queued parts");
    const whole = this.offset === 0 && part.length <= bytesMax;
    const piece = whole ? part : part.subarray(this.offset, this.offset + bytesMax);
    this.offset += piece.length;
    if (this.offset === part.length) {
      this.parts.shift();
      this.offset = 0;
    }
    return piece;
  }
}
