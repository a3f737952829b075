import type { Mesh } from "../mesh/mesh.js";
import type { Rpc } from "../mesh/rpc.js";
import type { Clock } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { Quarantines } from "../replica/quarantines.js";
import type { StoreContext } from "../store/context.js";
import { Store } from "../store/store.js";
import type { StoreTuning } from "../store/tuning.js";
import { asError } from "../support/errors.js";
import type { MaybePromise } from "../support/maybe.js";
import type { Refusal } from "../support/refusal.js";
import { CatalogHost } from "./catalog/catalog.js";
import { type CatalogChange, CatalogLeader, type PlacementSettings } from "./catalog/leader.js";
import { NodeCore } from "./core.js";
import { CATALOG_GROUP } from "./definition.js";
import { Groups } from "./groups.js";
import type { GroupKind, HostedReplica, Storage, Usage } from "./kind.js";
import { type Notes, notesOf, STANDALONE } from "./node-records.js";
import { Cluster } from "./peers/membership.js";
import { Transport } from "./peers/transport.js";
import { Hosting } from "./replicas/hosting.js";
import { Reclaimer } from "./replicas/reclaimer.js";
import { Serving } from "./replicas/serving.js";
import { type NodeParts, startNode } from "./start.js";

const CATCH_UP_BYTES_DEFAULT = 128 * 1024 * 1024;
/** How long a stop waits for commands in flight, which on a full disk or in a minority may never be stored. */
const DRAIN_MS_MAX = 3000;

export interface NodeOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly storeDir: string;
  /** Every kind of group that the catalog may hold. */
  readonly kinds: readonly GroupKind[];
  readonly memoryBytesMax: number | undefined;
  /** By default, as much as the disk holds. */
  readonly fileBytesMax: number | undefined;
  /** Without one, the server is standalone. */
  readonly mesh?: Mesh | undefined;
  readonly catchUpBytesMax?: number | undefined;
  /** Makes a new cluster of this member alone, from what it holds. For when the majority is gone for good. */
  readonly recoverAsSoleMember?: true | undefined;
  readonly tuning?: Partial<StoreTuning> | undefined;
  /** Called at most once. Nothing is stored or acknowledged after it, and the node has to be closed. */
  readonly onFailure: (error: Error) => void;
}

/** A member of a cluster, which may be a cluster of one: its store, the catalog, and its replicas of other groups. */
export class ClusterNode {
  /** Undefined on a standalone server, which leads every group. */
  readonly cluster: Cluster | undefined;
  readonly clock: Clock;
  readonly rpc: Rpc;
  readonly quarantines: Quarantines;
  readonly notes: Notes;
  readonly storage: Pick<StoreContext, "meters" | "space">;

  readonly #parts: NodeParts;
  readonly #reclaimer: Reclaimer;
  #failed = false;
  #closing: Promise<void> | undefined;

  private constructor(options: NodeOptions, store: Store) {
    const { mesh, kinds, catchUpBytesMax = CATCH_UP_BYTES_DEFAULT } = options;
    let transport: Transport | undefined;
    const core = new NodeCore({
      self: mesh?.self ?? STANDALONE,
      store,
      kinds,
      cluster: mesh && { mesh, peersOf: (owner) => (transport = new Transport(owner, mesh)) },
    });
    const catalog = new CatalogHost(core);
    const catalogLeader = new CatalogLeader(core, catalog);
    const hosting = new Hosting(core, catalog);
    const serving = new Serving(core, catalog, catalogLeader, hosting);
    this.cluster =
      mesh &&
      transport &&
      new Cluster({ core, mesh, transport, catalog, catalogLeader, hosting, catchUpBytesMax });
    this.#parts = { core, catalog, catalogLeader, hosting, serving, cluster: this.cluster };
    this.#reclaimer = new Reclaimer(core, hosting);
    this.clock = core.clock;
    this.rpc = core.rpc;
    this.quarantines = core.quarantines;
    this.notes = notesOf(store);
    this.storage = store.context;
    this.setLimits(options.memoryBytesMax, options.fileBytesMax);
  }

  /** A standalone server is serving every group by the time this resolves. A member has only loaded its store. */
  static async open(options: NodeOptions): Promise<ClusterNode> {
    const { platform, logger, storeDir: folder, tuning, mesh, recoverAsSoleMember } = options;
    let halt: (error: unknown) => void = () => {};
    const halted = new Promise<never>((_, reject) => (halt = reject));
    halted.catch(() => {});
    const { store, recovery } = await Store.open({
      platform,
      logger,
      folder,
      tuning,
      mayStartOver: mesh !== undefined && !recoverAsSoleMember,
      halt: (error) => halt(error),
    });
    const node = new ClusterNode(options, store);
    try {
      await Promise.race([halted, startNode(node.#parts, recovery, recoverAsSoleMember)]);
    } catch (error) {
      node.#fail();
      await node.close().catch(() => {});
      throw error;
    }
    halt = (error) => {
      // While closing, a write that is given up for want of space costs nothing that was acknowledged.
      const isNews = !node.#failed && node.#closing === undefined;
      node.#fail();
      if (isNews) options.onFailure(asError(error));
    };
    return node;
  }

  get stopping(): boolean {
    return this.#parts.core.stopping;
  }

  /** The latest store format that every member has offered. Nothing of a later one may go in a log. It never goes back. */
  get format(): number {
    return this.#parts.core.format;
  }

  /** Calls back after `format` has risen, until the returned function is called. */
  watchFormat(callback: () => void): () => void {
    return this.#parts.core.formatRaised.add(callback);
  }

  groups<Spec, Replica extends HostedReplica>(kind: GroupKind<Spec, Replica>): Groups<Spec, Replica> {
    return new Groups(kind, this.#parts);
  }

  /** Whether this node's copy of the catalog shows that the group existed and is gone, which is for good. */
  isDeleted(group: number): boolean {
    const contents = this.#parts.catalog.current?.contents;
    if (contents === undefined || group <= CATALOG_GROUP) return false;
    return group <= contents.lastId && !contents.definitions.has(group);
  }

  /** See `CatalogLeader.change`. Only the catalog's leader can. */
  changeCatalog<T>(decide: (change: CatalogChange) => T | Refusal): Promise<T | Refusal> {
    return this.#parts.catalogLeader.change(decide);
  }

  setPlacement(settings: PlacementSettings): void {
    this.#parts.catalogLeader.settings = settings;
    this.cluster?.reconciler.wake();
  }

  /** Nothing is removed to meet a lower limit: publishes are refused until there is space. */
  setLimits(memoryBytesMax = Infinity, fileBytesMax = Infinity): void {
    const { usage } = this.#parts.core;
    usage.memory.bytesMax = memoryBytesMax;
    usage.file.bytesMax = fileBytesMax;
    this.cluster?.announceCapacity();
  }

  /** The bytes of this node's replicas together, and the most that they may reach. */
  usage(storage: Storage): Usage {
    return this.#parts.core.usageOf(storage);
  }

  /** On a group's leader, after a removal. Where space is short, resolves once what the removal freed can be used. */
  reclaimSpace(group: number): Promise<void> {
    return this.#reclaimer.afterRemoval(group);
  }

  /** Whether, in that time, this node's files are rid of the first `count` messages erased from the group. */
  whenErased(group: number, count: number, timeoutMs: number): Promise<boolean> {
    return this.#parts.hosting.eraser.whenErased(group, count, timeoutMs);
  }

  /** What the work gives, or undefined if it takes too long or the node stops first. */
  within<T>(timeoutMs: number, work: MaybePromise<T>): Promise<T | undefined> {
    return this.#parts.core.within(timeoutMs, work);
  }

  /** Why this node cannot serve; undefined if it can. */
  unhealthy(): string | undefined {
    const { stopping, store } = this.#parts.core;
    return stopping ? "the server is stopping" : (store.context.faults.trouble ?? this.cluster?.unhealthy());
  }

  async handOver(): Promise<void> {
    await this.cluster?.handOver();
  }

  /** Finishes what is in flight, and checkpoints everything so that the next start has nothing to replay. */
  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  #fail(): void {
    this.#failed = true;
    this.#parts.core.stop();
  }

  async #shutDown(): Promise<void> {
    const { core, catalogLeader, hosting } = this.#parts;
    const { store, checkpointer } = core;
    try {
      for (const group of core.groups()) group.noteStopping();
      const draining = [catalogLeader.idle(), ...core.groups().map(async (group) => group.drained())];
      await core.within(DRAIN_MS_MAX, Promise.all(draining));
      this.cluster?.flush();
      core.stop();
      await Promise.all([store.context.space.close(), store.journal.stop(), checkpointer.stop()]);
      await Promise.all([core.idle(), catalogLeader.idle()]);
      if (hosting.running && !this.#failed) await checkpointer.finish();
    } finally {
      await Promise.allSettled([...core.slots.values()].map(({ current }) => current.close()));
      await store.close();
    }
  }
}
