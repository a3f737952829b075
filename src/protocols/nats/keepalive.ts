import type { Clock, Timer } from "../../platform/clock.js";
import type { Connection } from "../../platform/network.js";
import type { NatsSettings } from "./settings.js";

export interface KeepaliveOwner {
  /** Whether we are not reading from it, in which case its silence says nothing. */
  readonly readsHeld: boolean;
  sendPing(): void;
  onStale(): void;
}

type PingSettings = Pick<NatsSettings, "pingIntervalMs" | "websocketPingIntervalMs" | "pingsOutstandingMax">;

/** Finds out that a client is gone. One that has answered a ping is not pinged again while it keeps sending. */
export class Keepalive {
  readonly #clock: Clock;
  readonly #settings: PingSettings;
  readonly #kind: Connection["kind"];
  readonly #owner: KeepaliveOwner;
  #timer: Timer;
  #outstanding = 0;
  #everAnswered = false;
  #heard = false;

  constructor(clock: Clock, settings: PingSettings, kind: Connection["kind"], owner: KeepaliveOwner) {
    this.#clock = clock;
    this.#settings = settings;
    this.#kind = kind;
    this.#owner = owner;
    this.#timer = clock.after(this.#intervalMs, this.#tick);
  }

  get #intervalMs(): number {
    const { pingIntervalMs, websocketPingIntervalMs = pingIntervalMs } = this.#settings;
    return this.#kind === "websocket" ? websocketPingIntervalMs : pingIntervalMs;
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
    this.#timer = this.#clock.after(this.#intervalMs, this.#tick);
    if (alive) return;
    if (++this.#outstanding > this.#settings.pingsOutstandingMax) this.#owner.onStale();
    else this.#owner.sendPing();
  };
}
