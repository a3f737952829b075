import { isDeepStrictEqual } from "node:util";
import type { LeafRemote } from "../../config/leaf-options.js";
import type { Address, Connection } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import { OpenConnections } from "../connection/open-connections.js";
import { AcceptedLeaf, type AcceptorHost, type HubUrls } from "./acceptor.js";
import type { LeafContext, LeafSettings } from "./context.js";
import { LeafLinks } from "./links.js";
import { Remote, type RemoteHost } from "./remote.js";
import type { LeafLinkReport, LeafRemoteReport, LeafReports } from "./report.js";
import type { LeafSocket } from "./socket.js";
import type { DialHub } from "./transport.js";

/** A server's leaf links: those that it accepts, and those that it dials. */
export class LeafFrontEnd implements LeafReports {
  readonly #context: LeafContext;
  readonly #links: LeafLinks;
  readonly #accepted: OpenConnections<AcceptedLeaf>;
  readonly #dialled: OpenConnections<LeafSocket>;
  readonly #acceptorHost: { -readonly [Name in keyof AcceptorHost]: AcceptorHost[Name] };
  readonly #remoteHost: RemoteHost;
  #remotes: Remote[] = [];

  constructor(platform: Pick<Platform, "clock" | "network" | "random">, context: LeafContext, dial: DialHub) {
    const links = (this.#links = new LeafLinks(context));
    const accepted = (this.#accepted = new OpenConnections<AcceptedLeaf>(platform));
    const dialled = (this.#dialled = new OpenConnections<LeafSocket>(platform));
    this.#context = context;
    this.#acceptorHost = {
      context,
      links,
      address: undefined,
      urls: { leafUrls: [], websocketUrls: [] },
      onClosed: (leaf) => accepted.remove(leaf),
    };
    this.#remoteHost = {
      context,
      links,
      dial,
      onOpened: (socket) => dialled.add(socket),
      onClosed: (socket) => dialled.remove(socket),
    };
  }

  /** With the port that was picked. Undefined unless it listens. */
  get address(): Address | undefined {
    return this.#accepted.address;
  }

  async listen(address: Address): Promise<void> {
    await this.#accepted.listen(address, (connection) => this.accept(connection));
    this.#acceptorHost.address = this.address;
  }

  /** Also for connections that came to the listener for WebSocket. */
  accept(connection: Connection): void {
    if (this.#accepted.isStopping) return connection.destroy();
    const leaf = new AcceptedLeaf(connection, this.#acceptorHost);
    this.#accepted.add(leaf);
    leaf.start();
  }

  setSettings(next: LeafSettings): void {
    Object.assign(this.#context.settings, next);
  }

  /** A remote that has not changed keeps its link. */
  setRemotes(configs: readonly LeafRemote[]): void {
    if (this.#dialled.isStopping) return;
    const before = this.#remotes;
    const kept = configs.map((config) => before.find((remote) => isDeepStrictEqual(remote.config, config)));
    for (const remote of before)
      if (!kept.includes(remote)) remote.stop("its remote has left the configuration");
    this.#remotes = configs.map((config, at) => kept[at] ?? new Remote(config, this.#remoteHost));
  }

  setUrls(urls: HubUrls): void {
    if (isDeepStrictEqual(urls, this.#acceptorHost.urls)) return;
    this.#acceptorHost.urls = urls;
    for (const leaf of this.#accepted.clients) leaf.inform();
  }

  links(): LeafLinkReport[] {
    return this.#links.all().map((link) => link.report);
  }

  remotes(): LeafRemoteReport[] {
    return this.#remotes.map((remote) => remote.report());
  }

  watch(watcher: (link: LeafLinkReport, isUp: boolean) => void): () => void {
    return this.#links.watchers.add(watcher);
  }

  /** Gives each link a moment to take what is pending for it, and closes them all. */
  close(): Promise<unknown> {
    for (const remote of this.#remotes) remote.stop("this server is stopping");
    return Promise.all([this.#accepted.close(), this.#dialled.close()]);
  }
}
