import { ConfigError, type Position } from "./tree.js";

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

  get position(): Position {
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
