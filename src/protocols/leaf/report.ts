// What monitoring sees of leaf links. None of it holds a secret.
import type { ClientStats } from "../../routing/clients.js";

/** A link that is up. */
export interface LeafLinkReport {
  readonly stats: ClientStats;
  /** The other server's. */
  readonly name: string;
  readonly domain: string;
  readonly version: string;
  /** This server's. */
  readonly account: string;
  /** Who the other server logged in as. Empty if this one dialled, or no user is named. */
  readonly user: string;
  readonly host: string;
  readonly port: number;
  /** The other end is the hub. */
  readonly leadsToHub: boolean;
  readonly isDialled: boolean;
  readonly isIsolated: boolean;
  readonly isWebSocket: boolean;
  readonly isTls: boolean;
  readonly pendingBytes: number;
  /** Messages that were too large for one end, or that the permissions forbade the other end to send. */
  readonly droppedMessages: number;
  readonly subscriptionCount: number;
  /** What the other end subscribes to. */
  subscriptions(): Iterable<{ readonly subject: string; readonly queue: string }>;
  kick(): void;
}

/** A link that this server is configured to keep up. */
export interface LeafRemoteReport {
  /** As configured, with no credentials. There is at least one. */
  readonly urls: readonly string[];
  readonly account: string;
  /** By the wall clock. Undefined while it is up. */
  readonly downSinceMs: number | undefined;
  /** Why the last link ended or the last attempt failed. Undefined while it is up, and before the first attempt ends. */
  readonly problem: string | undefined;
  /** How often it has come up. */
  readonly linkCount: number;
}

export interface LeafReports {
  links(): LeafLinkReport[];
  remotes(): LeafRemoteReport[];
  /** Calls back as each link comes up or ends, until the result is called. */
  watch(watcher: (link: LeafLinkReport, isUp: boolean) => void): () => void;
}
