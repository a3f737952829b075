import type { Clock, Timer } from "../../platform/clock.js";

/** How late a deadline may be noticed. */
export const TICK_MS = 250;

/** A timer that is this late means that the server was not running. It then reads for as long before it judges. */
const STALL_MS = 1000;

export interface Watched {
  /** The tick that it is filed under, or 0. Only `TimerWheel` writes it. */
  filedTick: number;
  /** Called at or after the time that it asked for. It may ask again. */
  onDue(nowMs: number): void;
}

/**
 * One coarse timer for every connection's deadlines. A deadline that moves later, as a keep-alive does with
 * each packet, costs nothing until its old time comes and its owner asks again.
 */
export class TimerWheel {
  readonly #clock: Clock;
  readonly #byTick = new Map<number, Set<Watched>>();
  #timer: Timer | undefined = undefined;
  #sweptTick = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Does nothing if it is already due sooner. */
  wakeBy(watched: Watched, dueMs: number): void {
    if (dueMs === Infinity) return;
    if (this.#timer === undefined) {
      this.#sweptTick = Math.floor(this.#clock.monotonicMs() / TICK_MS);
      this.#wait();
    }
    const tick = Math.max(Math.ceil(dueMs / TICK_MS), this.#sweptTick + 1);
    if (watched.filedTick !== 0 && watched.filedTick <= tick) return;
    this.#unfile(watched);
    this.#byTick.set(tick, (this.#byTick.get(tick) ?? new Set<Watched>()).add(watched));
    watched.filedTick = tick;
  }

  forget(watched: Watched): void {
    this.#unfile(watched);
    if (this.#byTick.size > 0) return;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #unfile(watched: Watched): void {
    const filed = this.#byTick.get(watched.filedTick);
    if (filed?.delete(watched) && filed.size === 0) this.#byTick.delete(watched.filedTick);
    watched.filedTick = 0;
  }

  #wait(delayMs = TICK_MS): void {
    const dueMs = this.#clock.monotonicMs() + delayMs;
    const timer = this.#clock.after(delayMs, () => {
      const nowMs = this.#clock.monotonicMs();
      // A packet that a device began in time may be more than its socket held, and needs longer than one read.
      if (nowMs - dueMs > STALL_MS && delayMs === TICK_MS) return this.#wait(STALL_MS);
      // After a stall, what devices sent in time is still unread. It is read before they are judged.
      this.#clock.defer(() => this.#timer === timer && this.#sweep(nowMs));
    });
    this.#timer = timer;
  }

  #sweep(nowMs: number): void {
    const due: Watched[] = [];
    while (this.#sweptTick < Math.floor(nowMs / TICK_MS)) {
      for (const watched of this.#byTick.get(++this.#sweptTick) ?? []) due.push(watched);
    }
    for (const watched of due) this.#unfile(watched);
    this.#timer = undefined;
    if (this.#byTick.size > 0) this.#wait();
    for (const watched of due) watched.onDue(nowMs);
  }
}
