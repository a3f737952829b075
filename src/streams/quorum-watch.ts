// Announces the streams that have stayed without a leader for longer than any election takes.
import type { Cluster } from "../node/peers/cluster.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Advisories } from "./advisories.js";
import { electionView } from "./api/views.js";
import type { Directory } from "./directory.js";

export const LEADERLESS_MS = 10_000;

export class QuorumWatch {
  /** By group, while it has no leader. Each spell is announced once. */
  readonly #timers = new Map<number, Timer>();
  readonly #stopWatching: () => void;

  constructor(
    private readonly clock: Clock,
    private readonly directory: Directory,
    private readonly cluster: Cluster,
    private readonly advisoriesOf: (account: string) => Advisories,
  ) {
    this.#stopWatching = cluster.watchLeaders((group) => this.review(group));
  }

  /** The group's leader or its definition may have changed. */
  review(group: number): void {
    const isLeaderless = this.cluster.leaderOf(group) === undefined && this.directory.definitionOf(group);
    if (!isLeaderless) {
      this.#timers.get(group)?.cancel();
      this.#timers.delete(group);
    } else if (!this.#timers.has(group)) {
      this.#timers.set(
        group,
        this.clock.after(LEADERLESS_MS, () => this.#announce(group)),
      );
    }
  }

  close(): void {
    this.#stopWatching();
    for (const timer of this.#timers.values()) timer.cancel();
  }

  /** Of the replicas that reach one another, the first speaks for all. */
  #announce(group: number): void {
    const { cluster, clock } = this;
    const { self, peers } = cluster.mesh;
    const definition = this.directory.definitionOf(group);
    if (definition?.replicas.find((node) => node === self || peers.has(node)) !== self) return;
    const { replicas } = electionView(cluster, clock, group);
    this.advisoriesOf(definition.account).quorumLost(
      definition.config.name,
      this.directory.replicaOf(group)?.consumerNames ?? [],
      replicas,
    );
  }
}
