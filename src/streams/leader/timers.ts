// A leader's timers. The machine reads no clock, so whatever comes due is brought to it as a command.
import type { Clock, Timer } from "../../platform/clock.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Content } from "../../support/headers.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { Refusal } from "../../support/refusal.js";
import { CLOCK_STEP_MS } from "../../support/time.js";
import type { RunsOutcome } from "../features/batches/machine.js";
import type { FeatureOrder } from "../features/commands.js";
import { type ConsumerState, LOCAL } from "../machine/consumer/consumer-state.js";
import { nextExpiryMs } from "../machine/retention.js";
import type { MachineState } from "../machine/state.js";
import type { StreamClock } from "./clock.js";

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

/** Things that come due one after another are taken this long's worth at a time. */
const GRAIN_MS = 10;
const RETRY_MS = 1000;

/** What a stream's leader lends to its features, for one spell of leadership. */
export interface Lead {
  readonly state: MachineState;
  readonly clock: Clock;
  readonly streamClock: StreamClock;
  /** Logs it if the wall clock has been set. */
  readonly checkClock: () => void;
  readonly read: (sequences: readonly number[]) => MaybePromise<(StoredMessage | undefined)[]>;
  /** Why this node would not take the message now, with `earlierBytes` more ahead of it. */
  readonly refuse: (message: Content, earlierBytes: number) => Refusal | undefined;
  readonly send: (order: FeatureOrder, done?: (outcome: RunsOutcome | Refusal) => void) => void;
  /** Resolves once what has been sent is applied or given up. */
  readonly drained: () => Promise<void> | undefined;
  readonly fail: (error: unknown) => void;
}

/** Work that comes due with time and needs what the machine may not touch: payloads, or time zones. */
export interface Chore {
  /** In the stream's time, as `nowMs` is; Infinity if nothing will come due. */
  dueMs(lead: Lead): number;
  /** Sends commands for some of what is due. False if something has to be tried again later. */
  run(lead: Lead, nowMs: number): Promise<boolean>;
}

/** Runs a chore when it is due, one round at a time. There is a timer only while something will be. */
export class ChoreTimer {
  #timer: Timer | undefined;
  #atMs = Infinity;
  #busy = false;
  #stopped = false;

  constructor(
    private readonly lead: Lead,
    private readonly chore: Chore,
  ) {}

  /** To be called after each change. */
  review(pauseMs = 1): void {
    const dueMs = this.chore.dueMs(this.lead);
    if (this.#busy || this.#stopped || (dueMs >= this.#atMs && dueMs !== Infinity)) return;
    this.#cancel();
    if (dueMs === Infinity) return;
    const { clock, streamClock } = this.lead;
    this.#atMs = dueMs;
    this.#timer = clock.after(Math.max(pauseMs, dueMs - streamClock.nowMs()), () => {
      this.#ring().catch(this.lead.fail);
    });
  }

  stop(): void {
    this.#cancel();
    this.#stopped = true;
  }

  #cancel(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#atMs = Infinity;
  }

  async #ring(): Promise<void> {
    const { lead, chore } = this;
    this.#cancel();
    const nowMs = lead.streamClock.nowMs();
    if (chore.dueMs(lead) > nowMs) return this.review();
    this.#busy = true;
    const isDone = await chore.run(lead, nowMs);
    await lead.drained();
    this.#busy = false;
    this.review(isDone ? GRAIN_MS : RETRY_MS);
  }
}
