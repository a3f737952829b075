// Announces the streams that have stayed without a leader for longer than any election takes.
import type { Cluster } from "../node/peers/cluster.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Advisories } from "./advisories.js";
import { electionView } from "./api/views.js";
import type { Directory } from "./directory.js";

export const LEADERLESS_MS = 10_000;

interface QuorumWatchSetup {
  readonly clock: Clock;
  readonly directory: Directory;
  readonly cluster: Cluster;
  readonly advisoriesOf: (account: string) => Advisories;
}

export class QuorumWatch {
  readonly #setup: QuorumWatchSetup;
  /** By group, while it has no leader. Each spell is announced once. */
  readonly #timers = new Map<number, Timer>();
  readonly #stopWatching: () => void;

  constructor(setup: QuorumWatchSetup) {
    this.#setup = setup;
    this.#stopWatching = setup.cluster.watchLeaders((group) => this.review(group));
  }

  /** The group's leader or its definition may have changed. */
  review(group: number): void {
    const { clock, cluster, directory } = this.#setup;
    if (cluster.leaderOf(group) !== undefined || directory.definitionOf(group) === undefined) {
      this.#timers.get(group)?.cancel();
      this.#timers.delete(group);
    } else if (!this.#timers.has(group)) {
      const timer = clock.after(LEADERLESS_MS, () => this.#announce(group));
      this.#timers.set(group, timer);
    }
  }

  close(): void {
    this.#stopWatching();
    for (const timer of this.#timers.values()) timer.cancel();
  }

  /** Of the replicas that reach one another, the first speaks for all. */
  #announce(group: number): void {
    const { clock, cluster, directory, advisoriesOf } = this.#setup;
    const { self, peers } = cluster.mesh;
    const definition = directory.definitionOf(group);
    if (definition?.replicas.find((node) => node === self || peers.has(node)) !== self) return;
    const { replicas } = electionView(cluster, clock, group);
    const consumers = directory.replicaOf(group)?.consumerNames ?? [];
    advisoriesOf(definition.account).quorumLost(definition.config.name, consumers, replicas);
  }
}
