import { watchClock } from "../../platform/clock-watch.js";
import { RunSender } from "../features/batches/leader.js";
import { MARKING } from "../features/expiry/leader.js";
import { Firing, Replanning } from "../features/schedules/leader.js";
import { ChoreTimer, type Lead } from "./timers.js";

/** What the publishing features do on a stream's leader, for one spell of leadership. */
export class LeadingFeatures {
  readonly runs: RunSender;
  readonly #timers: readonly ChoreTimer[];
  readonly #replanning = new Replanning();
  #stopWatching: (() => void) | undefined;

  constructor(private readonly lead: Lead) {
    this.runs = new RunSender(lead);
    this.#timers = [MARKING, new Firing(), this.#replanning].map((chore) => new ChoreTimer(lead, chore));
  }

  /** To be called after each change. */
  review(): void {
    const { state, clock, checkClock } = this.lead;
    for (const timer of this.#timers) timer.review();
    // Schedules go by the wall clock, so it cannot be left to the stream's next command to notice a change of it.
    if (state.schedules.earliestMs !== Infinity) this.#stopWatching ??= watchClock(clock, checkClock);
    else if (this.#stopWatching !== undefined) this.#unwatch();
  }

  /** The machine has heard that the wall clock was set. */
  onClockSet(): void {
    this.#replanning.restart();
  }

  stop(): void {
    for (const timer of this.#timers) timer.stop();
    this.#unwatch();
  }

  #unwatch(): void {
    this.#stopWatching?.();
    this.#stopWatching = undefined;
  }
}
