import type { Mesh } from "../mesh/mesh.js";
import type { Rpc } from "../mesh/rpc.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { TaskScope } from "../platform/task-scope.js";
import type { Quarantines } from "../replica/quarantines.js";
import { Store } from "../store/store.js";
import type { StoreTuning } from "../store/tuning.js";
import { asError } from "../support/errors.js";
import { CatalogHost } from "./catalog/catalog.js";
import { CatalogClient } from "./catalog/client.js";
import { CatalogLeader } from "./catalog/leader.js";
import { NodeCore } from "./core.js";
import type { GroupKind } from "./kind.js";
import { STANDALONE } from "./node-records.js";
import { Cluster } from "./peers/cluster.js";
import { Transport } from "./peers/transport.js";
import { Hosting } from "./replicas/hosting.js";
import { Serving } from "./replicas/serving.js";
import { type NodeParts, startNode } from "./start.js";
import { NodeStorage } from "./storage.js";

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
  readonly catalog: CatalogClient;
  readonly storage: NodeStorage;
  readonly rpc: Rpc;
  readonly quarantines: Quarantines;
  readonly tuning: StoreTuning;
  /** For waits that end when the node stops. */
  readonly tasks: Pick<TaskScope, "clock" | "stopping" | "within" | "until">;

  readonly #parts: NodeParts;
  #failed = false;
  #closing: Promise<void> | undefined;

  private constructor(options: NodeOptions, store: Store) {
    const { mesh, kinds, catchUpBytesMax = Infinity } = options;
    let transport: Transport | undefined;
    const core = new NodeCore({
      self: mesh?.self ?? STANDALONE,
      store,
      kinds,
      cluster: mesh && { mesh, peersOf: (owner) => (transport = new Transport(owner, mesh)) },
    });
    this.tuning = store.context.tuning;
    const catalog = new CatalogHost(core);
    const catalogLeader = new CatalogLeader(core, catalog);
    const hosting = new Hosting(core, catalog);
    const serving = new Serving(core, catalog, catalogLeader, hosting);
    this.cluster =
      mesh &&
      transport &&
      new Cluster({ core, mesh, transport, catalog, catalogLeader, hosting, catchUpBytesMax });
    this.#parts = { core, catalog, catalogLeader, hosting, serving, cluster: this.cluster };
    this.catalog = new CatalogClient(this.#parts);
    this.storage = new NodeStorage(this.#parts);
    this.rpc = core.rpc;
    this.quarantines = core.quarantines;
    this.tasks = core;
    this.storage.setLimits(options.memoryBytesMax, options.fileBytesMax);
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
      await core.close();
    }
  }
}
