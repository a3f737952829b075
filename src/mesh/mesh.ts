import type { Address } from "../platform/network.js";

/** Where another node, or this one, is expected to listen. The host may be a name for several. */
export interface RouteAddress {
  readonly host: string;
  readonly port: number;
  readonly user?: string;
  readonly password?: string;
}

export interface ClusterAuthorization {
  readonly user: string;
  readonly password: string;
  /** How long a node that dials this one has to prove itself. */
  readonly timeoutMs: number;
}

export interface ClusterSettings {
  readonly serverName: string;
  readonly clusterName: string;
  readonly listen: Address;
  /** Where other nodes are told to find this one, if not where it listens. */
  readonly advertise: Address | undefined;
  readonly routes: readonly RouteAddress[];
  readonly authorization: ClusterAuthorization | undefined;
  /** How many nodes the cluster forms with, if the routes are not to tell. */
  readonly size: number | undefined;
  /** How long messages are kept for a node that is silent, if that is to be longer than two minutes. */
  readonly silenceMsMax?: number | undefined;
}

/**
 * What shares a link, in order of precedence. Within a lane, frames arrive in the order sent until the link
 * ends; what was queued then is lost, unless its sender takes it back with `Peer.unconfirmed`.
 */
export type Lane = "raft" | "core" | "bulk";

/** One-way traffic. A topic's place in this list is its number on the wire, so new ones go at the end. */
export const TOPICS = [
  { name: "raft", lane: "raft" },
  { name: "interest", lane: "core", isRoute: true },
  { name: "messages", lane: "core", isRoute: true },
  // After the interest that a new leader has announced, so that whoever hears of it can reach it.
  { name: "leaders", lane: "core" },
  { name: "api", lane: "core" },
  { name: "sessions", lane: "core" },
  { name: "requests", lane: "core" },
  { name: "usage", lane: "core" },
  { name: "resume", lane: "core", isRoute: true },
  // Ahead of the core lane, whose backlog must not keep a sender from hearing that it should wait, or may go on.
  { name: "flow", lane: "raft" },
  { name: "quarantines", lane: "raft" },
  // One byte: whether the sender's disk is so far behind that it is to be sent no more entries.
  { name: "pause", lane: "raft" },
] as const satisfies readonly { name: string; lane: Lane; isRoute?: true }[];
export type Topic = (typeof TOPICS)[number]["name"];

/** What a node says of itself, when a link is made and whenever it changes. */
export interface Profile {
  /** Where its clients connect, as `host:port`. Empty until it listens, or if it is not to be advertised. */
  readonly clientUrls: readonly string[];
  /** Where its WebSocket clients connect, if it serves any. */
  readonly websocketUrls?: readonly string[] | undefined;
  /** Where leaves connect to it, if they may. */
  readonly leafUrls?: readonly string[] | undefined;
  readonly tags: readonly string[];
  readonly jetstream: boolean;
  /** The cluster that its store belongs to; empty until it has formed or joined one. */
  readonly clusterId: string;
  /** Made when its store was, so a wiped node has a new one; empty with JetStream off. */
  readonly storeId: string;
  /** It has caught up with the catalog, and may be given streams. */
  readonly ready: boolean;
  /** It is about to stop, and is to be given no leadership, streams or clients. */
  readonly leaving: boolean;
  /** A write to its journal has been under way for too long. It can pass messages on, but not lead or follow. */
  readonly stalled: boolean;
  /** Its disk has only the room that is kept for acks, purges and deletes. */
  readonly full: boolean;
  /** Other nodes have admitted more state than its memory budget has room for. An earlier release never says so. */
  readonly overdrawn?: boolean | undefined;
  /** The latest store format that its release knows, which also dates what it understands on a link. */
  readonly format: number;
  /** The format that its cluster writes, as far as it knows. */
  readonly clusterFormat: number;
  /** What `max_bytes` may reserve on it. A limit that is not set is left out, and an earlier release states none. */
  readonly bytesMax?:
    { readonly memory?: number | undefined; readonly file?: number | undefined } | undefined;
  /** About how much its streams could hold if they had the whole disk. */
  readonly diskBytes?: number | undefined;
}

/** What the routes tell of the nodes that a cluster is to form with. */
export interface RouteSurvey {
  /** This node, and those that have answered at the address of a route. */
  readonly nodes: readonly string[];
  /** Whether the routes name every expected node, or only `cluster { size }` counts them, or nothing does. */
  readonly basis: "routes" | "size" | "guess";
}

/** What became of the frames of `messages` that were given to one link. */
export interface Unconfirmed {
  /** How many of them the other node is known to have handled. */
  readonly confirmedCount: number;
  /** The rest, oldest first, each as its parts. The other node may have had some of these too. */
  readonly frames: readonly (readonly Buffer[])[];
}

/** Another node, for as long as one link to it lasts. */
export interface Peer {
  /** Its `server_name`. */
  readonly name: string;
  readonly profile: Profile;
  /** By the monotonic clock. */
  readonly heardAtMs: number;
  /** Whether both nodes run a release that keeps their route through a silence, and paces what is sent on it. */
  readonly resumable: boolean;
  /** To be asked in `onPeerDown`, after which the link forgets them. */
  unconfirmed(): Unconfirmed;
  queuedBytes(lane: Lane): number;
  /** Writes what is queued without waiting for the turn to end. Those who wait for a lane may be called back. */
  flush(): void;
  /** As `flush`, but those who wait are called back only at the end of the turn. */
  writeQueued(): void;
  /** Whether so much is queued on the lane that a sender who can wait should. */
  congested(lane: Lane): boolean;
  /** Calls back once, when the lane is no longer congested or the link has ended. */
  whenDrained(lane: Lane, callback: () => void): void;
  /** Gives it no more credit on the core lane until the returned function is called. Holds may overlap. */
  holdCore(): () => void;
}

export interface MeshWatcher {
  /** Comes before any frame from the peer. A link that replaces another is a down and then an up. */
  onPeerUp?(peer: Peer): void;
  /** Its connection has closed, or one of the two has heard nothing from the other for about a second. */
  onPeerDown?(peer: Peer): void;
  /**
   * A node that is down will not be back as it was: its connection has closed, it has restarted, or it has been
   * silent for too long. Until then it may only be paused or cut off.
   */
  onPeerGone?(name: string): void;
  onProfile?(peer: Peer): void;
  /** A frame is about to follow the route's on the core lane, and must not overtake any that are still being gathered. */
  beforeSend?(to: string): void;
}

/** This node's links to the others: one to each, kept alive and remade. Only `beforeSend` is called back within a call. */
export interface Mesh {
  /** This node's `server_name`. */
  readonly self: string;
  readonly clusterName: string;
  /** How many nodes the cluster is to form with. */
  readonly expectedSize: number;
  readonly survey: RouteSurvey;
  readonly profile: Profile;
  /** Those that are up, by name. */
  readonly peers: ReadonlyMap<string, Peer>;

  /** Dials at once each route that has not answered, and a lone route in any case, which may lead to a balancer. */
  rediscover(): void;
  announce(change: Partial<Profile>): void;
  /** Until the returned function is called. Peers that are up already are not announced. */
  watch(watcher: MeshWatcher): () => void;

  /** The parts make one frame, and must not change afterwards. It is dropped if the peer is down. */
  send(to: string, topic: Topic, parts: readonly Buffer[]): void;
  /** The bytes never change. If the handler throws, the frame is taken as malformed and the link is remade. */
  receive(topic: Topic, handler: (from: Peer, bytes: Buffer) => void): void;

  /**
   * Gives undefined if the peer is down, goes down, does not serve the method, fails, or takes longer than
   * `timeoutMs`, which may be `Infinity`. The request and its answer both travel on `lane`.
   */
  call(
    to: string,
    method: string,
    request: Buffer,
    lane: Lane,
    timeoutMs: number,
  ): Promise<Buffer | undefined>;
  serve(method: string, handler: (from: Peer, request: Buffer) => Promise<Buffer>): void;
}
