import type { Clock } from "../../platform/clock.js";
import type { Router } from "../../routing/router.js";
import type { PullRequest } from "./pull-request.js";

/** Past this the oldest are forgotten, and their clients find out by their own timeouts. */
const PULLS_MAX = 65_536;
const SWEEP_COUNT_MIN = 1024;
/** A pull that will not wait is answered within a few syncs. */
const NO_WAIT_LIFETIME_MS = 5000;

/** The pulls that one inbox has sent to another node. */
export interface RemotePull {
  readonly router: Router;
  readonly inbox: string;
  /** Undefined if the leader's subscriptions were known before the leader was. */
  readonly leader: string | undefined;
  /** The largest: a client that keeps topping up has no more than that outstanding. */
  readonly request: PullRequest;
  /** Of the latest, on the monotonic clock. */
  readonly sentAtMs: number;
  readonly expiresAtMs: number;
}

/** Remembers pulls until they expire. It has no timer: those that have ended are swept out as others come. */
export class RemotePulls {
  readonly #clock: Clock;
  /** By group and inbox, oldest first. */
  readonly #groups = new Map<number, Map<string, RemotePull>>();
  #count = 0;
  #sweepCount = SWEEP_COUNT_MIN;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  has(group: number): boolean {
    return this.#groups.has(group);
  }

  add(group: number, pull: Omit<RemotePull, "sentAtMs" | "expiresAtMs">): void {
    if (this.#count >= this.#sweepCount) this.#sweep();
    const sentAtMs = this.#clock.monotonicMs();
    const added = { ...pull, sentAtMs, expiresAtMs: sentAtMs + lifetimeMs(pull.request) };
    let pulls = this.#groups.get(group);
    if (!pulls) this.#groups.set(group, (pulls = new Map<string, RemotePull>()));
    const earlier = pulls.get(pull.inbox);
    if (!pulls.delete(pull.inbox)) this.#count++;
    if (earlier && earlier.expiresAtMs > sentAtMs) {
      added.expiresAtMs = Math.max(added.expiresAtMs, earlier.expiresAtMs);
      if (isLarger(earlier.request, pull.request)) added.request = earlier.request;
    }
    pulls.set(pull.inbox, added);
  }

  /** Forgets the group's pulls that match, and gives those of them that may still be waiting. */
  take(group: number, matches: (pull: RemotePull) => boolean): RemotePull[] {
    const pulls = this.#groups.get(group);
    if (!pulls) return [];
    const taken = [...pulls.values()].filter(matches);
    for (const { inbox } of taken) pulls.delete(inbox);
    this.#count -= taken.length;
    if (pulls.size === 0) this.#groups.delete(group);
    return taken.filter((pull) => this.#mayBeWaiting(pull));
  }

  takeSentTo(node: string): RemotePull[] {
    return [...this.#groups.keys()].flatMap((group) =>
      this.take(group, ({ leader = node }) => leader === node),
    );
  }

  #mayBeWaiting({ router, inbox, expiresAtMs }: RemotePull): boolean {
    return expiresAtMs > this.#clock.monotonicMs() && router.hasInterest(inbox);
  }

  #sweep(): void {
    for (const group of this.#groups.keys()) this.take(group, (pull) => !this.#mayBeWaiting(pull));
    if (this.#count > PULLS_MAX / 2) {
      for (const [group, pulls] of this.#groups) {
        let excess = Math.ceil(pulls.size / 2);
        this.take(group, () => excess-- > 0);
      }
    }
    this.#sweepCount = Math.max(SWEEP_COUNT_MIN, this.#count * 2);
  }
}

function lifetimeMs({ expiresMs, noWait }: PullRequest): number {
  return noWait && expiresMs === Infinity ? NO_WAIT_LIFETIME_MS : expiresMs;
}

function isLarger(one: PullRequest, other: PullRequest): boolean {
  return one.bytesMax === other.bytesMax ? one.batch > other.batch : one.bytesMax > other.bytesMax;
}
