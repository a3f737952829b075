import type { Mesh } from "../mesh/mesh.js";
import { Rpc } from "../mesh/rpc.js";
import { TaskScope } from "../platform/task-scope.js";
import { Checkpointer } from "../replica/checkpointer.js";
import { GroupStore } from "../replica/group-store.js";
import type { AnyGroup, GroupSetup } from "../replica/group.js";
import { LogMemory } from "../replica/log-memory.js";
import { NO_PEERS, type Peers } from "../replica/peers.js";
import { Quarantines } from "../replica/quarantines.js";
import { RunQueue } from "../replica/run-queue.js";
import type { Hosted, Slot } from "../replica/slot.js";
import { Ticker } from "../replica/ticker.js";
import type { Store } from "../store/store.js";
import { Watchers } from "../support/watchers.js";
import { CATALOG_GROUP } from "./definition.js";
import { type GroupKind, Kinds, type Storage, type Usage } from "./kind.js";
import { NodeRecords } from "./node-records.js";

export interface CoreSetup {
  readonly self: string;
  readonly store: Store;
  readonly kinds: readonly GroupKind[];
  /** Without one, the node has no peers. */
  readonly cluster?: { readonly mesh: Mesh; peersOf(core: NodeCore): Peers } | undefined;
}

/** What every part of one node shares. */
export class NodeCore extends TaskScope {
  readonly self: string;
  readonly store: Store;
  readonly mesh: Mesh | undefined;
  readonly kinds: Kinds;
  readonly records: NodeRecords;
  /** Every group that has a replica here, the catalog included. */
  readonly slots = new Map<number, Slot<Hosted>>();
  readonly checkpointer: Checkpointer;
  readonly logMemory: LogMemory;
  readonly quarantines: Quarantines;
  readonly rpc: Rpc;
  readonly peers: Peers;
  /** A limit of `Infinity` is one that has not been set. */
  readonly usage: Readonly<Record<Storage, Usage>> = {
    memory: { bytes: 0, bytesMax: Infinity },
    file: { bytes: 0, bytesMax: Infinity },
  };
  readonly formatRaised = new Watchers();

  readonly #runQueue: RunQueue;
  readonly #ticker: Ticker;
  /** The catalog's election never waits its turn, since after a start no other group is served until it has a leader. */
  readonly #catalogTicker: Ticker;
  #format = 1;

  constructor({ self, store, kinds, cluster }: CoreSetup) {
    super(store.context.platform.clock, store.context.halt);
    this.self = self;
    this.store = store;
    this.mesh = cluster?.mesh;
    this.kinds = new Kinds(kinds);
    this.records = new NodeRecords(store);
    this.checkpointer = new Checkpointer(store);
    this.#ticker = new Ticker(this.clock, store.context.tuning.groupsPerTick);
    this.#catalogTicker = new Ticker(this.clock, Infinity);
    this.#runQueue = new RunQueue(this.clock, store.context.tuning.turnMs);
    this.logMemory = new LogMemory(store.context.tuning, store.context.platform.budget);
    this.quarantines = new Quarantines(self, this.mesh);
    this.rpc = new Rpc(self, this, this.mesh);
    this.peers = cluster?.peersOf(this) ?? NO_PEERS;
  }

  /** The latest store format that every replica of every group can apply. It never goes back. */
  get format(): number {
    return this.#format;
  }

  raiseFormat(format: number): void {
    if (format <= this.#format) return;
    this.#format = format;
    this.mesh?.announce({ clusterFormat: format });
    this.formatRaised.notify();
  }

  /** With no limit set, the disk is the limit of files, and it may have grown or shrunk since the start. */
  usageOf(storage: Storage): Usage {
    const { bytes, bytesMax } = this.usage[storage];
    if (bytesMax !== Infinity) return { bytes, bytesMax };
    return { bytes, bytesMax: storage === "file" ? this.diskBytes : Number.MAX_SAFE_INTEGER };
  }

  /** What its replicas could hold if they had the whole disk. */
  get diskBytes(): number {
    return Math.min(this.usage.file.bytes + this.store.context.space.freeBytes, Number.MAX_SAFE_INTEGER);
  }

  groupOf(id: number): AnyGroup | undefined {
    return this.slots.get(id)?.current.group;
  }

  groups(): AnyGroup[] {
    return Array.from(this.slots.values(), ({ current }) => current.group);
  }

  /** Tells every node that this one serves the group, or no longer does. */
  claim(id: number, serves: boolean): void {
    const raft = this.groupOf(id)?.consensus?.raft;
    this.rpc.leaders?.claim(id, serves && raft?.role === "leader" ? raft.term : 0);
  }

  /** Runs a group's work in turn with the steps of all the others. It must not throw. */
  enqueue(run: () => void): void {
    this.#runQueue.push({ run });
  }

  groupSetup(id: number, volatile: boolean, title?: string): GroupSetup {
    const { self, peers, logMemory, checkpointer, quarantines } = this;
    return {
      self,
      peers,
      ticker: id === CATALOG_GROUP ? this.#catalogTicker : this.#ticker,
      logMemory,
      checkpointer,
      quarantines,
      title,
      hasUrgentCommits: id === CATALOG_GROUP,
      runQueue: this.#runQueue,
      store: new GroupStore(this.store, id, volatile),
    };
  }

  /** Every group stops, and no timer fires. */
  override stop(): void {
    this.stopping = true;
    for (const group of this.groups()) group.stop();
    this.#ticker.stop();
    this.#catalogTicker.stop();
    this.logMemory.stop();
    super.stop();
  }

  /** After a stop. */
  async close(): Promise<void> {
    await Promise.allSettled([...this.slots.values()].map(({ current }) => current.close()));
    await this.store.close();
  }
}
