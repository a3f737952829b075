import type { RecordChanges } from "../../store/group-files.js";
import { assert } from "../../support/assert.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";

/** About the most that a row takes, so that a page is written without growing its buffer. */
const ROW_BYTES_USUAL = 20;

/**
 * Rows in the order of their sequences, which a checkpoint stores by what has changed. While they fit in one page
 * they are part of their owner's record, as in format 1. Past that, each page is a record that holds the rows from
 * its own start up to the next page's. Pages split and merge as they are saved, so each replica has its own.
 */
export abstract class PagedTable {
  /** Ascending, from 0. Undefined while the rows are in their owner's record. */
  #starts: number[] | undefined;
  /** The starts of the pages that have changed. */
  #unsaved: Set<number> | undefined;
  /** Changes to these sequences need no note: they are in a page that has changed already, or there are no pages. */
  #notedFrom = 0;
  #notedTo = Infinity;
  #changeCount = 0;

  /** How many rows it has. */
  abstract get size(): number;

  /** The lowest `limit` sequences that have rows, from that one on. */
  protected abstract sequencesFrom(first: number, limit: number): number[];
  protected abstract encodeRows(writer: ByteWriter, sequences: readonly number[]): void;
  /** Adds the rows, whose sequences are above all that it has. */
  protected abstract decodeRows(reader: ByteReader): void;

  /** At most this many rows have changed since all pages were saved. */
  get unsavedRowCount(): number {
    return Math.min(this.#changeCount, this.size);
  }

  /**
   * Describes one page that has changed, under a key that begins with `prefix`. False if none has. It may be called
   * at any time before a checkpoint is frozen, since a page that changes again is described again.
   */
  saveNextPage(changes: RecordChanges, prefix: string, pageRows: number): boolean {
    if (this.size <= pageRows) this.dropPages(changes, prefix);
    else if (this.#starts === undefined) [this.#starts, this.#unsaved] = [[0], new Set([0])];
    const [starts, unsaved] = [this.#starts, this.#unsaved];
    const start = unsaved?.values().next().value;
    if (starts === undefined || unsaved === undefined || start === undefined) {
      this.#changeCount = 0;
      return false;
    }

    const at = placeOf(starts, start);
    const sequences = this.sequencesFrom(start, pageRows + 1);
    const overflow = sequences[pageRows] ?? Infinity;
    while (at + 1 < starts.length && (starts[at + 2] ?? Infinity) <= overflow) {
      const absorbed = starts.splice(at + 1, 1)[0]!;
      changes.set(prefix + absorbed, undefined);
      unsaved.delete(absorbed);
    }
    if (overflow < (starts[at + 1] ?? Infinity)) {
      starts.splice(at + 1, 0, overflow);
      unsaved.add(overflow);
    }
    const own = sequences.filter((sequence) => sequence < (starts[at + 1] ?? Infinity));
    const writer = new ByteWriter(ROW_BYTES_USUAL * (own.length + 1));
    this.encodeRows(writer, own);
    changes.set(prefix + start, writer.view());
    unsaved.delete(start);
    // The page before may have room for these, which keeps the count of pages in proportion to the rows.
    if (at > 0 && 4 * own.length < pageRows) unsaved.add(starts[at - 1]!);
    this.#notedTo = 0;
    return true;
  }

  dropPages(changes: RecordChanges, prefix: string): void {
    for (const start of this.#starts ?? []) changes.set(prefix + start, undefined);
    this.#starts = this.#unsaved = undefined;
    this.#notedFrom = 0;
    this.#notedTo = Infinity;
  }

  /** In the order of their starts, after the owner's record and before anything changes. */
  loadPage(start: number, bytes: Buffer): void {
    const starts = (this.#starts ??= []);
    assert(starts.length === 0 ? start === 0 : start > starts.at(-1)!, "pages are loaded in order");
    starts.push(start);
    this.decodeRows(new ByteReader(bytes));
    this.#unsaved = new Set();
    this.#notedTo = this.#changeCount = 0;
  }

  /** Writes its part of the owner's record, once every page has been saved: the rows, if they are in no page. */
  encode(writer: ByteWriter): void {
    this.encodeRows(writer, this.#starts === undefined ? this.sequencesFrom(0, Infinity) : []);
  }

  decode(reader: ByteReader): void {
    this.decodeRows(reader);
  }

  /** The sequence's row comes, changes or goes. */
  protected touch(sequence: number): void {
    this.#changeCount++;
    if (sequence >= this.#notedFrom && sequence < this.#notedTo) return;
    const starts = this.#starts!;
    const at = placeOf(starts, sequence);
    this.#notedFrom = starts[at]!;
    this.#notedTo = starts[at + 1] ?? Infinity;
    this.#unsaved?.add(this.#notedFrom);
  }

  protected touchAll(): void {
    this.#changeCount += this.size;
    if (this.#starts !== undefined) this.#unsaved = new Set(this.#starts);
  }
}

function placeOf(starts: readonly number[], sequence: number): number {
  return firstIndexWhere(starts.length, (at) => starts[at]! > sequence) - 1;
}

const CHUNK_LENGTH_MAX = 512;

/** Sequences in order, for a table whose rows are kept by something else. A change moves only one short array. */
export class SequenceSet {
  size = 0;
  /** Ascending, and none is empty. */
  readonly #chunks: number[][] = [];

  /** 0 if it is empty. */
  get first(): number {
    return this.#chunks[0]?.[0] ?? 0;
  }

  /** The sequence must not be here already. */
  add(sequence: number): void {
    const place = Math.min(this.#placeOf(sequence), this.#chunks.length - 1);
    const chunk = this.#chunks[place];
    this.size++;
    if (chunk === undefined) return void this.#chunks.push([sequence]);
    chunk.splice(indexIn(chunk, sequence), 0, sequence);
    if (chunk.length > CHUNK_LENGTH_MAX)
      this.#chunks.splice(place + 1, 0, chunk.splice(CHUNK_LENGTH_MAX / 2));
  }

  delete(sequence: number): void {
    const place = this.#placeOf(sequence);
    const chunk = this.#chunks[place] ?? [];
    const at = indexIn(chunk, sequence);
    assert(chunk[at] === sequence, "only a sequence that is in the set is deleted");
    this.size--;
    if (chunk.length === 1) this.#chunks.splice(place, 1);
    else chunk.splice(at, 1);
  }

  /** The lowest `limit` from that one on. */
  from(first: number, limit: number): number[] {
    const found: number[] = [];
    for (let place = this.#placeOf(first); place < this.#chunks.length && found.length < limit; place++) {
      for (const sequence of this.#chunks[place]!)
        if (sequence >= first && found.length < limit) found.push(sequence);
    }
    return found;
  }

  /** The place of the first chunk that reaches the sequence. */
  #placeOf(sequence: number): number {
    return firstIndexWhere(this.#chunks.length, (place) => this.#chunks[place]!.at(-1)! >= sequence);
  }
}

function indexIn(chunk: readonly number[], sequence: number): number {
  return firstIndexWhere(chunk.length, (at) => chunk[at]! >= sequence);
}
