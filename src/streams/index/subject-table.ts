import type { Spelling } from "../../subject/syntax.js";
import {
  ByteTable,
  OWN_FIRST_NUMBER,
  OWN_SECOND_NUMBER,
  OWN_WORD,
  type Records,
} from "../../support/byte-table.js";

const COUNT = OWN_WORD;
const FIRST = OWN_FIRST_NUMBER;
const LAST = OWN_SECOND_NUMBER;

const TEXTS_CACHED = 1024;
const NO_BYTES = Buffer.alloc(0);

class Undecoded implements Spelling {
  bytes: Buffer = NO_BYTES;
  start = 0;
  length = 0;

  charCodeAt(at: number): number {
    return this.bytes[this.start + at]!;
  }

  indexOf(character: string, from: number): number {
    const { bytes, start, length } = this;
    const code = character.charCodeAt(0);
    for (let at = from; at < length; at++) if (bytes[start + at] === code) return at;
    return -1;
  }
}

/**
 * The subjects that have messages, each with its count and the ends of its chain. Ids differ between
 * replicas, so no result may depend on their order.
 */
export class SubjectTable {
  readonly names: ByteTable;
  readonly #records: Records;
  readonly #texts = new Map<number, string>();
  readonly #undecoded = new Undecoded();

  constructor(seed: number) {
    this.names = new ByteTable(seed);
    this.#records = this.names.records;
  }

  get size(): number {
    return this.names.size;
  }

  count(id: number): number {
    return this.#records.word(id, COUNT);
  }

  first(id: number): number {
    return this.#records.number(id, FIRST);
  }

  last(id: number): number {
    return this.#records.number(id, LAST);
  }

  /** 0, whose figures are all 0, if the subject has no messages. */
  find(subject: string): number {
    const bytes = Buffer.from(subject);
    return this.names.find(bytes, 0, bytes.length);
  }

  /** A count of 0 forgets the subject. */
  update(id: number, count: number, first: number, last: number): void {
    this.#records.setWord(id, COUNT, count);
    this.#records.setNumber(id, FIRST, first);
    this.#records.setNumber(id, LAST, last);
    if (count > 0) return;
    this.names.release(id);
    if (this.#texts.size > 0) this.#texts.delete(id);
  }

  /** The subject with each of its bytes as a character, until the next call. */
  undecoded(id: number): Spelling {
    const { names } = this;
    const spelling = this.#undecoded;
    spelling.bytes = names.bytesOf(id);
    spelling.start = names.startOf(id);
    spelling.length = names.lengthOf(id);
    return spelling;
  }

  /** As `decode`, from a cache where the subjects are few enough for it to hit. */
  text(id: number): string {
    if (this.size > TEXTS_CACHED) return this.decode(id);
    let text = this.#texts.get(id);
    if (text === undefined) this.#texts.set(id, (text = this.decode(id)));
    return text;
  }

  decode(id: number): string {
    const { names } = this;
    const start = names.startOf(id);
    return names.bytesOf(id).toString("utf8", start, start + names.lengthOf(id));
  }

  /** Orders two subjects by their bytes, without decoding them. */
  compare(a: number, b: number): number {
    const { names } = this;
    const [bytesA, bytesB] = [names.bytesOf(a), names.bytesOf(b)];
    const [startA, startB] = [names.startOf(a), names.startOf(b)];
    const length = Math.min(names.lengthOf(a), names.lengthOf(b));
    for (let at = 0; at < length; at++) {
      const difference = bytesA[startA + at]! - bytesB[startB + at]!;
      if (difference !== 0) return difference;
    }
    return names.lengthOf(a) - names.lengthOf(b);
  }

  ids(isWanted: (id: number) => boolean = () => true): number[] {
    const ids = [];
    for (let id = 1; id < this.names.idLimit; id++) if (this.names.has(id) && isWanted(id)) ids.push(id);
    return ids;
  }
}
