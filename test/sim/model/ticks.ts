// The model cannot know the instant at which the server stamped a message, so it counts time in ticks.
// Clients act only in the first half of a tick, and every duration is a whole number of ticks and a half.
// Whatever a duration ends therefore ends between two spells of activity, and the model knows which two.

export const TICK_MS = 200_000;
export const ACTIVE_MS_MAX = TICK_MS / 2 - 10_000;

/** A duration that, begun in one tick, is over when clients act `ticks` later. 0 stays 0, for no limit. */
export function toNanoseconds(ticks: number): number {
  return ticks === 0 ? 0 : (ticks - 0.5) * TICK_MS * 1e6;
}

export function toTicks(nanoseconds: number): number {
  return nanoseconds === 0 ? 0 : nanoseconds / 1e6 / TICK_MS + 0.5;
}
