import { formatAddress } from "../config/addresses.js";
import type { ServerOptions } from "../config/options.js";
import type { Address, Listener, Network, WebSocketRoutes } from "../platform/network.js";
import { Sockets } from "../protocols/connection/socket.js";
import type { LeafFrontEnd } from "../protocols/leaf/front-end.js";
import type { MqttFrontEnd } from "../protocols/mqtt/front-end.js";
import type { SessionService } from "../protocols/mqtt/sessions/service.js";
import { NatsFrontEnd } from "../protocols/nats/front-end.js";
import type { NatsSettings } from "../protocols/nats/info.js";
import { assert } from "../support/assert.js";
import { listenFailure } from "./addresses.js";
import { type Commit, type Reloadable, RELOADABLE_LIMITS } from "./reload.js";
import type { ServerBasis, ServerSetup } from "./setup.js";
import { HOLDFAST_VERSION } from "./version.js";

const RELOADABLE_LEAF_OPTIONS: Reloadable["options"] = [
  "leafRemotes",
  "leafReconnectMs",
  "leafVersionMin",
  "leafPingIntervalMs",
  "leafPingsOutstandingMax",
  "leafWriteDeadlineMs",
];

/** Where clients and leaves come in, also over WebSocket, and the links that this server dials as a leaf. */
export class ClientPorts {
  mqtt: MqttFrontEnd | undefined = undefined;
  leaves: LeafFrontEnd | undefined = undefined;
  websocket: Address | undefined = undefined;
  #setup: ServerSetup;
  readonly #basis: ServerBasis;
  #frontEnd: NatsFrontEnd | undefined = undefined;
  readonly #listeners = new Listeners();
  readonly #sockets: Sockets;
  #isClosed = false;

  constructor(setup: ServerSetup, basis: ServerBasis) {
    this.#setup = setup;
    this.#basis = basis;
    this.#sockets = new Sockets(setup.platform);
  }

  get nats(): NatsFrontEnd {
    assert(this.#frontEnd !== undefined, "a server is handed out only once it listens");
    return this.#frontEnd;
  }

  /** If this fails, what had started is still here to be closed. */
  async listen(sessions: SessionService | undefined): Promise<void> {
    await this.#listenForNats();
    await this.#listenForMqtt(sessions);
    await this.#startLeaves();
    await this.#listenForWebSocket();
  }

  stopAccepting(): void {
    this.#listeners.closeAll();
  }

  /** Resolves once every client has been eased off. */
  lameDuck(): Promise<unknown> {
    const { lameDuckGracePeriodMs: gracePeriodMs, lameDuckDurationMs: durationMs } = this.#setup.options;
    const pace = { gracePeriodMs, durationMs };
    return Promise.all([this.nats.lameDuck(pace), this.mqtt?.lameDuck(pace)]);
  }

  close(): Promise<unknown> {
    this.#isClosed = true;
    return Promise.all([this.#frontEnd?.close(), this.mqtt?.close(), this.leaves?.close()]);
  }

  async #listenForNats(): Promise<void> {
    const { platform, logger } = this.#setup;
    const settings = natsSettings(this.#setup.options, this.#basis);
    try {
      this.#frontEnd = await NatsFrontEnd.listen({
        platform: {
          ...platform,
          network: this.#listeners.over(this.#setup.transports?.clients ?? platform.network),
        },
        logger,
        accounts: this.#basis.accounts,
        authenticator: this.#basis.authenticator,
        sockets: this.#sockets,
        settings,
      });
    } catch (error) {
      throw listenFailure("clients", settings.address, error);
    }
    logger.info(`Listening for client connections on ${formatAddress(this.nats.address)}`);
    const { tls, allowNonTls } = this.#setup.options;
    if (tls) logger.info(`TLS ${allowNonTls ? "available" : "required"} for client connections`);
    this.#basis.reloadable.push({
      options: RELOADABLE_LIMITS,
      prepare: (options) => () => {
        this.#setup = { ...this.#setup, options };
        this.nats.setSettings(natsSettings(this.#setup.options, this.#basis));
      },
    });
  }

  async #listenForMqtt(sessions: SessionService | undefined): Promise<void> {
    const { logger, options } = this.#setup;
    const { accounts, authenticator } = this.#basis;
    if (options.mqttPort === undefined) return;
    assert(sessions !== undefined, "options with MQTT have JetStream");
    const [{ listenForMqtt, reloadableMqtt }] = await Promise.all([
      import("./mqtt.js"),
      sessions.prepare(accounts.global),
    ]);
    const network = this.#listeners.over(this.#setup.transports?.mqtt ?? this.#setup.platform.network);
    const platform = { ...this.#setup.platform, network };
    this.mqtt = await listenForMqtt(
      { platform, logger, accounts, authenticator, sessions, sockets: this.#sockets },
      options,
      options.mqttPort,
    );
    this.#basis.reloadable.push(reloadableMqtt(this.mqtt, options.mqttPort));
  }

  async #startLeaves(): Promise<void> {
    const { options } = this.#setup;
    (await this.#prepareLeaves(options))();
    if (this.leaves !== undefined && options.leafPort !== undefined)
      await (await import("./leaves.js")).listenForLeaves(this.leaves, this.#setup, options.leafPort);
    this.#basis.reloadable.push({
      options: RELOADABLE_LEAF_OPTIONS,
      prepare: async (next) => {
        const commit = await this.#prepareLeaves(next);
        return () => {
          const before = this.leaves;
          commit();
          if (this.leaves !== before) this.#setup.onPartsReplaced?.();
        };
      },
    });
  }

  /** A reload may bring a server its first remote. */
  async #prepareLeaves(options: ServerOptions): Promise<Commit> {
    const { leafPort, leafRemotes = [] } = options;
    if (this.leaves === undefined && leafPort === undefined && leafRemotes.length === 0) return () => {};
    const { createLeafFrontEnd, leafSettings } = await import("./leaves.js");
    const network = this.#listeners.over(this.#setup.transports?.leaves ?? this.#setup.platform.network);
    return () => {
      if (this.#isClosed) return;
      this.leaves ??= createLeafFrontEnd(this.#setup, this.#basis, this.#sockets, network);
      this.leaves.setSettings(leafSettings(options, this.#basis));
      this.leaves.setRemotes(leafRemotes);
    };
  }

  async #listenForWebSocket(): Promise<void> {
    const { websocketPort } = this.#setup.options;
    if (websocketPort === undefined) return;
    const { nats, mqtt, leaves } = this;
    const listener = await listenForWebSocket(this.#setup, websocketPort, {
      nats: (connection) => nats.accept(connection),
      mqtt: mqtt && ((connection) => mqtt.accept(connection)),
      leaf: leaves?.address && ((connection) => leaves.accept(connection)),
    });
    this.websocket = this.#listeners.add(listener).address;
    nats.websocketAddress = this.websocket;
  }
}

/** The front ends' listeners, so that the server can stop accepting before it closes their clients. */
class Listeners {
  readonly #open = new Set<Listener>();

  /** The same network, with its listeners kept here. */
  over(network: Network): Network {
    return {
      listen: async (address, onConnection) => this.add(await network.listen(address, onConnection)),
      connect: (address, signal) => network.connect(address, signal),
      resolve: (host, signal) => network.resolve(host, signal),
    };
  }

  add(listener: Listener): Listener {
    this.#open.add(listener);
    return { address: listener.address, close: () => this.#close(listener) };
  }

  closeAll(): void {
    for (const listener of this.#open) this.#close(listener);
  }

  #close(listener: Listener): void {
    if (this.#open.delete(listener)) listener.close();
  }
}

export function natsSettings(options: ServerOptions, server: { id: string; name: string }): NatsSettings {
  return {
    address: { host: options.host, port: options.port },
    serverId: server.id,
    serverName: server.name,
    holdfastVersion: HOLDFAST_VERSION,
    jetstream: options.jetstream,
    maxPayloadBytes: options.maxPayloadBytes,
    maxPendingBytes: options.maxPendingBytes,
    maxControlLineBytes: options.maxControlLineBytes,
    maxConnections: options.maxConnections,
    maxSubscriptions: options.maxSubscriptions,
    maxSubscriptionTokens: options.maxSubscriptionTokens,
    writeDeadlineMs: options.writeDeadlineMs,
    pingIntervalMs: options.pingIntervalMs,
    websocketPingIntervalMs: options.websocketPingIntervalMs,
    pingsOutstandingMax: options.pingsOutstandingMax,
    tracedBytesMax: options.tracedBytesMax,
    traceHeadersOnly: options.traceHeadersOnly,
  };
}

async function listenForWebSocket(
  { logger, options, transports }: ServerSetup,
  port: number,
  routes: WebSocketRoutes,
): Promise<Listener> {
  assert(transports !== undefined, "only a server on a real machine serves WebSocket");
  const address = { host: options.websocketHost ?? options.host, port };
  const listener = await transports.listenForWebSocket(address, routes).catch((error: unknown) => {
    throw listenFailure("WebSocket clients", address, error);
  });
  const scheme = options.websocketTls ? "wss" : "ws";
  logger.info(`Listening for websocket clients on ${scheme}://${formatAddress(listener.address)}`);
  return listener;
}
