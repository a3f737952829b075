// Priority groups (ADR-42): which of a consumer's waiting pulls may be served. All of it lives on the leader.
import type { Timer } from "../../platform/clock.js";
import { nanosecondsToMs } from "../../support/time.js";
import { randomName } from "../../support/random-name.js";
import { PIN_ID_LENGTH } from "../machine/config.js";
import type { ConsumerContext } from "./context.js";
import type { Dispatcher } from "./dispatcher.js";
import type { PullRequest } from "./pull-request.js";
import { type Status, unfilled } from "./status.js";

/** Why a policy keeps a pull waiting. */
export type PriorityObstacle = "below_threshold" | "pinned_elsewhere";

/** A pull, as a policy sees it. */
export interface WaitingPull {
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
  allowance(pull: WaitingPull): number;
  /** Hears of a new pull, and gives the status that turns it away, if any. */
  admit?(pull: WaitingPull): Status | undefined;
  /** The status that ends a waiting pull which can never be served. */
  dismissal?(pull: WaitingPull): Status | undefined;
  /** The pull is about to ask for a grant. */
  onOffer?(pull: WaitingPull): void;
  onEnded?(pull: WaitingPull): void;
}

/** The pulls of each priority that has any, the most urgent first. Only `prioritized` has more than one. */
export function byPriority<Pull extends WaitingPull>(pulls: Iterable<Pull>): Pull[][] {
  const tiers: Pull[][] = [];
  for (const pull of pulls) (tiers[pull.request.priority] ??= []).push(pull);
  return Object.values(tiers);
}

/** The `overflow` policy: a pull that names thresholds is served only while the consumer has reached either. */
export class Overflow implements PriorityPolicy {
  readonly obstacle = "below_threshold";
  readonly #host: ConsumerContext & { readonly dispatcher: Dispatcher };

  constructor(host: ConsumerContext & { readonly dispatcher: Dispatcher }) {
    this.#host = host;
  }

  allowance({ request: { pendingMin, ackPendingMin } }: WaitingPull): number {
    const { consumer, dispatcher } = this.#host;
    if (pendingMin === 0 && ackPendingMin === 0) return Infinity;
    // Deliveries only add to this count, so it holds for a whole grant.
    if (ackPendingMin > 0 && consumer.ackPendingCount >= ackPendingMin) return Infinity;
    if (pendingMin === 0) return 0;
    return Math.max(0, consumer.pendingCount - dispatcher.reserved - pendingMin + 1);
  }
}

interface Pin {
  readonly id: string;
  readonly group: string;
  /** On the wall clock. */
  readonly sinceMs: number;
}

/**
 * The `pinned_client` policy: the first pull to be served is given an id, and only pulls that bear it are served
 * until none has come for `priority_timeout`. A new leader knows no pin, and so chooses again.
 */
export class Pinning implements PriorityPolicy {
  readonly obstacle = "pinned_elsewhere";
  pin: Pin | undefined;
  readonly #host: ConsumerContext;
  /** The pull that took the pin, while it lasts. */
  #claimant: WaitingPull | undefined;
  #timer: Timer | undefined;

  constructor(host: ConsumerContext) {
    this.#host = host;
  }

  allowance({ pinId }: WaitingPull): number {
    return pinId === (this.pin?.id ?? "") ? Infinity : 0;
  }

  /** Unlike nats-server's, a refusal says how much it leaves unfilled, without which nats.js waits for it. */
  admit(pull: WaitingPull): Status | undefined {
    if (pull.pinId === "" || this.pin === undefined) return this.dismissal(pull);
    if (pull.pinId !== this.pin.id)
      return unfilled("423 Nats-Pin-Id mismatch", pull.messagesLeft, pull.bytesLeft);
    this.#renew();
    return undefined;
  }

  dismissal({ pinId, messagesLeft, bytesLeft }: WaitingPull): Status | undefined {
    const isStale = pinId !== "" && pinId !== this.pin?.id;
    return isStale ? unfilled("423 Nats-Wrong-Pin-Id", messagesLeft, bytesLeft) : undefined;
  }

  onOffer(pull: WaitingPull): void {
    if (this.pin !== undefined) return;
    const { consumer, context } = this.#host;
    const { platform, advisories, stream } = context;
    const group = pull.request.group || (consumer.config.priority_groups?.[0] ?? "");
    pull.pinId = randomName(platform.random, PIN_ID_LENGTH);
    this.pin = { id: pull.pinId, group, sinceMs: platform.clock.nowMs() };
    this.#claimant = pull;
    this.#renew();
    advisories.consumerPinned(stream, consumer.config.name, group, pull.pinId);
  }

  /** A client learns its id from a message. One that was sent none could only hold the others up. */
  onEnded(pull: WaitingPull): void {
    if (pull !== this.#claimant) return;
    this.#claimant = undefined;
    if (pull.messagesLeft === pull.request.batch) this.release();
  }

  unpin(group: string, reason: "admin" | "timeout"): void {
    const { consumer, context } = this.#host;
    this.release();
    context.advisories.consumerUnpinned(context.stream, consumer.config.name, group, reason);
  }

  release(): void {
    this.#timer?.cancel();
    this.pin = this.#claimant = this.#timer = undefined;
    this.#host.wake();
  }

  #renew(): void {
    const { consumer, context } = this.#host;
    const timeoutMs = nanosecondsToMs(consumer.config.priority_timeout ?? 0n);
    this.#timer?.cancel();
    this.#timer = context.platform.clock.after(timeoutMs, () => this.unpin(this.pin!.group, "timeout"));
  }
}
