import fc from "fast-check";
import { expect, test } from "vitest";
import {
  isLiteralSubject,
  isSubjectSubset,
  isValidSubject,
  subjectMatches,
  subjectsOverlap,
} from "../../src/subject/syntax.js";
import { filter, literal, naiveMatch, naiveOverlap, witnesses } from "./arbitraries.js";

const runs = { numRuns: 3000 };

test.each(["a", "a.b", "$JS.API.INFO", "a*.>b", "**", "größe.日本"])("%j is a literal subject", (subject) => {
  expect([isValidSubject(subject), isLiteralSubject(subject)]).toEqual([true, true]);
});

test.each(["*", ">", "a.*.b", "*.>"])("%j is valid but not literal", (subject) => {
  expect([isValidSubject(subject), isLiteralSubject(subject)]).toEqual([true, false]);
});

test.each(["", ".", "a.", ".a", "a..b", ">.a", "a.>.b", "a b", "a\tb", "a\r", "\n"])(
  "%j is invalid",
  (subject) => {
    expect([isValidSubject(subject), isLiteralSubject(subject)]).toEqual([false, false]);
  },
);

test("a filter matches token by token", () => {
  fc.assert(
    fc.property(filter, literal, (f, subject) => subjectMatches(f, subject) === naiveMatch(f, subject)),
    runs,
  );
});

test("wildcards in the subject being matched are plain text", () => {
  fc.assert(
    fc.property(filter, filter, (f, subject) => subjectMatches(f, subject) === naiveMatch(f, subject)),
    runs,
  );
});

test("filters overlap when some subject matches both", () => {
  fc.assert(
    fc.property(filter, filter, (a, b) => subjectsOverlap(a, b) === naiveOverlap(a, b)),
    runs,
  );
});

test("a filter is a subset when none of its subjects escapes the other", () => {
  const contained = (a, b) => witnesses(a, b).every((subject) => naiveMatch(b, subject));
  fc.assert(
    fc.property(filter, filter, (a, b) => isSubjectSubset(a, b) === contained(a, b)),
    runs,
  );
});

test("a subject is judged by its tokens, whatever its length", () => {
  const lengths = fc.constantFrom(14, 15, 16, 17, 18, 100, 254, 255, 256, 257, 258);
  const oddities = fc.constantFrom(
    ...". .. * > .* .> *. >. .*. .>. é".split(" "),
    ...Array.from(" \t\n\f\r\v\0\u00a0"),
  );
  const edits = fc.array(fc.tuple(fc.oneof(fc.constantFrom(0, Infinity), fc.nat(258)), oddities), {
    maxLength: 3,
  });
  const property = fc.property(lengths, edits, (length, changes) => {
    let subject = "abcdefg.".repeat(40).slice(0, length - 1) + "z";
    for (const [place, text] of changes) {
      const at = Math.min(place, length - text.length);
      subject = subject.slice(0, at) + text + subject.slice(at + text.length);
    }
    const tokens = subject.split(".");
    const isValid =
      tokens.every((token) => /^[^ \t\n\f\r]+$/.test(token)) && !tokens.slice(0, -1).includes(">");
    const isLiteral = isValid && !tokens.includes("*") && !tokens.includes(">");
    expect([isValidSubject(subject), isLiteralSubject(subject)]).toEqual([isValid, isLiteral]);
  });
  fc.assert(property, runs);
});
