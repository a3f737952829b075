// The advisories that say a whole server is in trouble. Trouble comes in floods, so each is sent once in a while.
import type { Clock } from "../platform/clock.js";
import type { Refusal } from "../support/refusal.js";
import { DISK_FULL, OVER_SERVER_LIMIT } from "./machine/refusals.js";
import type { Advisories } from "./advisories.js";

const QUIET_MS = 10_000;

export class ServerAlarms {
  #spaceQuietUntilMs = -Infinity;
  #requestsQuietUntilMs = -Infinity;
  /** Since the last advisory. */
  #droppedCount = 0;

  constructor(
    private readonly clock: Clock,
    private readonly origin: { readonly server: string; cluster(): string | undefined },
    private readonly audience: () => Advisories[],
  ) {}

  onRefused(stream: string, refusal: Refusal): void {
    if (refusal !== DISK_FULL && refusal !== OVER_SERVER_LIMIT) return;
    const nowMs = this.clock.monotonicMs();
    if (nowMs < this.#spaceQuietUntilMs) return;
    this.#spaceQuietUntilMs = nowMs + QUIET_MS;
    for (const advisories of this.audience())
      advisories.outOfSpace(this.origin.server, this.origin.cluster(), stream);
  }

  onRequestDropped(): void {
    const nowMs = this.clock.monotonicMs();
    this.#droppedCount++;
    if (nowMs < this.#requestsQuietUntilMs) return;
    this.#requestsQuietUntilMs = nowMs + QUIET_MS;
    for (const advisories of this.audience())
      advisories.apiLimitReached(this.origin.server, this.#droppedCount);
    this.#droppedCount = 0;
  }
}
