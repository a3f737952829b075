import type { Authenticator } from "../../auth/authenticator.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import type { Accounts } from "../../routing/account.js";
import { type LameDuckOptions, OpenConnections } from "../connection/open-connections.js";
import type { Sockets } from "../connection/socket.js";
import { NatsClient, type NatsClientContext } from "./client.js";
import { type ClusterInfo, infoLine, isSameCluster, type NatsSettings, type Standing } from "./info.js";
import { ErrorText } from "./control-line.js";
import { NatsCounters, type NatsStats } from "./link.js";

export interface NatsFrontEndOptions {
  readonly platform: Pick<Platform, "clock" | "network" | "random">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly sockets: Sockets;
  readonly settings: NatsSettings;
}

/** Serves the NATS client protocol on one address. */
export class NatsFrontEnd {
  /** Of the listener that hands WebSocket connections to `accept`. */
  websocketAddress: Address | undefined = undefined;
  readonly #context: NatsClientContext;
  readonly #connections: OpenConnections<NatsClient>;
  #cluster: ClusterInfo | undefined = undefined;
  #lameDuck = false;

  private constructor({ platform, ...shared }: NatsFrontEndOptions) {
    this.#connections = new OpenConnections(platform);
    this.#context = {
      ...shared,
      clock: platform.clock,
      counters: new NatsCounters(),
      clients: shared.accounts.clients,
      onClosed: (client) => this.#connections.remove(client),
    };
  }

  static async listen(options: NatsFrontEndOptions): Promise<NatsFrontEnd> {
    const frontEnd = new NatsFrontEnd(options);
    await frontEnd.#connections.listen(options.settings.address, (connection) => frontEnd.accept(connection));
    return frontEnd;
  }

  /** With the port that was picked, if the settings left that open. */
  get address(): Address {
    return this.#connections.address ?? this.#context.settings.address;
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
    const { clients } = this.#connections;
    const stats = Object.assign(new NatsCounters(), this.#context.counters, { connections: clients.size });
    for (const client of clients) stats.add(client.stats);
    return stats;
  }

  /** Nobody is closed for being past a new limit, but their next operation is held to it. */
  setSettings(next: NatsSettings): void {
    const { settings } = this.#context;
    const concernsClients = next.maxPayloadBytes !== settings.maxPayloadBytes;
    // In place, since every connection holds the object.
    Object.assign(settings, next);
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
    if (!this.#connections.isStopping) {
      this.#lameDuck = true;
      this.#informClients();
    }
    return this.#connections.lameDuck(options);
  }

  /** Stops listening, gives each client a moment to take what is pending for it, and closes them all. */
  close(): Promise<void> {
    return this.#connections.close();
  }

  #informClients(): void {
    const standing = this.#standing;
    for (const client of this.#connections.clients) client.inform(standing);
  }

  /** Also for connections that came to another listener, such as that for WebSocket. */
  accept(connection: Connection): void {
    const connections = this.#connections;
    if (connections.isStopping) return connection.destroy();
    const { counters, settings } = this.#context;
    counters.totalConnections++;
    const client = new NatsClient(connection, this.#context, this.#standing);
    connections.add(client);
    client.start(settings.maxConnections > 0 && connections.clients.size > settings.maxConnections);
  }
}
