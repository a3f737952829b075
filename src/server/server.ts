import { ClusterNode } from "../cluster/node.js";
import type { ServerOptions } from "../config/options.js";
import { JetStream } from "../jetstream/jetstream.js";
import { NatsFrontEnd } from "../nats/front-end.js";
import type { NatsSettings } from "../nats/settings.js";
import type { NatsStats } from "../nats/stats.js";
import type { Logger } from "../platform/logger.js";
import type { Address } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { Accounts } from "../routing/account.js";
import type { StoreTuning } from "../storage/tuning.js";
import { assert } from "../support/assert.js";
import { formatAddress, listenFailure } from "./addresses.js";
import { Listeners } from "./listeners.js";
import { newServerId } from "./server-id.js";
import { storeFailure } from "./store-failure.js";
import { HOLDFAST_VERSION } from "./version.js";

export interface ServerSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly options: ServerOptions;
  /** For tests, which want files to fill and checkpoints to come after a few messages. */
  readonly tuning?: Partial<StoreTuning>;
  /** Called at most once, when the store of a started server fails. The server then closes by itself. */
  readonly onFailure?: (error: Error) => void;
}

/** The parts of one server, started and stopped in order. It reaches the outside only through its platform. */
export class Server {
  readonly id: string;
  readonly name: string;
  /** Resolves once everything is closed, with the failure that caused it if there was one. It never rejects. */
  readonly closed: Promise<Error | undefined>;

  private readonly accounts = new Accounts();
  private readonly listeners: Listeners;
  private node: ClusterNode | undefined = undefined;
  private jetstream: JetStream | undefined = undefined;
  private frontEnd: NatsFrontEnd | undefined = undefined;
  private starting = true;
  private failure: Error | undefined = undefined;
  private closing: Promise<void> | undefined = undefined;
  private onClosed: (failure: Error | undefined) => void = () => {};

  private constructor(private readonly setup: ServerSetup) {
    this.id = newServerId(setup.platform.random);
    this.name = setup.options.serverName ?? this.id;
    this.listeners = new Listeners(setup.platform.network);
    this.closed = new Promise((resolve) => (this.onClosed = resolve));
  }

  /** A start that fails leaves nothing open. */
  static async start(setup: ServerSetup): Promise<Server> {
    const server = new Server(setup);
    setup.logger.info(`  Name: ${server.name}`);
    setup.logger.info(`  ID:   ${server.id}`);
    try {
      if (setup.options.jetstream) await server.startJetStream();
      await server.listen();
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

  /** False from the moment that it begins to stop. */
  get isServing(): boolean {
    return this.closing === undefined;
  }

  /** Undefined without JetStream. */
  get store(): Pick<ClusterNode, "usage" | "losses"> | undefined {
    return this.node;
  }

  stats(): NatsStats {
    return this.started().stats();
  }

  /** Rejects if what was in flight could not be finished. Everything is closed even then. */
  close(): Promise<void> {
    return (this.closing ??= this.stop());
  }

  private async startJetStream(): Promise<void> {
    const { platform, logger, options, tuning } = this.setup;
    const { storeDir, memoryBytesMax, fileBytesMax } = options;
    logger.info(`Starting JetStream, with its store in ${storeDir}`);
    const onFailure = (error: Error): void => this.fail(error);
    try {
      this.node = await ClusterNode.open({
        platform,
        logger,
        storeDir,
        memoryBytesMax,
        fileBytesMax,
        tuning,
        onFailure,
      });
    } catch (error) {
      throw storeFailure(storeDir, error);
    }
    const { accounts, name: serverName } = this;
    this.jetstream = new JetStream({ platform, logger, accounts, directory: this.node, serverName });
  }

  private async listen(): Promise<void> {
    const { platform, logger } = this.setup;
    const settings = this.natsSettings();
    try {
      this.frontEnd = await NatsFrontEnd.listen({
        platform: { ...platform, network: this.listeners },
        logger,
        accounts: this.accounts,
        settings,
      });
    } catch (error) {
      throw listenFailure("clients", settings.address, error);
    }
    logger.info(`Listening for client connections on ${formatAddress(this.address)}`);
  }

  private natsSettings(): NatsSettings {
    const { options } = this.setup;
    return {
      address: { host: options.host, port: options.port },
      serverId: this.id,
      serverName: this.name,
      holdfastVersion: HOLDFAST_VERSION,
      jetstream: options.jetstream,
      maxPayloadBytes: options.maxPayloadBytes,
      maxPendingBytes: options.maxPendingBytes,
      maxControlLineBytes: options.maxControlLineBytes,
      maxConnections: options.maxConnections,
      maxSubscriptions: options.maxSubscriptions,
      writeDeadlineMs: options.writeDeadlineMs,
      pingIntervalMs: options.pingIntervalMs,
      pingsOutstandingMax: options.pingsOutstandingMax,
    };
  }

  private fail(error: Error): void {
    if (this.failure !== undefined) return;
    this.failure = error;
    // A start that is under way finds the failure, and undoes itself.
    if (this.starting) return;
    this.setup.onFailure?.(error);
    this.closing ??= this.abandon();
  }

  /** Clients go last, so that they are sent the acknowledgements of what was in flight. */
  private async stop(): Promise<void> {
    this.listeners.closeAll();
    try {
      await this.node?.close();
    } catch (error) {
      this.failure ??= error instanceof Error ? error : new Error(String(error));
      throw error;
    } finally {
      this.jetstream?.close();
      await this.frontEnd?.close();
      this.onClosed(this.failure);
    }
  }

  /** Clients go first, since a failed store has nothing more for them and its disk may be slow to let go. */
  private async abandon(): Promise<void> {
    const clientsClosed = this.frontEnd?.close();
    // The store is still in the middle of reporting its failure.
    await Promise.resolve();
    this.jetstream?.close();
    await Promise.allSettled([clientsClosed, this.node?.close()]);
    this.onClosed(this.failure);
  }

  private started(): NatsFrontEnd {
    assert(this.frontEnd !== undefined, "a server is handed out only once it listens");
    return this.frontEnd;
  }
}
