/** A connection's output starts in the smallest and moves up, so that a fan-out to thousands stays small. */
const SIZES = [2 * 1024, 16 * 1024, 128 * 1024];
const SPARE_BYTES_PER_SIZE_MAX = 4 * 1024 * 1024;

export const CHUNK_BYTES_MAX = Math.max(...SIZES);

/** Output buffers, lent to connections only while they have something to send. */
export class ChunkPool {
  readonly #spare = new Map<number, Buffer[]>(SIZES.map((size) => [size, []]));

  /** A buffer of at least that many bytes, with whatever it held before. */
  take(bytesMin: number): Buffer {
    const size = SIZES.find((candidate) => candidate >= bytesMin) ?? bytesMin;
    return this.#spare.get(size)?.pop() ?? Buffer.allocUnsafeSlow(size);
  }

  give(chunk: Buffer): void {
    const spare = this.#spare.get(chunk.length);
    if (spare && spare.length * chunk.length < SPARE_BYTES_PER_SIZE_MAX) spare.push(chunk);
  }
}
