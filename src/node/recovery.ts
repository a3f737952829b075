import type { AnyGroup } from "../replica/group.js";
import { isTransient } from "../store/errors.js";
import type { JournalRecovery } from "../store/journal/recovery.js";
import { forEachLimited } from "../support/serial.js";
import type { NodeCore } from "./core.js";

const CONCURRENT_CHECKPOINTS = 8;

/** Once every group is loaded: saves what damage has put at risk, and lets the journal take writes again. */
export async function resumeJournal(core: NodeCore, recovery: JournalRecovery): Promise<void> {
  const { store } = core;
  const groups = [...core.slots.values()].map(({ current }) => current.group);
  if (recovery.damagedFiles.length > 0) {
    store.context.meters.noteDamage();
    store.context.logger.warn(
      `The journal is damaged. Its files are replaced, and the damaged ones kept in ${store.context.layout.damaged}`,
    );
    await forEachLimited(groups, CONCURRENT_CHECKPOINTS, (group) => group.checkpoint());
  }
  await saveSalvage(groups);
  await store.journal.start(
    recovery,
    groups.flatMap((group) => group.unapplied().map((entry) => ({ group: group.id, entry }))),
  );
  store.context.faults.serving = true;
  store.context.space.refresh();
}

/** What was made of damaged files is saved before anyone sees it, since a second attempt could end otherwise. */
async function saveSalvage(groups: readonly AnyGroup[]): Promise<void> {
  const salvaged = groups.filter(({ store }) => (store.files?.damagedNames().length ?? 0) > 0);
  await forEachLimited(salvaged, CONCURRENT_CHECKPOINTS, (group) => group.checkpoint()).catch(
    (error: unknown) => {
      if (!isTransient(error)) throw error;
    },
  );
}
