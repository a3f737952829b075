// Where a group's replicas are, as its leader shows that in responses and advisories.
import type { Cluster } from "../../node/peers/cluster.js";
import type { Clock } from "../../platform/clock.js";
import { msToNanoseconds } from "../../support/time.js";
import { nonEmpty } from "./compact.js";
import type { ApiContext } from "./endpoint.js";

/** Undefined on a standalone server. */
export function clusterView({ directory, platform }: ApiContext, group: number): object | undefined {
  const { cluster } = directory;
  if (!cluster) return undefined;
  const replicas = nonEmpty(followersView(cluster, platform.clock, group));
  const { clusterName, self } = cluster.mesh;
  return { name: clusterName, raft_group: replicas && `G-${group}`, leader: self, replicas };
}

export function followersView(cluster: Cluster, clock: Clock, group: number): object[] {
  const nowMs = clock.monotonicMs();
  const replicas = [...(cluster.report(group)?.replicas ?? [])].sort((a, b) => (a.name < b.name ? -1 : 1));
  return replicas.map(({ name, current, offline, lag }) => {
    // An idle group is silent, so this is the time since its node was heard from.
    const heardAtMs = cluster.mesh.peers.get(name)?.heardAtMs;
    const active = heardAtMs === undefined ? 0n : msToNanoseconds(Math.max(nowMs - heardAtMs, 0.001));
    return { name, current, offline: offline || undefined, active, lag: lag || undefined, peer: name };
  });
}

/** Advisories list the leader among the replicas. */
export function electionView(
  cluster: Cluster,
  clock: Clock,
  group: number,
): { leader: string; replicas: object[] } {
  const { self } = cluster.mesh;
  const own = { name: self, current: true, active: 0, peer: self };
  return { leader: self, replicas: [own, ...followersView(cluster, clock, group)] };
}
