import { ByteTable, grown } from "./byte-table.js";

const TEXTS_CACHED = 256;

/**
 * The subjects that have messages, each with its count and the ends of its chain. Ids differ between
 * replicas, so no result may depend on their order.
 */
export class SubjectTable {
  readonly names: ByteTable;
  /** Three to an id: count, first sequence, last sequence. */
  #figures = new Float64Array(3 * 4);
  readonly #texts = new Map<number, string>();

  constructor(seed: number) {
    this.names = new ByteTable(seed);
  }

  get size(): number {
    return this.names.size;
  }

  count(id: number): number {
    return this.#figures[3 * id]!;
  }

  first(id: number): number {
    return this.#figures[3 * id + 1]!;
  }

  last(id: number): number {
    return this.#figures[3 * id + 2]!;
  }

  /** 0, whose figures are all 0, if the subject has no messages. */
  find(subject: string): number {
    const bytes = Buffer.from(subject);
    return this.names.find(bytes, 0, bytes.length);
  }

  intern(bytes: Buffer, start: number, end: number): number {
    const id = this.names.intern(bytes, start, end);
    if (3 * id >= this.#figures.length)
      this.#figures = grown(this.#figures, new Float64Array(2 * this.#figures.length));
    return id;
  }

  /** A count of 0 forgets the subject. */
  update(id: number, count: number, first: number, last: number): void {
    this.#figures[3 * id] = count;
    this.#figures[3 * id + 1] = first;
    this.#figures[3 * id + 2] = last;
    if (count > 0) return;
    this.names.release(id);
    this.#texts.delete(id);
  }

  /** For a subject that is likely to be asked for again. */
  text(id: number): string {
    let text = this.#texts.get(id);
    if (text === undefined) {
      if (this.#texts.size === TEXTS_CACHED) this.#texts.clear();
      this.#texts.set(id, (text = this.decode(id)));
    }
    return text;
  }

  decode(id: number): string {
    const start = this.names.startOf(id);
    return this.names.arena.toString("utf8", start, start + this.names.lengthOf(id));
  }

  ids(): number[] {
    const ids = [];
    for (let id = 1; id < this.names.idLimit; id++) if (this.names.has(id)) ids.push(id);
    return ids;
  }
}
