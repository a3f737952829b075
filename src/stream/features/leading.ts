import { ChoreTimer, type Lead } from "./chore.js";
import { MARKING } from "./markers.js";
import { RunSender } from "./run-sender.js";
import { Firing } from "./scheduler.js";

/** What the publishing features do on a stream's leader, for one spell of leadership. */
export class LeadingFeatures {
  readonly runs: RunSender;
  readonly #timers: readonly ChoreTimer[];

  constructor(lead: Lead) {
    this.runs = new RunSender(lead);
    this.#timers = [MARKING, new Firing()].map((chore) => new ChoreTimer(lead, chore));
  }

  /** To be called after each change. */
  review(): void {
    for (const timer of this.#timers) timer.review();
  }

  stop(): void {
    for (const timer of this.#timers) timer.stop();
  }
}
