// JSON can spell half of a surrogate pair, as `JSON.stringify` does for text that was cut inside an emoji. UTF-8
// cannot, so such a string would equal its own stored bytes in one comparison and differ from them in the next.

const ESCAPE =
  /\\(?:u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}|(u[dD][89a-fA-F][\da-fA-F]{2})|.)/g;
const SURROGATE_ESCAPE = /\\u[dD][89a-fA-F]/;

/** As `JSON.parse` of text that was decoded from bytes, but each half of a pair becomes U+FFFD, as it does in Go. */
export function parseJson(source: string, reviver?: (key: string, value: unknown) => unknown): unknown {
  const wellFormed = SURROGATE_ESCAPE.test(source)
    ? source.replace(ESCAPE, (escape, half: string | undefined) => (half === undefined ? escape : "\\ufffd"))
    : source;
  return JSON.parse(wellFormed, reviver);
}
