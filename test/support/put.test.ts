import fc from "fast-check";
import { expect, test } from "vitest";
import { putDecimal, putDigits, putText } from "../../src/support/put.js";

const runs = { numRuns: 2000 };
const UNTOUCHED = 0xff;
const START = 3;

/** What `put` says that it wrote, having checked that it wrote nothing else. */
function written(put: (target: Buffer, at: number) => number) {
  const target = Buffer.alloc(256, UNTOUCHED);
  const end = put(target, START);
  const around = [...target.subarray(0, START), ...target.subarray(end)];
  expect(around.every((byte) => byte === UNTOUCHED)).toBe(true);
  return target.subarray(START, end);
}

test("a whole number up to 2^53 is written as String writes it", () => {
  const check = (value: number) => {
    expect(String(written((target, at) => putDecimal(target, at, value)))).toBe(String(value));
  };
  for (let power = 0; power <= 15; power++) for (const by of [-1, 0, 1]) check(10 ** power + by);
  for (let power = 1; power <= 53; power++) for (const by of [-1, 0]) check(2 ** power + by);
  fc.assert(fc.property(fc.oneof(fc.nat(), fc.maxSafeNat()), check), runs);
});

test("digits are padded with zeros to their count", () => {
  const numbers = fc
    .integer({ min: 1, max: 10 })
    .chain((count) => fc.tuple(fc.constant(count), fc.nat(Math.min(10 ** count, 2 ** 31) - 1)));
  const property = fc.property(numbers, ([count, value]) => {
    const digits = written((target, at) => putDigits(target, at, value, count));
    expect(String(digits)).toBe(String(value).padStart(count, "0"));
  });
  fc.assert(property, runs);
});

test("text is written as Buffer.from writes it, short or long, and wherever its ASCII ends", () => {
  const ascii = fc.string({ unit: "binary-ascii", maxLength: 30, size: "max" });
  const other = fc.constantFrom("", "\x7f", "\x80", "é", "ÿ", "Ā", "日", "😀", "\ud800");
  const property = fc.property(ascii, other, fc.string({ unit: "binary", maxLength: 3 }), (...parts) => {
    const text = parts.join("");
    expect(written((target, at) => putText(target, at, text))).toEqual(Buffer.from(text));
  });
  fc.assert(property, runs);
});
