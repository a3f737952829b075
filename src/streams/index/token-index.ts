import { ANY_TAIL, ANY_TOKEN } from "../../subject/syntax.js";
import type { ByteTable } from "../../support/byte-table.js";
import { Column } from "../../support/column.js";
import { hashBytes } from "../../support/hash.js";

const DOT = 0x2e;
/** Later tokens are not indexed, so that a subject of very many takes no more memory than one of these. */
const POSITIONS_MAX = 16;
/** Each grows by itself, so no step moves more than a small part of the lists. */
const SHARD_COUNT = 64;
const BATCH_SUBJECTS = 128;

/** Some subjects, among which are all that a filter takes. */
export interface Candidates {
  readonly count: number;
  /** Stops when `visit` gives true. */
  some(visit: (id: number) => boolean): boolean;
}

/**
 * For each token at each position, a list of the subjects that have it there. A wildcard then looks only at the list of
 * its rarest token, wherever in the subject that is. A tree could do that only for tokens before the first `*`. Tokens
 * are known by their hashes alone, so two may share a list.
 */
export class TokenIndex {
  readonly #names: ByteTable;
  readonly #seed: number;
  readonly #shards = Array.from({ length: SHARD_COUNT }, () => new ListTable());
  /** By position. Each subject has the id after it in its list, and then the one before. */
  readonly #links: Column[] = [];
  /** Subjects that have been added, and are listed before anything else is done. */
  readonly #unlisted: number[] = [];
  #slotBytes = 0;

  constructor(names: ByteTable, seed: number) {
    this.#names = names;
    this.#seed = seed;
  }

  get memoryBytes(): number {
    return this.#links.reduce((sum, links) => sum + links.memoryBytes, this.#slotBytes);
  }

  add(id: number): void {
    if (this.#unlisted.push(id) === BATCH_SUBJECTS) this.#listAll();
  }

  /** While the table still has its name. */
  remove(id: number): void {
    this.#listAll();
    const count = this.#hashTokensOf(id);
    for (let position = 0; position < count; position++) {
      const hash = HASHES[position]!;
      const links = this.#links[position]!;
      const lists = this.#shardOf(hash);
      const slot = lists.slotOf(hash);
      const next = links.get(2 * id);
      const previous = links.get(2 * id + 1);
      if (next !== 0) links.set(2 * next + 1, previous);
      if (previous !== 0) links.set(2 * previous, next);
      lists.update(slot, hash, previous === 0 ? next : lists.headAt(slot), -1);
    }
  }

  /** The filter has each byte as a character. Undefined if it has no token to go by. */
  candidatesFor(filter: string): Candidates | undefined {
    this.#listAll();
    const bytes = Buffer.from(filter, "latin1");
    const tokens = filter.split(".");
    let best: { count: number; head: number; position: number } | undefined;
    for (let position = this.#hashTokens(bytes, 0, bytes.length) - 1; position >= 0; position--) {
      if (tokens[position] === ANY_TOKEN || tokens[position] === ANY_TAIL) continue;
      const lists = this.#shardOf(HASHES[position]!);
      const slot = lists.slotOf(HASHES[position]!);
      const count = lists.countAt(slot);
      if (count < (best?.count ?? Infinity)) best = { count, head: lists.headAt(slot), position };
    }
    if (best === undefined) return undefined;
    const { count, head, position } = best;
    const some = (visit: (id: number) => boolean): boolean => {
      for (let id = head; id !== 0; id = this.#links[position]!.get(2 * id)) if (visit(id)) return true;
      return false;
    };
    return { count, some };
  }

  /** A large table misses the processor's cache for each rare token. Looking at many together lets the misses overlap. */
  #listAll(): void {
    const ids = this.#unlisted;
    if (ids.length === 0) return;
    let count = 0;
    for (const id of ids) {
      const tokenCount = this.#hashTokensOf(id);
      for (let position = 0; position < tokenCount; position++, count++) {
        BATCH_IDS[count] = id;
        BATCH_HASHES[count] = HASHES[position]!;
      }
    }
    ids.length = 0;
    for (let at = 0; at < count; at++)
      TOUCHED[at] = this.#shardOf(BATCH_HASHES[at]!).touch(BATCH_HASHES[at]!);
    for (let at = 0; at < count; at++) this.#list(BATCH_IDS[at]!, BATCH_HASHES[at]!);
  }

  #list(id: number, hash: number): void {
    const links = (this.#links[hash & (POSITIONS_MAX - 1)] ??= new Column(Uint32Array));
    const lists = this.#shardOf(hash);
    this.#slotBytes += lists.makeRoom();
    const slot = lists.slotOf(hash);
    const next = lists.headAt(slot);
    links.set(2 * id, next);
    links.set(2 * id + 1, 0);
    if (next !== 0) links.set(2 * next + 1, id);
    lists.update(slot, hash, id, 1);
  }

  #shardOf(hash: number): ListTable {
    return this.#shards[(hash >>> 4) % SHARD_COUNT]!;
  }

  #hashTokensOf(id: number): number {
    const names = this.#names;
    const start = names.startOf(id);
    return this.#hashTokens(names.bytesOf(id), start, start + names.lengthOf(id));
  }

  /** Fills `HASHES`, and gives how many. The low bits are the position, since each position has links of its own. */
  #hashTokens(bytes: Buffer, start: number, end: number): number {
    let position = 0;
    for (let from = start, at = start; at <= end && position < POSITIONS_MAX; at++) {
      if (at < end && bytes[at] !== DOT) continue;
      HASHES[position] = (hashBytes(bytes, from, at, this.#seed) & -POSITIONS_MAX) | position;
      position++;
      from = at + 1;
    }
    return position;
  }
}

const HASHES = new Int32Array(POSITIONS_MAX);
const BATCH_IDS = new Int32Array(BATCH_SUBJECTS * POSITIONS_MAX);
const BATCH_HASHES = new Int32Array(BATCH_IDS.length);
/** Never read. It keeps the compiler from leaving out the reads that fill it. */
const TOUCHED = new Int32Array(BATCH_IDS.length);

// The columns of a slot, which is empty while its count is 0.
const HASH = 0;
const HEAD = 1;
const COUNT = 2;
const STRIDE = 3;

/** The first id and the length of each list, by its hash, with linear probing. Slots count in words. */
class ListTable {
  #slots = new Int32Array(4 * STRIDE);
  #mask = 3;
  #size = 0;

  headAt(slot: number): number {
    return this.#slots[slot + HEAD]!;
  }

  countAt(slot: number): number {
    return this.#slots[slot + COUNT]!;
  }

  touch(hash: number): number {
    return this.#slots[this.#homeOf(hash)]!;
  }

  /** The list's slot, or the empty one where it belongs. */
  slotOf(hash: number): number {
    const slots = this.#slots;
    let slot = this.#homeOf(hash);
    while (slots[slot + COUNT] !== 0 && slots[slot + HASH] !== hash) slot = this.#after(slot);
    return slot;
  }

  /** For one more list. Gives the bytes by which it has grown. */
  makeRoom(): number {
    const old = this.#slots;
    if (4 * STRIDE * (this.#size + 1) <= 3 * old.length) return 0;
    this.#slots = new Int32Array(2 * old.length);
    this.#mask = 2 * this.#mask + 1;
    for (let from = 0; from < old.length; from += STRIDE)
      if (old[from + COUNT] !== 0) this.#copy(old, from, this.slotOf(old[from + HASH]!));
    return old.byteLength;
  }

  update(slot: number, hash: number, head: number, change: 1 | -1): void {
    const slots = this.#slots;
    if (slots[slot + COUNT] === 0) this.#size++;
    slots[slot + HASH] = hash;
    slots[slot + HEAD] = head;
    if ((slots[slot + COUNT]! += change) === 0) this.#vacate(slot);
  }

  /** Later lists of the run move back over the hole, so a search needs no markers for what was deleted. */
  #vacate(emptied: number): void {
    const slots = this.#slots;
    const distance = (from: number, to: number): number => (to - from + slots.length) % slots.length;
    let hole = emptied;
    for (let slot = this.#after(hole); slots[slot + COUNT] !== 0; slot = this.#after(slot)) {
      if (distance(this.#homeOf(slots[slot + HASH]!), slot) < distance(hole, slot)) continue;
      this.#copy(slots, slot, hole);
      hole = slot;
    }
    slots.fill(0, hole, hole + STRIDE);
    this.#size--;
  }

  /** By the bits that neither the position nor the choice of a shard has used. */
  #homeOf(hash: number): number {
    return ((hash >>> 10) & this.#mask) * STRIDE;
  }

  #after(slot: number): number {
    return slot + STRIDE === this.#slots.length ? 0 : slot + STRIDE;
  }

  #copy(source: Int32Array, from: number, to: number): void {
    for (let column = 0; column < STRIDE; column++) this.#slots[to + column] = source[from + column]!;
  }
}
