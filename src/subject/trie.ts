import { ANY_TAIL, ANY_TOKEN, tokenCount, tokenEnd } from "./syntax.js";

/** A set of token counts is the bits of a small integer. The highest bit stands for this count and all above it. */
const COUNT_BIT_MAX = 29;
const ALL_COUNTS = 2 ** (COUNT_BIT_MAX + 1) - 1;

function countBit(count: number): number {
  return 1 << Math.min(count, COUNT_BIT_MAX);
}

/** How many tokens the subjects that a filter takes may have. */
function countsTakenBy(tokens: readonly string[]): number {
  const bit = countBit(tokens.length);
  return tokens.at(-1) === ANY_TAIL ? ALL_COUNTS & -bit : bit;
}

/** The place that a filter's first `depth` tokens lead to. A node with no values and no children is removed. */
class TrieNode<T> {
  readonly depth: number;
  /** An only child is held without a map, which would take twice the memory of the node itself. */
  literals: Map<string, TrieNode<T>> | TrieNode<T> | undefined = undefined;
  /**
   * Covers the token counts that the filters under `literals` take. Searching a large map costs more than the rest of
   * a match, and is of no use for a subject of another count. It shrinks only when the last of them goes.
   */
  literalCounts = 0;
  anyToken: TrieNode<T> | undefined = undefined;
  anyTail: TrieNode<T> | undefined = undefined;
  /** Most filters have one value, which is held without a set. At most one of these two is in use. */
  only: T | undefined = undefined;
  values: Set<T> | undefined = undefined;

  constructor(
    readonly parent: TrieNode<T> | undefined,
    readonly token: string,
  ) {
    this.depth = parent === undefined ? 0 : parent.depth + 1;
  }

  get unused(): boolean {
    return this.only === undefined && !this.values && !this.literals && !this.anyToken && !this.anyTail;
  }

  child(token: string): TrieNode<T> | undefined {
    if (token === ANY_TOKEN) return this.anyToken;
    return token === ANY_TAIL ? this.anyTail : this.literal(token);
  }

  literal(token: string): TrieNode<T> | undefined {
    const { literals } = this;
    if (literals instanceof Map) return literals.get(token);
    return literals?.token === token ? literals : undefined;
  }

  addChild(token: string): TrieNode<T> {
    const child = new TrieNode(this, token);
    if (token === ANY_TOKEN) this.anyToken = child;
    else if (token === ANY_TAIL) this.anyTail = child;
    else if (this.literals instanceof Map) this.literals.set(token, child);
    else if (this.literals) this.literals = new Map([this.literals, child].map((each) => [each.token, each]));
    else this.literals = child;
    return child;
  }

  removeChild(token: string): void {
    if (token === ANY_TOKEN) this.anyToken = undefined;
    else if (token === ANY_TAIL) this.anyTail = undefined;
    else if (!(this.literals instanceof Map)) [this.literals, this.literalCounts] = [undefined, 0];
    else if (this.literals.delete(token) && this.literals.size === 1)
      [this.literals] = this.literals.values();
  }

  add(value: T): boolean {
    if (this.only === value || this.values?.has(value)) return false;
    if (this.values) this.values.add(value);
    else if (this.only === undefined) this.only = value;
    else [this.values, this.only] = [new Set([this.only, value]), undefined];
    return true;
  }

  delete(value: T): boolean {
    if (this.only === value) this.only = undefined;
    else if (!this.values?.delete(value)) return false;
    else if (this.values.size === 0) this.values = undefined;
    return true;
  }

  collect(found: T[]): void {
    if (this.only !== undefined) found.push(this.only);
    else if (this.values) for (const value of this.values) found.push(value);
  }
}

/**
 * Values filed under valid filters, each at most once under a filter. Every walk keeps its own stack,
 * because a subject may have more tokens than the call stack has frames.
 */
export class SubjectTrie<T extends NonNullable<unknown>> {
  /** How many pairs of filter and value it holds. */
  size = 0;
  /** How much of its subject the last `match` had to read, with the dot after it. The rest it only counted. */
  namedLength = 0;
  readonly #root = new TrieNode<T>(undefined, "");
  /** The `*` branches that `match` has yet to follow, and where in the subject each resumes. */
  readonly #forks: TrieNode<T>[] = [];
  readonly #forkStarts: number[] = [];
  /** The token count of the subject being matched, as a bit; 0 until it is needed. */
  #countBit = 0;

  /** False if the pair was there already. */
  insert(filter: string, value: T): boolean {
    const tokens = filter.split(".");
    const counts = countsTakenBy(tokens);
    let node = this.#root;
    for (const token of tokens) {
      if (token !== ANY_TOKEN && token !== ANY_TAIL) node.literalCounts |= counts;
      node = node.child(token) ?? node.addChild(token);
    }
    if (!node.add(value)) return false;
    this.size++;
    return true;
  }

  /** False if the pair was not there. */
  remove(filter: string, value: T): boolean {
    let node: TrieNode<T> | undefined = this.#root;
    for (const token of filter.split(".")) node = node?.child(token);
    if (!node?.delete(value)) return false;
    for (; node.parent && node.unused; node = node.parent) node.parent.removeChild(node.token);
    this.size--;
    return true;
  }

  /** The values whose filter takes the subject, once for each such filter. Later changes leave the list alone. */
  match(literal: string): readonly T[] {
    const found: T[] = [];
    this.namedLength = this.#countBit = 0;
    this.#descend(this.#root, literal, 0, found);
    for (let fork = this.#forks.pop(); fork; fork = this.#forks.pop()) {
      this.#descend(fork, literal, this.#forkStarts.pop() ?? 0, found);
    }
    return found;
  }

  #descend(from: TrieNode<T>, literal: string, offset: number, found: T[]): void {
    let node = from;
    for (let start = offset; start <= literal.length;) {
      const end = tokenEnd(literal, start);
      node.anyTail?.collect(found);
      const isNamed =
        node.literals !== undefined &&
        (node.literalCounts & (this.#countBit ||= countBit(tokenCount(literal)))) !== 0;
      const exact = isNamed ? node.literal(literal.slice(start, end)) : undefined;
      if (isNamed && end >= this.namedLength) this.namedLength = end + 1;
      if (exact && node.anyToken) {
        this.#forks.push(node.anyToken);
        this.#forkStarts.push(end + 1);
      }
      const next = exact ?? node.anyToken;
      if (!next) return;
      node = next;
      start = end + 1;
    }
    node.collect(found);
  }

  /** The values whose filter shares a subject with this one, once for each such filter. */
  overlapping(filter: string): T[] {
    const tokens = filter.split(".");
    const openEnded = tokens.at(-1) === ANY_TAIL;
    const found: T[] = [];
    const pending = [this.#root];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (node.depth >= tokens.length) node.collect(found);
      const token = tokens[node.depth] ?? (openEnded ? ANY_TAIL : undefined);
      if (token === undefined) continue;
      node.anyTail?.collect(found);
      if (node.anyToken) pending.push(node.anyToken);
      if (token === ANY_TOKEN || token === ANY_TAIL) {
        if (node.literals instanceof Map) for (const child of node.literals.values()) pending.push(child);
        else if (node.literals) pending.push(node.literals);
      } else {
        const exact = node.literal(token);
        if (exact) pending.push(exact);
      }
    }
    return found;
  }
}
