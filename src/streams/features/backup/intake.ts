import { Queue } from "../../../support/queue.js";

/** Bytes that come in pieces of one size and are wanted in pieces of another. Each is copied once at most. */
export class Intake {
  length = 0;
  takenBytes = 0;
  readonly #pieces = new Queue<Buffer>();
  /** How much of the first piece has been taken. */
  #offset = 0;

  /** The bytes must not change afterwards. */
  add(bytes: Buffer): void {
    if (bytes.length > 0) this.#pieces.push(bytes);
    this.length += bytes.length;
  }

  /** Undefined until that many have come. */
  take(length: number): Buffer | undefined {
    if (length > this.length) return undefined;
    const parts: Buffer[] = [];
    for (let left = length; left > 0;) {
      const piece = this.#pieces.peek()!;
      const part = piece.subarray(this.#offset, this.#offset + left);
      parts.push(part);
      left -= part.length;
      this.#offset += part.length;
      if (this.#offset < piece.length) continue;
      this.#pieces.shift();
      this.#offset = 0;
    }
    this.length -= length;
    this.takenBytes += length;
    return parts.length === 1 ? parts[0] : Buffer.concat(parts);
  }
}
