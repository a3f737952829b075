import type { Clock, Timer } from "../../../platform/clock.js";
import type { Session } from "./machine/rows.js";
import type { SessionsReplica } from "./replica.js";

const TICK_MS = 1000;
/** Ticks are counted and no clock is read, so that a pause of this node's own is not held against a device. */
const STALL_TICKS = 60;

export interface StallsSetup {
  readonly clock: Clock;
  readonly hasLeader: (group: number) => boolean;
  readonly onFound: () => void;
}

interface Suspect {
  readonly group: number;
  readonly session: Session;
  readonly finishedCount: number;
}

/** Finds the connected devices that acknowledge nothing. They are watched only while room is short. */
export class Stalls {
  /** Each session's `finishedCount` as it was found. */
  readonly #found = new WeakMap<Session, number>();
  #timer: Timer | undefined;

  constructor(private readonly setup: StallsSetup) {}

  has(session: Session): boolean {
    return session.isReachable && this.#found.get(session) === session.finishedCount;
  }

  watch(replicas: readonly SessionsReplica[]): void {
    if (this.#timer !== undefined) return;
    const suspects: Suspect[] = [];
    for (const { state, group } of replicas)
      for (const session of state.sessions.values())
        if (session.isReachable && session.flights.size > 0 && !this.has(session))
          suspects.push({ group: group.id, session, finishedCount: session.finishedCount });
    this.#follow(suspects, STALL_TICKS);
  }

  close(): void {
    this.#timer?.cancel();
  }

  #follow(suspects: readonly Suspect[], ticksLeft: number): void {
    const { clock, hasLeader, onFound } = this.setup;
    // No acknowledgement can be applied without a leader, or from a node that is out of touch.
    const still = suspects.filter(
      ({ group, session, finishedCount }) =>
        hasLeader(group) && session.isReachable && session.finishedCount === finishedCount,
    );
    this.#timer = undefined;
    if (still.length === 0) return;
    if (ticksLeft > 0) this.#timer = clock.after(TICK_MS, () => this.#follow(still, ticksLeft - 1));
    else {
      for (const { session, finishedCount } of still) this.#found.set(session, finishedCount);
      onFound();
    }
  }
}
