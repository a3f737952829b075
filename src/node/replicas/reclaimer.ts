// Whoever purges or deletes to make room expects the room to be there by the answer. So where room is short, the
// answer waits until the files are gone and the disk has been measured, here and on the other nodes that are short.
import { membersOf } from "../../raft/membership.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP } from "../directory.js";
import type { Mesh } from "../../mesh/mesh.js";
import type { Hosting } from "./hosting.js";

/** The request is a group and the index of the removal in its log. */
const RECLAIM = "room.reclaim";
/** Short of the five seconds after which clients give up. The work goes on afterwards. */
const WAIT_MS_MAX = 3000;
/** A replica that is further behind than this is not waited for. */
const APPLY_WAIT_MS = 1000;
/** Each rewrites only a few thin segments. */
const CHECKPOINTS_MAX = 8;
const NOTHING = Buffer.alloc(0);

export class Reclaimer {
  constructor(
    private readonly core: NodeCore,
    private readonly mesh: Mesh | undefined,
    private readonly hosting: Hosting,
  ) {
    mesh?.serve(RECLAIM, async (_, request) => {
      const reader = new ByteReader(request);
      const [id, index] = [reader.count(), reader.count()];
      const applied = core.slots.get(id)?.current.group.whenApplied(index);
      if ((await core.within(APPLY_WAIT_MS, applied)) === true) await this.#reclaimHere(id);
      return NOTHING;
    });
  }

  /** On the leader of a stream that has removed messages, or of the catalog when it has deleted a stream. */
  async afterRemoval(id: number): Promise<void> {
    const { core, mesh } = this;
    const raft = core.slots.get(id)?.current.group.consensus?.raft;
    if (raft === undefined) return;
    // Nodes say only when they are full, but replicas fill together.
    const { isShort } = core.store.context.space;
    const others = membersOf(raft.membership).filter((node) =>
      isShort ? core.peers.isUp(node) : core.peers.full.has(node),
    );
    if (!isShort && others.length === 0) return;
    const request = new ByteWriter(16).count(id).count(raft.appliedIndex).view();
    const calls = others.map(async (node) => mesh?.call(node, RECLAIM, request, "core", WAIT_MS_MAX));
    await core.within(WAIT_MS_MAX, Promise.all([this.#reclaimHere(id), ...calls]));
  }

  #reclaimHere(id: number): Promise<void> {
    const reclaiming = this.#reclaim(id);
    this.core.spawn(reclaiming);
    return reclaiming;
  }

  async #reclaim(id: number): Promise<void> {
    const { core, mesh } = this;
    const { space } = core.store.context;
    if (core.stopping || !space.isShort) return;
    if (id === CATALOG_GROUP) await this.hosting.idle();
    const group = core.slots.get(id)?.current.group;
    group?.squeeze();
    for (let left = CHECKPOINTS_MAX; left > 0 && group?.hasGarbage === true && !group.stopped; left--)
      if (!(await group.tryCheckpoint())) break;
    await group?.checkpointsIdle();
    await space.measured();
    if (mesh !== undefined && mesh.profile.full !== space.full) mesh.announce({ full: space.full });
  }
}
