import { isDeepStrictEqual } from "node:util";
import type { Denial, Identity } from "../../auth/identity.js";
import { Pass, type PassHolder } from "../../auth/pass.js";
import { Rights } from "../../auth/rights.js";
import type { Address, Connection } from "../../platform/network.js";
import { ANNOUNCED_VERSION, API_LEVEL } from "../../support/reference.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { type LeafConnect, LinkErrorText, readLeafConnect } from "./handshake.js";
import type { LeafLinks } from "./links.js";
import { foreseeablePublishes, SubjectGate } from "./policy.js";
import { type HandshakeHandler, LeafSocket } from "./socket.js";
import type { LinkTerms } from "./terms.js";

const NONCE_BYTES = 12;

/** Where leaves are told to find the nodes of this cluster, as `host:port`. */
export interface HubUrls {
  readonly leafUrls: readonly string[];
  readonly websocketUrls: readonly string[];
}

export interface AcceptorHost {
  readonly context: LeafContext;
  readonly links: LeafLinks;
  readonly address: Address | undefined;
  readonly urls: HubUrls;
  onClosed(accepted: AcceptedLeaf): void;
}

/** A server that has dialled this one: its greeting, its login, and then its link. */
export class AcceptedLeaf implements HandshakeHandler, PassHolder {
  readonly #host: AcceptorHost;
  readonly #socket: LeafSocket;
  readonly #pass: Pass;
  readonly #nonce: string;
  #connect: LeafConnect | undefined = undefined;
  /** Undefined until the link is admitted. */
  #identity: Identity | undefined = undefined;

  constructor(connection: Connection, host: AcceptorHost) {
    const { context } = host;
    this.#host = host;
    this.#nonce = context.random.bytes(NONCE_BYTES).toString("base64url");
    this.#socket = new LeafSocket(connection, context, {
      isDialled: false,
      handshake: this,
      onClosed: () => host.onClosed(this),
    });
    this.#pass = new Pass(context, connection, "leaf", this);
  }

  start(): void {
    const socket = this.#socket;
    this.#sendInfo({ nonce: this.#nonce });
    socket.connection.start(socket);
    if (!socket.fitsBudget)
      socket.fail(new ProtocolError(ErrorText.tooManyConnections, "the memory budget is spent"));
  }

  close(): void {
    this.#socket.close();
  }

  /** The cluster's addresses have changed. */
  inform(): void {
    if (this.#identity !== undefined) this.#sendInfo({});
  }

  /** A leaf sends one only to switch to compression, which it was not offered. */
  onInfo(): void {}

  onConnect(json: string): void {
    if (this.#connect !== undefined) throw new ProtocolError(ErrorText.parser, "it sent a second CONNECT");
    const connect = (this.#connect = readLeafConnect(json));
    if (connect.lang)
      throw new ProtocolError(LinkErrorText.wrongPort, "it is a client, and this port is for leaves");
    this.#pass.present({
      user: connect.user ?? undefined,
      password: connect.pass ?? undefined,
      token: connect.auth_token ?? undefined,
      nkey: connect.nkey ?? undefined,
      signature: connect.sig ?? undefined,
      nonce: this.#nonce,
    });
  }

  onAdmitted(identity: Identity): void {
    const { links } = this.#host;
    const terms = this.#termsFor(identity, this.#connect ?? {});
    try {
      this.#check(terms);
      links.makeRoom(terms);
    } catch (error) {
      if (error instanceof ProtocolError) return this.#socket.fail(error);
      throw error;
    }
    const { options } = identity.permissions;
    this.#identity = identity;
    this.#socket.user = identity.user || undefined;
    this.#sendInfo({
      connect_info: true,
      remote_account: identity.account,
      import: options.subscribe,
      export: foreseeablePublishes(options),
    });
    if (this.#socket.stopped) return;
    links.open(this.#socket, terms);
    // A server with no name of its own has another after each start, and its domain is taken until this link is found dead.
    if (terms.hasJetStream && terms.name === this.#connect?.server_id) this.#socket.watchClosely();
  }

  /** A leaf learns its permissions as it logs in, and leaves out of its interest what they forbid. */
  onReviewed({ permissions }: Identity): void {
    if (isDeepStrictEqual(permissions.options, this.#identity?.permissions.options)) return;
    this.#socket.close("Kicked", "its user's permissions have changed, so it has to log in again");
  }

  onDenied({ reason, isBusy }: Denial): void {
    this.#socket.fail(
      new ProtocolError(isBusy ? ErrorText.tooManyConnections : ErrorText.authorization, reason),
    );
  }

  onLoginTimeout(timeoutMs: number): void {
    this.#socket.fail(
      new ProtocolError(ErrorText.authenticationTimeout, `it sent no CONNECT in ${timeoutMs} ms`),
    );
  }

  onEnd(cause: string): void {
    this.#pass.close();
    if (this.#identity !== undefined) return;
    const { connection, stats } = this.#socket;
    // A load balancer's probe connects and says nothing.
    const isProbe = this.#connect === undefined && stats.reason === "Client Closed";
    const level = isProbe || stats.reason === "Server Shutdown" ? "debug" : "warn";
    this.#host.context.logger[level](
      `A leaf at ${connection.remote.host}:${connection.remote.port} was not linked: ${cause}`,
    );
  }

  #termsFor(identity: Identity, connect: LeafConnect): LinkTerms {
    const { accounts, settings, sockets } = this.#host.context;
    const { options } = identity.permissions;
    const name = connect.name || connect.server_id || "";
    return {
      account: accounts.get(identity.account),
      name,
      cluster: connect.cluster || name,
      domain: connect.domain ?? "",
      hasJetStream: connect.jetstream === true,
      version: connect.version ?? "",
      remoteAccount: connect.remote_account ?? "",
      leadsToHub: connect.is_hub === true,
      isIsolated: settings.isolatesLinks || connect.isolate === true,
      incoming: SubjectGate.ofPublishing(foreseeablePublishes(options)),
      outgoing: SubjectGate.ofSubscribing(options.subscribe, connect.deny_pub ?? []),
      rights: Rights.of(identity, sockets, () => {}),
      // A leaf does not say what it takes, and is most likely to have the same limit.
      sentBytesMax: connect.holdfast_version ? Infinity : settings.maxPayloadBytes,
    };
  }

  #check({ cluster, version }: LinkTerms): void {
    const { clusterName, versionMin } = this.#host.context.settings;
    if (cluster === clusterName)
      throw new ProtocolError(LinkErrorText.sameCluster, `its cluster is named ${cluster}, as this one is`);
    if (versionMin !== undefined && version.localeCompare(versionMin, "en", { numeric: true }) < 0)
      throw new ProtocolError(`${LinkErrorText.versionTooOld} "${versionMin}"`, `its version is ${version}`);
  }

  #sendInfo(extra: object): void {
    const { context, address, urls } = this.#host;
    const { settings } = context;
    const { connection, stats } = this.#socket;
    const info = {
      server_id: settings.serverId,
      server_name: settings.serverName,
      version: ANNOUNCED_VERSION,
      holdfast_version: settings.holdfastVersion,
      proto: 1,
      go: "",
      host: address?.host,
      port: address?.port,
      headers: true,
      auth_required: true,
      tls_required: connection.tlsOffer?.required || undefined,
      tls_verify: connection.tlsOffer?.verifiesClients || undefined,
      max_payload: settings.maxPayloadBytes,
      jetstream: settings.jetstream || undefined,
      cluster: settings.clusterName,
      domain: context.accounts.domain,
      client_id: stats.id,
      compression: "off",
      info_on_connect: true,
      // nats-server 2.10 takes a greeting with no list at all for that of a port for clients.
      leafnode_urls: urls.leafUrls,
      ws_connect_urls: urls.websocketUrls.length > 0 ? urls.websocketUrls : undefined,
      api_lvl: API_LEVEL,
      ...extra,
    };
    this.#socket.send(`INFO ${JSON.stringify(info)} \r\n`);
  }
}
