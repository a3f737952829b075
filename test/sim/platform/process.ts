import type { Timer } from "../../../src/platform/clock.js";
import type { Scheduler } from "./scheduler.js";

export type Death = "kill" | "powerCut";

/** One boot of a machine. Every callback into its code passes through here, and none after its death. */
export class Process {
  alive = true;
  private readonly deathHandlers: ((death: Death) => void)[] = [];
  private backlog: (() => void)[] | undefined;
  private pausedUntilMs = 0;

  constructor(
    readonly host: string,
    private readonly scheduler: Scheduler,
  ) {}

  schedule(delayMs: number, callback: () => void): Timer {
    return this.scheduler.schedule(delayMs, () => {
      if (this.backlog !== undefined) this.backlog.push(callback);
      else if (this.alive) callback();
    });
  }

  pause(durationMs: number): void {
    this.backlog ??= [];
    this.pausedUntilMs = Math.max(this.pausedUntilMs, this.scheduler.nowMs + durationMs);
    this.scheduler.schedule(durationMs, () => this.catchUp());
  }

  onDeath(handler: (death: Death) => void): void {
    this.deathHandlers.push(handler);
  }

  die(death: Death): void {
    if (!this.alive) return;
    this.alive = false;
    for (const handler of this.deathHandlers) handler(death);
  }

  /** One callback to an event, so that microtasks drain between them as they do at any other time. */
  private catchUp(): void {
    if (!this.alive || this.scheduler.nowMs < this.pausedUntilMs) return;
    const callback = this.backlog?.shift();
    if (callback === undefined) {
      this.backlog = undefined;
      return;
    }
    this.scheduler.schedule(0, () => this.catchUp());
    callback();
  }
}
