import { Authenticator } from "../auth/authenticator.js";
import type { LinkMesh } from "../cluster/links/link-mesh.js";
import { ClusterNode } from "../cluster/node.js";
import { formatAddress } from "../config/addresses.js";
import type { Advertised, ServerOptions } from "../config/options.js";
import { JetStream } from "../jetstream/jetstream.js";
import type { MqttFrontEnd } from "../mqtt/front-end.js";
import type { MqttStats } from "../mqtt/stats.js";
import { ApiRelay } from "../jetstream/api-relay.js";
import { NatsFrontEnd } from "../nats/front-end.js";
import type { NatsStats } from "../nats/stats.js";
import type { Logger } from "../platform/logger.js";
import type { Address } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { Accounts } from "../routing/account.js";
import { Forwarding } from "../routing/forwarding/forwarding.js";
import { makeSessionsReplica } from "../sessions/replica.js";
import { SessionService } from "../sessions/service.js";
import type { SessionStats } from "../sessions/sessions.js";
import type { StreamingFrontEnd } from "../stan/front-end.js";
import type { StoreTuning } from "../storage/tuning.js";
import { assert } from "../support/assert.js";
import { setUpAccounts } from "./accounts.js";
import { startAccess, streamingAccount } from "./access.js";
import { listenFailure } from "./addresses.js";
import { ConnectUrls, ownUrls } from "./connect-urls.js";
import { Listeners } from "./listeners.js";
import { listenOnMesh, reloadableMesh } from "./mesh-setup.js";
import { natsSettings } from "./nats-settings.js";
import { RELOADABLE_LIMITS, type Reloadable } from "./reload.js";
import { newServerId } from "./server-id.js";
import { sessionSettings } from "./session-settings.js";
import { storeFailure } from "./store-failure.js";
import type { Transports } from "./transports.js";
import { listenForWebSocket } from "./websocket.js";

export interface ServerSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly options: ServerOptions;
  readonly transports?: Transports;
  /** For tests, which want files to fill and checkpoints to come after a few messages. */
  readonly tuning?: Partial<StoreTuning>;
  /** Called at most once, when the store of a started server fails. The server then closes by itself. */
  readonly onFailure?: (error: Error) => void;
  /** This machine's addresses, which a cluster's clients are told of if the server listens on all of them. */
  readonly interfaceHosts?: () => readonly string[];
}

/** A server's place in its cluster. */
export interface ClusterStanding {
  readonly name: string;
  /** Where other servers connect, with the port that was picked if the options left that open. */
  readonly address: Address;
  readonly peers: number;
  readonly connectUrls: readonly string[];
}

/** What monitoring reads. */
export interface ServerParts {
  readonly accounts: Accounts;
  readonly mesh: LinkMesh | undefined;
  readonly jetstream: JetStream | undefined;
  readonly sessions: SessionService | undefined;
}

/** The parts of one server, started and stopped in order. It reaches the outside only through its platform. */
export class Server {
  readonly id: string;
  readonly name: string;
  /** Resolves once everything is closed, with the failure that caused it if there was one. It never rejects. */
  readonly closed: Promise<Error | undefined>;
  /** Called while clients and peers can still be told. */
  onLeaving: (how: "lameDuck" | "shutdown") => void = () => {};
  readonly authenticator: Authenticator;
  /** The parts that can take up new options, for `reload`. Each is added as it starts. */
  readonly reloadable: Reloadable[] = [];

  private readonly accounts = new Accounts();
  private readonly listeners = new Listeners();
  private websocket: Address | undefined = undefined;
  private mesh: LinkMesh | undefined = undefined;
  private forwarding: Forwarding | undefined = undefined;
  private node: ClusterNode | undefined = undefined;
  private jetstream: JetStream | undefined = undefined;
  private sessions: SessionService | undefined = undefined;
  private streaming: StreamingFrontEnd | undefined = undefined;
  private apiRelay: ApiRelay | undefined = undefined;
  private frontEnd: NatsFrontEnd | undefined = undefined;
  private mqtt: MqttFrontEnd | undefined = undefined;
  private connectUrls: ConnectUrls | undefined = undefined;
  private starting = true;
  private failure: Error | undefined = undefined;
  private leaving: Promise<void> | undefined = undefined;
  private easing: Promise<void> | undefined = undefined;
  private closing: Promise<void> | undefined = undefined;
  private onClosed: (failure: Error | undefined) => void = () => {};

  private constructor(private setup: ServerSetup) {
    this.id = newServerId(setup.platform.random);
    this.name = setup.options.serverName ?? this.id;
    this.authenticator = new Authenticator(setup.options, setup.platform.random);
    this.reloadable.push(setUpAccounts(setup, this.accounts, this));
    this.reloadable.push(startAccess(this.authenticator, setup));
    this.closed = new Promise((resolve) => (this.onClosed = resolve));
  }

  /** A start that fails leaves nothing open. */
  static async start(setup: ServerSetup): Promise<Server> {
    const server = new Server(setup);
    setup.logger.info(`  Name: ${server.name}`);
    setup.logger.info(`  ID:   ${server.id}`);
    try {
      await server.listenForPeers();
      if (setup.options.jetstream) await server.startJetStream();
      else if (server.forwarding) server.apiRelay = new ApiRelay(server.accounts, server.forwarding.mesh);
      await server.startStreaming();
      // Only now, so that everything which a peer may send has someone to receive it.
      server.mesh?.start();
      await server.listen();
      await server.listenForMqtt();
      await server.listenForWebSocket();
      server.advertise();
      if (server.failure !== undefined) throw server.failure;
      server.starting = false;
      return server;
    } catch (error) {
      // The reason that it could not start matters more than any trouble in undoing the start.
      await server.close().catch(() => {});
      throw error;
    }
  }

  /** Where clients connect, with the port that was picked if the options left that open. */
  get address(): Address {
    return this.started().address;
  }

  /** Where MQTT clients connect, or undefined without MQTT. */
  get mqttAddress(): Address | undefined {
    return this.mqtt?.address;
  }

  /** Where WebSocket clients connect, or undefined without WebSocket. */
  get websocketAddress(): Address | undefined {
    return this.websocket;
  }

  /** False from the moment that it begins to stop. */
  get isServing(): boolean {
    return this.closing === undefined;
  }

  get isLameDuck(): boolean {
    return this.easing !== undefined;
  }

  /** Undefined without JetStream. */
  get store(): Omit<ClusterNode, "close" | "handOver"> | undefined {
    return this.node;
  }

  /** Undefined on a standalone server. */
  get cluster(): ClusterStanding | undefined {
    const { mesh } = this;
    const connectUrls = this.connectUrls?.current ?? [];
    return mesh && { name: mesh.clusterName, address: mesh.address, peers: mesh.peers.size, connectUrls };
  }

  get parts(): ServerParts {
    return { accounts: this.accounts, mesh: this.mesh, jetstream: this.jetstream, sessions: this.sessions };
  }

  get accountNames(): string[] {
    return [...this.accounts.all()].map(({ name }) => name);
  }

  stats(): NatsStats {
    return this.started().stats();
  }

  mqttStats(): MqttStats | undefined {
    return this.mqtt?.stats();
  }

  sessionStats(): SessionStats | undefined {
    return this.sessions?.stats();
  }

  /** Rejects if what was in flight could not be finished. Everything is closed even then. */
  close(): Promise<void> {
    return (this.closing ??= this.stop());
  }

  /** Hands over what it leads, eases its clients off, and closes once they are gone. `close` cuts it short. */
  lameDuck(): Promise<void> {
    return this.closing ?? (this.easing ??= this.easeOff());
  }

  private async listenForPeers(): Promise<void> {
    const { platform, logger, options } = this.setup;
    if (options.clusterPort === undefined) return;
    const mesh = (this.mesh = await listenOnMesh(this.setup, this.name, options.clusterPort));
    this.forwarding = new Forwarding({ platform, logger, accounts: this.accounts, mesh });
    this.reloadable.push(reloadableMesh(mesh));
    logger.info(`Cluster name is ${mesh.clusterName}`);
    logger.info(`Listening for route connections on ${formatAddress(mesh.address)}`);
  }

  private async startJetStream(): Promise<void> {
    const { platform, logger, options, tuning } = this.setup;
    const { storeDir, memoryBytesMax, fileBytesMax, catchUpBytesMax } = options;
    logger.info(`Starting JetStream, with its store in ${storeDir}`);
    const onFailure = (error: Error): void => this.fail(error);
    try {
      this.node = await ClusterNode.open({
        platform,
        logger,
        storeDir,
        memoryBytesMax,
        fileBytesMax,
        catchUpBytesMax,
        mesh: this.forwarding?.mesh,
        tuning,
        makeSessionsReplica,
        onFailure,
      });
    } catch (error) {
      throw storeFailure(storeDir, error);
    }
    const { accounts, name: serverName } = this;
    const { jetstreamLimits: limits } = options;
    this.node.limitReplicatedStreams(limits.replicatedStreamsMax);
    this.jetstream = new JetStream({ platform, logger, accounts, directory: this.node, serverName, limits });
    const {
      node,
      jetstream: { courier },
    } = this;
    this.reloadable.push({
      options: ["memoryBytesMax", "fileBytesMax"],
      prepare: (next) => () => node.setLimits(next.memoryBytesMax, next.fileBytesMax),
    });
    const settings = sessionSettings(options);
    const { authenticator } = this;
    this.sessions = new SessionService({
      platform,
      logger,
      accounts,
      authenticator,
      node,
      courier,
      settings,
    });
  }

  private async startStreaming(): Promise<void> {
    const { platform, logger, options } = this.setup;
    const { streamingClusterId: clusterId } = options;
    if (clusterId === undefined) return;
    assert(this.node !== undefined, "options with NATS Streaming have JetStream");
    // Loaded only when asked for, which keeps other servers' starts short.
    const { StreamingFrontEnd } = await import("../stan/front-end.js");
    const { accounts, node: directory } = this;
    this.streaming = new StreamingFrontEnd({
      platform,
      logger,
      account: accounts.get(streamingAccount(options)),
      authenticator: this.authenticator,
      directory,
      clusterId,
      options,
    });
    logger.info(`Serving NATS Streaming as cluster ${clusterId}`);
  }

  private async listen(): Promise<void> {
    const { platform, logger } = this.setup;
    const settings = natsSettings(this.setup.options, this);
    try {
      this.frontEnd = await NatsFrontEnd.listen({
        platform: {
          ...platform,
          network: this.listeners.over(this.setup.transports?.clients ?? platform.network),
        },
        logger,
        accounts: this.accounts,
        authenticator: this.authenticator,
        settings,
      });
    } catch (error) {
      throw listenFailure("clients", settings.address, error);
    }
    logger.info(`Listening for client connections on ${formatAddress(this.address)}`);
    const { tls, allowNonTls } = this.setup.options;
    if (tls) logger.info(`TLS ${allowNonTls ? "available" : "required"} for client connections`);
    this.reloadable.push({
      options: RELOADABLE_LIMITS,
      prepare: (options) => () => {
        this.setup = { ...this.setup, options };
        this.started().setSettings(natsSettings(this.setup.options, this));
      },
    });
  }

  private async listenForMqtt(): Promise<void> {
    const { logger, options } = this.setup;
    const { accounts, authenticator, sessions } = this;
    if (options.mqttPort === undefined) return;
    assert(sessions !== undefined, "options with MQTT have JetStream");
    const [{ listenForMqtt, reloadableMqtt }] = await Promise.all([
      import("./mqtt.js"),
      sessions.prepare(accounts.global),
    ]);
    const network = this.listeners.over(this.setup.transports?.mqtt ?? this.setup.platform.network);
    const platform = { ...this.setup.platform, network };
    this.mqtt = await listenForMqtt(
      { platform, logger, accounts, authenticator, sessions },
      options,
      options.mqttPort,
    );
    this.reloadable.push(reloadableMqtt(this.mqtt, options.mqttPort));
  }

  private async listenForWebSocket(): Promise<void> {
    const { websocketPort } = this.setup.options;
    if (websocketPort === undefined) return;
    const [nats, { mqtt }] = [this.started(), this];
    const listener = await listenForWebSocket(this.setup, websocketPort, {
      nats: (connection) => nats.accept(connection),
      mqtt: mqtt && ((connection) => mqtt.accept(connection)),
    });
    this.websocket = this.listeners.add(listener).address;
    nats.websocketAddress = this.websocket;
  }

  private advertise(): void {
    const { mesh } = this;
    if (mesh === undefined) return;
    const { options, interfaceHosts } = this.setup;
    const urlsOf = (advertised: Advertised | undefined, listening: Address | undefined): string[] =>
      listening && !options.noAdvertise ? ownUrls(advertised, listening, interfaceHosts?.() ?? []) : [];
    mesh.announce({
      clientUrls: urlsOf(options.clientAdvertise, this.address),
      websocketUrls: urlsOf(options.websocketAdvertise, this.websocket),
    });
    this.connectUrls = new ConnectUrls(mesh, options.noAdvertise, (urls) =>
      this.started().setCluster({ name: mesh.clusterName, ...urls }),
    );
  }

  private fail(error: Error): void {
    if (this.failure !== undefined) return;
    this.failure = error;
    // A start that is under way finds the failure, and undoes itself.
    if (this.starting) return;
    this.setup.onFailure?.(error);
    this.closing ??= this.abandon();
  }

  /** Takes no new client, and has the other servers take over. Those who are connected are still served. */
  private async leave(): Promise<void> {
    this.listeners.closeAll();
    if (this.mesh === undefined) return;
    this.mesh.announce({ leaving: true });
    this.connectUrls?.refresh();
    await this.node?.handOver();
  }

  private async easeOff(): Promise<void> {
    const { logger, options } = this.setup;
    logger.info("Entering lame duck mode, stop accepting new clients");
    this.onLeaving("lameDuck");
    try {
      await (this.leaving ??= this.leave());
      if (this.closing !== undefined) return;
      const { lameDuckGracePeriodMs: gracePeriodMs, lameDuckDurationMs: durationMs } = options;
      const pace = { gracePeriodMs, durationMs };
      await Promise.race([
        Promise.all([this.started().lameDuck(pace), this.mqtt?.lameDuck(pace)]),
        this.closed,
      ]);
    } finally {
      await this.close();
    }
  }

  /** Clients and links go last, so that they are sent the acknowledgements of what was in flight. */
  private async stop(): Promise<void> {
    try {
      await (this.leaving ??= this.leave()).finally(() => this.closeStore());
    } catch (error) {
      this.failure ??= error instanceof Error ? error : new Error(String(error));
      throw error;
    } finally {
      this.onLeaving("shutdown");
      this.streaming?.close();
      this.sessions?.close();
      this.jetstream?.close();
      this.apiRelay?.close();
      await Promise.all([this.frontEnd?.close(), this.mqtt?.close()]);
      await this.closeLinks();
      this.onClosed(this.failure);
    }
  }

  /** Devices go before the store, since the end of a connection is itself a change to its session. */
  private async closeStore(): Promise<void> {
    void this.mqtt?.close();
    this.sessions?.flush();
    await this.node?.close();
  }

  /**
   * Clients and links go first. A failed store has nothing more for them, its disk may be slow to let go, and
   * the other servers elect as soon as they see the links end.
   */
  private async abandon(): Promise<void> {
    const clientsClosed = Promise.all([this.frontEnd?.close(), this.mqtt?.close()]);
    // The store is still in the middle of reporting its failure.
    await Promise.resolve();
    const linksClosed = this.closeLinks();
    this.streaming?.close();
    this.sessions?.close();
    this.jetstream?.close();
    this.apiRelay?.close();
    await Promise.allSettled([clientsClosed, linksClosed, this.node?.close()]);
    this.onClosed(this.failure);
  }

  private async closeLinks(): Promise<void> {
    this.connectUrls?.close();
    this.forwarding?.close();
    await this.mesh?.close();
  }

  private started(): NatsFrontEnd {
    assert(this.frontEnd !== undefined, "a server is handed out only once it listens");
    return this.frontEnd;
  }
}
