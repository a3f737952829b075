// A table that the server filters, sorts and pages.
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Parameters, usePolled, withParameters } from "../api.js";
import { count } from "../format.js";
import { currentRoute, remember } from "../route.js";
import { type Rows, SORTS, type Table, type TableName } from "../shapes.js";
import { Awaited, Empty, Lapse } from "./basics.js";
import { Icon } from "./icon.js";

const TYPING_MS = 150;
const SHORT_ROWS_MAX = 10;
const FILTER_LENGTH_MAX = 256;
/** The others put the greatest first. */
const ASCENDING_SORTS = ["name", "stream", "server"];

export interface Column<Name extends TableName> {
  readonly title: string;
  readonly sort?: (typeof SORTS)[Name][number];
  /** `figure` aligns right. A `minor` column goes in a narrow window, and a `spare` one before that. */
  readonly class?: string;
  readonly cell: (row: Rows[Name]) => ComponentChildren;
}

interface TableProps<Name extends TableName> {
  name: Name;
  /** What it lists, in the plural. */
  noun: string;
  columns: readonly (Column<Name> | false)[];
  /** Said when it has no rows at all. */
  hint: ComponentChildren;
  scope?: Parameters;
  /** The address and the "/" key belong to another table of its page. It has a filter only if it is long. */
  isSecondary?: boolean;
  note?: (row: Rows[Name]) => void;
}

export function LiveTable<Name extends TableName>(props: TableProps<Name>): JSX.Element {
  const { name, noun, hint, scope, note, isSecondary = false } = props;
  const columns = props.columns.filter((column) => column !== false);
  const [choice, setChoice] = useState(() =>
    choiceOf(SORTS[name], isSecondary ? new URLSearchParams() : currentRoute().parameters),
  );
  /** The `after` of each page that led here. */
  const [afters, setAfters] = useState<readonly string[]>([]);
  const polled = usePolled<Table<Rows[Name]>>(
    withParameters(name, { ...scope, ...choice, after: afters.at(-1) }),
    ({ rows }) => note && rows.forEach(note),
  );
  const choose = (change: Partial<Choice>): void => {
    setChoice((last) => ({ ...last, ...change }));
    setAfters([]);
    if (!isSecondary) remember(change);
  };
  const sortBy = (sort: string): void =>
    choose({ sort, descending: sort === choice.sort ? !choice.descending : !ASCENDING_SORTS.includes(sort) });
  const { data } = polled;
  const hasToolbar = !isSecondary || choice.filter !== "" || (data?.total ?? 0) > SHORT_ROWS_MAX;

  // The rows of this page may all have gone.
  useEffect(() => {
    if (data?.rows.length === 0 && afters.length > 0) setAfters(afters.slice(0, -1));
  }, [data]);

  return (
    <div class="card listing">
      {hasToolbar && (
        <div class="toolbar">
          <Filter
            hasShortcut={!isSecondary}
            noun={noun}
            initial={choice.filter}
            onChange={(filter) => choose({ filter })}
          />
          {data !== undefined && data.rows.length > 0 && (
            <Pager table={data} afters={afters} onMove={setAfters} />
          )}
        </div>
      )}
      <Lapse polled={polled} />
      {data !== undefined && data.silent.length > 0 && (
        <p class="note warning">No answer came from {data.silent.join(", ")}, so this list is not whole.</p>
      )}
      {data === undefined ? (
        <Awaited polled={polled} />
      ) : data.total > 0 ? (
        <table aria-label={noun}>
          <thead>
            <tr>
              {columns.map((column) => (
                <ColumnHead key={column.title} column={column} choice={choice} onSort={sortBy} />
              ))}
            </tr>
          </thead>
          <tbody onKeyDown={stepThroughRows}>
            {data.rows.map((row) => (
              <tr key={row.id}>
                {columns.map((column) => (
                  <td key={column.title} class={column.class}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      ) : choice.filter === "" ? (
        <Empty title={`No ${noun}`}>{hint}</Empty>
      ) : (
        <Empty title={`No ${noun} match`}>A row has to contain every word of the filter.</Empty>
      )}
    </div>
  );
}

interface Choice {
  readonly filter: string;
  readonly sort: string;
  readonly descending: boolean;
}

function choiceOf(sorts: readonly [string, ...string[]], parameters: URLSearchParams): Choice {
  const sort = sorts.find((known) => known === parameters.get("sort")) ?? sorts[0];
  const descending = parameters.get("descending") ?? String(!ASCENDING_SORTS.includes(sort));
  return { filter: parameters.get("filter") ?? "", sort, descending: descending === "true" };
}

function ColumnHead(props: {
  column: { title: string; sort?: string; class?: string };
  choice: Choice;
  onSort: (sort: string) => void;
}): JSX.Element {
  const { column, choice, onSort } = props;
  const { title, sort } = column;
  const isSorted = sort === choice.sort;
  const direction = choice.descending ? "descending" : "ascending";
  return (
    <th scope="col" class={column.class} aria-sort={isSorted ? direction : undefined}>
      {sort === undefined ? (
        title
      ) : (
        <button onClick={() => onSort(sort)}>
          {title}
          {isSorted && <Icon name={choice.descending ? "down" : "up"} />}
        </button>
      )}
    </th>
  );
}

function Filter(props: {
  noun: string;
  hasShortcut: boolean;
  initial: string;
  onChange: (filter: string) => void;
}): JSX.Element {
  const [text, setText] = useState(props.initial);
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (text === props.initial) return undefined;
    const timer = setTimeout(() => props.onChange(text), TYPING_MS);
    return () => clearTimeout(timer);
  }, [text, props.initial]);
  useEffect(() => {
    if (!props.hasShortcut) return undefined;
    const focusOnSlash = (event: KeyboardEvent): void => {
      if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement)
        return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", focusOnSlash);
    return () => removeEventListener("keydown", focusOnSlash);
  }, []);
  return (
    <label class="filter">
      <input
        ref={input}
        type="search"
        aria-label={`Filter ${props.noun}`}
        aria-keyshortcuts={props.hasShortcut ? "/" : undefined}
        placeholder={`Filter ${props.noun}`}
        maxLength={FILTER_LENGTH_MAX}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      {props.hasShortcut && <kbd aria-hidden="true">/</kbd>}
    </label>
  );
}

/** Its buttons are never `disabled`, which would drop the focus of whoever has just reached the end. */
function Pager(props: {
  table: Table<Rows[TableName]>;
  afters: readonly string[];
  onMove: (afters: readonly string[]) => void;
}): JSX.Element {
  const { table, afters, onMove } = props;
  const { before, rows, total, next } = table;
  if (next === undefined && afters.length === 0) return <span class="pager">{count(total)} in all</span>;
  return (
    <span class="pager">
      {count(before + 1)}–{count(before + rows.length)} of {count(total)}
      <button aria-disabled={afters.length === 0} onClick={() => onMove(afters.slice(0, -1))}>
        Previous
      </button>
      <button
        aria-disabled={next === undefined}
        onClick={() => next !== undefined && next !== afters.at(-1) && onMove([...afters, next])}
      >
        Next
      </button>
    </span>
  );
}

function stepThroughRows(event: KeyboardEvent): void {
  if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
  const row = event.target instanceof Element ? event.target.closest("tr") : null;
  const target = (
    event.key === "ArrowDown" ? row?.nextElementSibling : row?.previousElementSibling
  )?.querySelector("a");
  if (!target) return;
  event.preventDefault();
  target.focus();
}
