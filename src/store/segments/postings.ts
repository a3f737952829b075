// A cold segment's postings say where each subject's messages are in it. They are spread over frames by the hash of
// the subject, so that finding one subject takes one small read. For each of its subjects, a frame has the name, how
// many messages it had, and their sequences as steps from the segment's lowest.
import { ByteTable } from "../../support/byte-table.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { Column } from "../../support/column.js";
import { hashBytes } from "../../support/hash.js";
import type { IndexFrame } from "./index-frame.js";

const POSTINGS_FRAME = 4;
/** About what a subject takes beside its name, and what a message takes. */
const [SUBJECT_BYTES, STEP_BYTES] = [6, 2];

/** Some subjects, as a search of postings needs them. */
export interface SubjectChoice {
  /** The same for two that select the same subjects. */
  readonly key: string;
  readonly has: (bytes: Buffer, start: number, end: number) => boolean;
  /** `hashBytes` of every one that has messages; undefined if they are so many that all frames might as well be read. */
  readonly hashes: readonly number[] | undefined;
}

export class PostingsWriter {
  rowCount = 0;
  readonly #lowest: number;
  readonly #names: ByteTable;
  #nameBytes = 0;
  /** Rows count from 1. Those of one subject are chained from its first to its last. */
  readonly #sequences = new Column(Float64Array);
  readonly #nextRows = new Column(Uint32Array);
  readonly #firstRows = new Column(Uint32Array);
  readonly #lastRows = new Column(Uint32Array);

  constructor(lowest: number, seed: number) {
    this.#lowest = lowest;
    this.#names = new ByteTable(seed);
  }

  /** Takes those of the frame's messages that exist. Frames come in order. */
  add(frame: IndexFrame, exists: (sequence: number) => boolean): void {
    const ids = this.#names.findAll(frame.body, frame.bounds);
    frame.forEachRow(({ sequence, bytes, subjectStart, subjectEnd }, subject) => {
      if (!exists(sequence)) return;
      const id = (ids[subject] ||= this.#names.intern(bytes, subjectStart, subjectEnd));
      const row = ++this.rowCount;
      const before = this.#lastRows.get(id);
      this.#sequences.set(row, sequence);
      this.#lastRows.set(id, row);
      if (before !== 0) return this.#nextRows.set(before, row);
      this.#firstRows.set(id, row);
      this.#nameBytes += SUBJECT_BYTES + subjectEnd - subjectStart;
    });
  }

  /** Gives the bodies of the frames, which have about that size unless one subject takes more. */
  async finish(frameBytes: number, pace: (rows: number) => Promise<void> | undefined): Promise<Buffer[]> {
    const names = this.#names;
    const length = Math.ceil((this.#nameBytes + STEP_BYTES * this.rowCount + 1) / frameBytes);
    const bodies = Array.from({ length }, () => new ByteWriter(frameBytes).byte(POSTINGS_FRAME));
    const steps = new ByteWriter();
    for (let id = 1; id < names.idLimit; id++) {
      const count = this.#writeSteps(steps, id);
      const [bytes, start] = [names.bytesOf(id), names.startOf(id)];
      const end = start + names.lengthOf(id);
      bodies[hashBytes(bytes, start, end) % length]!.bytes(bytes, start, end)
        .count(count)
        .bytes(steps.buffer, 0, steps.length);
      const rest = pace(count);
      if (rest !== undefined) await rest;
    }
    return bodies.map((body) => body.view());
  }

  /** Gives how many there are. */
  #writeSteps(steps: ByteWriter, id: number): number {
    let count = 0;
    let previous = this.#lowest;
    steps.length = 0;
    for (let row = this.#firstRows.get(id); row !== 0; row = this.#nextRows.get(row), count++) {
      const sequence = this.#sequences.get(row);
      steps.count(sequence - previous);
      previous = sequence;
    }
    return count;
  }
}

/** Which of a segment's frames may hold the subjects. */
export function framesFor({ hashes }: SubjectChoice, frameCount: number): number[] {
  if (hashes === undefined) return Array.from({ length: frameCount }, (_, frame) => frame);
  return [...new Set(hashes.map((hash) => hash % frameCount))];
}

/** Gives how many messages the frames list for the subjects, and visits them, each subject's in order. */
export function readPostings(
  bodies: readonly Buffer[],
  lowest: number,
  choice: SubjectChoice,
  visit?: (sequence: number) => void,
): number {
  let total = 0;
  for (const body of bodies) {
    for (const reader = new ByteReader(body, 1); !reader.done;) {
      const isSelected = choice.has(body, reader.skip(reader.count()), reader.at);
      const count = reader.count();
      const stepBytes = reader.count();
      if (isSelected) total += count;
      if (!isSelected || visit === undefined) reader.skip(stepBytes);
      else for (let left = count, sequence = lowest; left > 0; left--) visit((sequence += reader.count()));
    }
  }
  return total;
}
