import type { Server as HttpServer } from "node:http";
import { formatAddress } from "../config/addresses.js";
import { ConfigError } from "../config/language/tree.js";
import type { Options } from "../config/options.js";
import type { Budget } from "../platform/budget.js";
import type { Logger } from "../platform/logger.js";
import {
  type Address,
  DEFAULT_WEBSOCKET_SETTINGS,
  type Listener,
  type WebSocketRoutes,
} from "../platform/network.js";
import { HandleReserve } from "../platform/node/handle-reserve.js";
import { TlsAcceptor } from "../platform/node/tls/acceptor.js";
import { GreetingTlsNetwork, TlsNetwork } from "../platform/node/tls/network.js";
import type { Terminator } from "../platform/node/tls/terminator.js";
import type { TlsSettings } from "../platform/tls.js";
import type { DialHub } from "../protocols/leaf/transport.js";
import { STORE_HANDLES_MAX } from "../store/tuning.js";
import { describeError } from "../support/errors.js";
import { cannotChange, type Commit, type Reloadable } from "./reload.js";
import type { Transports } from "./setup.js";

/** A client may put many operations in one WebSocket message, all of which is read before any is handled. */
const PAYLOADS_PER_MESSAGE_MAX = 8;
const MESSAGE_BYTES_LEAST = 8 * 1024 * 1024;
const MESSAGE_BYTES_MOST = 128 * 1024 * 1024;
const HANDSHAKES_MAX = 16_384;
/** A handshake takes up to 40 KiB, so those at one port stay within a quarter of the budget. */
const BUDGET_BYTES_PER_HANDSHAKE = 160 * 1024;

const PURPOSES = ["clients", "MQTT", "WebSocket", "the cluster", "leaves", "monitoring"] as const;
type Purpose = (typeof PURPOSES)[number];
/** What to tell a NATS client for which there is no file handle to spare. */
type Farewell = () => string | undefined;

/** The transports of a real machine. They read every certificate at the start, and again at each reload. */
export class NodeTransports implements Transports, Reloadable {
  readonly options = [
    "tls",
    "allowNonTls",
    "mqttTls",
    "websocketTls",
    "clusterTls",
    "leafTls",
    "websocket",
  ] as const;
  readonly clients: GreetingTlsNetwork;
  readonly mqtt: TlsNetwork;
  readonly cluster: TlsNetwork;
  readonly leaves: GreetingTlsNetwork;
  readonly handles: HandleReserve;
  #current: Options;
  readonly #logger: Logger;
  readonly #acceptors: Readonly<Record<Purpose, TlsAcceptor>>;

  private constructor(current: Options, logger: Logger, plainFarewell: Farewell, budget: Budget | undefined) {
    this.#current = current;
    this.#logger = logger;
    const handshakesMax = budget?.share(BUDGET_BYTES_PER_HANDSHAKE, HANDSHAKES_MAX) ?? HANDSHAKES_MAX;
    const entries = PURPOSES.map((purpose) => [purpose, new TlsAcceptor(purpose, logger, handshakesMax)]);
    this.#acceptors = Object.fromEntries(entries) as Record<Purpose, TlsAcceptor>;
    const handles = (this.handles = new HandleReserve(STORE_HANDLES_MAX, logger));
    // A client that expects TLS would not believe what it is told in the clear.
    const farewell = (): string | undefined => (this.#current.tls ? undefined : plainFarewell());
    this.clients = new GreetingTlsNetwork(this.#acceptors.clients, (server) =>
      handles.guard(server, "clients", farewell),
    );
    this.mqtt = new TlsNetwork(this.#acceptors.MQTT, (server) => handles.guard(server, "clients"));
    this.cluster = new TlsNetwork(this.#acceptors["the cluster"], (server) =>
      handles.guard(server, "servers"),
    );
    // Leaves may come in any number, so they get none of the handles that are kept for the cluster.
    this.leaves = new GreetingTlsNetwork(this.#acceptors.leaves, (server) =>
      handles.guard(server, "clients"),
    );
  }

  readonly dialHub: DialHub = async (...dial) => (await import("./hub-dialler.js")).dialHub(...dial);

  /** Opens no port. Throws `ConfigError` if a certificate is unusable. */
  static async load(
    options: Options,
    logger: Logger,
    farewell: Farewell = () => undefined,
    budget?: Budget,
  ): Promise<NodeTransports> {
    const transports = new NodeTransports(options, logger, farewell, budget);
    (await transports.prepare(options))();
    return transports;
  }

  async prepare(next: Options): Promise<Commit> {
    const [before, after] = [tlsByPurpose(this.#current), tlsByPurpose(next)];
    const terminators = new Map<Purpose, Terminator>();
    const problems: string[] = [];
    for (const purpose of PURPOSES) {
      const settings = after[purpose];
      // An HTTP server is made with TLS or without it.
      const isHttp = purpose === "WebSocket" || purpose === "monitoring";
      if (isHttp && (before[purpose] === undefined) !== (settings === undefined)) {
        problems.push(cannotChange(`Whether the port for ${purpose} has tls`));
      }
      if (settings === undefined) continue;
      const { Terminator } = await import("../platform/node/tls/terminator.js");
      try {
        terminators.set(
          purpose,
          new Terminator(
            settings,
            next.routes.map(({ host }) => host),
          ),
        );
      } catch (error) {
        problems.push(`TLS for ${purpose}: ${describeError(error)}`);
      }
    }
    const warnings = [...terminators.values()].flatMap((terminator) => terminator.warnings);
    for (const remote of next.leafRemotes ?? []) {
      // Loaded now, since an import that fails for want of file handles goes on failing.
      const { prepareRemote } = await import("./hub-dialler.js");
      try {
        warnings.push(...(await prepareRemote(remote)));
      } catch (error) {
        problems.push(
          `TLS for the remote ${remote.urls.map(formatAddress).join(", ")}: ${describeError(error)}`,
        );
      }
    }
    if (problems.length > 0) throw new ConfigError(problems);
    return () => {
      this.#current = next;
      this.clients.allowsPlain = next.allowNonTls ?? false;
      for (const purpose of PURPOSES) this.#acceptors[purpose].use(terminators.get(purpose));
      for (const warning of new Set(warnings)) this.#logger.warn(warning);
    };
  }

  async listenForWebSocket(address: Address, routes: WebSocketRoutes): Promise<Listener> {
    const { listenForWebSocket } = await import("../platform/node/websocket/listener.js");
    const settings = () => ({
      ...(this.#current.websocket ?? DEFAULT_WEBSOCKET_SETTINGS),
      messageBytesMax: messageBytesMax(this.#current),
    });
    const { handles } = this;
    const logger = this.#logger;
    return listenForWebSocket({
      address,
      routes,
      logger,
      handles,
      acceptor: this.#acceptors.WebSocket,
      settings,
    });
  }

  guardMonitoring(http: HttpServer): void {
    if (this.#current.monitorTls) this.#acceptors.monitoring.guard(http);
    this.handles.guard(http, "monitoring");
  }
}

function tlsByPurpose(options: Options): Record<Purpose, TlsSettings | undefined> {
  const { tls, monitorTls } = options;
  // As in nats-server, a probe or a scraper needs no certificate.
  const anonymous = tls && { ...tls, verifiesClients: false, mapsIdentity: false, pinnedKeys: [] };
  return {
    clients: tls,
    MQTT: options.mqttTls,
    WebSocket: options.websocketTls,
    "the cluster": options.clusterTls,
    leaves: options.leafPort === undefined ? undefined : options.leafTls,
    monitoring: monitorTls ? anonymous : undefined,
  };
}

function messageBytesMax({ maxPayloadBytes }: Options): number {
  return Math.min(
    Math.max(maxPayloadBytes * PAYLOADS_PER_MESSAGE_MAX, MESSAGE_BYTES_LEAST),
    MESSAGE_BYTES_MOST,
  );
}
