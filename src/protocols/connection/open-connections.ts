import type { Timer } from "../../platform/clock.js";
import type { Address, Connection, Listener } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";

export interface LameDuckOptions {
  /** How long clients have to leave by themselves. */
  readonly gracePeriodMs: number;
  /** By when the last is closed, the grace period included. */
  readonly durationMs: number;
}

/** Clients are spaced out only to spare the servers they move to, and a few need no more room than this. */
const LAME_DUCK_INTERVAL_MS_MAX = 1000;

/** A front end's listener and its clients. To stop, it takes no more connections, and waits for those that it has. */
export class OpenConnections<Client extends { close(): void }> {
  readonly #platform: Pick<Platform, "clock" | "network" | "random">;
  readonly #clients = new Set<Client>();
  #listener: Listener | undefined = undefined;
  #emptied: Promise<void> | undefined = undefined;
  #onEmptied: (() => void) | undefined = undefined;
  #lameDuckTimer: Timer | undefined = undefined;

  constructor(platform: Pick<Platform, "clock" | "network" | "random">) {
    this.#platform = platform;
  }

  get clients(): ReadonlySet<Client> {
    return this.#clients;
  }

  /** With the port that was picked. Undefined until it listens. */
  get address(): Address | undefined {
    return this.#listener?.address;
  }

  get isStopping(): boolean {
    return this.#emptied !== undefined;
  }

  async listen(address: Address, accept: (connection: Connection) => void): Promise<void> {
    this.#listener = await this.#platform.network.listen(address, accept);
  }

  add(client: Client): void {
    this.#clients.add(client);
  }

  /** The client's connection is gone. */
  remove(client: Client): void {
    this.#clients.delete(client);
    if (this.#clients.size > 0) return;
    this.#lameDuckTimer?.cancel();
    this.#onEmptied?.();
  }

  /** After the grace period, closes the clients one by one at uneven intervals. Resolves when all are gone. */
  lameDuck({ gracePeriodMs, durationMs }: LameDuckOptions): Promise<void> {
    const { clock } = this.#platform;
    if (this.isStopping || this.#clients.size === 0) return this.#stopListening();
    const dueMs = clock.monotonicMs() + gracePeriodMs;
    this.#lameDuckTimer = clock.after(gracePeriodMs, () => {
      const evenMs = Math.max(durationMs - gracePeriodMs, 0) / this.#clients.size;
      // The iterator is live, so it passes over clients that leave before their turn.
      this.#closeThoseDue(this.#clients.values(), dueMs, Math.min(evenMs, LAME_DUCK_INTERVAL_MS_MAX));
    });
    return this.#stopListening();
  }

  /** Gives each client a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    const emptied = this.#stopListening();
    this.#lameDuckTimer?.cancel();
    for (const client of this.#clients) client.close();
    return emptied;
  }

  /** Several may be due at once: a timer is late by more than the interval when there are very many. */
  #closeThoseDue(remaining: Iterator<Client, undefined>, firstDueMs: number, intervalMs: number): void {
    const { clock, random } = this.#platform;
    const nowMs = clock.monotonicMs();
    let dueMs = firstDueMs;
    do {
      const client = remaining.next().value;
      if (!client) return;
      client.close();
      dueMs += (intervalMs * (1 + random.fraction())) / 2;
    } while (dueMs <= nowMs);
    this.#lameDuckTimer = clock.after(dueMs - nowMs, () => this.#closeThoseDue(remaining, dueMs, intervalMs));
  }

  #stopListening(): Promise<void> {
    return (this.#emptied ??= new Promise((resolve) => {
      this.#onEmptied = resolve;
      this.#listener?.close();
      if (this.#clients.size === 0) resolve();
    }));
  }
}
