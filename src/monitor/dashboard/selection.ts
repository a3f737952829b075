// Picks one page of a table in one pass. A page begins after a row and not at an offset, so that no server sends
// more than a page however deep the reader goes.
import { parseJson } from "../../support/json.js";
import { BadQuery, type Query } from "../query.js";
import { type Row, ROWS_PER_PAGE, SORTS, type Table, type TableName } from "./shapes.js";

const FILTER_LENGTH_MAX = 256;

/** Where a row sorts. */
type Place = readonly [key: number | string, id: string];

export interface Wanted {
  readonly sort: string;
  readonly descending: boolean;
  /** In lower case. A row has to contain them all. */
  readonly words: readonly string[];
  readonly after: Place | undefined;
  /** Together they confine consumers to one stream. */
  readonly account: string | undefined;
  readonly stream: string | undefined;
}

export type Selected<Shown extends Row> = Pick<Table<Shown>, "rows" | "total" | "before">;

export function wantedOf(table: TableName, query: Query): Wanted {
  const sorts: readonly [string, ...string[]] = SORTS[table];
  const sort = query.text("sort") ?? sorts[0];
  if (!sorts.includes(sort)) throw new BadQuery(`sort must be one of ${sorts.join(", ")}`);
  const filter = query.text("filter") ?? "";
  if (filter.length > FILTER_LENGTH_MAX)
    throw new BadQuery(`filter must be at most ${FILTER_LENGTH_MAX} characters`);
  const after = query.text("after");
  return {
    sort,
    descending: query.flag("descending"),
    words: filter.toLowerCase().split(/\s+/).filter(Boolean),
    after: after === undefined ? undefined : parsePlace(after),
    account: query.text("account"),
    stream: query.text("stream"),
  };
}

export class RowSelection<Shown extends Row> implements Selected<Shown> {
  readonly rows: Shown[] = [];
  total = 0;
  before = 0;

  constructor(private readonly wanted: Wanted) {}

  /** `texts` are what the filter looks in. */
  offer(row: Shown, texts: readonly (string | undefined)[]): void {
    const { words, after } = this.wanted;
    const text = words.length === 0 ? "" : texts.join(" ").toLowerCase();
    if (!words.every((word) => text.includes(word))) return;
    this.total++;
    if (after !== undefined && this.#compare(this.#placeOf(row), after) <= 0) this.before++;
    else this.#insert(row);
  }

  /** Takes in another server's page. While a leader changes, two servers may both report a row. */
  merge({ rows, total, before }: Selected<Shown>): void {
    const fresh = rows.filter((row) => !this.rows.some(({ id }) => id === row.id));
    this.total += total - (rows.length - fresh.length);
    this.before += before;
    for (const row of fresh) this.#insert(row);
  }

  table(silent: readonly string[]): Table<Shown> {
    const { rows, total, before } = this;
    const last = before + rows.length < total ? rows.at(-1) : undefined;
    return { rows, total, before, silent, next: last && JSON.stringify(this.#placeOf(last)) };
  }

  #insert(row: Shown): void {
    const place = this.#placeOf(row);
    const at = this.rows.findLastIndex((kept) => this.#compare(this.#placeOf(kept), place) < 0) + 1;
    if (at === ROWS_PER_PAGE) return;
    this.rows.splice(at, 0, row);
    if (this.rows.length > ROWS_PER_PAGE) this.rows.pop();
  }

  #placeOf(row: Shown): Place {
    const key: unknown = Reflect.get(row, this.wanted.sort);
    return [typeof key === "string" ? key.toLowerCase() : Number(key ?? -1), row.id];
  }

  #compare([key, id]: Place, [otherKey, otherId]: Place): number {
    if (key !== otherKey) return key < otherKey === this.wanted.descending ? 1 : -1;
    return id < otherId ? -1 : Number(id > otherId);
  }
}

function parsePlace(json: string): Place {
  try {
    const [key, id] = parseJson(json) as unknown[];
    if ((typeof key === "string" || typeof key === "number") && typeof id === "string") return [key, id];
  } catch {
    // Refused below, like any other malformed place.
  }
  throw new BadQuery("after must be the next of an earlier page");
}
