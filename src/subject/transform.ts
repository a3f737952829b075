// A transform rewrites the subjects that a source filter takes, after a destination pattern (ADR-30).
import { ANY_TAIL, ANY_TOKEN, isValidSubject, subjectMatches } from "./syntax.js";
import { compileToken, type Piece, TransformError } from "./transform-functions.js";

export { TransformError } from "./transform-functions.js";

/** Without a source of chance, `random(n)` gives 0. */
const NO_CHANCE = { fraction: () => 0 };

export class SubjectTransform {
  readonly source: string;
  readonly destination: string;
  /** Whether it calls `random`. A state machine must then give `apply` a source of chance that replays. */
  readonly isRandom: boolean;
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
    this.isRandom = this.#pieces.some(({ kind }) => kind === "random");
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
