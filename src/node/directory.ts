import type { StreamConfig } from "../streams/machine/config.js";
import type { Refusal } from "../support/refusal.js";
import type { Stream } from "../streams/leader/stream.js";
import type { StreamDefinition } from "./definition.js";
import type { Mesh } from "../mesh/mesh.js";

/** The streams of every account: which exist, and which of them this node serves. */
export interface Directory {
  /** There is one. What exists before it is set is not announced. */
  listener: DirectoryListener | undefined;
  /** Finds a mirror's origin, which may be in another account. Whoever runs the mirrors sets it. */
  originOf: ((mirror: StreamDefinition) => StreamDefinition | undefined) | undefined;
  /** Undefined on a standalone server, which leads the catalog and every stream. */
  readonly cluster: Cluster | undefined;
  readonly notes: Notes;
  readonly staging: Staging;
  /** The latest store format that every member has offered. Nothing of a later one may go in a log. It never goes back. */
  readonly format: number;
  /** Calls back after `format` has risen, until the returned function is called. */
  watchFormat(callback: () => void): () => void;

  /** By name, as far as this node's copy of the catalog has got. */
  definitions(account: string): ReadonlyMap<string, StreamDefinition>;
  definitionOf(group: number): StreamDefinition | undefined;
  /** Whether this node's copy of the catalog shows that the group existed and is gone, which is for good. */
  isDeleted(group: number): boolean;
  /** By name, those that this node leads. A stream is a new object each time that it comes to lead. */
  streams(account: string): ReadonlyMap<string, Stream>;
  /** Gives the stream once this node serves it with at least this version; undefined if it does not in time. */
  whenServed(
    definition: Pick<StreamDefinition, "id" | "version">,
    timeoutMs: number,
  ): Promise<Stream | undefined>;

  /**
   * Creates the stream of that name or changes its configuration, and chooses its replicas. Only the catalog's
   * leader can. `decide` runs once every earlier change is in `definitions`, so what it checks still holds when
   * its answer takes effect.
   */
  putStream(account: string, decide: () => StreamConfig | Refusal): Promise<StreamDefinition | Refusal>;
  /** Only the catalog's leader can. Gives false if it was already gone. */
  deleteStream(id: number): Promise<boolean | Refusal>;
  /** On a group's leader, after a removal. Where room is short, resolves once what the removal freed can be used. */
  reclaimSpace(group: number): Promise<void>;
  /** Whether, in that time, this node's files are rid of the first `count` messages erased from the stream. */
  whenErased(id: number, count: number, timeoutMs: number): Promise<boolean>;
  /** The bytes of this node's replicas together, as `StreamState` counts them, and the most that they may reach. */
  usage(storage: StreamConfig["storage"]): { readonly bytes: number; readonly bytesMax: number };
}

/** Streams that are being restored. Only the catalog's leader can change them. */
export interface Staging {
  /** By id, those that this node leads. */
  readonly led: ReadonlyMap<number, Stream>;
  /** As `putStream`, for a new stream that `definitions` leaves out. */
  stage(account: string, decide: () => StreamConfig | Refusal): Promise<StreamDefinition | Refusal>;
  /** Makes it an ordinary stream, unless `check` refuses or it has been discarded. */
  reveal(
    id: number,
    lastSequence: number,
    check: (config: StreamConfig) => StreamConfig | Refusal,
  ): Promise<StreamDefinition | Refusal>;
  /** Deletes it, unless it has been revealed. */
  discard(id: number): Promise<true | Refusal>;
}

/** Small records of this node's own that are worth keeping through a restart, and that it can do without. */
export interface Notes {
  all(): Buffer[];
  /** Without a value, removes the note. A full disk takes no new one. It never rejects. */
  save(key: string, value: Buffer | undefined): Promise<void>;
}

export interface DirectoryListener {
  /** `definitions` has changed: a stream was created (no `before`), changed, or deleted (no `after`). */
  onDefinition(before: StreamDefinition | undefined, after: StreamDefinition | undefined): void;
  /** This node now leads a staged stream. */
  onStreamStaged(stream: Stream): void;
  /** This node now serves the stream. */
  onStreamStarted(stream: Stream): void;
  /** It no longer serves it, or leads it as a staged one. The stream's listener hears nothing more. */
  onStreamStopped(stream: Stream, cause: StopCause): void;
}

export type StopCause = "deleted" | "shutdown" | "deposed";

/** A stream's id is its group's. This is the catalog's. */
export const CATALOG_GROUP = 1;

/** What only a member of a cluster can tell or do. */
export interface Cluster {
  readonly mesh: Mesh;
  /** How often this node has begun to serve a group, since it started. */
  readonly leadershipsWon: number;
  /** The node, perhaps this one, that has said it serves the group; undefined while none that is up has. */
  leaderOf(group: number): string | undefined;
  /** Calls back after `leaderOf(group)` may have changed, until the returned function is called. */
  watchLeaders(callback: (group: number) => void): () => void;
  /** Brings `definitions` up to every change committed so far. False if no leader confirms that in time. */
  syncCatalog(timeoutMs: number): Promise<boolean>;
  /** Undefined unless this node has a replica of the group. Lag and currency are known only on its leader. */
  report(group: number): GroupReport | undefined;
  /** As far as this node's replica of the stream has got; none if it has no replica. */
  consumerNames(group: number): readonly string[];

  /** Only on the group's leader. Resolves once another replica leads. With no wish, successors take turns. */
  stepDown(
    group: number,
    wish: { readonly preferred?: string; readonly tags?: readonly string[] },
  ): Promise<true | Refusal>;
  /** Only on the catalog's leader. Moves the stream's replica off that node, to another if there is one. */
  removePeer(group: number, node: string): Promise<true | Refusal>;
  /** Only on the catalog's leader. Moves every replica off the node, and takes it out of the cluster. */
  removeServer(node: string): Promise<true | Refusal>;
  /** The members of the cluster, up or not. */
  members(): readonly string[];
}

export interface GroupReport {
  readonly leader: string | undefined;
  /** Every other replica. */
  readonly replicas: readonly {
    readonly name: string;
    /** It is whole, a voter, and no further behind than ordinary load puts it. */
    readonly current: boolean;
    readonly offline: boolean;
    /** In log entries. */
    readonly lag: number;
  }[];
}
