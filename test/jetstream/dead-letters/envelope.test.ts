import fc from "fast-check";
import { expect, test } from "vitest";
import {
  hasDiedIn,
  wrapDeadLetter,
  unwrapDeadLetter,
} from "../../../src/streams/features/dead-letters/envelope.js";

const death = {
  Stream: "S",
  Consumer: "C",
  Sequence: "1",
  Subject: "s.a",
  Deliveries: "2",
  Reason: "terminated",
};
const payload = Buffer.from("body");
const block = (lines) => Buffer.from(`NATS/1.0\r\n${lines}\r\n`);

test("any headers fit a letter and come back as they were, after one death or two", () => {
  const headers = fc.oneof(
    fc.constant(Buffer.alloc(0)),
    fc.string({ minLength: 1 }).map((text) => block(`${text}\r\n`)),
    fc.integer({ min: 65_100, max: 65_518 }).map((length) => block(`A: ${"x".repeat(length)}\r\n`)),
    fc.constant(block("Holdfast-Dead-Folded: 2\r\n")),
  );
  fc.assert(
    fc.property(headers, fc.constantFrom("s.é", "s".repeat(65_535)), (bytes, Subject) => {
      const original = { headers: bytes, payload };
      const once = wrapDeadLetter({ ...death, Subject }, original);
      const twice = wrapDeadLetter(death, once);
      expect(Math.max(once.headers.length, twice.headers.length)).toBeLessThan(65_536);
      expect(
        JSON.stringify(unwrapDeadLetter(once)) === JSON.stringify({ death: { ...death, Subject }, original }),
      ).toBe(true);
      expect(unwrapDeadLetter(twice).original.headers.equals(once.headers)).toBe(true);
    }),
  );
});

test("malformed headers are kept in the body, where they cannot spoil the letter's own", () => {
  const letter = wrapDeadLetter(death, { headers: Buffer.from("junk"), payload });
  expect([letter.headers.includes("junk"), letter.payload.toString().slice(-8)]).toEqual([false, "junkbody"]);
  expect(unwrapDeadLetter(letter).death).toEqual(death);
});

test("a value cannot begin a header of its own", () => {
  const { headers } = wrapDeadLetter(
    { ...death, Subject: "a\r\nHoldfast-Dead-Stream: X" },
    { headers: Buffer.alloc(0), payload },
  );
  expect([hasDiedIn("S", headers), hasDiedIn("X", headers)]).toEqual([true, false]);
});

test("a message without the headers is no letter", () => {
  expect(unwrapDeadLetter({ headers: block("A: b\r\n"), payload })).toBeUndefined();
  expect(unwrapDeadLetter({ headers: Buffer.alloc(0), payload })).toBeUndefined();
});
