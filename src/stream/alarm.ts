import type { Clock, Timer } from "../platform/clock.js";
import { type ConsumerState, LOCAL } from "./consumer/consumer-state.js";
import { nextExpiryMs } from "./retention.js";
import type { MachineState } from "./state.js";
import { CLOCK_STEP_MS } from "./time.js";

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

  constructor(
    private readonly clock: Clock,
    private readonly state: MachineState,
    private readonly tick: (consumers: number[]) => void,
  ) {}

  /** To be called after each change, with the consumers that it touched. */
  review(consumers: Iterable<ConsumerState>): void {
    let atMs = this.#streamDeadlineMs();
    for (const { pending } of consumers) {
      atMs = Math.min(
        atMs,
        Math.max(pending.deadlineBoundMs, this.state.nowMs + pending.size / LEASES_READ_PER_MS),
      );
    }
    if (atMs >= this.#atMs || atMs > this.clock.nowMs() + HORIZON_MS) return;
    this.cancel();
    this.#atMs = atMs;
    // If the clock has been set back, the machine has to hear of it before any deadline means anything.
    const nowMs = this.clock.nowMs();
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
    const nowMs = this.clock.nowMs();
    const due: number[] = [];
    const others: ConsumerState[] = [];
    for (const consumer of this.state.consumers.all()) {
      const { pending, id } = consumer;
      if (id !== LOCAL && pending.deadlineBoundMs <= nowMs && pending.tightenDeadline() <= nowMs)
        due.push(id);
      else others.push(consumer);
    }
    // A tick is followed by a review of every consumer.
    if (due.length > 0 || this.#streamDeadlineMs() <= nowMs || this.#clockWentBack(nowMs)) this.tick(due);
    else this.review(others);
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
