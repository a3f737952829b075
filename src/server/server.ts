import { Authenticator } from "../auth/authenticator.js";
import { formatAddress } from "../config/addresses.js";
import type { Advertised, ServerOptions } from "../config/options.js";
import type { LinkMesh } from "../mesh/link-mesh.js";
import type { ClusterNode } from "../node/node.js";
import type { Address } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import type { LeafReports } from "../protocols/leaf/report.js";
import type { MqttStats } from "../protocols/mqtt/context.js";
import type { SessionService } from "../protocols/mqtt/sessions/service.js";
import type { SessionStats } from "../protocols/mqtt/sessions/sessions.js";
import type { NatsStats } from "../protocols/nats/link.js";
import { Accounts } from "../routing/account.js";
import { ClientTable, DEPARTED_MAX } from "../routing/clients.js";
import { Forwarding } from "../routing/forwarding/forwarding.js";
import { Revocations, setUpAccounts, startAccess } from "./access.js";
import { ApiRelay } from "../streams/api/relay.js";
import type { Directory } from "../streams/directory.js";
import type { JetStream } from "../streams/jetstream.js";
import { asError } from "../support/errors.js";
import { ConnectUrls, ownUrls } from "./advertising.js";
import { ClientPorts } from "./client-ports.js";
import { listenOnMesh, reconfigureMesh, RELOADABLE_MESH_OPTIONS } from "./mesh-setup.js";
import { cannotChange, type Reloadable } from "./reload.js";
import type { ServerBasis, ServerSetup } from "./setup.js";
import { RELOADABLE_STORE_OPTIONS, StoredServices } from "./stored-services.js";

/** A closed connection is remembered in about a kilobyte, and all of them take a small part of the budget. */
const BUDGET_BYTES_PER_DEPARTED = 64 * 1024;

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
  /** Undefined until the server has a port for leaves, or a remote. */
  readonly leaves: LeafReports | undefined;
}

/** The parts of one server, started and stopped in order. It reaches the outside only through its platform. */
export class Server {
  readonly id: string;
  readonly name: string;
  /** Resolves once everything is closed, with the failure that caused it if there was one. It never rejects. */
  readonly closed: Promise<Error | undefined>;
  readonly authenticator: Authenticator;
  /** The parts that can take up new options, for `reload`. Each is added as it starts. */
  readonly reloadable: Reloadable[] = [];

  #setup: ServerSetup;

  readonly #accounts: Accounts;
  readonly #revocations: Revocations;
  readonly #basis: ServerBasis;
  #stored: StoredServices;
  readonly #ports: ClientPorts;
  #mesh: LinkMesh | undefined = undefined;
  #forwarding: Forwarding | undefined = undefined;
  #apiRelay: ApiRelay | undefined = undefined;
  #connectUrls: ConnectUrls | undefined = undefined;
  #starting = true;
  #failure: Error | undefined = undefined;
  #switching: Promise<unknown> | undefined = undefined;
  #leaving: Promise<void> | undefined = undefined;
  #easing: Promise<void> | undefined = undefined;
  #closing: Promise<void> | undefined = undefined;

  readonly #resolveClosed: (failure: Error | undefined) => void;

  private constructor(setup: ServerSetup) {
    this.#setup = setup;
    this.#accounts = new Accounts(
      new ClientTable(setup.platform.budget.share(BUDGET_BYTES_PER_DEPARTED, DEPARTED_MAX)),
    );
    this.#revocations = new Revocations(this.#accounts);
    this.id = newServerId(setup.platform.random);
    this.name = setup.options.serverName ?? this.id;
    this.authenticator = new Authenticator(setup.options, setup.platform.random);
    this.reloadable.push(setUpAccounts(setup, this.#accounts, this));
    this.reloadable.push(startAccess(this.authenticator, this.#revocations, setup));
    const { id, name, authenticator, reloadable } = this;
    const accounts = this.#accounts;
    this.#basis = { id, name, accounts, authenticator, reloadable };
    this.#stored = new StoredServices(setup, this.#basis);
    this.#ports = new ClientPorts(setup, this.#basis);
    this.reloadable.push(this.#reloadableBackEnd());
    let resolveClosed!: (failure: Error | undefined) => void;
    this.closed = new Promise((resolve) => (resolveClosed = resolve));
    this.#resolveClosed = resolveClosed;
  }

  /** A start that fails leaves nothing open. */
  static async start(setup: ServerSetup): Promise<Server> {
    const server = new Server(setup);
    setup.logger.info(`  Name: ${server.name}`);
    setup.logger.info(`  ID:   ${server.id}`);
    try {
      await server.authenticator.prepare(setup.options);
      await server.#startBackEnd(setup.options.clusterPort);
      await server.#ports.listen(server.#stored.sessions);
      server.#advertise();
      if (server.#failure !== undefined) throw server.#failure;
      server.#starting = false;
      return server;
    } catch (error) {
      // The reason that it could not start matters more than any trouble in undoing the start.
      await server.close().catch(() => {});
      throw error;
    }
  }

  /** Where clients connect, with the port that was picked if the options left that open. */
  get address(): Address {
    return this.#ports.nats.address;
  }

  /** Where MQTT clients connect, or undefined without MQTT. */
  get mqttAddress(): Address | undefined {
    return this.#ports.mqtt?.address;
  }

  /** Where leaves connect, or undefined if they may not. */
  get leafAddress(): Address | undefined {
    return this.#ports.leaves?.address;
  }

  /** Where WebSocket clients connect, or undefined without WebSocket. */
  get websocketAddress(): Address | undefined {
    return this.#ports.websocket;
  }

  /** False from the moment that it begins to stop. */
  get isServing(): boolean {
    return this.#closing === undefined;
  }

  get isLameDuck(): boolean {
    return this.#easing !== undefined;
  }

  /** Undefined without JetStream. */
  get store(): Omit<ClusterNode, "close" | "handOver"> | undefined {
    return this.#stored.node;
  }

  /** Undefined without JetStream. */
  get directory(): Directory | undefined {
    return this.#stored.directory;
  }

  /** Undefined on a standalone server. */
  get cluster(): ClusterStanding | undefined {
    const mesh = this.#mesh;
    const connectUrls = this.#connectUrls?.current ?? [];
    return mesh && { name: mesh.clusterName, address: mesh.address, peers: mesh.peers.size, connectUrls };
  }

  get parts(): ServerParts {
    const { jetstream, sessions } = this.#stored;
    return { accounts: this.#accounts, mesh: this.#mesh, jetstream, sessions, leaves: this.#ports.leaves };
  }

  get accountNames(): string[] {
    return [...this.#accounts.all()].map(({ name }) => name);
  }

  /** What to tell a NATS client for which there is no file handle to spare. */
  farewell(): string {
    return this.#ports.nats.farewell();
  }

  stats(): NatsStats {
    return this.#ports.nats.stats();
  }

  mqttStats(): MqttStats | undefined {
    return this.#ports.mqtt?.stats();
  }

  sessionStats(): SessionStats | undefined {
    return this.#stored.sessions?.stats();
  }

  /** Rejects if what was in flight could not be finished. Everything is closed even then. */
  close(): Promise<void> {
    return (this.#closing ??= this.#stop());
  }

  /** Hands over what it leads, eases its clients off, and closes once they are gone. `close` cuts it short. */
  lameDuck(): Promise<void> {
    return this.#closing ?? (this.#easing ??= this.#easeOff());
  }

  /** All that lies behind the client ports: the links to other servers, the store, and what is served from it. */
  async #startBackEnd(clusterPort: number | undefined): Promise<void> {
    if (clusterPort !== undefined) await this.#listenForPeers(clusterPort);
    if (this.#setup.options.jetstream) await this.#stored.start(this.#mesh, (error) => this.#fail(error));
    else if (this.#mesh) this.#apiRelay = new ApiRelay(this.#accounts, this.#mesh);
    await this.#stored.startStreaming();
    // Only now, so that everything which a peer may send has someone to receive it.
    this.#mesh?.start();
  }

  #reloadableBackEnd(): Reloadable {
    const advertising = [
      "clientAdvertise",
      "websocketAdvertise",
      "noAdvertise",
      "leafAdvertise",
      "leafNoAdvertise",
    ] as const;
    return {
      options: [
        "jetstream",
        "storeDir",
        ...advertising,
        ...RELOADABLE_STORE_OPTIONS,
        ...RELOADABLE_MESH_OPTIONS,
      ],
      prepare: (next, current) => {
        if (current.jetstream && next.jetstream && current.storeDir !== next.storeDir)
          throw new Error(cannotChange("store_dir"));
        return () => {
          this.#setup = { ...this.#setup, options: next };
          this.#stored.reconfigure(next);
          if (this.#mesh !== undefined) reconfigureMesh(this.#mesh, next);
          this.#advertise();
        };
      },
      attempt: async (next) => {
        if (next.jetstream === this.#setup.options.jetstream) return;
        if (this.#leaving !== undefined)
          throw new Error("JetStream cannot be switched while the server stops");
        const switching = this.#switchJetStream(next);
        this.#switching = switching.catch(() => {});
        await switching;
      },
    };
  }

  /** Clients stay connected. To its peers the server seems to restart, so they need no other way to learn of it. */
  async #switchJetStream(next: ServerOptions): Promise<void> {
    const { options: current } = this.#setup;
    try {
      await this.#replaceBackEnd(next);
    } catch (error) {
      await this.#replaceBackEnd(current).catch((cause: unknown) => this.#fail(asError(cause)));
      throw error;
    }
  }

  async #replaceBackEnd(options: ServerOptions): Promise<void> {
    const clusterPort = this.#mesh?.address.port;
    try {
      await this.#stored.node?.handOver();
      await this.#stored.node?.close();
    } finally {
      this.#closeServices();
      await this.#closeLinks();
      this.#setup = { ...this.#setup, options };
      this.#stored = new StoredServices(this.#setup, this.#basis);
    }
    await this.#startBackEnd(clusterPort);
    this.#advertise();
    this.#setup.onPartsReplaced?.();
  }

  async #listenForPeers(port: number): Promise<void> {
    const { platform, logger, options } = this.#setup;
    const { maxPendingBytes } = options;
    const mesh = (this.#mesh = await listenOnMesh(this.#setup, this.name, port));
    this.#forwarding = new Forwarding({ platform, logger, accounts: this.#accounts, mesh, maxPendingBytes });
    this.#revocations.join(mesh);
    logger.info(`Cluster name is ${mesh.clusterName}`);
    logger.info(`Listening for route connections on ${formatAddress(mesh.address)}`);
  }

  #advertise(): void {
    const mesh = this.#mesh;
    const { options, interfaceHosts } = this.#setup;
    const { nats, leaves, websocket } = this.#ports;
    const urlsOf = (
      advertised: Advertised | undefined,
      listening: Address | undefined,
      isHidden = options.noAdvertise,
    ): string[] => (listening && !isHidden ? ownUrls(advertised, listening, interfaceHosts?.() ?? []) : []);
    const leafUrls = urlsOf(options.leafAdvertise, leaves?.address, options.leafNoAdvertise === true);
    if (mesh === undefined) return leaves?.setUrls({ leafUrls, websocketUrls: [] });
    mesh.announce({
      clientUrls: urlsOf(options.clientAdvertise, this.address),
      websocketUrls: urlsOf(options.websocketAdvertise, websocket),
      leafUrls,
    });
    this.#connectUrls?.close();
    this.#connectUrls = new ConnectUrls(
      mesh,
      options.noAdvertise,
      ({ connectUrls, websocketUrls, leafUrls: all }) => {
        nats.setCluster({ name: mesh.clusterName, connectUrls, websocketUrls });
        leaves?.setUrls(
          options.leafNoAdvertise ? { leafUrls: [], websocketUrls: [] } : { leafUrls: all, websocketUrls },
        );
      },
    );
  }

  #fail(error: Error): void {
    if (this.#failure !== undefined) return;
    this.#failure = error;
    // A start that is under way finds the failure, and undoes itself.
    if (this.#starting) return;
    this.#setup.onFailure?.(error);
    this.#closing ??= this.#abandon();
  }

  /** Takes no new client, and has the other servers take over. Those who are connected are still served. */
  async #leave(): Promise<void> {
    this.#ports.stopAccepting();
    if (this.#switching !== undefined) await this.#switching;
    if (this.#mesh === undefined) return;
    this.#mesh.announce({ leaving: true });
    this.#connectUrls?.refresh();
    await this.#stored.node?.handOver();
  }

  async #easeOff(): Promise<void> {
    this.#setup.logger.info("Entering lame duck mode, stop accepting new clients");
    this.#setup.onLeaving?.("lameDuck");
    try {
      await (this.#leaving ??= this.#leave());
      if (this.#closing !== undefined) return;
      await Promise.race([this.#ports.lameDuck(), this.closed]);
    } finally {
      await this.close();
    }
  }

  /** Clients and links go last, so that they are sent the acknowledgements of what was in flight. */
  async #stop(): Promise<void> {
    try {
      await (this.#leaving ??= this.#leave()).finally(() => this.#closeStore());
    } catch (error) {
      this.#failure ??= asError(error);
      throw error;
    } finally {
      this.#setup.onLeaving?.("shutdown");
      this.#closeServices();
      await this.#ports.close();
      await this.#forwarding?.drain();
      await this.#closeLinks();
      this.#resolveClosed(this.#failure);
    }
  }

  /** Devices go before the store, since the end of a connection is itself a change to its session. */
  async #closeStore(): Promise<void> {
    void this.#ports.mqtt?.close();
    this.#stored.sessions?.flush();
    await this.#stored.node?.close();
  }

  /**
   * Clients and links go first. A failed store has nothing more for them, its disk may be slow to let go, and
   * the other servers elect as soon as they see the links end.
   */
  async #abandon(): Promise<void> {
    const clientsClosed = this.#ports.close();
    // The store is still in the middle of reporting its failure.
    await Promise.resolve();
    const linksClosed = this.#closeLinks();
    this.#closeServices();
    await Promise.allSettled([clientsClosed, linksClosed, this.#stored.node?.close()]);
    this.#resolveClosed(this.#failure);
  }

  #closeServices(): void {
    this.#stored.closeServices();
    this.#apiRelay?.close();
  }

  async #closeLinks(): Promise<void> {
    this.#connectUrls?.close();
    this.#forwarding?.close();
    await this.#mesh?.close();
  }
}

const BASE_32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/** In the shape of nats-server's ids, 56 characters from "N", since tools lay out their columns by it. */
function newServerId(random: Random): string {
  return `N${Array.from(random.bytes(55), (byte) => BASE_32.charAt(byte % BASE_32.length)).join("")}`;
}
