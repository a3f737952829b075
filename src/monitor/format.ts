// Values as nats-server's monitoring writes them.
import type { Clock } from "../platform/clock.js";
import { clampDuration, formatTime, msToNanoseconds } from "../support/time.js";

export function timeView(ms: number): string {
  return formatTime(msToNanoseconds(ms));
}

export function nanoseconds(ms: number): bigint {
  return clampDuration(BigInt(Math.round(ms * 1e6)));
}

/** What every page begins with. */
export function pageHeader({ serverId, clock }: { serverId: string; clock: Clock }): object {
  return { server_id: serverId, now: timeView(clock.nowMs()) };
}

/** As "3d0h4m5s", from the largest unit that is not zero. */
export function formatUptime(ms: number): string {
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  const whole = `${Math.floor(days / 365)}y${days % 365}d${hours % 24}h${minutes % 60}m${seconds % 60}s`;
  return whole.replace(/^(?:0[ydhm])+/, "");
}

/** As Go parses a duration. */
export function formatRoundTrip(ms: number): string {
  const microseconds = Math.max(1, Math.round(ms * 1000));
  return microseconds < 1000 ? `${microseconds}µs` : `${microseconds / 1000}ms`;
}

export function sum<Item>(items: Iterable<Item>, amount: (item: Item) => number): number {
  let total = 0;
  for (const item of items) total += amount(item);
  return total;
}

export interface Reply {
  readonly status: number;
  /** An object is sent as JSON. */
  readonly body: object | string;
  readonly contentType?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export function failure(code: number, status: string, error: string): Reply {
  return { status: code, body: { status, status_code: code, error } };
}
