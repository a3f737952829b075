const DOT = 0x2e;
/** A pattern's wildcards, which no byte can be taken for. */
const ANY_TOKEN = -1;
const ANY_TAIL = -2;
const WILDCARDS = new Map([
  ["*", ANY_TOKEN],
  [">", ANY_TAIL],
]);

/** A filter, readied to be matched against stored subjects without decoding them. */
export type Pattern = readonly number[];

export function patternOf(filter: string): Pattern {
  return filter.split(".").flatMap((token, at) => {
    const wildcard = WILDCARDS.get(token);
    return [...(at > 0 ? [DOT] : []), ...(wildcard === undefined ? Buffer.from(token) : [wildcard])];
  });
}

/** As `subjectMatches`. */
export function patternMatches(pattern: Pattern, bytes: Buffer, start: number, end: number): boolean {
  let at = start;
  for (let step = 0; step < pattern.length; step++) {
    const wanted = pattern[step]!;
    if (at >= end) return false;
    if (wanted === ANY_TAIL) return true;
    if (wanted === ANY_TOKEN) while (at < end && bytes[at] !== DOT) at++;
    else if (bytes[at++] !== wanted) return false;
  }
  return at === end;
}
