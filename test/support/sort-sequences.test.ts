import fc from "fast-check";
import { expect, test } from "vitest";
import { sortSequences } from "../../src/support/sequence-bitmap.js";

test.each([100, 5000, 2 ** 40])("sequences that lie within %i are sorted", (span) => {
  const offsets = fc.uniqueArray(fc.integer({ min: 0, max: span }), { maxLength: 100, size: "max" });
  const property = fc.property(offsets, fc.constantFrom(1, 2 ** 32 - 50, 2 ** 50), (all, base) => {
    const sequences = Float64Array.from(all, (offset) => base + offset);
    expect(sortSequences(sequences.slice())).toEqual(sequences.sort());
  });
  fc.assert(property);
});
