// When a schedule fires (ADR-51). Time zone data differs between hosts, so only a leader may come here.
import { Cron } from "croner";
import { parseGoDuration } from "../../support/go-duration.js";
import { nanosecondsToMs, parseTime } from "../../support/time.js";
import { Refusal } from "../refusal.js";
import { SCHEDULE_PATTERN_INVALID, SCHEDULE_ZONE_INVALID } from "./refusals.js";

const INTERVAL_MS_MIN = 1000;
const PATTERN_LENGTH_MAX = 1024;

const PREDEFINED = new Map([
  ["@yearly", "0 0 0 1 1 *"],
  ["@annually", "0 0 0 1 1 *"],
  ["@monthly", "0 0 0 1 * *"],
  ["@weekly", "0 0 0 * * 0"],
  ["@daily", "0 0 0 * * *"],
  ["@midnight", "0 0 0 * * *"],
  ["@hourly", "0 0 * * * *"],
]);

const VALUE = String.raw`(?:\d+|[a-z]{3})`;
/** croner knows more than ADR-51 does, and a pattern that works here should work on nats-server. */
const TERM = new RegExp(String.raw`^(?:[*?]|${VALUE}(?:-${VALUE})?)(?:/\d+)?$`, "i");
const FIELD_MAXIMA = [59, 59, 23, 31, 12, 6];

export interface Timetable {
  /** The first firing of a schedule that was stored at this time. */
  first(storedMs: number): number;
  /** The firing after the one due at `dueMs` and made at `nowMs`; Infinity if none. Those missed are passed over. */
  next(dueMs: number, nowMs: number): number;
}

export function parseTimetable(pattern: string, zone: string | undefined): Timetable | Refusal {
  if (zone !== undefined && !isZone(zone)) return SCHEDULE_ZONE_INVALID;
  const timetable = pattern.length > PATTERN_LENGTH_MAX ? undefined : parse(pattern, zone);
  return timetable ?? SCHEDULE_PATTERN_INVALID;
}

function parse(pattern: string, zone: string | undefined): Timetable | undefined {
  if (pattern.startsWith("@at ")) return zone === undefined ? once(pattern.slice("@at ".length)) : undefined;
  if (pattern.startsWith("@every "))
    return zone === undefined ? every(pattern.slice("@every ".length)) : undefined;
  return cron(PREDEFINED.get(pattern) ?? pattern, zone ?? "UTC");
}

function once(text: string): Timetable | undefined {
  const time = parseTime(text);
  return time === undefined ? undefined : { first: () => nanosecondsToMs(time), next: () => Infinity };
}

function every(text: string): Timetable | undefined {
  const intervalMs = nanosecondsToMs(parseGoDuration(text) ?? 0n);
  if (intervalMs < INTERVAL_MS_MIN) return undefined;
  return {
    first: (storedMs) => Math.ceil(storedMs) + intervalMs,
    next: (dueMs, nowMs) => dueMs + intervalMs * (1 + Math.floor((nowMs - dueMs) / intervalMs)),
  };
}

function cron(pattern: string, zone: string): Timetable | undefined {
  const fields = pattern
    .trim()
    .split(/\s+/)
    .map((field) => field.split(","));
  if (fields.length !== FIELD_MAXIMA.length || !fields.flat().every((term) => TERM.test(term)))
    return undefined;
  if (fields.at(-1)!.some((term) => /^[^/]*[7-9]/.test(term))) return undefined;
  // "5/15" is "5-59/15", which is the only way that croner takes it.
  const spelled = fields.map((terms, at) =>
    terms.map((term) => term.replace("?", "*").replace(/^(\d+)\//, `$1-${FIELD_MAXIMA[at]}/`)).join(","),
  );
  try {
    const place = zone === "UTC" ? { utcOffset: 0 } : zone === "Local" ? {} : { timezone: zone };
    const job = new Cron(spelled.join(" "), place);
    const after = (ms: number): number => firingAfter(job, ms);
    return { first: after, next: (_, nowMs) => after(nowMs) };
  } catch {
    return undefined;
  }
}

/** In the hour that comes twice when clocks go back, croner may answer with the first time round. */
function firingAfter(job: Cron, ms: number): number {
  for (let fromMs = ms; ; fromMs += 60_000) {
    const nextMs = job.nextRun(new Date(fromMs))?.getTime() ?? Infinity;
    if (nextMs > ms) return nextMs;
  }
}

function isZone(zone: string): boolean {
  if (zone === "UTC" || zone === "Local") return true;
  try {
    // Newer runtimes take an offset for a zone, and nats-server does not.
    return /^[a-z]/i.test(zone) && Boolean(new Intl.DateTimeFormat("en", { timeZone: zone }));
  } catch {
    return false;
  }
}
