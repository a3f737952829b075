// A node's start, in order: it recovers its store, and then either serves alone or joins its cluster.
import { formCluster, savedIdentity, soleFounderState } from "../mesh/formation.js";
import { GroupStore } from "../replica/group-store.js";
import type { AnyGroup } from "../replica/group.js";
import { isTransient } from "../store/errors.js";
import { FORMAT_VERSION } from "../store/frames.js";
import type { JournalRecovery } from "../store/journal/recovery.js";
import { forEachLimited } from "../support/serial.js";
import { Watchers } from "../support/watchers.js";
import { type CatalogHost, readCatalog } from "./catalog/catalog.js";
import type { CatalogChange, CatalogLeader } from "./catalog/leader.js";
import type { NodeCore } from "./core.js";
import { CATALOG_GROUP, withoutLeavers, withReplicas } from "./definition.js";
import type { Cluster } from "./peers/cluster.js";
import type { Hosting } from "./replicas/hosting.js";
import type { Serving } from "./replicas/serving.js";

const CONCURRENT_CHECKPOINTS = 8;
/** A majority has just answered, so the catalog soon has a leader, unless those nodes have lost their stores. */
const FIRST_SYNC_MS_MAX = 10_000;

export interface NodeParts {
  readonly core: NodeCore;
  readonly catalog: CatalogHost;
  readonly catalogLeader: CatalogLeader;
  readonly hosting: Hosting;
  readonly serving: Serving;
  /** Undefined on a standalone server. */
  readonly cluster: Cluster | undefined;
}

/**
 * A node that is alone serves every group by the time this resolves, and a member has only recovered its store.
 * With `breaksAway`, a member makes a new cluster of itself alone, from what it holds.
 */
export async function startNode(
  parts: NodeParts,
  recovery: JournalRecovery,
  breaksAway: true | undefined,
): Promise<void> {
  const { core, catalog, hosting, cluster } = parts;
  if (cluster === undefined) core.raiseFormat(FORMAT_VERSION);
  await core.records.claim(core.self);
  if (breaksAway) await breakAway(core);
  await catalog.load(recovery, breaksAway);
  // Replicas are kept or removed by the catalog's word, which no crash may take back.
  await catalog.current?.group.checkpoint();
  await hosting.load(recovery, breaksAway);
  await resumeJournal(core, recovery);
  if (cluster === undefined || breaksAway) await serveAlone(parts);
  else joinCluster(parts, cluster);
}

/** Once every group is loaded: saves what damage has put at risk, and lets the journal take writes again. */
async function resumeJournal(core: NodeCore, recovery: JournalRecovery): Promise<void> {
  const { store } = core;
  const groups = core.groups();
  if (recovery.damagedFiles.length > 0) {
    store.context.meters.noteDamage();
    store.context.logger.warn(
      `The journal is damaged. Its files are replaced, and the damaged ones kept in ${store.context.layout.damaged}`,
    );
  }
  if (recovery.replacesFiles) {
    await forEachLimited(groups, CONCURRENT_CHECKPOINTS, (group) =>
      store.context.space.persist(async () => {
        await group.checkpoint();
        if (group.quarantineCause !== undefined) await group.saveTail(recovery, 0);
      }),
    );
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

/** Nothing may free the journal before this, since the checkpointer knows only the groups that have started. */
function startGroups({ core, catalog, hosting, cluster }: NodeParts): void {
  catalog.current?.group.start();
  hosting.start();
  core.checkpointer.start();
  if (cluster !== undefined) hosting.eraser.sweepJournal();
}

async function serveAlone(parts: NodeParts): Promise<void> {
  const { core, catalog, catalogLeader, serving } = parts;
  startGroups(parts);
  await catalog.found([core.self]);
  await catalog.progressed.until(() => catalog.current!.group.leading);
  await catalogLeader.change((change) => keepWhatSurvives(parts, change));

  const news = new Watchers();
  const subscriptions = [
    serving.changed.add(() => news.notify()),
    core.quarantines.watch(() => news.notify()),
  ];
  for (const { id, version } of catalog.definitions.values()) {
    const isServed = (): boolean => (serving.served.get(id)?.definition.version ?? 0) >= version;
    await news.until(() => isServed() || core.quarantines.of(id).size > 0);
  }
  for (const unsubscribe of subscriptions) unsubscribe();
}

/**
 * Deletes the groups that cannot outlive the last run. A member that breaks away also becomes the only member, and the
 * only replica of each group that it holds.
 */
function keepWhatSurvives({ core, hosting, cluster }: NodeParts, change: CatalogChange): void {
  const { self, kinds } = core;
  for (const member of change.contents.members.values())
    if (member.name !== self) change.putMember({ ...member, removed: true });
  for (const definition of change.contents.definitions.values()) {
    const { id, placement, spec } = definition;
    const isHere = hosting.groups.has(id) || (placement.volatile && placement.replicas.includes(self));
    // What is in memory ends with a standalone server's process, as on nats-server.
    const isGone = cluster === undefined ? placement.volatile : !isHere;
    if (isGone || kinds.of(definition).isUnfinished?.(spec) === true) change.delete(id);
    else if (cluster !== undefined) {
      const kept = withoutLeavers(withReplicas(definition, [self]));
      change.put({ ...kept, placement: { ...kept.placement, founders: [] } });
    }
  }
}

/** The node finds its cluster while its peers say whether its store is an old copy. */
function joinCluster(parts: NodeParts, cluster: Cluster): void {
  const { core, catalog } = parts;
  const { records } = core;
  const { mesh } = cluster;
  const { platform, logger } = core.store.context;
  const saved = records.get("formation");
  mesh.announce({ storeId: records.get("owner")!.storeId, clusterId: savedIdentity(saved)?.id ?? "" });
  const save = (state: unknown): Promise<void> => records.save("formation", state);
  const forming = formCluster({ platform, logger, mesh, saved, save });
  core.stopped.add(() => forming.stop());
  cluster.start();
  core.spawn(startGroupsOnceWitnessed(parts, cluster));
  const formed = forming.identity.then(async (identity) => {
    if (identity === undefined || core.stopping) return;
    cluster.onIdentified();
    if (await catalog.found(identity.founders)) cluster.onCatalogStarted();
  });
  core.spawn(formed);
}

/** A store with no catalog has made no promise that it could have forgotten, and so does not wait. */
async function startGroupsOnceWitnessed(parts: NodeParts, cluster: Cluster): Promise<void> {
  const { core, catalog, hosting } = parts;
  const hasCatalog = catalog.current !== undefined;
  if (hasCatalog) {
    if (!(await cluster.hearWitnesses())) return;
    core.spawn(hosting.holdLeadersUntil(cluster.syncCatalog(FIRST_SYNC_MS_MAX), FIRST_SYNC_MS_MAX));
  }
  startGroups(parts);
  if (hasCatalog) cluster.onCatalogStarted();
  core.spawn(cluster.scrub.run());
}

/**
 * Makes a member's store that of a new cluster of one.
 *
 * The new id comes first, so that whatever happens next, no other member of the old cluster is believed again.
 * Those members may have given out any number of marks that this one never saw.
 */
async function breakAway({ store, self, records, kinds }: NodeCore): Promise<void> {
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
