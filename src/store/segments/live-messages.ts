import type { Range } from "../../support/ranges.js";
import type { Row } from "./record.js";

/** The index in memory, which alone knows which messages still exist. Segments are written from it. */
export interface LiveMessages {
  has(sequence: number): boolean;
  rangesIn(first: number, last: number): Range[];
  /** The same, without making them. A stream whose keys are often replaced has very many. */
  forEachRange(first: number, last: number, visit: (first: number, last: number) => void): void;
  /** Visits each message in the range, with a number that is the same for the same subject. */
  describe(first: number, last: number, visit: (row: Row, subjectId: number) => void): void;
  /** Those numbers, or 0 for a subject that has no messages. The subjects' starts and ends alternate in `bounds`. */
  findSubjects(bytes: Buffer, bounds: Uint32Array): Uint32Array;
  /** Sequences only go up. It takes the subject's number if that is known, and gives it. */
  add(row: Row, subjectId: number): number;
}
