// Priority groups (ADR-42): which of a consumer's waiting pulls may be served. All of it lives on the leader.
import type { PullRequest } from "../pull-request.js";
import type { Status } from "../status.js";

/** Why a policy keeps a pull waiting. */
export type PriorityObstacle = "below_threshold" | "pinned_elsewhere";

/** A pull, as a policy sees it. */
export interface Contender {
  readonly request: PullRequest;
  readonly messagesLeft: number;
  readonly bytesLeft: number;
  /** The pin that it came with or has been given; empty for none. Its deliveries carry it in a header. */
  pinId: string;
}

export interface PriorityPolicy {
  /** What to report when it allows no pull anything. Whatever lifts that must wake the consumer. */
  readonly obstacle: PriorityObstacle;
  /** How many messages the pull may be granted now. */
  allowance(pull: Contender): number;
  /** Hears of a new pull, and gives the status that turns it away, if any. */
  admit?(pull: Contender): Status | undefined;
  /** The status that ends a waiting pull which can never be served. */
  dismissal?(pull: Contender): Status | undefined;
  /** The pull is about to ask for a grant. */
  onOffer?(pull: Contender): void;
  onEnded?(pull: Contender): void;
}

/** The pulls of each priority that has any, the most urgent first. Only `prioritized` has more than one. */
export function byPriority<Pull extends Contender>(pulls: Iterable<Pull>): Pull[][] {
  const tiers: Pull[][] = [];
  for (const pull of pulls) (tiers[pull.request.priority] ??= []).push(pull);
  return Object.values(tiers);
}
