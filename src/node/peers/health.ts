import type { AnyGroup } from "../../replica/group.js";
import type { Clock } from "../../platform/clock.js";

/** An election, or a short repair, is no reason to restart a node or to stop sending it clients. */
const GRACE_MS = 5000;

/** What keeps a replica from doing its part; undefined if nothing does. Lag is not a reason, once it has caught up. */
export function troubleOf(group: AnyGroup): string | undefined {
  const { consensus } = group;
  // A quarantine costs one group, and is no reason to restart the node or to send it no clients.
  if (group.quarantineCause !== undefined) return undefined;
  if (consensus === undefined || group.stopped) return "is being loaded";
  if (!group.sound || consensus.raft.repairing) return "is being repaired from its other replicas";
  if (consensus.raft.leader === undefined) return "has no leader";
  return consensus.caughtUp ? undefined : "is catching up";
}

/** Strict until the node has first been well, so that a rolling restart can wait on it; patient afterwards. */
export class Health {
  #wasWell = false;
  /** When each trouble that is still there was first seen. */
  #since = new Map<string, number>();

  constructor(private readonly clock: Clock) {}

  get established(): boolean {
    return this.#wasWell;
  }

  /** Takes each thing's trouble, by the thing's name. */
  judge(troubles: ReadonlyMap<string, string>): string | undefined {
    const nowMs = this.clock.monotonicMs();
    this.#since = new Map([...troubles.keys()].map((name) => [name, this.#since.get(name) ?? nowMs]));
    this.#wasWell ||= troubles.size === 0;
    for (const [name, trouble] of troubles) {
      if (!this.#wasWell || nowMs - this.#since.get(name)! >= GRACE_MS) return `${name} ${trouble}`;
    }
    return undefined;
  }
}
