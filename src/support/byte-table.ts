import { copyBytes, wordsFor, wordsOf } from "./bytes.js";

// The columns of an id's record.
const PLACE = 0;
/** The key's length plus one; 0 while the id is free. */
const SIZE = 1;
/** While the id is free, the next free one of its size class. */
const HASH = 2;
/** These three are for the table's owner, and share a cache line with the rest. */
export const OWN_WORD = 3;
export const OWN_FIRST_NUMBER = 2;
export const OWN_SECOND_NUMBER = 3;

const FIRST_SLOTS = 16;
/** How many ids each new key moves to the larger slots. They are ready before the present ones are 3/4 full. */
const MOVES_PER_KEY = 16;
const TOUCHES_PER_KEY = 128;

/**
 * Gives each distinct byte string a small number, from 1. It lives in typed arrays because a `Map` of a
 * million strings costs several times the memory, slows every collection, and ends at 2^24 entries.
 * No step takes longer as it grows.
 */
export class ByteTable {
  size = 0;
  /** Every id is below this. */
  idLimit = 1;
  readonly records = new Records();

  readonly #arena = new Arena();
  /**
   * By the low bits of the hash, with linear probing. There are more slots than ids, so a slot has room above its id
   * for the rest of the hash, and a search passes other keys without reading them.
   */
  #slots = new Int32Array(FIRST_SLOTS);
  /** The slots that will take over, which hold the ids below `#movedBelow`. Searches never use them. */
  #larger: Int32Array<ArrayBuffer> | undefined = undefined;
  #movedBelow = 0;
  /** Keys come in runs, and comparing one costs less than hashing it. */
  #lastInterned = 0;
  #touchedBelow = 0;
  /** By size in grains, the first of a chain. A free id keeps its place in the arena. */
  readonly #freeIds = new Map<number, number>();
  readonly #seed: number;

  /** The seed keeps clients from choosing keys that collide. It affects nothing but speed. */
  constructor(seed: number) {
    this.#seed = seed;
  }

  /** A key that is released leaves its room to a later one, so this never falls. */
  get memoryBytes(): number {
    const slotCount = this.#slots.length + (this.#larger?.length ?? 0);
    return this.idLimit * RECORD_BYTES + this.#arena.usedBytes + slotCount * Int32Array.BYTES_PER_ELEMENT;
  }

  has(id: number): boolean {
    return this.records.word(id, SIZE) !== 0;
  }

  /** The buffer that holds the key, at `startOf`. */
  bytesOf(id: number): Buffer {
    return this.#arena.chunkOf(this.records.word(id, PLACE));
  }

  startOf(id: number): number {
    return this.#arena.startOf(this.records.word(id, PLACE));
  }

  lengthOf(id: number): number {
    return this.records.word(id, SIZE) - 1;
  }

  /** 0 if the key is not there. */
  find(bytes: Buffer, start: number, end: number): number {
    const source = wordsFor(bytes);
    return this.#idAt(this.#slotOf(this.#hash(source, start, end), source, start, end));
  }

  /** As `find`, for keys whose starts and ends alternate in `bounds`. */
  findAll(bytes: Buffer, bounds: Uint32Array): Uint32Array {
    const source = wordsFor(bytes);
    const ids = new Uint32Array(bounds.length / 2);
    // Ids are given in order, so keys that come round in the same order, as a fleet's do, need no search.
    let known = 0;
    let id = ids.length === 0 ? 0 : this.find(bytes, bounds[0]!, bounds[1]!);
    for (; id > 0 && id < this.idLimit && known < ids.length; id++) {
      if (!this.#is(id, source, bounds[2 * known]!, bounds[2 * known + 1]!)) break;
      ids[known++] = id;
    }
    this.#searchTogether(source, bounds.subarray(2 * known), ids.subarray(known));
    return ids;
  }

  /**
   * A large table misses the processor's cache at each step of a search. Taking one step for all of the keys
   * together lets those misses overlap.
   */
  #searchTogether(source: DataView, bounds: Uint32Array, ids: Uint32Array): void {
    const slots = this.#slots;
    const mask = slots.length - 1;
    const count = ids.length;
    const hashes = new Int32Array(count);
    for (let key = 0; key < count; key++)
      hashes[key] = this.#hash(source, bounds[2 * key]!, bounds[2 * key + 1]!);
    // These three passes are only for what they bring into the cache.
    for (let key = 0; key < count; key++) ids[key] = slots[hashes[key]! & mask]!;
    for (let key = 0; key < count; key++)
      ids[key] = slots[this.#likelySlot(hashes[key]!, hashes[key]!)]! & mask;
    for (let key = 0; key < count; key++) ids[key] = this.records.word(ids[key]!, PLACE);
    for (let key = 0; key < count; key++)
      ids[key] = slots[this.#slotOf(hashes[key]!, source, bounds[2 * key]!, bounds[2 * key + 1]!)]! & mask;
  }

  intern(bytes: Buffer, start: number, end: number): number {
    const source = wordsFor(bytes);
    if (this.#lastInterned !== 0 && this.#is(this.#lastInterned, source, start, end))
      return this.#lastInterned;
    const hash = this.#hash(source, start, end);
    const slot = this.#slotOf(hash, source, start, end);
    return (this.#lastInterned = this.#idAt(slot) || this.#insert(slot, hash, bytes, start, end));
  }

  release(id: number): void {
    const { records } = this;
    this.#vacate(this.#slots, id);
    if (id < this.#movedBelow) this.#vacate(this.#larger!, id);
    const grains = grainsFor(this.lengthOf(id));
    records.setWord(id, SIZE, 0);
    records.setWord(id, HASH, this.#freeIds.get(grains) ?? 0);
    this.#freeIds.set(grains, id);
    this.size--;
  }

  #insert(slot: number, hash: number, bytes: Buffer, start: number, end: number): number {
    const { records } = this;
    const id = this.#takeId(grainsFor(end - start));
    this.#arena.write(records.word(id, PLACE), bytes, start, end);
    records.setWord(id, SIZE, end - start + 1);
    records.setWord(id, HASH, hash);
    this.#slots[slot] = (hash & ~(this.#slots.length - 1)) | id;
    if (id < this.#movedBelow) this.#occupy(this.#larger!, id);
    this.size++;
    if (this.idLimit * 2 > this.#slots.length) this.#growSome();
    return id;
  }

  #takeId(grains: number): number {
    const freed = this.size + 1 === this.idLimit ? 0 : (this.#freeIds.get(grains) ?? 0);
    if (freed !== 0) {
      this.#freeIds.set(grains, this.records.word(freed, HASH));
      return freed;
    }
    const id = this.idLimit++;
    this.records.extendTo(id);
    this.records.setWord(id, PLACE, this.#arena.allocate(grains));
    return id;
  }

  #hash(source: DataView, start: number, end: number): number {
    let hash = this.#seed ^ (end - start);
    let at = start;
    for (; at + 4 <= end; at += 4) hash = mix(mix(hash ^ source.getInt32(at, true)) + this.#seed);
    for (; at < end; at++) hash = mix(hash ^ source.getUint8(at));
    return mix(hash);
  }

  #idAt(slot: number): number {
    return this.#slots[slot]! & (this.#slots.length - 1);
  }

  /** The key's slot, or the empty one where it belongs. */
  #slotOf(hash: number, source: DataView, start: number, end: number): number {
    for (let slot = this.#likelySlot(hash, hash); ; slot = this.#likelySlot(hash, slot + 1)) {
      const id = this.#idAt(slot);
      if (id === 0 || this.#is(id, source, start, end)) return slot;
    }
  }

  #is(id: number, source: DataView, start: number, end: number): boolean {
    return (
      this.lengthOf(id) === end - start && this.#arena.holds(this.records.word(id, PLACE), source, start, end)
    );
  }

  /** The first slot from `from` that is empty, or agrees with the hash. */
  #likelySlot(hash: number, from: number): number {
    const slots = this.#slots;
    const mask = slots.length - 1;
    let slot = from & mask;
    while (slots[slot] !== 0 && ((slots[slot]! ^ hash) & ~mask) !== 0) slot = (slot + 1) & mask;
    return slot;
  }

  #occupy(slots: Int32Array, id: number): void {
    const mask = slots.length - 1;
    const hash = this.records.word(id, HASH);
    let slot = hash & mask;
    while (slots[slot] !== 0) slot = (slot + 1) & mask;
    slots[slot] = (hash & ~mask) | id;
  }

  #vacate(slots: Int32Array, id: number): void {
    const mask = slots.length - 1;
    let hole = this.records.word(id, HASH) & mask;
    while ((slots[hole]! & mask) !== id) hole = (hole + 1) & mask;
    // Later keys of the run move back over the hole, so a search needs no markers for what was deleted.
    for (let slot = (hole + 1) & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const home = this.records.word(slots[slot]! & mask, HASH) & mask;
      if (((slot - home) & mask) < ((slot - hole) & mask)) continue;
      slots[hole] = slots[slot]!;
      hole = slot;
    }
    slots[hole] = 0;
  }

  #growSome(): void {
    const larger = (this.#larger ??= new Int32Array(2 * this.#slots.length));
    if (this.#touchedBelow < larger.length) {
      // The system gives memory a page at a time, on first use. Scattered ids would have it give all at once.
      larger.fill(0, this.#touchedBelow, (this.#touchedBelow += TOUCHES_PER_KEY));
      return;
    }
    const end = Math.min(this.idLimit, this.#movedBelow + MOVES_PER_KEY);
    for (let id = this.#movedBelow; id < end; id++) if (this.has(id)) this.#occupy(larger, id);
    this.#movedBelow = end;
    if (end < this.idLimit) return;
    this.#slots = larger;
    this.#larger = undefined;
    this.#movedBelow = this.#touchedBelow = 0;
  }
}

function mix(value: number): number {
  const product = Math.imul(value, 0x9e3779b1);
  return product ^ (product >>> 15);
}

/** Keys lie at multiples of this, so that a freed place fits any key of its size class. */
const GRAIN_BYTES = 8;
/** 256 KiB, which is more than any subject or message id. */
const CHUNK_GRAINS_LOG = 15;
const CHUNK_GRAINS = 1 << CHUNK_GRAINS_LOG;

function grainsFor(bytes: number): number {
  return Math.ceil(bytes / GRAIN_BYTES);
}

/** The bytes of a table's keys, at places that count in grains. It grows by chunks, so it never copies much. */
class Arena {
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
    copyBytes(bytes, start, end, this.chunkOf(place), this.startOf(place));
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

const RECORD_BYTES = 32;
const WORDS = RECORD_BYTES / 4;
const NUMBERS = RECORD_BYTES / 8;
const CHUNK_RECORDS_LOG = 13;
const CHUNK_RECORDS = 1 << CHUNK_RECORDS_LOG;
const FIRST_CAPACITY = 4;

/** A record is four 32-bit words and then two numbers. */
type WordColumn = 0 | 1 | 2 | 3;
type NumberColumn = 2 | 3;

/**
 * Small records by id, which begin as zeros. They are kept in chunks, since doubling one array of a million
 * would stall the event loop, and leave the old one as garbage.
 */
export class Records {
  readonly #words = [new Uint32Array(FIRST_CAPACITY * WORDS)];
  readonly #numbers = this.#words.map((words) => new Float64Array(words.buffer));
  #capacity = FIRST_CAPACITY;

  word(id: number, column: WordColumn): number {
    return this.#words[id >>> CHUNK_RECORDS_LOG]![(id & (CHUNK_RECORDS - 1)) * WORDS + column]!;
  }

  setWord(id: number, column: WordColumn, value: number): void {
    this.#words[id >>> CHUNK_RECORDS_LOG]![(id & (CHUNK_RECORDS - 1)) * WORDS + column] = value;
  }

  number(id: number, column: NumberColumn): number {
    return this.#numbers[id >>> CHUNK_RECORDS_LOG]![(id & (CHUNK_RECORDS - 1)) * NUMBERS + column]!;
  }

  setNumber(id: number, column: NumberColumn, value: number): void {
    this.#numbers[id >>> CHUNK_RECORDS_LOG]![(id & (CHUNK_RECORDS - 1)) * NUMBERS + column] = value;
  }

  /** Makes room for an id that is one more than any before. */
  extendTo(id: number): void {
    if (id < this.#capacity) return;
    const index = id >>> CHUNK_RECORDS_LOG;
    const words = new Uint32Array(Math.min(2 * id, CHUNK_RECORDS) * WORDS);
    if (index === 0) words.set(this.#words[0]!);
    this.#words[index] = words;
    this.#numbers[index] = new Float64Array(words.buffer);
    this.#capacity = index * CHUNK_RECORDS + words.length / WORDS;
  }
}
