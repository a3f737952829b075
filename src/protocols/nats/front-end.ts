import type { Authenticator } from "../../auth/authenticator.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import type { Accounts } from "../../routing/account.js";
import { Doorway } from "../../routing/doorway.js";
import type { LameDuckOptions } from "../../routing/lame-duck.js";
import { Client, type ClientContext } from "./client.js";
import { type ClusterInfo, infoLine, isSameCluster, type Standing } from "./info.js";
import { Link } from "./link.js";
import { Outboxes } from "./outbox.js";
import { ErrorText, ProtocolError } from "./protocol-error.js";
import type { NatsSettings } from "./settings.js";
import { Counters, type NatsStats } from "./stats.js";

export interface NatsFrontEndOptions {
  readonly platform: Pick<Platform, "clock" | "network" | "random">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly settings: NatsSettings;
}

/** Serves the NATS client protocol on one address. */
export class NatsFrontEnd {
  /** Of the listener that hands WebSocket connections to `accept`. */
  websocketAddress: Address | undefined = undefined;
  readonly #context: ClientContext;
  readonly #doorway: Doorway;
  readonly #links = new Map<Link, Client>();
  #cluster: ClusterInfo | undefined = undefined;
  #lameDuck = false;

  private constructor({
    platform: { clock, random },
    logger,
    accounts,
    authenticator,
    settings,
  }: NatsFrontEndOptions) {
    const outboxes = new Outboxes(clock, settings.writeDeadlineMs);
    this.#context = {
      clock,
      logger,
      settings,
      outboxes,
      counters: new Counters(),
      roster: accounts.roster,
      accounts,
      authenticator,
    };
    this.#doorway = new Doorway({ clock, random }, this.#links);
  }

  static async listen(options: NatsFrontEndOptions): Promise<NatsFrontEnd> {
    const frontEnd = new NatsFrontEnd(options);
    const { platform, settings } = options;
    frontEnd.#doorway.listener = await platform.network.listen(settings.address, (connection) =>
      frontEnd.accept(connection),
    );
    return frontEnd;
  }

  /** With the port that was picked, if the settings left that open. */
  get address(): Address {
    return this.#doorway.listener?.address ?? this.#context.settings.address;
  }

  get #standing(): Standing {
    const { address, websocketAddress } = this;
    return { address, websocketAddress, cluster: this.#cluster, lameDuck: this.#lameDuck };
  }

  /**
   * All that is said to a client which is closed as soon as it is accepted. Clients read no error before an INFO, and
   * one that is reconnecting takes its list of servers and its limit on payloads from it.
   */
  farewell(): string {
    const { settings, authenticator } = this.#context;
    const client = { id: 0, remote: { host: "", port: 0 }, tlsOffer: undefined, isWebSocket: false };
    const challenge = { isRequired: !authenticator.isOpen("STANDARD"), nonce: authenticator.newNonce() };
    return `${infoLine(settings, this.#standing, client, challenge)}-ERR '${ErrorText.tooManyConnections}'\r\n`;
  }

  stats(): NatsStats {
    const stats = Object.assign(new Counters(), this.#context.counters, { connections: this.#links.size });
    for (const { visit } of this.#links.keys()) stats.add(visit);
    return stats;
  }

  /** Nobody is closed for being past a new limit, but their next operation is held to it. */
  setSettings(next: NatsSettings): void {
    const { settings, outboxes } = this.#context;
    const concernsClients = next.maxPayloadBytes !== settings.maxPayloadBytes;
    // In place, since every connection holds the object.
    Object.assign(settings, next);
    outboxes.writeDeadlineMs = next.writeDeadlineMs;
    if (concernsClients) this.#informClients();
  }

  /** Clients hear of it only if it changes what they were told. */
  setCluster(cluster: ClusterInfo): void {
    const before = this.#cluster;
    this.#cluster = cluster;
    if (!before || !isSameCluster(before, cluster)) this.#informClients();
  }

  /** Stops listening, asks clients to move, and then closes them a few at a time. Resolves when all are gone. */
  lameDuck(options: LameDuckOptions): Promise<void> {
    if (this.#doorway.emptied) return this.#doorway.emptied;
    this.#lameDuck = true;
    this.#informClients();
    return this.#doorway.lameDuck(options);
  }

  /** Stops listening, gives each client a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    return this.#doorway.close();
  }

  #informClients(): void {
    const standing = this.#standing;
    for (const client of this.#links.values()) client.inform(standing);
  }

  /** Also for connections that came to another listener, such as that for WebSocket. */
  accept(connection: Connection): void {
    if (this.#doorway.emptied) return connection.destroy();
    const { clock, counters, roster, settings } = this.#context;
    counters.totalConnections++;
    const link = new Link(roster.beginVisit(clock.nowMs()), connection, this.#context);
    const client = new Client(link, connection, this.#context, this.#standing);
    this.#links.set(link, client);
    roster.add(client);
    client.greet();
    link.start(client, () => this.#forget(link, client));
    if (settings.maxConnections > 0 && this.#links.size > settings.maxConnections) {
      link.fail(
        new ProtocolError(ErrorText.tooManyConnections, `max_connections is ${settings.maxConnections}`),
      );
    }
  }

  #forget(link: Link, client: Client): void {
    const { clock, counters, roster } = this.#context;
    counters.add(link.visit);
    roster.remove(client, clock.nowMs());
    this.#links.delete(link);
    this.#doorway.onLeft();
  }
}
