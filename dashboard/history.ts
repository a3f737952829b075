// What the charts show. The server keeps no history, so this begins when the page is opened.
import type { Sampled } from "./shapes.js";

const POINTS_MAX = 300;
/** Of each kind. Those noted longest ago are forgotten. */
const KEYS_MAX = 2000;
/** Over a longer silence a line would show what nobody measured. */
const GAP_MS = 20_000;
/** Two polls that nearly coincide would make a rate of noise. */
const RATE_MS_MIN = 250;

export interface Trail {
  readonly seconds: number[];
  readonly values: (number | null)[];
}

interface Count extends Sampled {
  readonly count: number;
  readonly rate: number | undefined;
}

const trails = new Map<string, Trail>();
const counts = new Map<string, Count>();

export function trailOf(key: string): Trail {
  return trails.get(key) ?? { seconds: [], values: [] };
}

export function latest(key: string): number | undefined {
  return trailOf(key).values.at(-1) ?? undefined;
}

export function noteValue(key: string, value: number | undefined): void {
  const trail = trailOf(key);
  const now = Date.now() / 1000;
  const last = trail.seconds.at(-1) ?? now;
  if (now - last > GAP_MS / 1000) add(trail, (last + now) / 2, null);
  add(trail, now, value ?? null);
  keep(trails, key, trail);
}

/** Per second since it was last asked. Undefined at first, and when another server has begun the count anew. */
export function rateOf(
  key: string,
  { server, sampledAtMs }: Sampled,
  count: number | undefined,
): number | undefined {
  if (count === undefined) return undefined;
  const last = counts.get(key);
  const elapsedMs = last?.server === server ? sampledAtMs - last.sampledAtMs : -1;
  if (elapsedMs >= 0 && elapsedMs < RATE_MS_MIN) return last?.rate;
  const follows = last !== undefined && elapsedMs > 0 && elapsedMs < GAP_MS && count >= last.count;
  const rate = follows ? (1000 * (count - last.count)) / elapsedMs : undefined;
  keep(counts, key, { server, sampledAtMs, count, rate });
  return rate;
}

export function noteRate(key: string, sampled: Sampled, count: number | undefined): void {
  noteValue(key, rateOf(key, sampled, count));
}

function add({ seconds, values }: Trail, at: number, value: number | null): void {
  seconds.push(at);
  if (values.push(value) <= POINTS_MAX) return;
  seconds.shift();
  values.shift();
}

function keep<Value>(map: Map<string, Value>, key: string, value: Value): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > KEYS_MAX) map.delete(map.keys().next().value!);
}
