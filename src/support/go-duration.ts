// Durations as Go writes them ("1m30s", "250ms"), which is how they appear in naks and in statuses.

const SECOND = 1_000_000_000n;
const MINUTE = 60n * SECOND;
const HOUR = 60n * MINUTE;

const UNITS = new Map([
  ["ns", 1n],
  ["us", 1000n],
  ["\u00b5s", 1000n],
  ["\u03bcs", 1000n],
  ["ms", 1_000_000n],
  ["s", SECOND],
  ["m", MINUTE],
  ["h", HOUR],
]);

/** Several times the longest that Go prints. */
const TEXT_LENGTH_MAX = 128;

/** Nanoseconds; undefined unless the text is a duration. */
export function parseGoDuration(text: string): bigint | undefined {
  if (text.length > TEXT_LENGTH_MAX) return undefined;
  const terms = text.replace(/^[+-]/, "");
  if (terms === "0") return 0n;
  let total = 0n;
  let covered = 0;
  for (const [term, whole = "", fraction = "", unit = ""] of terms.matchAll(/(\d*)(?:\.(\d*))?([^\d.]+)/gy)) {
    const scale = UNITS.get(unit);
    if (scale === undefined || whole + fraction === "") return undefined;
    total += (BigInt(whole + fraction) * scale) / 10n ** BigInt(fraction.length);
    covered += term.length;
  }
  if (covered === 0 || covered < terms.length) return undefined;
  return text.startsWith("-") ? -total : total;
}

/** For durations above zero. */
export function formatGoDuration(nanoseconds: bigint): string {
  if (nanoseconds < 1000n) return `${nanoseconds}ns`;
  if (nanoseconds < 1_000_000n) return `${decimal(nanoseconds, 3)}\u00b5s`;
  if (nanoseconds < SECOND) return `${decimal(nanoseconds, 6)}ms`;
  const hours = nanoseconds < HOUR ? "" : `${nanoseconds / HOUR}h`;
  const minutes = nanoseconds < MINUTE ? "" : `${(nanoseconds % HOUR) / MINUTE}m`;
  return `${hours}${minutes}${decimal(nanoseconds % MINUTE, 9)}s`;
}

function decimal(value: bigint, places: number): string {
  const digits = value.toString().padStart(places + 1, "0");
  const fraction = digits.slice(-places).replace(/0+$/, "");
  return digits.slice(0, -places) + (fraction === "" ? "" : `.${fraction}`);
}
