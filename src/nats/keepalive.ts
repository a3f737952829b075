import type { Clock, Timer } from "../platform/clock.js";
import type { NatsSettings } from "./settings.js";

export interface KeepaliveOwner {
  /** Whether we are not reading from it, in which case its silence says nothing. */
  readonly readsHeld: boolean;
  sendPing(): void;
  onStale(): void;
}

type PingSettings = Pick<NatsSettings, "pingIntervalMs" | "pingsOutstandingMax">;

/** Finds out that a client is gone. One that has answered a ping is not pinged again while it keeps sending. */
export class Keepalive {
  readonly #clock: Clock;
  readonly #settings: PingSettings;
  readonly #owner: KeepaliveOwner;
  #timer: Timer;
  #outstanding = 0;
  #everAnswered = false;
  #heard = false;

  constructor(clock: Clock, settings: PingSettings, owner: KeepaliveOwner) {
    this.#clock = clock;
    this.#settings = settings;
    this.#owner = owner;
    this.#timer = clock.after(settings.pingIntervalMs, this.#tick);
  }

  onData(): void {
    this.#heard = true;
  }

  onPong(): void {
    this.#outstanding = 0;
    this.#everAnswered = true;
    this.#heard = false;
  }

  stop(): void {
    this.#timer.cancel();
  }

  readonly #tick = (): void => {
    const alive = (this.#heard && this.#everAnswered) || this.#owner.readsHeld;
    this.#heard = false;
    this.#timer = this.#clock.after(this.#settings.pingIntervalMs, this.#tick);
    if (alive) return;
    if (++this.#outstanding > this.#settings.pingsOutstandingMax) this.#owner.onStale();
    else this.#owner.sendPing();
  };
}
