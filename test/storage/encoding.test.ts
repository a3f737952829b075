import fc from "fast-check";
import { expect, test } from "vitest";
import { encodeFrame, scanFrames } from "../../src/store/frames.js";
import { ByteReader, ByteWriter } from "../../src/support/bytes.js";
import { appendRange, readRanges, writeRanges } from "../../src/support/ranges.js";

const buffers = fc.uint8Array({ maxLength: 120, size: "max" }).map((bytes) => Buffer.from(bytes));
const edges = fc
  .tuple(fc.integer({ min: 1, max: 52 }), fc.constantFrom(-1, 0, 1))
  .map(([power, by]) => 2 ** power + by);

test("whatever is written is read back, and an earlier view never changes", () => {
  const fields = fc.oneof(
    fc.tuple(fc.constant("byte"), fc.nat(255)),
    fc.tuple(fc.constant("count"), fc.oneof(fc.maxSafeNat(), edges)),
    fc.tuple(fc.constant("float"), fc.double()),
    fc.tuple(fc.constant("bytes"), buffers),
    fc.tuple(fc.constant("text"), fc.string({ unit: "grapheme" })),
  );
  const property = fc.property(fc.nat(16), fc.array(fields), (capacity, written) => {
    const writer = new ByteWriter(capacity);
    const views = written.map(([kind, value]) => writer[kind](value).view());
    const reader = new ByteReader(writer.view());
    expect(written.map(([kind]) => [kind, reader[kind]()])).toEqual(written);
    expect(reader.done).toBe(true);
    expect(views.every((view) => view.equals(writer.view().subarray(0, view.length)))).toBe(true);
    expect(() => reader.byte()).toThrow(/a record ends within its bytes/);
  });
  fc.assert(property);
});

test("ranges cover just what was appended, never touch, and are read back", () => {
  const property = fc.property(
    fc.constantFrom(0, 2 ** 40),
    fc.array(fc.tuple(fc.nat(6), fc.nat(4))),
    (base, runs) => {
      const expand = ([first, last]) => Array.from({ length: last - first + 1 }, (_, at) => first + at);
      const ranges = [];
      const model = new Set();
      let first = base;
      for (const [step, length] of runs) {
        first += step;
        appendRange(ranges, first, first + length);
        for (const number of expand([first, first + length])) model.add(number);
      }
      expect(ranges.flatMap(expand)).toEqual([...model]);
      expect(ranges.every(([, last]) => !model.has(last + 1))).toBe(true);
      const writer = new ByteWriter();
      writeRanges(writer, (visit) => ranges.forEach(([first, last]) => visit(first, last)));
      expect(readRanges(new ByteReader(writer.view()))).toEqual(ranges);
    },
  );
  fc.assert(property);
});

test("a flipped bit costs the frame that it is in, and no other", () => {
  const salt = Buffer.from("5a17c3e9d00b6f42", "hex");
  const property = fc.property(
    fc.array(buffers, { minLength: 1 }),
    fc.nat(),
    fc.nat(),
    (bodies, which, bit) => {
      const frames = bodies.map((body) => Buffer.concat(encodeFrame(salt, [body])));
      const victim = frames[which % frames.length];
      victim[(bit >> 3) % victim.length] ^= 1 << (bit & 7);
      const found = [...scanFrames(salt, Buffer.concat(frames))].map(({ body }) => body);
      expect(found).toEqual(bodies.toSpliced(which % frames.length, 1));
    },
  );
  fc.assert(property);
});
