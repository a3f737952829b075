// Whoever purges or deletes to make room expects the room to be there by the answer. So where room is short, the
// answer waits until the files are gone and the disk has been measured, here and on the other nodes that are short.
import { membersOf } from "../../raft/membership.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP } from "../definition.js";
import { asCounts, NOTHING, type RpcMethod } from "../../mesh/rpc.js";
import type { Hosting } from "./hosting.js";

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

export class Reclaimer {
  constructor(
    private readonly core: NodeCore,
    private readonly hosting: Hosting,
  ) {
    core.rpc.serve(RECLAIM, async ({ id, index }) => {
      const applied = core.groupOf(id)?.whenApplied(index);
      if ((await core.within(APPLY_WAIT_MS, applied)) === true) await this.#reclaimHere(id);
      return undefined;
    });
  }

  /** On the leader of a group that has removed messages, or of the catalog when it has deleted a group. */
  async afterRemoval(id: number): Promise<void> {
    const { core } = this;
    if (id === CATALOG_GROUP) await this.hosting.idle();
    const raft = core.groupOf(id)?.consensus?.raft;
    if (raft === undefined) return;
    // Nodes say only when they are full, but replicas fill together.
    const { isShort } = core.store.context.space;
    const others = membersOf(raft.membership).filter((node) =>
      isShort ? core.peers.isUp(node) : core.peers.full.has(node),
    );
    if (!isShort && others.length === 0) return;
    const calls = others.map(async (node) => core.rpc.call(node, RECLAIM, { id, index: raft.appliedIndex }));
    await core.within(WAIT_MS_MAX, Promise.all([this.#reclaimHere(id), ...calls]));
  }

  #reclaimHere(id: number): Promise<void> {
    const reclaiming = this.#reclaim(id);
    this.core.spawn(reclaiming);
    return reclaiming;
  }

  async #reclaim(id: number): Promise<void> {
    const { core } = this;
    const { mesh } = core;
    const { space } = core.store.context;
    if (core.stopping || !space.isShort) return;
    if (id === CATALOG_GROUP) await this.hosting.idle();
    const group = core.groupOf(id);
    group?.squeeze();
    for (let left = CHECKPOINTS_MAX; left > 0 && group?.hasGarbage === true && !group.stopped; left--)
      if (!(await group.tryCheckpoint())) break;
    await group?.checkpointsIdle();
    await space.measured();
    if (mesh !== undefined && mesh.profile.full !== space.full) mesh.announce({ full: space.full });
  }
}
