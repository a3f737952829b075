import { GroupStore } from "../../replica/group-store.js";
import { savedLastSequence } from "../../streams/machine/snapshot.js";
import { readCatalog } from "../catalog/catalog.js";
import type { NodeCore } from "../core.js";
import { sequenceBound } from "../definition.js";
import { CATALOG_GROUP } from "../directory.js";
import { soleFounderState } from "../../mesh/formation.js";
import type { NodeRecords } from "../node-records.js";

/**
 * Makes a member's store that of a new cluster of one.
 *
 * The new id comes first, so that whatever happens next, no other member of the old cluster is believed again.
 * Those members may have given out any number of sequences that this one never saw.
 */
export async function breakAway({ store, self }: NodeCore, records: NodeRecords): Promise<void> {
  const { platform, tuning } = store.context;
  await records.save("formation", soleFounderState(self, platform.random));
  await records.save("joinedAfterId", records.get("joinedAfterId") ?? 0);
  await records.remove("rolledBack");
  const { definitions } = readCatalog(await store.checkpoints.read(CATALOG_GROUP));
  const raiseCeiling = async (id: number): Promise<void> => {
    const stream = new GroupStore(store, id, false);
    // A replica that has applied nothing since it fetched a checkpoint is past its ceiling.
    const reach = Math.max(stream.ceiling, await savedLastSequence(store.checkpoints, id));
    const definition = definitions.get(id);
    const bound = definition === undefined ? 0 : sequenceBound(definition, platform.clock.nowMs());
    await stream.saveCeiling(Math.max(reach + tuning.ceilingStep, bound));
  };
  await Promise.all(
    store
      .groups()
      .filter((id) => id > CATALOG_GROUP)
      .map(raiseCeiling),
  );
}
