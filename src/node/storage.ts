import { asCounts, NOTHING, type RpcMethod } from "../mesh/rpc.js";
import { membersOf } from "../raft/membership.js";
import type { StoreContext } from "../store/context.js";
import { CATALOG_GROUP } from "./definition.js";
import type { Storage, Usage } from "./kind.js";
import { type Notes, notesOf } from "./node-records.js";
import type { NodeParts } from "./start.js";

/** Short of the five seconds after which clients give up. The work goes on afterwards. */
const WAIT_MS_MAX = 3000;
/** A replica that is further behind than this is not waited for. */
const APPLY_WAIT_MS = 1000;
/** Each rewrites only a few thin segments. */
const CHECKPOINTS_MAX = 8;

/** The index is that of the removal, in the group's log. */
const RECLAIM: RpcMethod<{ readonly id: number; readonly index: number }, undefined> = {
  name: "room.reclaim",
  request: asCounts("id", "index"),
  answer: NOTHING,
  timeoutMs: WAIT_MS_MAX,
};

/** The space that this node's replicas take: its limits, its use, and getting it back after a removal. */
export class NodeStorage {
  readonly meters: StoreContext["meters"];
  readonly space: StoreContext["space"];
  readonly notes: Notes;
  readonly #parts: NodeParts;

  constructor(parts: NodeParts) {
    const { core } = parts;
    this.#parts = parts;
    this.meters = core.store.context.meters;
    this.space = core.store.context.space;
    this.notes = notesOf(core.store);
    core.rpc.serve(RECLAIM, async ({ id, index }) => {
      const applied = core.groupOf(id)?.whenApplied(index);
      if ((await core.within(APPLY_WAIT_MS, applied)) === true) await this.#reclaimHere(id);
      return undefined;
    });
  }

  /** Nothing is removed to meet a lower limit: publishes are refused until there is space. */
  setLimits(memoryBytesMax = Infinity, fileBytesMax = Infinity): void {
    const { usage } = this.#parts.core;
    usage.memory.bytesMax = memoryBytesMax;
    usage.file.bytesMax = fileBytesMax;
    this.#parts.cluster?.announceCapacity();
  }

  /** The bytes of this node's replicas together, and the most that they may reach. */
  usage(storage: Storage): Usage {
    return this.#parts.core.usageOf(storage);
  }

  /** Whether, in that time, this node's files are rid of the first `count` messages erased from the group. */
  async whenErased(group: number, count: number, timeoutMs: number): Promise<boolean> {
    const { core, cluster, hosting } = this.#parts;
    const endMs = core.clock.monotonicMs() + timeoutMs;
    // The group's leader may have heard before this node that it is to have a replica.
    if (!hosting.groups.has(group) && (await cluster?.syncCatalog(timeoutMs)) === false) return false;
    const leftMs = endMs - core.clock.monotonicMs();
    return hosting.eraser.whenErased(group, count, leftMs, () => hosting.isGone(group));
  }

  /**
   * On the leader of a group that has removed messages, or of the catalog when it has deleted a group. Whoever removes
   * to free space expects it to be there by the answer. So where space is short, this resolves once the files are gone
   * and the disk has been measured, here and on the other nodes that are short.
   */
  async reclaim(id: number): Promise<void> {
    const { core, hosting } = this.#parts;
    if (id === CATALOG_GROUP) await hosting.idle();
    const raft = core.groupOf(id)?.consensus?.raft;
    if (raft === undefined) return;
    // Nodes say only when they are full, but replicas fill together.
    const { isShort } = this.space;
    const others = membersOf(raft.membership).filter((node) =>
      isShort ? core.peers.isUp(node) : core.peers.full.has(node),
    );
    if (!isShort && others.length === 0) return;
    const calls = others.map(async (node) => core.rpc.call(node, RECLAIM, { id, index: raft.appliedIndex }));
    await core.within(WAIT_MS_MAX, Promise.all([this.#reclaimHere(id), ...calls]));
  }

  #reclaimHere(id: number): Promise<void> {
    const reclaiming = this.#reclaim(id);
    this.#parts.core.spawn(reclaiming);
    return reclaiming;
  }

  async #reclaim(id: number): Promise<void> {
    const { core, hosting } = this.#parts;
    const { space } = this;
    const { mesh } = core;
    if (core.stopping || !space.isShort) return;
    if (id === CATALOG_GROUP) await hosting.idle();
    const group = core.groupOf(id);
    group?.squeeze();
    for (let left = CHECKPOINTS_MAX; left > 0 && group?.hasGarbage === true && !group.stopped; left--)
      if (!(await group.tryCheckpoint())) break;
    await group?.checkpointsIdle();
    await space.measured();
    if (mesh !== undefined && mesh.profile.full !== space.full) mesh.announce({ full: space.full });
  }
}
