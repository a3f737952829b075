import { copyBytes, wordsOf } from "../../support/bytes.js";

/** A connection's output starts in the smallest and moves up, so that a fan-out to thousands stays small. */
const SIZES = [2 * 1024, 16 * 1024, 128 * 1024];
const SPARE_BYTES_PER_SIZE_MAX = 4 * 1024 * 1024;

export const CHUNK_BYTES_MAX = Math.max(...SIZES);

/** An output buffer. */
export class Chunk {
  readonly bytes: Buffer;
  readonly #words: DataView;
  used = 0;

  constructor(size: number) {
    this.bytes = Buffer.allocUnsafeSlow(size);
    this.#words = wordsOf(this.bytes);
  }

  get room(): number {
    return this.bytes.length - this.used;
  }

  /** There must be room. */
  append(source: Buffer, start: number, end: number): void {
    copyBytes(source, start, end, this.bytes, this.#words, this.used);
    this.used += end - start;
  }
}

/** Lends chunks to connections, only while they have something to send. */
export class ChunkPool {
  readonly #spare = new Map<number, Chunk[]>(SIZES.map((size) => [size, []]));

  /** An empty chunk with at least that much room. */
  take(bytesMin: number): Chunk {
    const size = SIZES.find((candidate) => candidate >= bytesMin) ?? bytesMin;
    return this.#spare.get(size)?.pop() ?? new Chunk(size);
  }

  give(chunk: Chunk): void {
    const size = chunk.bytes.length;
    const spare = this.#spare.get(size);
    chunk.used = 0;
    if (spare && spare.length * size < SPARE_BYTES_PER_SIZE_MAX) spare.push(chunk);
  }
}
