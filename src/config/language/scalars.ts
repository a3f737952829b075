import { ConfigError, type SourcePosition, type Scalar } from "./tree.js";

const BLANKS = /[^\S\n]+/y;
const SPACE = /\s+/y;
const COMMENT = /(?:#|\/\/)[^\n]*/y;

/** A cursor over text. What a token is depends on where it stands, so the parser asks for each by pattern. */
export class Scanner {
  private offset = 0;
  private line = 1;
  private lineOffset = 0;

  constructor(
    private readonly text: string,
    private readonly file: string,
  ) {}

  get position(): SourcePosition {
    return { file: this.file, line: this.line, column: this.offset - this.lineOffset + 1 };
  }

  /** The next character, or "" at the end. */
  peek(): string {
    return this.text.charAt(this.offset);
  }

  /** Patterns are sticky, here and in `take`. */
  sees(pattern: RegExp): boolean {
    pattern.lastIndex = this.offset;
    return pattern.test(this.text);
  }

  take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.offset;
    const taken = pattern.exec(this.text)?.[0];
    if (taken === undefined) return undefined;
    for (let at = taken.indexOf("\n"); at >= 0; at = taken.indexOf("\n", at + 1)) {
      this.line++;
      this.lineOffset = this.offset + at + 1;
    }
    this.offset += taken.length;
    return taken;
  }

  skipBlanks(): void {
    this.take(BLANKS);
  }

  /** Stops before the line's end. */
  skipBlanksAndComment(): void {
    this.take(BLANKS);
    this.take(COMMENT);
  }

  skipLinesAndComments(): void {
    do this.take(SPACE);
    while (this.take(COMMENT) !== undefined);
  }

  /** Names one character only: what follows it may be a password. */
  unexpected(expected: string): ConfigError {
    const [next = ""] = this.text.slice(this.offset, this.offset + 2);
    const found =
      next === "" ? "the end of the file" : next === "\n" ? "the end of the line" : JSON.stringify(next);
    return ConfigError.at(this.position, `expected ${expected}, but found ${found}`);
  }
}

const INTEGER = /^(-?\d+)(?:([kmgtpe])(b|i|ib)?)?$/i;
const FLOAT = /^-?\d+\.\d+$/;
const MAGNITUDES = "kmgtpe";

const BOOLEANS = new Map([
  ["true", true],
  ["yes", true],
  ["on", true],
  ["false", false],
  ["no", false],
  ["off", false],
]);

const ESCAPES = new Map([
  ["\\t", "\t"],
  ["\\n", "\n"],
  ["\\r", "\r"],
  ['\\"', '"'],
  ["\\\\", "\\"],
]);

/** What an unquoted word means. "1k" is a thousand, and "1kb", "1ki" and "1kib" are 1024. */
export function classify(text: string): Scalar {
  const truth = BOOLEANS.get(text.toLowerCase());
  if (truth !== undefined) return { kind: "boolean", text, value: truth };
  if (FLOAT.test(text)) return { kind: "float", text, value: Number(text) };

  const [, digits, magnitude, binary] = INTEGER.exec(text) ?? [];
  if (digits === undefined) return { kind: "string", text };
  const power = magnitude === undefined ? 0 : MAGNITUDES.indexOf(magnitude.toLowerCase()) + 1;
  return { kind: "integer", text, value: BigInt(digits) * (binary ? 1024n : 1000n) ** BigInt(power) };
}

/** Text between quotes with no escapes, as keys, included paths and single-quoted values are. */
export function takeRawQuoted(scanner: Scanner): string {
  const position = scanner.position;
  const quoted = scanner.take(/"[^"]*"|'[^']*'/y);
  if (quoted === undefined) throw ConfigError.at(position, "this quote is never closed");
  return wellEncoded(quoted.slice(1, -1), position);
}

export function takeDoubleQuoted(scanner: Scanner): string {
  const position = scanner.position;
  scanner.take(/"/y);
  const text = takeEscaped(scanner, /[^"\\]+/y);
  if (scanner.take(/"/y) === undefined) throw ConfigError.at(position, "this quote is never closed");
  return text;
}

/** "#" and "//" start no comment inside a word, which may be a URL or a password. */
export function takeWord(scanner: Scanner): string {
  if (scanner.sees(/[“”„‘’]/y)) throw scanner.unexpected("a straight quote");
  return takeEscaped(scanner, /[^\s,;\]}\\]+/y);
}

/** From "(" to a ")" on a line of its own, as written. */
export function takeMultiline(scanner: Scanner): string {
  const position = scanner.position;
  const text = scanner.take(/\([^]*?\n\)(?=\n|$)/y);
  if (text === undefined)
    throw ConfigError.at(position, `this "(" is never closed by a ")" on a line of its own`);
  return wellEncoded(text.slice(1, -1), position);
}

function takeEscaped(scanner: Scanner, plain: RegExp): string {
  const position = scanner.position;
  let text = scanner.take(plain) ?? "";
  while (scanner.peek() === "\\") text += takeEscape(scanner) + (scanner.take(plain) ?? "");
  return wellEncoded(text, position);
}

function takeEscape(scanner: Scanner): string {
  // Taken together, because each is one byte of a character that may have several.
  const bytes = scanner.take(/(?:\\x[\da-fA-F]{2})+/y);
  if (bytes !== undefined) return Buffer.from(bytes.replaceAll("\\x", ""), "hex").toString();

  const position = scanner.position;
  const character = ESCAPES.get(scanner.take(/\\[^]/y) ?? "");
  if (character !== undefined) return character;
  throw ConfigError.at(
    position,
    `a backslash must start \\t, \\n, \\r, \\", \\\\ or \\xHH; put a Windows path in single quotes`,
  );
}

/** Bytes of some other encoding do no harm in a comment, but in a value they would name another folder. */
function wellEncoded(text: string, position: SourcePosition): string {
  if (text.includes("\ufffd"))
    throw ConfigError.at(position, "this text is not valid; save the file as UTF-8");
  return text;
}
