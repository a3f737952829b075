import fc from "fast-check";
import { expect, test } from "vitest";
import { SubjectTrie } from "../../src/subject/trie.js";
import { filter, literal, naiveMatch, naiveOverlap } from "./arbitraries.js";

test("it agrees with a list of filters through inserts and removals", () => {
  const entries = fc.array(fc.tuple(filter, fc.boolean()), { maxLength: 40, size: "max" });
  const property = fc.property(entries, fc.oneof(literal, filter), filter, (all, subject, probe) => {
    const trie = new SubjectTrie<number>();
    all.forEach(([f], id) => trie.insert(f, id));
    all.forEach(([f, kept], id) => kept || trie.remove(f, id));
    const keptWhere = (accepts) => all.flatMap(([f, kept], id) => (kept && accepts(f) ? [id] : []));
    const ascending = (a, b) => a - b;

    expect(trie.size).toBe(keptWhere(() => true).length);
    expect(trie.match(subject).toSorted(ascending)).toEqual(keptWhere((f) => naiveMatch(f, subject)));
    expect(trie.overlapping(probe).toSorted(ascending)).toEqual(keptWhere((f) => naiveOverlap(f, probe)));
  });
  fc.assert(property, { numRuns: 1000 });
});

test("a pair is held once, and removing one that is absent changes nothing", () => {
  const trie = new SubjectTrie<string>();
  expect([trie.insert("a.b", "x"), trie.insert("a.b", "x")]).toEqual([true, false]);
  expect([trie.remove("a", "x"), trie.remove("a.b", "y"), trie.remove("a.b.c", "x")]).toEqual([
    false,
    false,
    false,
  ]);
  expect([trie.size, trie.match("a.b")]).toEqual([1, ["x"]]);
});

test("a subject may have more tokens than the call stack has frames", () => {
  const deep = (token) => Array.from({ length: 100_000 }, () => token).join(".");
  const trie = new SubjectTrie<string>();
  trie.insert(deep("a"), "literal");
  trie.insert(deep("*"), "stars");
  expect(trie.match(deep("a"))).toEqual(["literal", "stars"]);
  expect(trie.overlapping(">")).toHaveLength(2);
  trie.remove(deep("a"), "literal");
  expect(trie.match(deep("a"))).toEqual(["stars"]);
});

test.each([
  ["one subject", () => "a.b"],
  ["a subject each", (id) => `a.${id}`],
])("100,000 values come and go on %s", (_, subjectOf) => {
  const trie = new SubjectTrie<number>();
  for (let id = 0; id < 100_000; id++) trie.insert(subjectOf(id), id);
  expect(trie.overlapping("a.*")).toHaveLength(100_000);
  for (let id = 0; id < 100_000; id++) trie.remove(subjectOf(id), id);
  expect([trie.size, trie.overlapping(">")]).toEqual([0, []]);
});

test("tokens are not looked up among filters that take only subjects of other lengths", () => {
  const trie = new SubjectTrie<string>();
  for (const each of ["orders.*", "orders.1.paid", "orders.2.*.sent", "orders.3.>"]) trie.insert(each, each);
  expect([trie.match("orders.1"), trie.namedLength]).toEqual([["orders.*"], "orders.".length]);
  trie.insert("orders.1", "orders.1");
  expect([trie.match("orders.1"), trie.namedLength]).toEqual([["orders.1", "orders.*"], "orders.1.".length]);
});

test.each([28, 29, 30, 31, 32, 33, 64])("filters of %i tokens are told from their neighbours", (count) => {
  const ofLength = (length: number) => Array.from({ length }, () => "a").join(".");
  for (const pattern of [ofLength(count), `${ofLength(count - 1)}.>`]) {
    const trie = new SubjectTrie<string>();
    trie.insert(pattern, pattern);
    for (const subject of [count - 1, count, count + 1, 100].map(ofLength))
      expect(trie.match(subject)).toEqual(naiveMatch(pattern, subject) ? [pattern] : []);
  }
});
