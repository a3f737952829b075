/** A connection's output starts in the smallest and moves up, so that a fan-out to thousands stays small. */
const SIZES = [2 * 1024, 16 * 1024, 128 * 1024];
const SPARE_BYTES_PER_SIZE_MAX = 4 * 1024 * 1024;
/** Up to these lengths, copying by bytes and then by words is faster than a call into the runtime. */
const BYTE_COPY_MAX = 16;
const WORD_COPY_MAX = 256;

export const CHUNK_BYTES_MAX = Math.max(...SIZES);

/** Making a view costs more than a small copy, and one source serves many messages in a row. */
let lastSource: Buffer = Buffer.alloc(0);
let lastSourceWords = wordsOf(lastSource);

function wordsOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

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
    const length = end - start;
    const { bytes, used } = this;
    if (length <= BYTE_COPY_MAX) {
      for (let index = 0; index < length; index++) bytes[used + index] = source[start + index]!;
    } else if (length <= WORD_COPY_MAX) {
      this.#copyWords(source, start, length);
    } else {
      source.copy(bytes, used, start, end);
    }
    this.used = used + length;
  }

  #copyWords(source: Buffer, start: number, length: number): void {
    if (source !== lastSource) lastSourceWords = wordsOf((lastSource = source));
    const from = lastSourceWords;
    const to = this.#words;
    const { used } = this;
    for (let offset = 0; offset < length; offset += 8) {
      // The last step overlaps the one before it, rather than run past the end.
      const at = Math.min(offset, length - 8);
      to.setInt32(used + at, from.getInt32(start + at, true), true);
      to.setInt32(used + at + 4, from.getInt32(start + at + 4, true), true);
    }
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
