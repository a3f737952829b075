import type { Platform } from "../platform/platform.js";

export interface LameDuckOptions {
  /** How long clients have to leave by themselves. */
  readonly gracePeriodMs: number;
  /** By when the last is closed, the grace period included. */
  readonly durationMs: number;
}

/** Clients are spaced out only to spare the servers they move to, and a few need no more room than this. */
const INTERVAL_MS_MAX = 1000;

/**
 * After the grace period, closes the links one by one at uneven intervals, until the result is called.
 * Their owner takes each out of `links` when it has closed.
 */
export function easeOff(
  { clock, random }: Pick<Platform, "clock" | "random">,
  links: { readonly size: number; keys(): Iterator<{ close(): void }, undefined> },
  { gracePeriodMs, durationMs }: LameDuckOptions,
): () => void {
  // It is live, so it passes over those that leave before their turn.
  const remaining = links.keys();
  let dueMs = clock.monotonicMs() + gracePeriodMs;
  let intervalMs = 0;
  let timer = clock.after(gracePeriodMs, () => {
    intervalMs = Math.min(Math.max(durationMs - gracePeriodMs, 0) / links.size, INTERVAL_MS_MAX);
    closeThoseDue();
  });

  // Several may be due at once: a timer is late by more than the interval when there are very many.
  function closeThoseDue(): void {
    const nowMs = clock.monotonicMs();
    do {
      const link = remaining.next().value;
      if (!link) return;
      link.close();
      dueMs += (intervalMs * (1 + random.fraction())) / 2;
    } while (dueMs <= nowMs);
    timer = clock.after(dueMs - nowMs, closeThoseDue);
  }

  return () => timer.cancel();
}
