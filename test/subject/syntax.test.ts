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
