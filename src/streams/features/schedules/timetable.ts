// When a schedule fires (ADR-51). Time zone data differs between hosts, so only a leader may come here.
import { parseGoDuration } from "../../../support/go-duration.js";
import { nanosecondsToMs, parseTime } from "../../../support/time.js";
import { Refusal } from "../../../support/refusal.js";
import { findZone, parseCron, type Zone } from "./cron.js";
import { SCHEDULE_PATTERN_INVALID, SCHEDULE_ZONE_INVALID } from "../refusals.js";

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
  const after = parseCron(line, zone);
  if (after === undefined) return undefined;
  const replan = (dueMs: number, nowMs: number): number => {
    const firstMs = after(nowMs);
    return firstMs - nowMs < REPEAT_GUARD_MS && after(firstMs) >= dueMs ? dueMs : firstMs;
  };
  return { first: after, next: (_, nowMs) => after(nowMs), replan };
}
