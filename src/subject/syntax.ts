/**
 * A subject is tokens joined by dots. In a filter, the token `*` stands for any one token and a last token
 * `>` for one or more. Inside a longer token both are ordinary characters.
 */
export const ANY_TOKEN = "*";
export const ANY_TAIL = ">";

const DOT = 0x2e;
const STAR = 0x2a;
const GREATER = 0x3e;
const SPACE = 0x20;

/** What matching asks of a subject. A string has it, and so can stored bytes without being decoded. */
export interface Spelling {
  readonly length: number;
  charCodeAt(at: number): number;
  indexOf(character: string, from: number): number;
}

/** Where the token that begins at `start` ends: at the next dot, or the end of the subject. */
export function tokenEnd(subject: Spelling, start: number): number {
  const dot = subject.indexOf(".", start);
  return dot === -1 ? subject.length : dot;
}

export function tokenCount(subject: string): number {
  let count = 1;
  for (let at = subject.indexOf("."); at !== -1; at = subject.indexOf(".", at + 1)) count++;
  return count;
}

/** Whether it is a well-formed subject or filter. */
export function isValidSubject(subject: string): boolean {
  return isWellFormed(subject, true);
}

/** Whether it is well formed and has no wildcard token. */
export function isLiteralSubject(subject: string): boolean {
  return isWellFormed(subject, false);
}

/** Takes nearly every literal subject, and a long one such as an ack's in half the time that the loop needs. */
const PLAIN_SUBJECT = /^[^\s.*>]+(?:\.[^\s.*>]+)*$/;
const [PLAIN_LENGTH_MIN, PLAIN_LENGTH_MAX] = [16, 256];

function isWellFormed(subject: string, wildcardsAllowed: boolean): boolean {
  if (subject.length >= PLAIN_LENGTH_MIN && subject.length <= PLAIN_LENGTH_MAX && PLAIN_SUBJECT.test(subject))
    return true;
  let start = 0;
  for (let at = 0; at <= subject.length; at++) {
    const code = at < subject.length ? subject.charCodeAt(at) : DOT;
    if (code !== DOT) {
      if (code <= SPACE && isWhitespace(code)) return false;
      continue;
    }
    if (at === start) return false;
    if (at === start + 1) {
      const only = subject.charCodeAt(start);
      if (only === STAR && !wildcardsAllowed) return false;
      if (only === GREATER && !(wildcardsAllowed && at === subject.length)) return false;
    }
    start = at + 1;
  }
  return true;
}

/** Space, tab, line feed, form feed and carriage return. */
function isWhitespace(code: number): boolean {
  return code === SPACE || code === 0x09 || code === 0x0a || code === 0x0c || code === 0x0d;
}

/** Whether a valid filter takes a subject, whose every token is read as plain text. It allocates nothing. */
export function subjectMatches(filter: string, literal: Spelling): boolean {
  let inFilter = 0;
  let inLiteral = 0;
  while (inFilter < filter.length) {
    if (inLiteral >= literal.length) return false;
    const code = filter.charCodeAt(inFilter);
    if (code === GREATER && isWholeToken(filter, inFilter)) return true;
    if (code === STAR && isWholeToken(filter, inFilter)) inLiteral = tokenEnd(literal, inLiteral);
    else if (code === literal.charCodeAt(inLiteral)) inLiteral++;
    else return false;
    inFilter++;
  }
  return inLiteral === literal.length;
}

function isWholeToken(subject: string, at: number): boolean {
  const begins = at === 0 || subject.charCodeAt(at - 1) === DOT;
  return begins && (at === subject.length - 1 || subject.charCodeAt(at + 1) === DOT);
}

/** Whether some subject matches both valid filters. */
export function subjectsOverlap(a: string, b: string): boolean {
  const left = a.split(".");
  const right = b.split(".");
  for (const [index, token] of left.entries()) {
    const other = right[index];
    if (other === undefined) return false;
    if (token === ANY_TAIL || other === ANY_TAIL) return true;
    if (token !== other && token !== ANY_TOKEN && other !== ANY_TOKEN) return false;
  }
  return left.length === right.length;
}

/** Whether every subject that matches `narrow` also matches `wide`. Both are valid filters. */
export function isSubjectSubset(narrow: string, wide: string): boolean {
  const inner = narrow.split(".");
  const outer = wide.split(".");
  for (const [index, token] of outer.entries()) {
    const other = inner[index];
    if (other === undefined) return false;
    if (token === ANY_TAIL) return true;
    if (other === ANY_TAIL || (token !== other && token !== ANY_TOKEN)) return false;
  }
  return inner.length === outer.length;
}

export function isPublishSubject(subject: string): boolean {
  return isValidSubject(subject) && isLiteralSubject(subject);
}
