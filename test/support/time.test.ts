import fc from "fast-check";
import { expect, test } from "vitest";
import {
  formatTime,
  msToNanoseconds,
  nanosecondsToMs,
  parseTime,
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
