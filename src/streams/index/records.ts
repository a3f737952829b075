export const RECORD_BYTES = 32;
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
