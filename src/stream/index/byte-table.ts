import { copyBytes, wordsOf } from "../../support/bytes.js";

/** Keys lie in the arena at multiples of this, so that a freed place fits any key of its size class. */
const GRAIN_BYTES = 8;
const FIRST_CAPACITY = 8;

export function grown<T extends Uint32Array | Float64Array>(old: T, larger: T): T {
  larger.set(old);
  return larger;
}

/**
 * Gives each distinct byte string a small number, from 1. It lives in typed arrays because a `Map` of a
 * million strings costs several times the memory, slows every collection, and ends at 2^24 entries.
 */
export class ByteTable {
  size = 0;
  /** Every id is below this. */
  idLimit = 1;
  arena = Buffer.alloc(0);

  #arenaWords = wordsOf(this.arena);
  #arenaLength = 0;
  /** Three to an id: the key's place in grains, its length plus one (0 when the id is free), its hash. */
  #keys = new Uint32Array(3 * FIRST_CAPACITY);
  /** Ids by hash, with linear probing. */
  #slots = new Uint32Array(2 * FIRST_CAPACITY);
  #freeIds: number[] = [];
  #freePlaces = new Map<number, number[]>();

  /** The seed keeps clients from choosing keys that collide. It affects nothing but speed. */
  constructor(private readonly seed: number) {}

  has(id: number): boolean {
    return this.#keys[3 * id + 1] !== 0;
  }

  startOf(id: number): number {
    return this.#keys[3 * id]! * GRAIN_BYTES;
  }

  lengthOf(id: number): number {
    return this.#keys[3 * id + 1]! - 1;
  }

  /** 0 if the key is not there. */
  find(bytes: Buffer, start: number, end: number): number {
    return this.#slots[this.#slotOf(this.#hash(bytes, start, end), bytes, start, end)]!;
  }

  intern(bytes: Buffer, start: number, end: number): number {
    const hash = this.#hash(bytes, start, end);
    const slot = this.#slotOf(hash, bytes, start, end);
    if (this.#slots[slot] !== 0) return this.#slots[slot]!;

    const id = this.#freeIds.pop() ?? this.idLimit++;
    if (3 * id >= this.#keys.length) this.#keys = grown(this.#keys, new Uint32Array(2 * this.#keys.length));
    const place = this.#allocate(Math.ceil((end - start) / GRAIN_BYTES));
    copyBytes(bytes, start, end, this.arena, this.#arenaWords, place * GRAIN_BYTES);
    this.#keys[3 * id] = place;
    this.#keys[3 * id + 1] = end - start + 1;
    this.#keys[3 * id + 2] = hash;
    this.#slots[slot] = id;
    if (++this.size * 2 > this.#slots.length) this.#rehash();
    return id;
  }

  release(id: number): void {
    const [keys, slots] = [this.#keys, this.#slots];
    const mask = slots.length - 1;
    let hole = keys[3 * id + 2]! & mask;
    while (slots[hole] !== id) hole = (hole + 1) & mask;
    // Later keys of the run move back over the hole, so a search needs no markers for what was deleted.
    for (let slot = (hole + 1) & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const home = keys[3 * slots[slot]! + 2]! & mask;
      if (((slot - home) & mask) < ((slot - hole) & mask)) continue;
      slots[hole] = slots[slot]!;
      hole = slot;
    }
    slots[hole] = 0;

    const grains = Math.ceil(this.lengthOf(id) / GRAIN_BYTES);
    const places = this.#freePlaces.get(grains);
    if (places === undefined) this.#freePlaces.set(grains, [keys[3 * id]!]);
    else places.push(keys[3 * id]!);
    keys[3 * id + 1] = 0;
    this.#freeIds.push(id);
    this.size--;
  }

  #hash(bytes: Buffer, start: number, end: number): number {
    let hash = this.seed;
    for (let at = start; at < end; at++) {
      hash = Math.imul(hash ^ bytes[at]!, 0x9e3779b1);
      hash ^= hash >>> 15;
    }
    return Math.imul(hash, 0x85ebca6b) >>> 2;
  }

  /** The key's slot, or the empty one where it belongs. */
  #slotOf(hash: number, bytes: Buffer, start: number, end: number): number {
    const mask = this.#slots.length - 1;
    for (let slot = hash & mask; ; slot = (slot + 1) & mask) {
      const id = this.#slots[slot]!;
      if (id === 0 || (this.#keys[3 * id + 2] === hash && this.#equals(id, bytes, start, end))) return slot;
    }
  }

  #equals(id: number, bytes: Buffer, start: number, end: number): boolean {
    if (this.lengthOf(id) !== end - start) return false;
    const shift = this.startOf(id) - start;
    for (let at = start; at < end; at++) if (this.arena[at + shift] !== bytes[at]) return false;
    return true;
  }

  #allocate(grains: number): number {
    const reused = this.#freePlaces.get(grains)?.pop();
    if (reused !== undefined) return reused;
    const start = this.#arenaLength;
    this.#arenaLength += grains * GRAIN_BYTES;
    if (this.#arenaLength > this.arena.length) {
      const arena = Buffer.alloc(Math.ceil(1.5 * this.#arenaLength));
      this.arena.copy(arena);
      this.arena = arena;
      this.#arenaWords = wordsOf(arena);
    }
    return start / GRAIN_BYTES;
  }

  #rehash(): void {
    const slots = new Uint32Array(2 * this.#slots.length);
    const mask = slots.length - 1;
    for (let id = 1; id < this.idLimit; id++) {
      if (!this.has(id)) continue;
      let slot = this.#keys[3 * id + 2]! & mask;
      while (slots[slot] !== 0) slot = (slot + 1) & mask;
      slots[slot] = id;
    }
    this.#slots = slots;
  }
}
