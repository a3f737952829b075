import fc from "fast-check";

/** Few tokens, so that subjects often collide, and some that only look like wildcards. */
const plainToken = fc.constantFrom("a", "b", "ab", "*a", "a>", "é");

export const literal = fc.array(plainToken, { minLength: 1, maxLength: 4 }).map((tokens) => tokens.join("."));

export const filter = fc
  .tuple(
    fc.array(fc.oneof(plainToken, fc.constant("*")), { maxLength: 3 }),
    fc.oneof(plainToken, fc.constantFrom("*", ">")),
  )
  .map(([head, last]) => [...head, last].join("."));

export function naiveMatch(pattern: string, subject: string) {
  const wanted = pattern.split(".");
  const tokens = subject.split(".");
  const lengthFits = wanted.at(-1) === ">" ? tokens.length >= wanted.length : tokens.length === wanted.length;
  return (
    lengthFits && wanted.every((token, index) => token === ">" || token === "*" || token === tokens[index])
  );
}

/** Subjects that match `pattern`, enough of them to show every way in which it can agree or differ with `other`. */
export function witnesses(pattern: string, other: string) {
  const tokens = pattern.split(".");
  const theirs = other.split(".");
  const lengths =
    tokens.at(-1) === ">" ? [0, 1, 2, 3, 4].map((extra) => tokens.length + extra) : [tokens.length];
  const isPlain = (token?: string) => token !== undefined && token !== "*" && token !== ">";
  return lengths.flatMap((length) =>
    [theirs, []].map((fill) =>
      Array.from({ length }, (_, index) => [tokens[index], fill[index], "z"].find(isPlain)).join("."),
    ),
  );
}

export function naiveOverlap(a: string, b: string) {
  return witnesses(a, b).some((subject) => naiveMatch(b, subject));
}
