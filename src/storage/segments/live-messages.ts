import type { Range } from "../../support/ranges.js";
import type { Row } from "./record.js";

/** The index in memory, which alone knows which messages still exist. Segments are written from it. */
export interface LiveMessages {
  has(sequence: number): boolean;
  rangesIn(first: number, last: number): Range[];
  /** Visits each message in the range, with a number that is the same for the same subject. */
  describe(first: number, last: number, visit: (row: Row, subjectId: number) => void): void;
  /** Sequences only go up. */
  add(row: Row): void;
}
