import { type ByteReader, ByteWriter } from "./bytes.js";
import { firstIndexWhere } from "./search.js";

/** Inclusive. */
export type Range = [first: number, last: number];

/** Adds to ascending ranges, from which `first` must not lie before the last. */
export function appendRange(ranges: Range[], first: number, last = first): void {
  const previous = ranges.at(-1);
  if (previous !== undefined && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
  else ranges.push([first, last]);
}

/** For people: "3, 7 to 9 and 2 more ranges". */
export function describeRanges(ranges: readonly Readonly<Range>[], namedMax: number): string {
  const named = ranges
    .slice(0, namedMax)
    .map(([first, last]) => (first === last ? first : `${first} to ${last}`));
  const more = ranges.length > namedMax ? ` and ${ranges.length - namedMax} more ranges` : "";
  return `${named.join(", ")}${more}`;
}

/** Visits ascending ranges without making them, since there may be very many. */
export type ForEachRange = (visit: (first: number, last: number) => void) => void;

export function writeRanges(writer: ByteWriter, forEachRange: ForEachRange): void {
  const steps = new ByteWriter();
  let [count, previous] = [0, 0];
  forEachRange((first, last) => {
    steps.count(first - previous).count(last - first);
    previous = last;
    count++;
  });
  writer.count(count).raw(steps.view());
}

/** Some neighbouring ranges of a draft. */
interface DraftPart {
  readonly first: number;
  last: number;
  count: number;
  /** Where its steps lie, without the one that leads to `first`. */
  readonly start: number;
  end: number;
  hasChanged: boolean;
}

/** Ranges encoded ahead of time, from which numbers may still go. Only the parts that lose any are encoded again. */
export class RangesDraft {
  readonly #steps = new ByteWriter();
  readonly #parts: DraftPart[] = [];

  constructor(forEachRange: ForEachRange, rangesPerPart: number) {
    const steps = this.#steps;
    let part: DraftPart | undefined;
    forEachRange((first, last) => {
      if (part !== undefined && part.count < rangesPerPart) steps.count(first - part.last);
      else
        this.#parts.push((part = { first, last, count: 0, start: steps.length, end: 0, hasChanged: false }));
      part.end = steps.count(last - first).length;
      part.last = last;
      part.count++;
    });
  }

  /** The number must be in one of its ranges. */
  noteRemoved(number: number): void {
    const parts = this.#parts;
    parts[firstIndexWhere(parts.length, (at) => parts[at]!.last >= number)]!.hasChanged = true;
  }

  /** As `writeRanges`. `within` gives the ranges that are left between two numbers. */
  write(writer: ByteWriter, within: (first: number, last: number) => ForEachRange): void {
    const steps = new ByteWriter(this.#steps.length + 256);
    let [count, previous] = [0, 0];
    const add = (first: number, last: number): void => {
      steps.count(first - previous).count(last - first);
      previous = last;
      count++;
    };
    for (const part of this.#parts) {
      if (part.hasChanged) {
        within(part.first, part.last)(add);
        continue;
      }
      steps.count(part.first - previous).raw(this.#steps.buffer, part.start, part.end);
      previous = part.last;
      count += part.count;
    }
    writer.count(count).raw(steps.view());
  }
}

export function readRanges(reader: ByteReader): Range[] {
  let previous = 0;
  return Array.from({ length: reader.count() }, () => {
    const first = previous + reader.count();
    previous = first + reader.count();
    return [first, previous];
  });
}
