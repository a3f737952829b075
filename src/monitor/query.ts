import { parseJson } from "../support/json.js";

const TRUE = /^(?:1|t|true)$/i;
const FALSE = /^(?:0|f|false|)$/i;
const PAGE_SIZE_DEFAULT = 1024;

/** The asker's mistake. */
export class BadQuery extends Error {}

export interface QueryPaging {
  readonly offset: number;
  readonly limit: number;
}

/**
 * A page's options, from a URL or from a system request's JSON. nats-server names some differently in the two, so
 * each reader takes every name of its option.
 */
export class Query {
  readonly #values: ReadonlyMap<string, unknown>;

  private constructor(values: ReadonlyMap<string, unknown>) {
    this.#values = values;
  }

  static ofUrl(search: string): Query {
    return new Query(new Map(new URLSearchParams(search)));
  }

  static ofJson(json: string): Query {
    const value = json.trim() === "" ? {} : (parse(json) ?? {});
    if (typeof value !== "object" || Array.isArray(value))
      throw new BadQuery("the request must be a JSON object");
    return new Query(new Map(Object.entries(value).filter(([, field]) => field !== null)));
  }

  /** With options that the asker cannot override. */
  with(fixed: Readonly<Record<string, unknown>>): Query {
    return new Query(new Map([...this.#values, ...Object.entries(fixed)]));
  }

  /** Undefined if it is absent or empty. */
  text(...names: string[]): string | undefined {
    const value = this.raw(...names) ?? "";
    if (typeof value !== "string") throw new BadQuery(`${names[0]} must be text`);
    return value || undefined;
  }

  texts(name: string): string[] {
    const value = this.raw(name) ?? [];
    if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value;
    throw new BadQuery(`${name} must be a list of texts`);
  }

  flag(...names: string[]): boolean {
    const value = this.raw(...names) ?? false;
    if (typeof value === "boolean") return value;
    if (typeof value === "string" && (TRUE.test(value) || FALSE.test(value))) return TRUE.test(value);
    throw new BadQuery(`${names[0]} must be true or false`);
  }

  /** 0 if it is absent or negative. */
  count(name: string): number {
    const value = this.raw(name) ?? 0;
    const count = typeof value === "string" && /^-?\d*$/.test(value) ? Number(value) : value;
    if (typeof count !== "number" || !Number.isInteger(count))
      throw new BadQuery(`${name} must be a whole number`);
    return Math.min(Math.max(count, 0), Number.MAX_SAFE_INTEGER);
  }

  paging(): QueryPaging {
    return { offset: this.count("offset"), limit: this.count("limit") || PAGE_SIZE_DEFAULT };
  }

  raw(...names: string[]): unknown {
    return names.map((name) => this.#values.get(name)).find((value) => value !== undefined);
  }
}

export function pageOf<Item>(items: readonly Item[], { offset, limit }: QueryPaging): Item[] {
  return items.slice(offset, offset + limit);
}

function parse(json: string): unknown {
  try {
    return parseJson(json);
  } catch {
    throw new BadQuery("the request is not JSON");
  }
}
