export const NAMES_PAGE_SIZE = 1024;
export const LIST_PAGE_SIZE = 256;

export interface Paging {
  readonly total: number;
  readonly offset: number;
  readonly limit: number;
}

export const NO_PAGING: Paging = { total: 0, offset: 0, limit: 0 };

/** One page of streams or consumers, in the order of their names. */
export function pageByName<Item extends { readonly config: { readonly name: string } }>(
  all: Iterable<Item>,
  requestedOffset: number,
  limit: number,
): { paging: Paging; items: Item[] } {
  const sorted = [...all].sort((a, b) => (a.config.name < b.config.name ? -1 : 1));
  const offset = Math.max(0, Math.min(requestedOffset, sorted.length));
  return { paging: { total: sorted.length, offset, limit }, items: sorted.slice(offset, offset + limit) };
}
