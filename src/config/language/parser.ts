import { classify, Scanner, takeDoubleQuoted, takeMultiline, takeRawQuoted, takeWord } from "./scalars.js";
import { ConfigError, type Entries, type ConfigEntry, type SourcePosition, type Value } from "./tree.js";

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
  /** The open blocks, outermost first. A variable is an earlier key of one of them. */
  private readonly scopes: Entries[] = [];
  private depth = 0;

  constructor(
    private readonly scanner: Scanner,
    private readonly surroundings: ParserContext,
  ) {}

  file(): Entries {
    const entries = new Map<string, ConfigEntry>();
    this.scopes.push(entries);
    for (this.skipToEntry(); this.scanner.peek() !== ""; this.skipToEntry()) {
      if (this.scanner.peek() === "{") this.bracedEntries(entries);
      else if (this.scanner.peek() === "}") this.skipFinalBrace();
      else this.entry(entries);
    }
    return entries;
  }

  loneValue(): Value {
    this.scanner.skipBlanks();
    const value = this.value();
    this.scanner.skipLinesAndComments();
    if (this.scanner.peek() !== "") throw this.scanner.unexpected("the end of the value");
    return value;
  }

  /** nats-server lets a file end with one brace too many, so such files are in use. */
  private skipFinalBrace(): void {
    const position = this.scanner.position;
    this.scanner.take(/\}/y);
    this.scanner.skipLinesAndComments();
    if (this.scanner.peek() !== "") throw ConfigError.at(position, `this "}" closes nothing`);
  }

  private skipToEntry(): void {
    do this.scanner.skipLinesAndComments();
    while (this.scanner.take(/[,;]/y) !== undefined);
  }

  private bracedEntries(entries: Map<string, ConfigEntry>): void {
    const opened = this.enter();
    for (this.skipToEntry(); !this.leave(/\}/y, opened, "{"); this.skipToEntry()) this.entry(entries);
  }

  private entry(entries: Map<string, ConfigEntry>): void {
    const position = this.scanner.position;
    if (this.scanner.take(/include[ \t]+(?![ \t:=])/iy) !== undefined) {
      const included = this.surroundings.include(this.name(/[^\s,;}]+/y, "a path"), position);
      for (const entry of included.values()) define(entries, entry);
    } else {
      const key = this.name(/[^\s:={}[\],;]+/y, "a key");
      this.skipToValue(key, position);
      define(entries, { key, value: this.value(), position, replaced: undefined, usedAsVariable: false });
    }
    this.scanner.skipBlanksAndComment();
    if (!this.scanner.sees(/[\n,;}]|$/y)) {
      throw this.scanner.unexpected("the value to end (a value with spaces needs quotes)");
    }
  }

  private name(unquoted: RegExp, what: string): string {
    if (this.scanner.sees(/["']/y)) return takeRawQuoted(this.scanner);
    const name = this.scanner.take(unquoted);
    if (name === undefined) throw this.scanner.unexpected(what);
    return name;
  }

  private skipToValue(key: string, position: SourcePosition): void {
    this.scanner.take(/\s*[:=]/y);
    this.scanner.skipBlanks();
    // To nats-server "#secret" is a value here, and so it stays one.
    if (this.scanner.sees(/\n|(?:#|\/\/)(?:\s|$)/y)) this.scanner.skipLinesAndComments();
    const onLaterLine = this.scanner.position.line > position.line;
    if (this.scanner.sees(/[,;}\]]|$/y) || (onLaterLine && this.scanner.sees(NEXT_KEY))) {
      throw ConfigError.at(position, `${JSON.stringify(key)} has no value`);
    }
  }

  private value(): Value {
    switch (this.scanner.peek()) {
      case "{":
        return this.block();
      case "[":
        return this.list();
      case '"':
        return { kind: "string", text: takeDoubleQuoted(this.scanner) };
      case "'":
        return { kind: "string", text: takeRawQuoted(this.scanner) };
      case "(":
        return { kind: "string", text: takeMultiline(this.scanner) };
      default:
        return this.word();
    }
  }

  private block(): Value {
    const entries = new Map<string, ConfigEntry>();
    this.scopes.push(entries);
    this.bracedEntries(entries);
    this.scopes.pop();
    return { kind: "block", entries };
  }

  private list(): Value {
    const items: Value[] = [];
    const opened = this.enter();
    this.scanner.skipLinesAndComments();
    while (!this.leave(/\]/y, opened, "[")) {
      items.push(this.value());
      this.scanner.skipBlanksAndComment();
      if (!this.scanner.sees(/[\n,\]]|$/y)) throw this.scanner.unexpected(`",", "]" or a new line`);
      this.scanner.skipLinesAndComments();
      this.scanner.take(/,/y);
      this.scanner.skipLinesAndComments();
    }
    return { kind: "list", items };
  }

  private word(): Value {
    const position = this.scanner.position;
    const text = takeWord(this.scanner);
    if (text === "") throw this.scanner.unexpected("a value");
    return text.startsWith("$") && !BCRYPT_HASH.test(text)
      ? this.variable(text.slice(1), position)
      : classify(text);
  }

  private variable(name: string, position: SourcePosition): Value {
    const entry = this.scopes.findLast((scope) => scope.has(name))?.get(name);
    if (entry !== undefined) {
      entry.usedAsVariable = true;
      return entry.value;
    }
    const value = this.surroundings.environmentValue(name, position);
    if (value !== undefined) return value;
    if (name.startsWith("{")) throw ConfigError.at(position, "a variable is written $NAME, without braces");
    throw ConfigError.at(
      position,
      `the variable $${name} is set neither earlier in this file nor in the environment`,
    );
  }

  /** Takes an opening bracket. */
  private enter(): SourcePosition {
    const position = this.scanner.position;
    if (++this.depth > NESTING_MAX) throw ConfigError.at(position, `nested more than ${NESTING_MAX} deep`);
    this.scanner.take(/[{[]/y);
    return position;
  }

  /** Takes the closing bracket if it is next. */
  private leave(closing: RegExp, opened: SourcePosition, opening: string): boolean {
    if (this.scanner.peek() === "") throw ConfigError.at(opened, `this "${opening}" is never closed`);
    if (this.scanner.take(closing) === undefined) return false;
    this.depth--;
    return true;
  }
}

/** The last of two entries with one key counts, in its own place in the order. Blocks are not merged. */
function define(entries: Map<string, ConfigEntry>, entry: ConfigEntry): void {
  const replaced = entry.replaced ?? entries.get(entry.key);
  entries.delete(entry.key);
  entries.set(entry.key, { ...entry, replaced });
}
