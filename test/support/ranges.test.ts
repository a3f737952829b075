import fc from "fast-check";
import { expect, test } from "vitest";
import { ByteWriter } from "../../src/support/bytes.js";
import { appendRange, describeRanges, RangesDraft, writeRanges } from "../../src/support/ranges.js";

const RANGES = [
  [3, 3],
  [7, 9],
  [12, 12],
  [20, 30],
];

test("ranges are named by their ends, and a single number by itself", () => {
  expect(describeRanges(RANGES, 4)).toBe("3, 7 to 9, 12, 20 to 30");
});

test("ranges past the limit are only counted", () => {
  expect(describeRanges(RANGES, 2)).toBe("3, 7 to 9 and 2 more ranges");
});

test("a draft that numbers have left writes what is left, and looks only at the parts that lost any", () => {
  const numbers = fc.uniqueArray(fc.tuple(fc.integer({ min: 1, max: 300 }), fc.nat(9)), {
    selector: ([number]) => number,
    maxLength: 200,
    size: "max",
  });
  const property = fc.property(numbers, fc.integer({ min: 1, max: 8 }), (all, rangesPerPart) => {
    const left = new Set(all.map(([number]) => number).sort((a, b) => a - b));
    let lookCount = 0;
    const within = (first: number, last: number) => (visit) => {
      const ranges = [];
      lookCount++;
      for (const number of left) if (number >= first && number <= last) appendRange(ranges, number);
      for (const range of ranges) visit(...range);
    };
    const draft = new RangesDraft(within(1, Infinity), rangesPerPart);
    for (const [number, roll] of all) if (roll === 0 && left.delete(number)) draft.noteRemoved(number);

    const [drafted, plain] = [new ByteWriter(), new ByteWriter()];
    lookCount = 0;
    draft.write(drafted, within);
    expect(lookCount).toBeLessThanOrEqual(all.length - left.size);
    writeRanges(plain, within(1, Infinity));
    expect(drafted.view()).toEqual(plain.view());
  });
  fc.assert(property);
});
