import type { ByteReader, ByteWriter } from "./bytes.js";

/** Inclusive. */
export type Range = [first: number, last: number];

/** Adds to ascending ranges, from which `first` must not lie before the last. */
export function appendRange(ranges: Range[], first: number, last = first): void {
  const previous = ranges.at(-1);
  if (previous !== undefined && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
  else ranges.push([first, last]);
}

export function writeRanges(writer: ByteWriter, ranges: readonly Readonly<Range>[]): void {
  writer.count(ranges.length);
  let previous = 0;
  for (const [first, last] of ranges) {
    writer.count(first - previous).count(last - first);
    previous = last;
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
