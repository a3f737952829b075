export const ABSENT = "–";

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
] as const;
/** Controls, and the marks that reorder the text around them. */
const UNSEEN = /[\p{Cc}\p{Bidi_Control}]/gu;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat("en", {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

export function count(value: number | undefined): string {
  return value === undefined ? ABSENT : whole.format(value);
}

export function compact(value: number): string {
  return brief.format(value);
}

export function rate(value: number | undefined): string {
  if (value === undefined) return ABSENT;
  return `${value > 0 && value < 10 ? value.toFixed(1) : whole.format(value)}/s`;
}

export function bytes(value: number | undefined): string {
  if (value === undefined) return ABSENT;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${BYTE_UNITS[power]}`;
}

/** In its largest unit and the next. */
export function duration(ms: number): string {
  if (ms > 0 && ms < 1000) return `${Math.round(ms)} ms`;
  const seconds = Math.floor(ms / 1000);
  const at = TIME_UNITS.findIndex(([, size]) => seconds >= size);
  const [large, small] = [TIME_UNITS[at], TIME_UNITS[at + 1]];
  if (large === undefined) return "0 s";
  const rest = small && Math.floor((seconds % large[1]) / small[1]);
  return `${Math.floor(seconds / large[1])} ${large[0]}${rest ? ` ${rest} ${small[0]}` : ""}`;
}

export function timeOfDay(ms: number): string {
  return clock.format(ms);
}

export function dateTime(time: string | undefined): string {
  const ms = Date.parse(time ?? "");
  return ms > 0 ? calendar.format(ms) : ABSENT;
}

export function plural(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Spells out the characters that would hide, or disguise their neighbours, but for those `kept`. */
export function visible(text: string, kept = ""): string {
  return text.replace(UNSEEN, (character) =>
    kept.includes(character) ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
