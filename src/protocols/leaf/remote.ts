import { formatAddress, parseAdvertised } from "../../config/addresses.js";
import { type HubUrl, isWebSocketUrl, type LeafRemote } from "../../config/leaf-options.js";
import type { Timer } from "../../platform/clock.js";
import { describeError } from "../../support/errors.js";
import { ANNOUNCED_VERSION } from "../../support/reference.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { HUB_URLS_MAX, type HubInfo, LinkErrorText, readHubInfo } from "./handshake.js";
import type { LeafLinks } from "./links.js";
import { SubjectGate } from "./policy.js";
import type { LeafRemoteReport } from "./report.js";
import { type HandshakeHandler, LeafSocket } from "./socket.js";
import type { LinkTerms } from "./terms.js";
import type { DialHub, HubConnection, Signer } from "./transport.js";

const GREETING_MS_DEFAULT = 5000;
/** A hub often tells of private addresses that swallow what is sent to them, and each delays the turn of the next. */
const DISCOVERED_GREETING_MS_DEFAULT = 2000;
const RETRY_MS_MIN = 50;
/** A hub that answers and then refuses is asked this many times less often than one that is away. */
const REFUSED_RETRY_FACTOR = 8;
/** Messages go round a loop until it is found, so a link that closed one stays down for a while. */
const LOOP_RETRY_MS = 30_000;
/** A link that ends sooner counts as an attempt that failed, so that two leaves of one name do not take turns at full speed. */
const STEADY_MS = 5000;

export interface RemoteHost {
  readonly context: LeafContext;
  readonly links: LeafLinks;
  readonly dial: DialHub;
  onOpened(socket: LeafSocket): void;
  onClosed(socket: LeafSocket): void;
}

/** Keeps up one configured link: dials the hub's nodes in turn, logs in, and begins again when the link ends. */
export class Remote implements HandshakeHandler {
  readonly config: LeafRemote;
  readonly #host: RemoteHost;
  /** The configured addresses, and then those that the hub has told of. */
  #urls: readonly HubUrl[];
  #turn: number;
  #url: HubUrl | undefined = undefined;
  #abort: AbortController | undefined = undefined;
  /** The wait for the next attempt, or for the greeting. */
  #timer: Timer | undefined = undefined;
  #socket: LeafSocket | undefined = undefined;
  #signer: Signer | undefined = undefined;
  #greeting: HubInfo | undefined = undefined;
  /** Undefined while there is no link. */
  #linkedAtMs: number | undefined = undefined;
  #linkCount = 0;
  #failures = 0;
  #downSinceMs: number | undefined;
  #problem: string | undefined = undefined;
  /** The problems that have been logged since the link was last up. */
  readonly #logged = new Set<string>();
  #isStopped = false;

  constructor(config: LeafRemote, host: RemoteHost) {
    const { clock, random, accounts } = host.context;
    accounts.get(config.account).router.expectLeaves();
    this.config = config;
    this.#host = host;
    this.#urls = config.urls;
    this.#turn = config.keepsUrlOrder ? 0 : Math.floor(random.fraction() * config.urls.length);
    this.#downSinceMs = clock.nowMs();
    this.#attempt();
  }

  report(): LeafRemoteReport {
    const { urls, account } = this.config;
    const [downSinceMs, problem, linkCount] = [this.#downSinceMs, this.#problem, this.#linkCount];
    return { urls: urls.map(showUrl), account, downSinceMs, problem, linkCount };
  }

  stop(cause: string): void {
    this.#isStopped = true;
    this.#timer?.cancel();
    if (this.#socket) this.#socket.close("Server Shutdown", cause);
    else this.#abort?.abort();
  }

  onInfo(json: string): void {
    const info = readHubInfo(json);
    if (this.#greeting === undefined) return this.#logIn(info);
    if (this.#linkedAtMs === undefined && info.connect_info === true) this.#open(this.#greeting, info);
    // Only a hub that has admitted this server is believed, since the credentials go to the addresses that it names.
    if (this.#linkedAtMs !== undefined) this.#learnUrls(info);
  }

  onConnect(): void {
    throw new ProtocolError(ErrorText.parser, "the end that was dialled sent a CONNECT");
  }

  onEnd(cause: string): void {
    const { clock } = this.#host.context;
    const linkedAtMs = this.#linkedAtMs;
    const wasGreeted = this.#greeting !== undefined;
    this.#socket = this.#signer = this.#greeting = this.#linkedAtMs = undefined;
    if (linkedAtMs !== undefined) {
      this.#downSinceMs = clock.nowMs();
      this.#logged.add(cause);
      if (clock.monotonicMs() >= linkedAtMs + STEADY_MS) this.#failures = 0;
    }
    this.#retry(cause, linkedAtMs === undefined ? wasGreeted : cause.includes(LinkErrorText.duplicate));
  }

  #attempt(): void {
    const { context, dial } = this.#host;
    const url = (this.#url = this.#urls[this.#turn++ % this.#urls.length]!);
    const abort = (this.#abort = new AbortController());
    const defaultMs = this.config.urls.includes(url) ? GREETING_MS_DEFAULT : DISCOVERED_GREETING_MS_DEFAULT;
    const { dialTimeoutMs = 0, tls, greetingTimeoutMs = defaultMs } = this.config;
    const timeoutMs = dialTimeoutMs + (tls?.timeoutMs ?? 0) + greetingTimeoutMs;
    this.#timer = context.clock.after(timeoutMs, () => {
      const cause = `it did not answer in ${timeoutMs} ms`;
      if (this.#socket) return this.#socket.close("Stale Connection", cause);
      abort.abort();
      this.#retry(cause, false);
    });
    dial(this.config, url, this.#tlsNameOf(url), abort.signal).then(
      (dialled) => (abort.signal.aborted ? dialled.connection.destroy() : this.#onDialled(dialled)),
      (error: unknown) => (abort.signal.aborted ? undefined : this.#retry(describeError(error), false)),
    );
  }

  /** A hub tells of its nodes by their IP addresses, which its certificate is unlikely to be for. */
  #tlsNameOf(url: HubUrl): string {
    const isAddress = ({ host }: HubUrl): boolean => /^[\d.]+$|:/.test(host);
    if (this.config.urls.includes(url) || !isAddress(url)) return url.host;
    return (this.config.urls.find((each) => !isAddress(each)) ?? url).host;
  }

  #onDialled({ connection, signer }: HubConnection): void {
    const host = this.#host;
    const onClosed = (closed: LeafSocket): void => host.onClosed(closed);
    const socket = new LeafSocket(connection, host.context, { isDialled: true, handshake: this, onClosed });
    this.#socket = socket;
    this.#signer = signer;
    host.onOpened(socket);
    connection.start(socket);
  }

  #logIn(greeting: HubInfo): void {
    if (greeting.info_on_connect !== true)
      return this.#socket?.close(
        "Protocol Violation",
        "that is not a port for leaf nodes, and may be the one for clients",
      );
    const { settings, accounts } = this.#host.context;
    const { account, isHub, denyImports, requestsIsolation } = this.config;
    const { user, password } = this.#url ?? {};
    this.#timer?.cancel();
    this.#greeting = greeting;
    const connect = {
      ...this.#signer?.(greeting.nonce ?? ""),
      user,
      pass: password,
      auth_token: password === undefined ? user : undefined,
      version: ANNOUNCED_VERSION,
      holdfast_version: settings.holdfastVersion,
      server_id: settings.serverId,
      name: settings.serverName,
      // A hub knows its leaves by their clusters, and so sends a standalone one nothing back by a link that it has left.
      cluster: settings.clusterName ?? settings.serverName,
      domain: accounts.domain,
      remote_account: account,
      is_hub: isHub || undefined,
      isolate: requestsIsolation || undefined,
      deny_pub: denyImports.length > 0 ? denyImports : undefined,
      headers: true,
      jetstream: (settings.jetstream && accounts.get(account).settings.jetstream !== undefined) || undefined,
      compress_mode: "off",
      protocol: 1,
    };
    this.#socket?.send(`CONNECT ${JSON.stringify(connect)}\r\n`);
  }

  #open(greeting: HubInfo, admission: HubInfo): void {
    const { context, links } = this.#host;
    const { config } = this;
    const name = greeting.server_name || greeting.server_id || "";
    const terms: LinkTerms = {
      account: context.accounts.get(config.account),
      name,
      cluster: greeting.cluster || name,
      domain: greeting.domain ?? "",
      hasJetStream: greeting.jetstream === true,
      version: greeting.version ?? "",
      remoteAccount: "",
      leadsToHub: !config.isHub,
      isIsolated: config.isolates || context.settings.isolatesLinks,
      incoming: SubjectGate.ofSubscribing(admission.import, config.denyImports),
      outgoing: SubjectGate.ofPublishing(admission.export, config.denyExports),
      rights: undefined,
      sentBytesMax: greeting.holdfast_version
        ? Infinity
        : admission.max_payload || greeting.max_payload || Infinity,
    };
    this.#linkedAtMs = context.clock.monotonicMs();
    this.#linkCount++;
    this.#downSinceMs = this.#problem = undefined;
    this.#logged.clear();
    links.open(this.#socket!, terms);
  }

  #learnUrls(info: HubInfo): void {
    const url = this.#url!;
    const told = isWebSocketUrl(url) ? info.ws_connect_urls : info.leafnode_urls;
    if (this.config.ignoresDiscovered || !told) return;
    const byAddress = new Map(this.config.urls.map((each) => [formatAddress(each), each]));
    for (const text of told.slice(0, HUB_URLS_MAX)) {
      const { host, port } = parseAdvertised(text) ?? {};
      if (host === undefined || port === undefined) continue;
      const address = formatAddress({ host, port });
      if (!byAddress.has(address)) byAddress.set(address, { ...url, host, port });
    }
    const urls = (this.#urls = [...byAddress.values()]);
    // The leaves of a node that fails should not all move to the same one.
    if (!this.config.keepsUrlOrder)
      this.#turn = Math.floor(this.#host.context.random.fraction() * urls.length);
    else this.#turn = 0;
  }

  #retry(cause: string, isRefused: boolean): void {
    const { clock, random, logger, settings } = this.#host.context;
    this.#timer?.cancel();
    if (this.#isStopped) return;
    const problem = (this.#problem = `${showUrl(this.#url!)}: ${cause}`);
    const isNew = !this.#logged.has(cause) && this.#logged.size < HUB_URLS_MAX;
    if (isNew) this.#logged.add(cause);
    logger[isNew ? "warn" : "debug"](
      `No leaf link for ${this.config.account}, and it is still being tried: ${problem}`,
    );

    // The wait comes after each of the hub's nodes has been tried.
    const count = this.#failures++;
    const rounds = count % this.#urls.length === 0 ? count / this.#urls.length : 0;
    const waitMsMax = settings.reconnectMs * (isRefused ? REFUSED_RETRY_FACTOR : 1);
    const waitMs = Math.min(RETRY_MS_MIN * 2 ** rounds, waitMsMax) * (0.5 + random.fraction() / 2);
    this.#timer = clock.after(cause.includes(LinkErrorText.loop) ? LOOP_RETRY_MS + waitMs : waitMs, () =>
      this.#attempt(),
    );
  }
}

function showUrl(url: HubUrl): string {
  return `${url.scheme}://${formatAddress(url)}${url.path}`;
}
