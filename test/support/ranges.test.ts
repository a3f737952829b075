import { expect, test } from "vitest";
import { describeRanges } from "../../src/support/ranges.js";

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
