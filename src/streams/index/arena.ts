import { copyBytes, wordsOf } from "../../support/bytes.js";

/** Keys lie at multiples of this, so that a freed place fits any key of its size class. */
const GRAIN_BYTES = 8;
/** 256 KiB, which is more than any subject or message id. */
const CHUNK_GRAINS_LOG = 15;
const CHUNK_GRAINS = 1 << CHUNK_GRAINS_LOG;

export function grainsFor(bytes: number): number {
  return Math.ceil(bytes / GRAIN_BYTES);
}

/** The bytes of a table's keys, at places that count in grains. It grows by chunks, so it never copies much. */
export class Arena {
  readonly #chunks: Buffer[] = [Buffer.alloc(0)];
  readonly #words = this.#chunks.map(wordsOf);
  #end = 0;

  get usedBytes(): number {
    return this.#end * GRAIN_BYTES;
  }

  chunkOf(place: number): Buffer {
    return this.#chunks[place >>> CHUNK_GRAINS_LOG]!;
  }

  startOf(place: number): number {
    return (place & (CHUNK_GRAINS - 1)) * GRAIN_BYTES;
  }

  allocate(grains: number): number {
    if (grains === 0) return 0;
    const room = CHUNK_GRAINS - (this.#end % CHUNK_GRAINS);
    const place = grains > room ? this.#end + room : this.#end;
    this.#end = place + grains;

    const index = place >>> CHUNK_GRAINS_LOG;
    const old = this.#chunks[index];
    if (old !== undefined && this.startOf(place) + grains * GRAIN_BYTES <= old.length) return place;
    // Only the first chunk starts small, for the many streams that have few subjects.
    const chunk = Buffer.alloc(Math.min(CHUNK_GRAINS, 2 * this.#end) * GRAIN_BYTES);
    old?.copy(chunk);
    this.#chunks[index] = chunk;
    this.#words[index] = wordsOf(chunk);
    return place;
  }

  write(place: number, bytes: Buffer, start: number, end: number): void {
    copyBytes(
      bytes,
      start,
      end,
      this.chunkOf(place),
      this.#words[place >>> CHUNK_GRAINS_LOG]!,
      this.startOf(place),
    );
  }

  holds(place: number, source: DataView, start: number, end: number): boolean {
    const words = this.#words[place >>> CHUNK_GRAINS_LOG]!;
    const shift = this.startOf(place) - start;
    let at = start;
    for (; at + 4 <= end; at += 4)
      if (words.getInt32(at + shift, true) !== source.getInt32(at, true)) return false;
    for (; at < end; at++) if (words.getUint8(at + shift) !== source.getUint8(at)) return false;
    return true;
  }
}
