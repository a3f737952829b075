import { type ByteReader, ByteWriter } from "./bytes.js";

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

/** Encodes ascending ranges as they come. */
export class RangeWriter {
  readonly #steps = new ByteWriter();
  #count = 0;
  #previous = 0;

  static of(ranges: readonly Readonly<Range>[]): RangeWriter {
    const writer = new RangeWriter();
    for (const [first, last] of ranges) writer.add(first, last);
    return writer;
  }

  add(first: number, last: number): void {
    this.#steps.count(first - this.#previous).count(last - first);
    this.#previous = last;
    this.#count++;
  }

  writeTo(writer: ByteWriter): void {
    writer.count(this.#count).raw(this.#steps.view());
  }
}

export function writeRanges(writer: ByteWriter, ranges: readonly Readonly<Range>[]): void {
  RangeWriter.of(ranges).writeTo(writer);
}

export function readRanges(reader: ByteReader): Range[] {
  let previous = 0;
  return Array.from({ length: reader.count() }, () => {
    const first = previous + reader.count();
    previous = first + reader.count();
    return [first, previous];
  });
}
