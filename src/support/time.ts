// Times are nanoseconds since 1970. They need 61 bits, so they are bigints.
import { unshared } from "./bytes.js";
import { putBytes, putDigits } from "./put.js";

const NANOSECONDS_PER_MS = 1_000_000n;
export const NANOSECONDS_PER_SECOND = 1_000_000_000n;

/** How Go prints a time that was never set, and so how the JetStream API says "none". */
export const ZERO_TIME = "0001-01-01T00:00:00Z";

/** That time, the start of the year 1, which is a time like any other wherever Go holds it by a pointer. */
export const ZERO_TIME_NANOSECONDS = -62_135_596_800n * NANOSECONDS_PER_SECOND;
/** Go's longest duration, about 292 years. */
const DURATION_MAX = 2n ** 63n - 1n;

/** The years 0 to 9999, which RFC 3339 can write. A zone's offset can take a time just outside them. */
const TIME_MIN = -62_167_219_200n * NANOSECONDS_PER_SECOND;
const TIME_MAX = 253_402_300_800n * NANOSECONDS_PER_SECOND - 1n;

const RFC_3339 = /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(?:Z|([+-])([01]\d|2[0-4]):([0-5]\d))$/;

/** RFC 3339 in UTC, with the fraction's trailing zeros dropped. */
export function formatTime(time: bigint): string {
  const nanoseconds = writable(time);
  const fraction = ((nanoseconds % NANOSECONDS_PER_SECOND) + NANOSECONDS_PER_SECOND) % NANOSECONDS_PER_SECOND;
  const seconds = Number((nanoseconds - fraction) / NANOSECONDS_PER_SECOND);
  return SCRATCH.toString("latin1", 0, putTime(SCRATCH, 0, seconds, Number(fraction)));
}

const SCRATCH = Buffer.alloc(32);
const SECONDS_PER_DAY = 86_400;
const [COLON, POINT, ZERO, ZULU] = [0x3a, 0x2e, 0x30, 0x5a];
/** By days since 1970, up to the `T`. Printing a `Date` would add most of a microsecond to each direct get. */
const dates = new Map<number, Buffer>();
const DATES_MAX = 4096;

/** As `formatTime`, into up to 30 bytes of a buffer. Gives the offset after them. */
export function putTime(target: Buffer, start: number, seconds: number, nanoseconds: number): number {
  const day = Math.floor(seconds / SECONDS_PER_DAY);
  let date = dates.get(day);
  if (date === undefined) {
    if (dates.size === DATES_MAX) dates.clear();
    date = unshared(Buffer.from(new Date(day * SECONDS_PER_DAY * 1000).toISOString().slice(0, 11)));
    dates.set(day, date);
  }
  const second = seconds - day * SECONDS_PER_DAY;
  let at = putDigits(target, putBytes(target, start, date), Math.floor(second / 3600), 2);
  target[at] = COLON;
  at = putDigits(target, at + 1, Math.floor(second / 60) % 60, 2);
  target[at] = COLON;
  at = putDigits(target, at + 1, second % 60, 2);
  if (nanoseconds > 0) {
    target[at] = POINT;
    at = putDigits(target, at + 1, nanoseconds, 9);
    while (target[at - 1] === ZERO) at--;
  }
  target[at] = ZULU;
  return at + 1;
}

/** Undefined unless the text is an RFC 3339 time. Digits finer than a nanosecond are dropped. */
export function parseTime(text: string): bigint | undefined {
  const [, whole, fraction = "", sign, hours = "0", minutes = "0"] = RFC_3339.exec(text) ?? [];
  if (whole === undefined) return undefined;
  const localMs = Date.parse(`${whole}Z`);
  // Date.parse takes 31 February for a day in March.
  if (Number.isNaN(localMs) || !new Date(localMs).toISOString().startsWith(whole)) return undefined;
  const offsetMs = (Number(hours) * 60 + Number(minutes)) * (sign === "-" ? -60_000 : 60_000);
  return writable(
    BigInt(localMs - offsetMs) * NANOSECONDS_PER_MS + BigInt(fraction.slice(0, 9).padEnd(9, "0")),
  );
}

function writable(time: bigint): bigint {
  return time < TIME_MIN ? TIME_MIN : time > TIME_MAX ? TIME_MAX : time;
}

/** The nearest duration that a Go client can read, for one that is not negative. */
export function clampDuration(nanoseconds: bigint): bigint {
  return nanoseconds < DURATION_MAX ? nanoseconds : DURATION_MAX;
}

/** For timers and comparisons with the clock. The result has a fraction, and is not exact. */
export function nanosecondsToMs(nanoseconds: bigint): number {
  return Number(nanoseconds / NANOSECONDS_PER_MS) + Number(nanoseconds % NANOSECONDS_PER_MS) / 1e6;
}

/** Keeps the fraction to a microsecond, which is all that a wall time in a `number` holds. */
export function msToNanoseconds(ms: number): bigint {
  const whole = Math.floor(ms);
  return BigInt(whole) * NANOSECONDS_PER_MS + BigInt(Math.round((ms - whole) * 1000) * 1000);
}

/** Wall time that moves by more than this against the monotonic clock has been set, and has not merely drifted. */
export const CLOCK_STEP_MS = 1000;
