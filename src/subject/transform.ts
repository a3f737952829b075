// A transform rewrites the subjects that a source filter takes, after a destination pattern (ADR-30).
import { ANY_TAIL, ANY_TOKEN, isLiteralSubject, isValidSubject, subjectMatches } from "./syntax.js";

/** Without a source of chance, `random(n)` gives 0. A state machine must give one that replays. */
const NO_CHANCE = { fraction: () => 0 };

export class SubjectTransform {
  readonly source: string;
  readonly destination: string;
  readonly #pieces: readonly Piece[];
  /** Where the source has its `>`, or -1. */
  readonly #tailAt: number;
  /** The whole result, or all that comes before the tail, if the destination calls no function. */
  readonly #fixed: string | undefined;

  /** An empty source stands for `>`. Throws a `TransformError` if either is at fault. */
  constructor(source: string, destination: string) {
    this.source = source === "" ? ANY_TAIL : source;
    this.destination = destination;
    if (!isValidSubject(this.source)) throw new TransformError("source", "invalid subject");
    const from = this.source.split(".");
    const to = destination.split(".");
    this.#tailAt = from.indexOf(ANY_TAIL);
    const hasTail = to.at(-1) === ANY_TAIL;
    if (hasTail) to.pop();
    const starsAt = from.flatMap((token, at) => (token === ANY_TOKEN ? [at] : []));
    this.#pieces = to.map((token) => compileToken(token, starsAt));
    if (hasTail !== this.#tailAt >= 0) throw new TransformError("destination", "invalid subject");
    this.#fixed = this.#pieces.every(({ kind }) => kind === "literal") ? to.join(".") : undefined;
  }

  /**
   * A transform that loses nothing, as an import needs: it uses each of the source's wildcards, and no
   * function but `wildcard`. A `*` in the destination stands for the source's next one.
   */
  static reversible(source: string, destination: string): SubjectTransform {
    let stars = 0;
    const numbered = destination.split(".").map((token) => (token === ANY_TOKEN ? `$${++stars}` : token));
    const transform = new SubjectTransform(source, numbered.join("."));
    transform.reverse();
    return transform;
  }

  /** A filter that takes every subject it can give. */
  get destinationFilter(): string {
    const tokens: string[] = [];
    for (const piece of this.#pieces) {
      if (piece.kind === "tokens") return [...tokens, ANY_TAIL].join(".");
      tokens.push(piece.kind === "literal" ? piece.text : ANY_TOKEN);
    }
    if (this.#tailAt >= 0) tokens.push(ANY_TAIL);
    return tokens.join(".");
  }

  matches(subject: string): boolean {
    return subjectMatches(this.source, subject);
  }

  /** The subject must match the source. Its tokens are read as plain text, so a narrower filter may be given. */
  apply(subject: string, chance: { fraction(): number } = NO_CHANCE): string {
    const head = this.#fixed ?? this.#compose(subject.split("."), chance);
    if (this.#tailAt < 0) return head;
    let start = 0;
    for (let skipped = 0; skipped < this.#tailAt; skipped++) start = subject.indexOf(".", start) + 1;
    return head === "" ? subject.slice(start) : `${head}.${subject.slice(start)}`;
  }

  /** The transform that undoes this one. Throws a `TransformError` if there is none. */
  reverse(): SubjectTransform {
    const taken: number[] = [];
    for (const piece of this.#pieces) {
      if (piece.kind === "wildcard") taken.push(piece.at);
      else if (piece.kind !== "literal") {
        throw TransformError.of("the only mapping function allowed for import transforms is {{Wildcard()}}");
      }
    }
    const tokens = this.source.split(".").map((token, at) => {
      if (token !== ANY_TOKEN) return token;
      if (!taken.includes(at)) throw TransformError.of("not using all of the token wildcard(s)");
      return `$${taken.indexOf(at) + 1}`;
    });
    return new SubjectTransform(this.destinationFilter, tokens.join("."));
  }

  #compose(tokens: readonly string[], chance: { fraction(): number }): string {
    let result = "";
    for (const piece of this.#pieces) {
      const text = piece.kind === "literal" ? piece.text : piece.give(tokens, chance);
      result = result === "" ? text : `${result}.${text}`;
    }
    return result;
  }
}

// What one token of a transform's destination may be: text, `$1`, or a function such as `{{split(1,-)}}`.

/** Its message is the text that nats-server gives for the same fault. */
export class TransformError extends Error {
  constructor(
    readonly part: "source" | "destination",
    message: string,
  ) {
    super(message);
  }

  static of(fault: string, token?: string): TransformError {
    const where = token === undefined ? "" : ` in ${token}`;
    return new TransformError("destination", `invalid mapping destination: ${fault}${where}`);
  }
}

type Give = (tokens: readonly string[], chance: { fraction(): number }) => string;

type Piece =
  | { readonly kind: "literal"; readonly text: string }
  | { readonly kind: "wildcard"; readonly at: number; readonly give: Give }
  /** All but `tokens` give exactly one token. */
  | { readonly kind: "token" | "tokens"; readonly give: Give };

const CALL = /^\{\{\s*([A-Za-z]+)\s*\((.*)\)\s*\}\}$/;
const NUMBER_MAX = 2 ** 31 - 1;

/** Each is given a token's characters, and a size above 0 and below their count. */
const CUTS = new Map<string, (characters: string[], size: number) => string[][]>([
  ["left", (all, size) => [all.slice(0, size)]],
  ["right", (all, size) => [all.slice(-size)]],
  ["splitfromleft", (all, size) => [all.slice(0, size), all.slice(size)]],
  ["splitfromright", (all, size) => [all.slice(0, -size), all.slice(-size)]],
  ["slicefromleft", (all, size) => slices(all, size, size)],
  ["slicefromright", (all, size) => slices(all, all.length % size || size, size)],
]);

/** `starsAt` gives the place of each `*` among the source's tokens. */
function compileToken(token: string, starsAt: readonly number[]): Piece {
  if (/^\$\d+$/.test(token)) return wildcard(new Call(token, token.slice(1), starsAt));
  if (!token.startsWith("{{") || !token.endsWith("}}")) {
    if (isLiteralSubject(token)) return { kind: "literal", text: token };
    throw new TransformError("destination", "invalid subject");
  }
  const [, name = "", list = ""] = CALL.exec(token) ?? [];
  return compileCall(name.toLowerCase(), new Call(token, list, starsAt));
}

function compileCall(name: string, call: Call): Piece {
  if (name === "wildcard") return wildcard(call);
  if (name === "partition") return partition(call);
  if (name === "split") return split(call);
  if (name === "random") {
    const count = call.expect(1).number(0);
    return { kind: "token", give: (_, chance) => String(Math.floor(chance.fraction() * count)) };
  }
  const cut = CUTS.get(name);
  if (!cut) throw call.fault("unknown function");
  const at = call.expect(2).place(0);
  const size = call.number(1);
  const give: Give = (tokens) => {
    const whole = tokens[at] ?? "";
    // By code points, so that no cut leaves half of a character.
    const characters = Array.from(whole);
    if (size === 0 || size >= characters.length) return whole;
    return cut(characters, size)
      .map((part) => part.join(""))
      .join(".");
  };
  return { kind: name === "left" || name === "right" ? "token" : "tokens", give };
}

function wildcard(call: Call): Piece {
  const at = call.expect(1).place(0);
  return { kind: "wildcard", at, give: (tokens) => tokens[at] ?? "" };
}

/** With no wildcard named, the key is the whole subject. */
function partition(call: Call): Piece {
  const count = call.expect(1, Infinity).number(0);
  const places = call.values.slice(1).map((_, index) => call.place(index + 1));
  const give: Give = (tokens) => {
    const key = places.length === 0 ? tokens.join(".") : places.map((at) => tokens[at]).join("");
    return String(count === 0 ? 0 : fnv1a(key) % count);
  };
  return { kind: "token", give };
}

function split(call: Call): Piece {
  const at = call.expect(2).place(0);
  const separator = call.values[1] ?? "";
  if (separator === "" || /\s/.test(separator)) throw call.invalid();
  const give: Give = (tokens) => {
    const whole = tokens[at] ?? "";
    const parts = whole.split(separator).filter((part) => part !== "");
    // A token of nothing but separators stays, since a subject cannot have an empty one.
    return parts.length === 0 ? whole : parts.join(".");
  };
  return { kind: "tokens", give };
}

function slices(characters: string[], firstSize: number, size: number): string[][] {
  const parts = [characters.slice(0, firstSize)];
  for (let at = firstSize; at < characters.length; at += size) parts.push(characters.slice(at, at + size));
  return parts;
}

/** The 32-bit hash that nats-server partitions by, so that a key stays in its partition after a move. */
function fnv1a(key: string): number {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(key)) hash = Math.imul(hash ^ byte, 0x01000193);
  return hash >>> 0;
}

class Call {
  readonly values: readonly string[];
  readonly #token: string;
  readonly #starsAt: readonly number[];

  constructor(token: string, list: string, starsAt: readonly number[]) {
    this.#token = token;
    this.#starsAt = starsAt;
    this.values = list.trim() === "" ? [] : list.split(",").map((value) => value.trim());
  }

  expect(countMin: number, countMax = countMin): this {
    if (this.values.length < countMin) throw this.fault("not enough arguments passed to the function");
    if (this.values.length > countMax) throw this.fault("too many arguments passed to the function");
    return this;
  }

  number(index: number): number {
    const text = this.values[index] ?? "";
    if (!/^\d+$/.test(text) || Number(text) > NUMBER_MAX) throw this.invalid();
    return Number(text);
  }

  /** Where the wildcard that the argument counts to lies among the source's tokens. */
  place(index: number): number {
    const ordinal = this.number(index);
    const at = this.#starsAt[ordinal - 1];
    if (at !== undefined) return at;
    const where = this.#starsAt.length === 0 ? this.#token : `${this.#token}: [${ordinal}]`;
    throw TransformError.of("wildcard index out of range", where);
  }

  invalid(): TransformError {
    return this.fault("function argument is invalid or in the wrong format");
  }

  fault(text: string): TransformError {
    return TransformError.of(text, this.#token);
  }
}
