import type { Clock, Timer } from "../platform/clock.js";

const TICK_MS = 100;

export interface Ticked {
  readonly wantsTicks: boolean;
  tick(): void;
}

/**
 * The one timer that all the groups of a node share. With no group awake, it is not set.
 *
 * Ticks and campaigns both send messages again that have had no answer. Thousands of groups that did so at their own
 * pace would send more than a peer can read, and every election would time out behind the others' retries. So only
 * `groupsPerTick` groups have each in one period, and the rest wait in turn, which stretches their timeouts to the load.
 */
export class Ticker {
  readonly #clock: Clock;
  readonly #groupsPerTick: number;
  /** These two are in the order of their turns. */
  readonly #awake = new Set<Ticked>();
  readonly #waitingCampaigns = new Set<() => void>();
  /** In this period. */
  #campaignCount = 0;
  #timer: Timer | undefined;

  constructor(clock: Clock, groupsPerTick: number) {
    this.#clock = clock;
    this.#groupsPerTick = groupsPerTick;
  }

  /** Ticks the group once, if it still wants that by then. */
  wake(group: Ticked): void {
    this.#awake.add(group);
    this.#schedule();
  }

  /** Calls back after the delay, or later if too many other groups have just campaigned. */
  campaignAfter(delayMs: number, callback: () => void): Timer {
    const campaign = (): void => {
      this.#campaignCount++;
      this.#schedule();
      callback();
    };
    const timer = this.#clock.after(delayMs, () => {
      if (this.#campaignCount < this.#groupsPerTick) campaign();
      else this.#waitingCampaigns.add(campaign);
    });
    return {
      cancel: () => {
        timer.cancel();
        this.#waitingCampaigns.delete(campaign);
      },
    };
  }

  stop(): void {
    this.#timer?.cancel();
    this.#awake.clear();
    this.#waitingCampaigns.clear();
  }

  #schedule(): void {
    this.#timer ??= this.#clock.after(TICK_MS, () => this.#tick());
  }

  #tick(): void {
    const groups: Ticked[] = [];
    for (const group of this.#awake) {
      if (groups.length === this.#groupsPerTick) break;
      this.#awake.delete(group);
      if (group.wantsTicks) groups.push(group);
    }
    this.#timer = undefined;
    if (this.#awake.size > 0) this.#schedule();
    for (const group of groups) if (group.wantsTicks) group.tick();

    this.#campaignCount = 0;
    for (const campaign of this.#waitingCampaigns) {
      if (this.#campaignCount === this.#groupsPerTick) break;
      this.#waitingCampaigns.delete(campaign);
      campaign();
    }
  }
}
