import { GroupStore } from "../../replica/group-store.js";
import { readCatalog } from "../catalog/catalog.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP } from "../definition.js";
import { soleFounderState } from "../../mesh/formation.js";

/**
 * Makes a member's store that of a new cluster of one.
 *
 * The new id comes first, so that whatever happens next, no other member of the old cluster is believed again.
 * Those members may have given out any number of marks that this one never saw.
 */
export async function breakAway({ store, self, records, kinds }: NodeCore): Promise<void> {
  const { platform, tuning } = store.context;
  await records.save("formation", soleFounderState(self, platform.random));
  await records.save("joinedAfterId", records.get("joinedAfterId") ?? 0);
  await records.remove("rolledBack");
  const { definitions } = readCatalog(await store.checkpoints.read(CATALOG_GROUP));
  const raiseCeiling = async (group: GroupStore): Promise<void> => {
    const definition = definitions.get(group.id);
    const marks = definition && kinds.of(definition).marks;
    // A replica that has applied nothing since it fetched a checkpoint is past its ceiling.
    const reach = Math.max(group.ceiling, (await marks?.saved(store.checkpoints, group.id)) ?? 0);
    const bound = marks?.bound(definition!, platform.clock.nowMs()) ?? 0;
    await group.saveCeiling(Math.max(reach + tuning.ceilingStep, bound));
  };
  const ids = store.groups().filter((id) => id > CATALOG_GROUP);
  await Promise.all(ids.map((id) => raiseCeiling(new GroupStore(store, id, false))));
}
