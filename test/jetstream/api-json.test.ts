import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { count, duration, parseRequest, stringify, text } from "../../src/streams/api/json.js";
import { Refusal } from "../../src/support/refusal.js";

const schema = z.strictObject({ before: text, duration, count, after: text });
const parse = (source: string) => parseRequest(schema, Buffer.from(source));

test("any 64-bit integer survives the round trip, whatever text lies around it", () => {
  const awkward = fc.string({ unit: fc.constantFrom('"', "\\", "12345678901234567", "-", ":", "é") });
  fc.assert(
    fc.property(awkward, fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), awkward, (before, value, after) => {
      const request = { before, duration: value, count: 1, after };
      expect(parse(stringify(request))).toEqual(request);
    }),
  );
});

test.each([
  ["9223372036854775807", "9223372036854775807"],
  ["9223372036854776000", "9223372036854775807"],
  ["4611686018427387904", "4611686018427387904"],
  ["9007199254740991", "9007199254740991"],
])("the count %s is written back as %s", (given, written) => {
  expect(stringify(parse(`{"count":${given}}`))).toContain(`"count":${written},`);
});

test.each([
  '{"duration":9223372036854775808}',
  '{"duration":1e30}',
  '{"duration":0.12345678901234567890}',
  '{"duration":"5"}',
  '{"__proto__":{"count":1}}',
  '{"before":1234567890123456789}',
  "[]",
])("%s is refused", (source) => {
  expect(parse(source)).toBeInstanceOf(Refusal);
});

test("a request of over a mebibyte is refused, and one just under it is read", () => {
  const request = (quotes: number) => stringify({ before: '"'.repeat(quotes), duration: 2n ** 62n });
  expect(parse(request(520_000))).toMatchObject({ duration: 2n ** 62n });
  expect(parse(request(530_000))).toBeInstanceOf(Refusal);
});
