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

export function readRanges(reader: ByteReader): Range[] {
  let previous = 0;
  return Array.from({ length: reader.count() }, () => {
    const first = previous + reader.count();
    previous = first + reader.count();
    return [first, previous];
  });
}
