import { CLOCK_STEP_MS } from "../../platform/clock-watch.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { type ConsumerState, LOCAL } from "../machine/consumer/consumer-state.js";
import { nextExpiryMs } from "../machine/retention.js";
import type { MachineState } from "../machine/state.js";

/** Finding the leases that have ended reads all of them, so a consumer with very many is looked at less often. */
const LEASES_READ_PER_MS = 5000;
/** Messages that age out one after another are taken this long's worth at a time. */
const EXPIRY_GRAIN_MS = 10;
/** Fewer ids than this are left for the stream's next command to expire. */
const IDS_WORTH_A_TICK = 1024;
/** More than this would stall the command that found them expired, so they go as they came, a grain at a time. */
const IDS_AT_ONCE_MAX = 50_000;
const IDS_GRAIN_MS = 100;
/** No leader lasts ten years, so a lease that ends later needs no timer. */
const HORIZON_MS = 10 * 365 * 86_400_000;

/**
 * A leader's one timer for a stream, set only while something is going to expire. The machine reads no clock,
 * so when it rings, time is brought to the machine as a command.
 */
export class Alarm {
  #timer: Timer | undefined;
  #atMs = Infinity;
  /** No consumer needs looking at before this. */
  #leasesAtMs = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly streamClock: { nowMs(): number },
    private readonly state: MachineState,
    /** Takes the ids of the consumers that are due, and the consumers to review afterwards. */
    private readonly tick: (due: number[], toReview: ConsumerState[]) => void,
  ) {}

  /** To be called after each change, with the consumers that it touched. */
  review(consumers: Iterable<ConsumerState>): void {
    for (const { pending } of consumers) {
      const dueMs = Math.max(pending.deadlineBoundMs, this.state.nowMs + pending.size / LEASES_READ_PER_MS);
      this.#leasesAtMs = Math.min(this.#leasesAtMs, dueMs);
    }
    const atMs = Math.min(this.#streamDeadlineMs(), this.#leasesAtMs);
    if (atMs >= this.#atMs || atMs > this.streamClock.nowMs() + HORIZON_MS) return;
    this.cancel();
    this.#atMs = atMs;
    // In format 1 time can go back, and the machine has to hear of that before any deadline means anything.
    const nowMs = this.streamClock.nowMs();
    this.#timer = this.clock.after(this.#clockWentBack(nowMs) ? 0 : Math.max(1, atMs - nowMs), () =>
      this.#ring(),
    );
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#atMs = Infinity;
  }

  #ring(): void {
    this.cancel();
    const nowMs = this.streamClock.nowMs();
    const wentBack = this.#clockWentBack(nowMs);
    // Messages may age out a hundred times a second, which must not cost a look at every consumer each time.
    const readsLeases = wentBack || this.#leasesAtMs <= nowMs;
    const consumers = readsLeases ? [...this.state.consumers.all()] : [];
    if (readsLeases) this.#leasesAtMs = Infinity;
    const due = consumers.filter(
      ({ pending, id }) =>
        id !== LOCAL && pending.deadlineBoundMs <= nowMs && pending.tightenDeadline() <= nowMs,
    );
    if (due.length > 0 || this.#streamDeadlineMs() <= nowMs || wentBack)
      this.tick(
        due.map(({ id }) => id),
        consumers,
      );
    else this.review(consumers);
  }

  #clockWentBack(nowMs: number): boolean {
    return nowMs < this.state.nowMs - CLOCK_STEP_MS;
  }

  #streamDeadlineMs(): number {
    const ageMs = Math.max(nextExpiryMs(this.state), this.state.nowMs + EXPIRY_GRAIN_MS);
    return Math.min(ageMs, this.#idsDeadlineMs());
  }

  #idsDeadlineMs(): number {
    const { duplicates, duplicateWindowMs } = this.state;
    if (duplicates.size < IDS_WORTH_A_TICK) return Infinity;
    const storedMs =
      duplicates.size > IDS_AT_ONCE_MAX ? duplicates.oldestTimeMs + IDS_GRAIN_MS : duplicates.newestTimeMs;
    return storedMs + duplicateWindowMs;
  }
}
