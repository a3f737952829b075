// A route is what this node knows of another's interest, and the messages for it. A link goes down after a second
// of silence, so that elections are quick, but the route lasts until the mesh says that the node is gone. Each new
// link begins with all of the sender's interest, then a `Resume`, and then the messages that the last may not have
// delivered.
import type { Mesh, Peer } from "../../mesh/mesh.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { Account, Accounts } from "../account.js";
import { isOwnLeaf } from "../leaves.js";
import type { Subscriber } from "../message.js";
import { ReceiveWindow, SlowReaders } from "./flow.js";
import { Inbound } from "./inbound.js";
import { LocalInterest, readResume } from "./wire.js";
import { Outbound } from "./outbound.js";

/**
 * How long after it was last heard a peer without a link is taken for silent. A node that wakes from a pause has
 * just heard from peers that are about to link again, and must not refuse its clients' publishes meanwhile.
 */
const RELINK_MS = 1000;
/** How long a stopping node waits for its peers to take the messages that it has for them. */
const DRAIN_MS_MAX = 5000;
const DRAIN_RETRY_MS = 50;
/** Nobody serves it, and the refusal comes only after all that went before it on the lane has been handled. */
const BARRIER_METHOD = "route.barrier";

export interface ForwardingOptions {
  readonly platform: Pick<Platform, "clock" | "budget">;
  readonly logger: Logger;
  readonly accounts: Accounts;
  /** It must not have started, or what its peers first told it would be missed. */
  readonly mesh: Mesh;
  /** How much may wait for one of this node's clients. */
  readonly maxPendingBytes: number;
}

interface Route {
  readonly inbound: Inbound;
  readonly outbound: Outbound;
  silenceTimer: Timer | undefined;
}

/** Joins this node's routers to those of its peers: tells them what it subscribes to, and trades messages. */
export class Forwarding {
  readonly #options: ForwardingOptions;
  readonly #clock: Clock;
  readonly #interests: LocalInterest[] = [];
  readonly #slowReaders = new SlowReaders((frame) => {
    for (const peer of this.#options.mesh.peers.values()) this.#sendFlow(peer, frame);
  });
  /** By the peer's name. */
  readonly #routes = new Map<string, Route>();
  readonly #stops: (() => void)[] = [];
  #routesMade = 0;

  constructor(options: ForwardingOptions) {
    const { platform, accounts, mesh } = options;
    this.#options = options;
    this.#clock = platform.clock;
    this.#stops.push(
      accounts.watch((account) => this.#follow(account)),
      mesh.watch({
        onPeerUp: (peer) => this.#open(peer),
        onPeerDown: (peer) => (peer.resumable ? this.#suspend(peer) : this.#drop(peer.name)),
        onPeerGone: (name) => this.#drop(name),
        beforeSend: (name) => this.flush(name),
      }),
    );
    mesh.receive("interest", (from, frame) => this.#routes.get(from.name)?.inbound.onInterest(frame));
    mesh.receive("resume", (from, frame) => this.#routes.get(from.name)?.inbound.onResume(readResume(frame)));
    mesh.receive("messages", (from, frame) => this.#routes.get(from.name)?.inbound.onMessages(frame));
    mesh.receive("flow", (from, frame) => this.#routes.get(from.name)?.outbound.onFlow(frame));
  }

  /** Hands the mesh what has been gathered for one peer, or for all, without waiting for the turn to end. */
  flush(peerName?: string): void {
    if (peerName !== undefined) this.#routes.get(peerName)?.outbound.flush();
    else for (const { outbound } of this.#routes.values()) outbound.flush();
  }

  /** Resolves once every peer has the messages that were routed to it, or has had its time. */
  async drain(): Promise<void> {
    const deadlineMs = this.#clock.monotonicMs() + DRAIN_MS_MAX;
    this.flush();
    await Promise.all([...this.#routes.keys()].map((name) => this.#drainTo(name, deadlineMs)));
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
    const count = (subscriber: Subscriber, change: number): void => {
      this.#slowReaders.onSubscription(name, subscriber, Math.sign(change));
      const news = local.count(subscriber, change);
      if (news) for (const { outbound } of this.#routes.values()) outbound.addInterest(news);
    };
    this.#stops.push(
      router.observe((subscription, change) => {
        if (change > 0) for (const { inbound } of this.#routes.values()) inbound.onSubscribed(subscription);
        count(subscription, change);
      }),
      router.observeRemote((interest, change) => {
        if (!isOwnLeaf(interest.leaf)) return;
        if (change > 0) for (const { inbound } of this.#routes.values()) inbound.onSubscribed(interest);
        count(interest, change);
      }),
    );
  }

  #open(peer: Peer): void {
    const route = this.#routes.get(peer.name) ?? this.#add(peer);
    route.silenceTimer?.cancel();
    const congestion = this.#slowReaders.frame;
    if (congestion.length > 0) this.#sendFlow(peer, congestion);
    const window = new ReceiveWindow(this.#options.maxPendingBytes, (frame) => this.#sendFlow(peer, frame));
    route.outbound.open(peer, this.#interests);
    route.inbound.open(peer, window);
  }

  #add(peer: Peer): Route {
    const { logger, accounts, mesh } = this.#options;
    const { budget } = this.#options.platform;
    const outbound: Outbound = new Outbound(
      {
        clock: this.#clock,
        budget,
        logger,
        mesh,
        peerName: peer.name,
        routeId: ++this.#routesMade,
        onOverflow: () => inbound.forgetInterest(),
      },
      peer,
    );
    const { onCongested } = this.#slowReaders;
    const inbound = new Inbound({ accounts, budget, logger, outbound, onCongested }, peer);
    const route = { inbound, outbound, silenceTimer: undefined };
    this.#routes.set(peer.name, route);
    return route;
  }

  #suspend(peer: Peer): void {
    const route = this.#routes.get(peer.name);
    if (!route) return;
    const { inbound, outbound } = route;
    outbound.suspend(peer);
    inbound.suspend();
    const silence = (): void => {
      inbound.silence();
      outbound.wakeSenders();
    };
    const waitMs = peer.heardAtMs + RELINK_MS - this.#clock.monotonicMs();
    if (waitMs > 0) route.silenceTimer = this.#clock.after(waitMs, silence);
    else silence();
  }

  #drop(peerName: string): void {
    const route = this.#routes.get(peerName);
    this.#routes.delete(peerName);
    route?.silenceTimer?.cancel();
    route?.outbound.close();
    route?.inbound.forgetInterest();
  }

  #sendFlow(peer: Peer, frame: Buffer): void {
    if (peer.resumable) this.#options.mesh.send(peer.name, "flow", [frame]);
  }

  async #drainTo(name: string, deadlineMs: number): Promise<void> {
    const { mesh } = this.#options;
    const leftMs = (): number => deadlineMs - this.#clock.monotonicMs();
    while (leftMs() > 0 && this.#routes.get(name)?.outbound.mayOweMessages) {
      const peer = mesh.peers.get(name);
      if (peer) await mesh.call(name, BARRIER_METHOD, Buffer.alloc(0), "core", leftMs());
      else await new Promise<void>((resolve) => this.#clock.after(DRAIN_RETRY_MS, resolve));
      if (peer && peer === mesh.peers.get(name)) return;
    }
  }
}
