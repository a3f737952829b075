import type { Mesh, Peer } from "../../cluster/links/mesh.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { Account, Accounts } from "../account.js";
import { Inbound } from "./inbound.js";
import { LocalInterest } from "./interest.js";
import { OrderedMesh } from "./ordered-mesh.js";
import { Outbound } from "./outbound.js";

export interface ForwardingOptions {
  readonly platform: Pick<Platform, "clock">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  /** It must not have started, or what its peers first told it would be missed. */
  readonly mesh: Mesh;
}

interface Route {
  readonly inbound: Inbound;
  readonly outbound: Outbound;
}

/** Joins this node's routers to those of its peers: tells them what it subscribes to, and trades messages. */
export class Forwarding {
  /** For every other user of the mesh: what they send on the core lane follows what was routed before it. */
  readonly mesh: Mesh;
  readonly #options: ForwardingOptions;
  readonly #interests: LocalInterest[] = [];
  /** By the peer's name. */
  readonly #routes = new Map<string, Route>();
  readonly #stops: (() => void)[] = [];

  constructor(options: ForwardingOptions) {
    const { accounts, mesh } = options;
    this.#options = options;
    this.mesh = new OrderedMesh(mesh, (peerName) => this.flush(peerName));
    this.#stops.push(
      accounts.watch((account) => this.#follow(account)),
      mesh.watch({
        onPeerUp: (peer) => this.#open(peer),
        onPeerDown: (peer) => this.#drop(peer.name),
      }),
    );
    mesh.receive("interest", (from, frame) => this.#routes.get(from.name)?.inbound.onInterest(frame));
    mesh.receive("messages", (from, frame) => this.#routes.get(from.name)?.inbound.onMessages(frame));
  }

  /** Hands the mesh what has been gathered for one peer, or for all, without waiting for the turn to end. */
  flush(peerName?: string): void {
    if (peerName !== undefined) this.#routes.get(peerName)?.outbound.flush();
    else for (const { outbound } of this.#routes.values()) outbound.flush();
  }

  /** Peers forget this node's interest when the mesh closes. */
  close(): void {
    this.flush();
    for (const stop of this.#stops.splice(0)) stop();
    for (const name of this.#routes.keys()) this.#drop(name);
  }

  #follow({ name, router }: Account): void {
    const local = new LocalInterest(name);
    this.#interests.push(local);
    const stop = router.observe((subscription, change) => {
      const news = local.count(subscription, change);
      if (news) for (const { outbound } of this.#routes.values()) outbound.addInterest(news);
    });
    this.#stops.push(stop);
  }

  #open(peer: Peer): void {
    const { platform, logger, accounts, mesh } = this.#options;
    const outbound = new Outbound(platform.clock, mesh, peer);
    this.#routes.set(peer.name, { outbound, inbound: new Inbound(accounts, logger, peer, outbound) });
    for (const local of this.#interests) for (const interest of local.all()) outbound.addInterest(interest);
    outbound.flush();
  }

  #drop(peerName: string): void {
    const route = this.#routes.get(peerName);
    this.#routes.delete(peerName);
    route?.outbound.close();
    route?.inbound.close();
  }
}
