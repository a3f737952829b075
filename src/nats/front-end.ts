import type { Logger } from "../platform/logger.js";
import type { Address, Connection, Listener } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import type { Accounts } from "../routing/account.js";
import { Client } from "./client.js";
import { Link, type LinkContext } from "./link.js";
import { Outboxes } from "./outbox.js";
import { ErrorText, ProtocolError } from "./protocol-error.js";
import type { NatsSettings } from "./settings.js";
import { Counters, type NatsStats } from "./stats.js";

export interface NatsFrontEndOptions {
  readonly platform: Pick<Platform, "clock" | "network">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly settings: NatsSettings;
}

/** Serves the NATS client protocol on one address. */
export class NatsFrontEnd {
  readonly #context: LinkContext;
  readonly #accounts: Accounts;
  readonly #links = new Set<Link>();
  #listener: Listener | undefined = undefined;
  #closed: Promise<void> | undefined = undefined;
  #onAllClosed: (() => void) | undefined = undefined;

  private constructor({ platform: { clock }, logger, accounts, settings }: NatsFrontEndOptions) {
    const outboxes = new Outboxes(clock, settings.writeDeadlineMs);
    this.#context = { clock, logger, settings, outboxes, counters: new Counters() };
    this.#accounts = accounts;
  }

  static async listen(options: NatsFrontEndOptions): Promise<NatsFrontEnd> {
    const frontEnd = new NatsFrontEnd(options);
    const { platform, settings } = options;
    frontEnd.#listener = await platform.network.listen(settings.address, (connection) =>
      frontEnd.#accept(connection),
    );
    return frontEnd;
  }

  /** With the port that was picked, if the settings left that open. */
  get address(): Address {
    return this.#listener?.address ?? this.#context.settings.address;
  }

  stats(): NatsStats {
    return Object.assign({ connections: this.#links.size }, this.#context.counters);
  }

  /** Stops listening, gives each client a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    this.#closed ??= new Promise((resolve) => {
      this.#onAllClosed = resolve;
      this.#listener?.close();
      for (const link of this.#links) link.close();
      if (this.#links.size === 0) resolve();
    });
    return this.#closed;
  }

  #accept(connection: Connection): void {
    if (this.#closed) return connection.destroy();
    const { counters, settings } = this.#context;
    const link = new Link(++counters.totalConnections, connection, this.#context);
    const client = new Client(link, this.#context, this.#accounts.global, this.address);
    this.#links.add(link);
    client.greet();
    link.start(client, () => this.#forget(link));
    if (settings.maxConnections > 0 && this.#links.size > settings.maxConnections) {
      link.fail(
        new ProtocolError(ErrorText.tooManyConnections, `max_connections is ${settings.maxConnections}`),
      );
    }
  }

  #forget(link: Link): void {
    this.#links.delete(link);
    if (this.#links.size === 0) this.#onAllClosed?.();
  }
}
