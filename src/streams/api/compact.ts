import { isDeepStrictEqual } from "node:util";
import { ZERO_TIME_NANOSECONDS } from "../../support/time.js";

/** Drops the fields that are undefined, so that a configuration equals its own stored copy. */
export function compact<Fields extends object>(fields: Fields): Fields {
  const copy = { ...fields };
  for (const key in copy) if (copy[key] === undefined) delete copy[key];
  return copy;
}

export function nonEmpty<Item>(list: readonly Item[]): readonly Item[] | undefined {
  return list.length > 0 ? list : undefined;
}

/**
 * Whether two configurations, or parts of them, ask for the same. One stored in format 1 has no count above 2^53
 * and no start in the year 1, and the request that made it must still be found to match it.
 */
export function isSameConfig(one: unknown, other: unknown): boolean {
  return isDeepStrictEqual(essenceOf(one), essenceOf(other));
}

function essenceOf(value: unknown): unknown {
  if (typeof value === "number") return Math.min(value, Number.MAX_SAFE_INTEGER);
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== ZERO_TIME_NANOSECONDS);
  return new Map(fields.map(([key, field]) => [key, essenceOf(field)]));
}
