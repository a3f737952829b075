import { expect, test } from "vitest";
import { SubjectTransform } from "../../src/subject/transform.js";

test.each([
  ["", "all.>", "a.b", "all.a.b"],
  ["in.>", ">", "in.a.b", "a.b"],
  ["a", "b", "a", "b"],
  ["a.*.*", "$2.{{ Wildcard(1) }}.$JS", "a.x.y", "y.x.$JS"],
  ["*.b.>", "c.$1.>", "a.b.x.y", "c.a.x.y"],
  ["*", "{{split(1,-)}}", "-ab--c-", "ab.c"],
  ["*", "{{split(1,-)}}", "--", "--"],
  ["*", "{{splitFromLeft(1,2)}}", "abcde", "ab.cde"],
  ["*", "{{splitfromright(1,2)}}", "abcde", "abc.de"],
  ["*", "{{SliceFromLeft(1, 2)}}", "abcde", "ab.cd.e"],
  ["*", "{{SliceFromRight(1,2)}}", "abcde", "a.bc.de"],
  ["*", "{{SliceFromRight(1,2)}}", "abcd", "ab.cd"],
  ["*", "{{left(1,2)}}.{{right(1,1)}}.{{left(1,9)}}", "🙂é€", "🙂é.€.🙂é€"],
  // The published 32-bit FNV-1a hash of "foobar" is 3214735720.
  ["*.*", "{{partition(1000,1,2)}}", "foo.bar", "720"],
  ["foobar", "{{partition(1000)}}", "foobar", "720"],
  ["*", "{{random(8)}}", "a", "4"],
])("%j to %j turns %j into %j", (source, destination, subject, result) => {
  expect(new SubjectTransform(source, destination).apply(subject, { fraction: () => 0.5 })).toBe(result);
});

test.each([
  ["a..b", "c", "invalid subject"],
  ["a.>", "b", "invalid subject"],
  ["a.*", "b.*", "invalid subject"],
  ["a", "", "invalid subject"],
  ["a.*", "$2", "wildcard index out of range in $2"],
  ["a.*", "{{wildcard(0)}}", "wildcard index out of range"],
  ["a.*", "{{upper(1)}}", "unknown function in {{upper(1)}}"],
  ["a.*", "{{left(1)}}", "not enough arguments"],
  ["a.*", "{{wildcard(1,1)}}", "too many arguments"],
  ["a.*", "{{partition(many,1)}}", "function argument is invalid"],
])("%j to %j is refused", (source, destination, reason) => {
  expect(() => new SubjectTransform(source, destination)).toThrow(reason);
});

test("a transform that keeps every wildcard can be undone", () => {
  const transform = SubjectTransform.reversible("a.*.*.>", "b.$2.c.$1.>");
  expect(transform.destinationFilter).toBe("b.*.c.*.>");
  expect(transform.reverse().apply(transform.apply("a.1.2.3.4"))).toBe("a.1.2.3.4");
  expect(SubjectTransform.reversible("a.*", "b.*").apply("a.1")).toBe("b.1");
  expect(() => SubjectTransform.reversible("a.*.*", "b.$1")).toThrow("not using all");
  expect(() => SubjectTransform.reversible("a.*", "{{left(1,1)}}")).toThrow("only mapping function");
});
