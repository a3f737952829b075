const CHUNK_LOG = 11;
const CHUNK_LENGTH = 1 << CHUNK_LOG;

type Numbers = Uint8Array | Uint32Array | Float64Array;

/** Numbers by their place, which begin as zeros. It grows a chunk at a time, so it never copies and may have gaps. */
export class Column {
  memoryBytes = 0;
  readonly #chunks: (Numbers | undefined)[] = [];
  readonly #Type: new (length: number) => Numbers;

  constructor(Type: new (length: number) => Numbers) {
    this.#Type = Type;
  }

  get(at: number): number {
    const index = at >>> CHUNK_LOG;
    return index < this.#chunks.length ? (this.#chunks[index]?.[at & (CHUNK_LENGTH - 1)] ?? 0) : 0;
  }

  set(at: number, value: number): void {
    const chunks = this.#chunks;
    const index = at >>> CHUNK_LOG;
    while (chunks.length <= index) chunks.push(undefined);
    (chunks[index] ??= this.#newChunk())[at & (CHUNK_LENGTH - 1)] = value;
  }

  #newChunk(): Numbers {
    const chunk = new this.#Type(CHUNK_LENGTH);
    this.memoryBytes += chunk.byteLength;
    return chunk;
  }
}
