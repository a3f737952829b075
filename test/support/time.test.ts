import fc from "fast-check";
import { expect, test } from "vitest";
import {
  formatTime,
  msToNanoseconds,
  nanosecondsToMs,
  parseTime,
  putTime,
  ZERO_TIME,
} from "../../src/support/time.js";

test("a time is printed without the trailing zeros of its fraction", () => {
  expect(formatTime(1_700_000_000_000_000_000n)).toBe("2023-11-14T22:13:20Z");
  expect(formatTime(1_700_000_000_000_120_000n)).toBe("2023-11-14T22:13:20.00012Z");
  expect(formatTime(-1n)).toBe("1969-12-31T23:59:59.999999999Z");
  expect(formatTime(parseTime(ZERO_TIME) ?? 0n)).toBe(ZERO_TIME);
});

test("any 64-bit time survives the round trip", () => {
  fc.assert(fc.property(fc.bigInt(-(2n ** 63n), 2n ** 63n), (time) => parseTime(formatTime(time)) === time));
});

test("an offset is taken into account", () => {
  expect(parseTime("1970-01-01T00:00:00-01:30")).toBe(5_400_000_000_000n);
});

test.each(["", "2023-02-31T00:00:00Z", "2023-01-01T24:00:00Z", "2023-01-01T00:00:00", "2023-01-01"])(
  "%j is not a time",
  (text) => expect(parseTime(text)).toBeUndefined(),
);

test("milliseconds convert to the microsecond", () => {
  expect(msToNanoseconds(1_700_000_000_000.123)).toBe(1_700_000_000_000_123_000n);
  expect(nanosecondsToMs(1_500_000n)).toBe(1.5);
});

test("any time in the years 0 to 9999 is printed as Date prints it", () => {
  const [min, max] = ["0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z"].map((text) => Date.parse(text) / 1000);
  const fractions = fc.oneof(fc.nat(999_999_999), fc.constantFrom(0, 1, 10, 1000, 100_000_000, 999_999_999));
  const property = fc.property(fc.integer({ min, max }), fractions, (seconds, nanoseconds) => {
    const fraction = `.${String(nanoseconds).padStart(9, "0")}`.replace(/\.?0*$/, "");
    const expected = `${new Date(seconds * 1000).toISOString().slice(0, 19)}${fraction}Z`;
    expect(formatTime(BigInt(seconds) * 1_000_000_000n + BigInt(nanoseconds))).toBe(expected);
    const target = Buffer.alloc(2 + 30);
    expect(target.toString("latin1", 2, putTime(target, 2, seconds, nanoseconds))).toBe(expected);
  });
  const edges = [min, max, -86_401, -86_400, -1, 0, 86_399, 86_400, Date.UTC(2024, 1, 29) / 1000];
  // More days than are remembered.
  fc.assert(property, { numRuns: 8000, examples: edges.map((seconds) => [seconds, 999_999_999]) });
});
