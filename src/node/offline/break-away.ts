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
  const streams = store.manifest
    .owners()
    .filter((owner) => owner > CATALOG_GROUP)
    .map((id) => new GroupStore(store, id, false));
  // A replica that has applied nothing since it fetched a checkpoint is past its ceiling.
  const reach = (stream: GroupStore): number => Math.max(stream.ceiling, savedLastSequence(stream.records));
  const { definitions } = readCatalog(store.manifest.records(CATALOG_GROUP));
  const bound = ({ id }: GroupStore): number => {
    const definition = definitions.get(id);
    return definition === undefined ? 0 : sequenceBound(definition, platform.clock.nowMs());
  };
  await Promise.all(
    streams.map((stream) => stream.saveCeiling(Math.max(reach(stream) + tuning.ceilingStep, bound(stream)))),
  );
}
