// When a schedule fires (ADR-51). Time zone data differs between hosts, so only a leader may come here.
import { parseGoDuration } from "../../../support/go-duration.js";
import type { Refusal } from "../../../support/refusal.js";
import { firstIndexWhere } from "../../../support/search.js";
import { nanosecondsToMs, parseTime } from "../../../support/time.js";
import { SCHEDULE_PATTERN_INVALID, SCHEDULE_ZONE_INVALID } from "../../machine/refusals.js";

const INTERVAL_MS_MIN = 1000;
/** A clock that is set back by less than this does not repeat the firing that it has just passed. */
const REPEAT_GUARD_MS = 600_000;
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

export interface Timetable {
  /** The first firing of a schedule that was stored at this time. */
  first(storedMs: number): number;
  /** The firing after the one due at `dueMs` and made at `nowMs`; Infinity if none. Those missed are passed over. */
  next(dueMs: number, nowMs: number): number;
  /** When a schedule that is due at `dueMs` should fire, given that the clock may since have been set back. */
  replan(dueMs: number, nowMs: number): number;
}

export function parseTimetable(pattern: string, zoneName: string | undefined): Timetable | Refusal {
  const zone = findZone(zoneName ?? "UTC");
  if (zone === undefined) return SCHEDULE_ZONE_INVALID;
  const timetable =
    pattern.length > PATTERN_LENGTH_MAX ? undefined : parse(pattern, zone, zoneName !== undefined);
  return timetable ?? SCHEDULE_PATTERN_INVALID;
}

function parse(pattern: string, zone: Zone, namesZone: boolean): Timetable | undefined {
  if (pattern.startsWith("@at ")) return namesZone ? undefined : once(pattern.slice("@at ".length));
  if (pattern.startsWith("@every ")) return namesZone ? undefined : every(pattern.slice("@every ".length));
  return cron(PREDEFINED.get(pattern) ?? pattern, zone);
}

function once(text: string): Timetable | undefined {
  const time = parseTime(text);
  return time === undefined
    ? undefined
    : { first: () => nanosecondsToMs(time), next: () => Infinity, replan: (dueMs) => dueMs };
}

function every(text: string): Timetable | undefined {
  const intervalMs = nanosecondsToMs(parseGoDuration(text) ?? 0n);
  if (intervalMs < INTERVAL_MS_MIN) return undefined;
  return {
    first: (storedMs) => Math.ceil(storedMs) + intervalMs,
    next: (dueMs, nowMs) => dueMs + intervalMs * (1 + Math.floor((nowMs - dueMs) / intervalMs)),
    replan: (dueMs, nowMs) => Math.min(dueMs, Math.ceil(nowMs) + intervalMs),
  };
}

function cron(line: string, zone: Zone): Timetable | undefined {
  const texts = line.trim().split(/\s+/);
  if (texts.length !== SPANS.length) return undefined;
  const fields = texts.map((text, at) => parseField(text, SPANS[at]!));
  if (fields.includes(undefined)) return undefined;
  const after = (afterMs: number): number => firingAfter(fields as readonly Field[] as Fields, zone, afterMs);
  const replan = (dueMs: number, nowMs: number): number => {
    const firstMs = after(nowMs);
    return firstMs - nowMs < REPEAT_GUARD_MS && after(firstMs) >= dueMs ? dueMs : firstMs;
  };
  return { first: after, next: (_, nowMs) => after(nowMs), replan };
}

// Cron lines of six fields (ADR-51), from seconds to the day of the week. A line fires at every instant whose local
// time it matches. So a time that daylight saving skips does not fire, and one that comes twice fires twice.

const SECOND_MS = 1000;
const DAY_MS = 86_400 * SECOND_MS;
/** The longest wait for a date: 29 February 2104 comes eight years after the one before it. */
const SEARCH_MS_MAX = 8 * 366 * DAY_MS;
/** No zone changes its offset and changes it back within this. */
const OFFSET_LASTS_MS = 6 * DAY_MS;

interface Span {
  readonly least: number;
  readonly most: number;
  /** The names of the values, from the least up. */
  readonly names?: readonly string[];
}

const SPANS: readonly Span[] = [
  { least: 0, most: 59 },
  { least: 0, most: 59 },
  { least: 0, most: 23 },
  { least: 1, most: 31 },
  { least: 1, most: 12, names: "jan feb mar apr may jun jul aug sep oct nov dec".split(" ") },
  { least: 0, most: 6, names: "sun mon tue wed thu fri sat".split(" ") },
];

const TERM = /^(?:([*?])(?:-\w+)?|(\+?\w+)(?:-(\+?\w+))?)(?:\/(\+?\d+))?$/;

interface Field {
  /** Ascending. */
  readonly values: readonly number[];
  /** It has a `*` or a `?` with no step above 1. */
  readonly isAny: boolean;
}

type Fields = readonly [
  seconds: Field,
  minutes: Field,
  hours: Field,
  days: Field,
  months: Field,
  weekdays: Field,
];

/** How far local time is ahead of UTC at an instant, in milliseconds. */
type Zone = (ms: number) => number;

/** By IANA name, or `Local` for this host's. Undefined if there is no such zone. */
function findZone(name: string): Zone | undefined {
  if (name === "UTC") return () => 0;
  if (name === "Local") return (ms) => -60_000 * new Date(ms).getTimezoneOffset();
  // Newer runtimes take an offset for a zone, and nats-server does not.
  if (!/^[a-z]/i.test(name)) return undefined;
  try {
    const format = new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
    return (ms) => {
      const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d\d):(\d\d)/.exec(format.format(ms)) ?? [];
      return (sign === "-" ? -60_000 : 60_000) * (60 * Number(hours) + Number(minutes));
    };
  } catch {
    return undefined;
  }
}

function parseField(text: string, span: Span): Field | undefined {
  const values = new Set<number>();
  let isAny = false;
  for (const term of text.split(",").filter((each) => each !== "")) {
    const [, star, from, to, stepText] = TERM.exec(term) ?? [];
    if ((star ?? from) === undefined) return undefined;
    const step = Number(stepText ?? 1);
    const first = from === undefined ? span.least : valueOf(from, span);
    const endsWeek = to !== undefined && span === SPANS.at(-1) && to.toLowerCase() === "sun" && first > 0;
    // A value with a step, such as `5/15` or `mon/2`, goes on to the end of its field.
    const isOpen = to === undefined ? (star ?? stepText) !== undefined : endsWeek;
    const last = isOpen ? span.most : to === undefined ? first : valueOf(to, span);
    if (!(span.least <= first && first <= last && last <= span.most && step > 0)) return undefined;
    for (let value = first; value <= last; value += step) values.add(value);
    // A range of weekdays may end on Sunday, as `fri-sun` does, though that is the first day and not the last.
    if (endsWeek && (last + 1 - first) % step === 0) values.add(0);
    isAny ||= star !== undefined && step === 1;
  }
  return values.size === 0 ? undefined : { values: [...values].sort((a, b) => a - b), isAny };
}

/** NaN for text that is neither a number nor a name. */
function valueOf(text: string, { least, names = [] }: Span): number {
  const named = names.indexOf(text.toLowerCase());
  if (named >= 0) return least + named;
  return /^\+?\d+$/.test(text) ? Number(text) : NaN;
}

/** Infinity if there is none. */
function firingAfter(fields: Fields, zone: Zone, afterMs: number): number {
  let fromMs = (Math.floor(afterMs / SECOND_MS) + 1) * SECOND_MS;
  for (;;) {
    const offsetMs = zone(fromMs);
    const firingMs = localMatchFrom(fields, fromMs + offsetMs) - offsetMs;
    const changeMs = firingMs === Infinity ? undefined : changeOfOffset(zone, fromMs, firingMs);
    if (changeMs === undefined) return firingMs;
    if (changeMs > afterMs + SEARCH_MS_MAX) return Infinity;
    fromMs = changeMs;
  }
}

/** The first second, up to `throughMs`, at which the zone's offset is not what it is at `fromMs`. */
function changeOfOffset(zone: Zone, fromMs: number, throughMs: number): number | undefined {
  const offsetMs = zone(fromMs);
  for (let startMs = fromMs; startMs < throughMs; startMs += OFFSET_LASTS_MS) {
    const endMs = Math.min(throughMs, startMs + OFFSET_LASTS_MS);
    if (zone(endMs) === offsetMs) continue;
    const hasChanged = (second: number): boolean => zone(startMs + second * SECOND_MS) !== offsetMs;
    return startMs + firstIndexWhere((endMs - startMs) / SECOND_MS, hasChanged) * SECOND_MS;
  }
  return undefined;
}

/** Both times are local, and counted as if they were UTC. */
function localMatchFrom(fields: Fields, fromMs: number): number {
  for (let dayMs = Math.floor(fromMs / DAY_MS) * DAY_MS; dayMs < fromMs + SEARCH_MS_MAX; dayMs += DAY_MS) {
    if (!matchesDay(fields, new Date(dayMs))) continue;
    const second = secondOfDayFrom(fields, (fromMs - dayMs) / SECOND_MS);
    if (second !== undefined) return dayMs + second * SECOND_MS;
  }
  return Infinity;
}

/** Where both the day of the month and the day of the week are restricted, either is enough. */
function matchesDay([, , , days, months, weekdays]: Fields, date: Date): boolean {
  if (!months.values.includes(date.getUTCMonth() + 1)) return false;
  const [isDay, isWeekday] = [
    days.values.includes(date.getUTCDate()),
    weekdays.values.includes(date.getUTCDay()),
  ];
  return days.isAny || weekdays.isAny ? isDay && isWeekday : isDay || isWeekday;
}

function secondOfDayFrom([seconds, minutes, hours]: Fields, from: number): number | undefined {
  for (const hour of hours.values) {
    for (const minute of minutes.values) {
      const start = 3600 * hour + 60 * minute;
      const second = start + 60 > from ? seconds.values.find((each) => start + each >= from) : undefined;
      if (second !== undefined) return start + second;
    }
  }
  return undefined;
}
