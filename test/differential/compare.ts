// Where two answers differ, once the times and names that no two servers share are left aside.
import type { Fields } from "./steps.js";

export interface Difference {
  /** Such as `state.first_seq`. A consumer in a list goes by its name. */
  readonly path: string;
  readonly ours: unknown;
  readonly theirs: unknown;
}

/** Each must be on both sides or on neither, and may have any value. */
const ANY_VALUE = new Set(["pause_remaining", "_nats.ver", "leader"]);
const TIMES = new Set(["ts", "created", "time", "first_ts", "last_ts", "last_active", "Nats-Time-Stamp"]);
const ZERO_TIME = "0001-01-01T00:00:00Z";

export function differences(ours: unknown, theirs: unknown, path: string[] = []): Difference[] {
  const key = path.at(-1) ?? "";
  if (ours === theirs) return [];
  if (ANY_VALUE.has(key) && ours !== undefined && theirs !== undefined) return [];
  if (TIMES.has(key) && isSet(ours) && isSet(theirs)) return [];
  if (key === "description" && inAnyOrder(ours) === inAnyOrder(theirs)) return [];
  if (!isObject(ours) || !isObject(theirs)) return [{ path: path.join("."), ours, theirs }];
  const keys = new Set([...Object.keys(ours), ...Object.keys(theirs)]);
  return [...keys].flatMap((inner) => {
    const name = key === "consumers" && isObject(ours[inner]) ? String(ours[inner].name) : inner;
    return differences(ours[inner], theirs[inner], [...path, name]);
  });
}

/** One description lists consumers. */
function inAnyOrder(description: unknown): string {
  return String(description).replace(/(?<=consumers: ).*/, (names) => names.split(", ").sort().join());
}

function isSet(time: unknown): boolean {
  return time !== undefined && time !== ZERO_TIME;
}

function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null;
}
