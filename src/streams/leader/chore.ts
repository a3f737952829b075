import type { Clock, Timer } from "../../platform/clock.js";
import type { Refusal } from "../../support/refusal.js";
import type { MachineState } from "../machine/state.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { StoredMessage } from "./stream.js";
import type { StreamClock } from "../machine/time.js";
import type { FeatureOrder } from "../features/commands.js";
import type { Content } from "../../support/headers.js";
import type { RunsOutcome } from "../features/batches/runs.js";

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
