import {
  type ConfigEntry,
  ConfigError,
  type Entries,
  type Scalar,
  type SourcePosition,
  type Value,
} from "./tree.js";

const BLANKS = /[^\S\n]+/y;
const SPACE = /\s+/y;
const COMMENT = /(?:#|\/\/)[^\n]*/y;

/** A cursor over text. What a token is depends on where it stands, so the parser asks for each by pattern. */
class Scanner {
  readonly #text: string;
  readonly #file: string;
  #offset = 0;
  #line = 1;
  #lineOffset = 0;

  constructor(text: string, file: string) {
    this.#text = text;
    this.#file = file;
  }

  get position(): SourcePosition {
    return { file: this.#file, line: this.#line, column: this.#offset - this.#lineOffset + 1 };
  }

  /** The next character, or "" at the end. */
  peek(): string {
    return this.#text.charAt(this.#offset);
  }

  /** Patterns are sticky, here and in `take`. */
  sees(pattern: RegExp): boolean {
    pattern.lastIndex = this.#offset;
    return pattern.test(this.#text);
  }

  take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#offset;
    const taken = pattern.exec(this.#text)?.[0];
    if (taken === undefined) return undefined;
    for (let at = taken.indexOf("\n"); at >= 0; at = taken.indexOf("\n", at + 1)) {
      this.#line++;
      this.#lineOffset = this.#offset + at + 1;
    }
    this.#offset += taken.length;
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
    const [next = ""] = this.#text.slice(this.#offset, this.#offset + 2);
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
function takeRawQuoted(scanner: Scanner): string {
  const position = scanner.position;
  const quoted = scanner.take(/"[^"]*"|'[^']*'/y);
  if (quoted === undefined) throw ConfigError.at(position, "this quote is never closed");
  return wellEncoded(quoted.slice(1, -1), position);
}

function takeDoubleQuoted(scanner: Scanner): string {
  const position = scanner.position;
  scanner.take(/"/y);
  const text = takeEscaped(scanner, /[^"\\]+/y);
  if (scanner.take(/"/y) === undefined) throw ConfigError.at(position, "this quote is never closed");
  return text;
}

/** "#" and "//" start no comment inside a word, which may be a URL or a password. */
function takeWord(scanner: Scanner): string {
  if (scanner.sees(/[“”„‘’]/y)) throw scanner.unexpected("a straight quote");
  return takeEscaped(scanner, /[^\s,;\]}\\]+/y);
}

/** From "(" to a ")" on a line of its own, as written. */
function takeMultiline(scanner: Scanner): string {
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

const NESTING_MAX = 100;
/** A bcrypt hash, which looks like a variable and is commonly left unquoted. */
const BCRYPT_HASH = /^\$2[abxy]\$/;
/** The start of the next setting, where a value should have been. A URL's scheme is not one. */
const NEXT_KEY = /[A-Za-z_][\w-]*[ \t]*(?:=|\{|:(?!\/\/))/y;

/** What text may refer to beyond itself. */
export interface ParserContext {
  environmentValue(name: string, from: SourcePosition): Value | undefined;
  include(path: string, from: SourcePosition): Entries;
}

/** Reads nats-server's config language. Throws `ConfigError`. */
export function parseEntries(text: string, file: string, surroundings: ParserContext): Entries {
  return new Parser(new Scanner(text, file), surroundings).file();
}

/** Reads text that is one value and nothing else. Throws `ConfigError`. */
export function parseValue(text: string, file: string, surroundings: ParserContext): Value {
  return new Parser(new Scanner(text, file), surroundings).loneValue();
}

class Parser {
  readonly #scanner: Scanner;
  readonly #surroundings: ParserContext;
  /** The open blocks, outermost first. A variable is an earlier key of one of them. */
  readonly #scopes: Entries[] = [];
  #depth = 0;

  constructor(scanner: Scanner, surroundings: ParserContext) {
    this.#scanner = scanner;
    this.#surroundings = surroundings;
  }

  file(): Entries {
    const entries = new Map<string, ConfigEntry>();
    this.#scopes.push(entries);
    for (this.#skipToEntry(); this.#scanner.peek() !== ""; this.#skipToEntry()) {
      if (this.#scanner.peek() === "{") this.#bracedEntries(entries);
      else if (this.#scanner.peek() === "}") this.#skipFinalBrace();
      else this.#entry(entries);
    }
    return entries;
  }

  loneValue(): Value {
    this.#scanner.skipBlanks();
    const value = this.#value();
    this.#scanner.skipLinesAndComments();
    if (this.#scanner.peek() !== "") throw this.#scanner.unexpected("the end of the value");
    return value;
  }

  /** nats-server lets a file end with one brace too many, so such files are in use. */
  #skipFinalBrace(): void {
    const position = this.#scanner.position;
    this.#scanner.take(/\}/y);
    this.#scanner.skipLinesAndComments();
    if (this.#scanner.peek() !== "") throw ConfigError.at(position, `this "}" closes nothing`);
  }

  #skipToEntry(): void {
    do this.#scanner.skipLinesAndComments();
    while (this.#scanner.take(/[,;]/y) !== undefined);
  }

  #bracedEntries(entries: Map<string, ConfigEntry>): void {
    const opened = this.#enter();
    for (this.#skipToEntry(); !this.#leave(/\}/y, opened, "{"); this.#skipToEntry()) this.#entry(entries);
  }

  #entry(entries: Map<string, ConfigEntry>): void {
    const position = this.#scanner.position;
    if (this.#scanner.take(/include[ \t]+(?![ \t:=])/iy) !== undefined) {
      const included = this.#surroundings.include(this.#name(/[^\s,;}]+/y, "a path"), position);
      for (const entry of included.values()) define(entries, entry);
    } else {
      const key = this.#name(/[^\s:={}[\],;]+/y, "a key");
      this.#skipToValue(key, position);
      define(entries, { key, value: this.#value(), position, replaced: undefined, usedAsVariable: false });
    }
    this.#scanner.skipBlanksAndComment();
    if (!this.#scanner.sees(/[\n,;}]|$/y)) {
      throw this.#scanner.unexpected("the value to end (a value with spaces needs quotes)");
    }
  }

  #name(unquoted: RegExp, what: string): string {
    if (this.#scanner.sees(/["']/y)) return takeRawQuoted(this.#scanner);
    const name = this.#scanner.take(unquoted);
    if (name === undefined) throw this.#scanner.unexpected(what);
    return name;
  }

  #skipToValue(key: string, position: SourcePosition): void {
    this.#scanner.take(/\s*[:=]/y);
    this.#scanner.skipBlanks();
    // To nats-server "#secret" is a value here, and so it stays one.
    if (this.#scanner.sees(/\n|(?:#|\/\/)(?:\s|$)/y)) this.#scanner.skipLinesAndComments();
    const onLaterLine = this.#scanner.position.line > position.line;
    if (this.#scanner.sees(/[,;}\]]|$/y) || (onLaterLine && this.#scanner.sees(NEXT_KEY))) {
      throw ConfigError.at(position, `${JSON.stringify(key)} has no value`);
    }
  }

  #value(): Value {
    switch (this.#scanner.peek()) {
      case "{":
        return this.#block();
      case "[":
        return this.#list();
      case '"':
        return { kind: "string", text: takeDoubleQuoted(this.#scanner) };
      case "'":
        return { kind: "string", text: takeRawQuoted(this.#scanner) };
      case "(":
        return { kind: "string", text: takeMultiline(this.#scanner) };
      default:
        return this.#word();
    }
  }

  #block(): Value {
    const entries = new Map<string, ConfigEntry>();
    this.#scopes.push(entries);
    this.#bracedEntries(entries);
    this.#scopes.pop();
    return { kind: "block", entries };
  }

  #list(): Value {
    const items: Value[] = [];
    const opened = this.#enter();
    this.#scanner.skipLinesAndComments();
    while (!this.#leave(/\]/y, opened, "[")) {
      items.push(this.#value());
      this.#scanner.skipBlanksAndComment();
      if (!this.#scanner.sees(/[\n,\]]|$/y)) throw this.#scanner.unexpected(`",", "]" or a new line`);
      this.#scanner.skipLinesAndComments();
      this.#scanner.take(/,/y);
      this.#scanner.skipLinesAndComments();
    }
    return { kind: "list", items };
  }

  #word(): Value {
    const position = this.#scanner.position;
    const text = takeWord(this.#scanner);
    if (text === "") throw this.#scanner.unexpected("a value");
    return text.startsWith("$") && !BCRYPT_HASH.test(text)
      ? this.#variable(text.slice(1), position)
      : classify(text);
  }

  #variable(name: string, position: SourcePosition): Value {
    const entry = this.#scopes.findLast((scope) => scope.has(name))?.get(name);
    if (entry !== undefined) {
      entry.usedAsVariable = true;
      return entry.value;
    }
    const value = this.#surroundings.environmentValue(name, position);
    if (value !== undefined) return value;
    if (name.startsWith("{")) throw ConfigError.at(position, "a variable is written $NAME, without braces");
    throw ConfigError.at(
      position,
      `the variable $${name} is set neither earlier in this file nor in the environment`,
    );
  }

  /** Takes an opening bracket. */
  #enter(): SourcePosition {
    const position = this.#scanner.position;
    if (++this.#depth > NESTING_MAX) throw ConfigError.at(position, `nested more than ${NESTING_MAX} deep`);
    this.#scanner.take(/[{[]/y);
    return position;
  }

  /** Takes the closing bracket if it is next. */
  #leave(closing: RegExp, opened: SourcePosition, opening: string): boolean {
    if (this.#scanner.peek() === "") throw ConfigError.at(opened, `this "${opening}" is never closed`);
    if (this.#scanner.take(closing) === undefined) return false;
    this.#depth--;
    return true;
  }
}

/** The last of two entries with one key counts, in its own place in the order. Blocks are not merged. */
function define(entries: Map<string, ConfigEntry>, entry: ConfigEntry): void {
  const replaced = entry.replaced ?? entries.get(entry.key);
  entries.delete(entry.key);
  entries.set(entry.key, { ...entry, replaced });
}
