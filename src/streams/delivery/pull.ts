import type { StopCause } from "../leader/stream.js";
import type { Allocation } from "../../platform/budget.js";
import type { Clock, Timer } from "../../platform/clock.js";
import {
  type IsRevoked,
  type LeafArrival,
  type Message,
  type Requester,
  requesterOf,
} from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { nanosecondsToMs } from "../../support/time.js";
import type { Recipient, SentCount } from "./dispatcher.js";
import { LinkWatch } from "./link-watch.js";
import type { Activity, ClientObstacle, DeliveryMode, ModeHost, Standstill } from "./mode.js";
import { byPriority, type WaitingPull, Overflow, Pinning, type PriorityPolicy } from "./priority.js";
import { parsePullRequest, type PullRequest, sendLeadershipChange } from "./pull-request.js";
import {
  CONSUMER_DELETED,
  heartbeat,
  NO_MESSAGES,
  REQUESTS_PENDING,
  sendStatus,
  type Status,
  TOO_MANY_WAITING,
  type Unfilled,
  unfilled,
} from "./status.js";

const WAITING_MAX_DEFAULT = 512;
/** A waiting pull's objects and its timer. */
const PULL_BYTES = 1024;
/** Once pulls have one part in this many of the budget, a consumer that has a pull takes no other. */
const BUDGET_DIVISOR = 8;
/** More pulls than the default are searched for abandoned ones only this often, however many are refused. */
const SWEEP_MS_MIN = 1000;
const AFTER_ELECTION_MS = 60_000;
const LIFTED_BY_ACKS = new Set<Standstill>(["ack_limit", "subject_blocked", "memory_short"]);

/** A pull consumer's waiting requests. */
export class PullMode implements DeliveryMode {
  readonly #host: ModeHost;
  readonly #router: Router;
  readonly #clock: Clock;
  /** In the order of their turns. A pull that has been served goes to the back. */
  readonly #waiting = new Set<Pull>();
  /** Pulls with a grant in flight, one each. Nothing ends them until it has been sent. */
  readonly #served = new Set<Pull>();
  /** The pulls of either set that end when the consumer runs dry. */
  readonly #impatient = new Set<Pull>();
  readonly #stopWatching: () => void;
  readonly #memory: Allocation;
  #policy: PriorityPolicy | undefined;
  #links: LinkWatch | undefined;
  #sweptAtMs = -Infinity;

  constructor(host: ModeHost) {
    this.#host = host;
    this.#router = host.context.router;
    this.#clock = host.context.platform.clock;
    this.#memory = host.context.platform.budget.allocation("pulls");
    this.#stopWatching = this.#router.watchRevocations(
      host.context.stream.log.group.guarded((isRevoked: IsRevoked) => this.#expireRevoked(isRevoked)),
    );
    host.inactivity.restart();
    this.configure();
  }

  configure(): void {
    const name = this.#host.consumer.config.priority_policy;
    if (name === "pinned_client") return void (this.#policy = this.#pinning ?? new Pinning(this.#host));
    this.#pinning?.release();
    this.#dismissStale();
    this.#policy = name === "overflow" ? new Overflow(this.#host) : undefined;
  }

  get #pinning(): Pinning | undefined {
    return this.#policy instanceof Pinning ? this.#policy : undefined;
  }

  get #count(): number {
    return this.#waiting.size + this.#served.size;
  }

  pull(message: Message, body: string): void {
    const inbox = message.reply;
    const request = parsePullRequest(body, this.#host.consumer.config, this.#followsElection());
    if (typeof request === "string") return sendStatus(this.#router, inbox, request);
    this.#host.inactivity.touch();
    const nowMs = this.#clock.monotonicMs();
    const pull = this.#pullOf(message, request, nowMs);
    const refusal = this.#policy?.admit?.(pull);
    if (refusal !== undefined) return sendStatus(this.#router, inbox, refusal);
    if (request.noWait && this.#isOverbooked()) return sendStatus(this.#router, inbox, REQUESTS_PENDING);
    if (!this.#makeRoom(nowMs)) {
      // A client that expects heartbeats retries when it misses them. Told at once, it would retry in a loop.
      if (request.heartbeatMs === Infinity) sendStatus(this.#router, inbox, TOO_MANY_WAITING);
      return;
    }
    if (message.leaf && this.#host.consumer.order === "stream") this.#watchLink(message.leaf);
    this.#waiting.add(pull);
    pull.heldBytes = PULL_BYTES + 2 * (inbox.length + body.length);
    this.#memory.draw(pull.heldBytes);
    if (request.noWait) this.#impatient.add(pull);
    this.#setTimer(pull, nowMs);
    // Not deferred, so that the grant shares a sync with the acks that came with the pull.
    this.#host.advance();
  }

  obstacle(): ClientObstacle | undefined {
    if (this.#count === 0) return "no_subscriber";
    if (this.#policy === undefined || this.#served.size > 0) return undefined;
    for (const pull of this.#waiting) if (this.#wanted(pull) > 0) return undefined;
    return this.#policy.obstacle;
  }

  serve(messages: number): void {
    if (this.#host.consumer.config.priority_policy === undefined)
      return void this.#share(this.#waiting, this.#waiting.size, messages);
    let spare = messages;
    for (const tier of byPriority([...this.#waiting, ...this.#served])) {
      const ready = tier.filter((pull) => this.#waiting.has(pull) && this.#wanted(pull) > 0);
      spare = this.#share(ready, ready.length, spare);
      // These are about to want more, and come before the next tier.
      for (const pull of tier) if (this.#served.has(pull)) spare -= pull.messagesLeft - pull.messagesAsked;
    }
  }

  /** Ends the `no_wait` pulls that found nothing more to take. */
  settle(standstill: Standstill | undefined): void {
    this.#dismissStale();
    for (const pull of this.#impatient) {
      if (this.#served.has(pull)) continue;
      if (this.#policy?.allowance(pull) === 0) {
        if (givesUp(pull, this.#policy.obstacle)) this.#finish(pull, NO_MESSAGES);
      } else if (standstill === undefined) {
        // There are messages. Either other pulls are being granted them or this one's connection is
        // congested, and the end of both wakes the consumer.
        if (!this.#router.hasInterest(pull.subject)) this.#remove(pull);
      } else if (standstill !== "paused" && this.#mayHaveOvertakenAcks(pull)) {
        // An ack or a nak that came first may free a message. A grant is ordered after it, and so can tell.
        // The machine knows nothing of memory, so while that is short the grant is an empty one.
        const messages = standstill === "memory_short" ? 0 : this.#wanted(pull);
        if (this.#host.dispatcher.hasRoom) this.#offer(pull, messages);
      } else if (givesUp(pull, standstill)) {
        this.#finish(pull, NO_MESSAGES);
      }
    }
  }

  activity(): Activity {
    this.#dropAbandoned();
    return { waitingPulls: this.#count, pushBound: false, pinning: this.#pinning };
  }

  waitingInboxes(): string[] {
    return [...this.#served, ...this.#waiting].map((pull) => pull.subject);
  }

  stop(cause: StopCause): void {
    this.#stopWatching();
    this.#links?.stop();
    this.#pinning?.release();
    for (const pull of [...this.#served, ...this.#waiting]) {
      if (cause === "deposed") {
        this.#remove(pull);
        sendLeadershipChange(this.#router, pull.subject, pull.request, pull.messagesLeft, pull.bytesLeft);
      } else {
        this.#finish(pull, cause === "deleted" ? CONSUMER_DELETED : leftOf(pull, "409 Server Shutdown"));
      }
    }
  }

  #watchLink(arrival: LeafArrival): void {
    const { context, dispatcher } = this.#host;
    this.#links ??= new LinkWatch(
      context.globalRouter,
      context.stream.log.group.guarded(() => dispatcher.rewind()),
    );
    this.#links.add(arrival);
  }

  /** Deals messages out evenly among `count` waiting pulls, and gives how many are left. */
  #share(pulls: Iterable<Pull>, count: number, messages: number): number {
    let spare = messages;
    let turnsLeft = count;
    for (const pull of pulls) {
      if (spare <= 0 || !this.#host.dispatcher.hasRoom) break;
      const share = Math.min(this.#wanted(pull), Math.ceil(spare / turnsLeft--));
      if (share > 0 && this.#offer(pull, share)) spare -= share;
    }
    return spare;
  }

  /** How many messages the pull both wants and may have. */
  #wanted(pull: Pull): number {
    return this.#policy ? Math.min(pull.messagesLeft, this.#policy.allowance(pull)) : pull.messagesLeft;
  }

  #dismissStale(): void {
    if (this.#policy?.dismissal === undefined) return;
    for (const pull of this.#waiting) {
      const status = this.#policy.dismissal(pull);
      if (status !== undefined) this.#finish(pull, status);
    }
  }

  /**
   * A client's own node ends the pulls of a lost leader without knowing how much of them was served, so it gives
   * back too much, and the client asks for that much more. Refused, it would sit idle until it missed heartbeats.
   */
  #followsElection(): boolean {
    const { consumer, context } = this.#host;
    const { electedAtMs = -Infinity } = context;
    return (
      this.#clock.nowMs() < electedAtMs + AFTER_ELECTION_MS && nanosecondsToMs(consumer.created) < electedAtMs
    );
  }

  #mayHaveOvertakenAcks(pull: Pull): boolean {
    const { dispatcher, consumer } = this.#host;
    return dispatcher.acksApplied < pull.acksBefore && consumer.ackPendingCount > 0;
  }

  get #isFull(): boolean {
    const { consumer, context } = this.#host;
    if (this.#count >= (consumer.config.max_waiting ?? WAITING_MAX_DEFAULT)) return true;
    return this.#count > 0 && this.#memory.useBytes > context.platform.budget.share(BUDGET_DIVISOR);
  }

  /** False if there is none for another pull. */
  #makeRoom(nowMs: number): boolean {
    if (this.#isFull && (this.#count <= WAITING_MAX_DEFAULT || nowMs >= this.#sweptAtMs + SWEEP_MS_MIN)) {
      this.#sweptAtMs = nowMs;
      this.#dropAbandoned();
    }
    return !this.#isFull;
  }

  /** Whether earlier pulls want more than there is, so that one which will not wait has no chance. */
  #isOverbooked(): boolean {
    const backlog = this.#host.consumer.pendingCount;
    if (backlog === 0 || this.#count === 0) return false;
    this.#dropAbandoned();
    let wanted = 0;
    for (const pull of [...this.#served, ...this.#waiting]) wanted += this.#wanted(pull);
    return wanted > backlog;
  }

  #pullOf(message: Message, request: PullRequest, nowMs: number): Pull {
    const pull: Pull = {
      subject: message.reply,
      requester: requesterOf(message),
      request,
      acksBefore: this.#host.dispatcher.acksReceived,
      messagesLeft: request.batch,
      bytesLeft: request.bytesMax,
      messagesAsked: 0,
      pinId: request.pinId,
      expiresAtMs: nowMs + request.expiresMs,
      heartbeatAtMs: nowMs + request.heartbeatMs,
      timer: undefined,
      heldBytes: 0,
      onSent: (sentCount) => this.#onSent(pull, sentCount),
    };
    return pull;
  }

  /** True if it asked for a grant. */
  #offer(pull: Pull, messages: number): boolean {
    if (!this.#router.hasInterest(pull.subject)) {
      this.#remove(pull);
      return false;
    }
    if (!this.#host.dispatcher.canSendTo(pull.subject)) return false;
    this.#waiting.delete(pull);
    this.#served.add(pull);
    this.#policy?.onOffer?.(pull);
    pull.messagesAsked = messages;
    this.#host.dispatcher.request(pull, messages, pull.bytesLeft);
    return true;
  }

  #onSent(pull: Pull, sentCount: SentCount): void {
    const nowMs = this.#clock.monotonicMs();
    pull.messagesLeft -= sentCount.messages;
    pull.bytesLeft -= sentCount.bytes;
    if (sentCount.messages > 0) pull.heartbeatAtMs = nowMs + pull.request.heartbeatMs;

    if (pull.bytesLeft === 0 || (pull.messagesLeft === 0 && pull.bytesLeft === Infinity)) this.#finish(pull);
    else if (pull.messagesLeft === 0) this.#finish(pull, leftOf(pull, "409 Batch Completed"));
    else if (sentCount.nextTooLarge) this.#finish(pull, leftOf(pull, "409 Message Size Exceeds MaxBytes"));
    else if (nowMs >= pull.expiresAtMs) this.#finish(pull, leftOf(pull, "408 Request Timeout"));
    else {
      this.#served.delete(pull);
      this.#waiting.add(pull);
    }
  }

  #setTimer(pull: Pull, nowMs: number): void {
    const atMs = Math.min(pull.expiresAtMs, pull.heartbeatAtMs);
    if (atMs === Infinity) return;
    pull.timer = this.#clock.after(Math.max(atMs - nowMs, 0), () => this.#onTimer(pull));
  }

  #onTimer(pull: Pull): void {
    const nowMs = this.#clock.monotonicMs();
    const isWaiting = this.#waiting.has(pull);
    if (nowMs >= pull.expiresAtMs) {
      // One that is being served expires when its grant has been sent.
      if (isWaiting) this.#finish(pull, leftOf(pull, "408 Request Timeout"));
      return;
    }
    if (isWaiting && !this.#router.hasInterest(pull.subject)) return this.#remove(pull);
    if (nowMs >= pull.heartbeatAtMs) {
      pull.heartbeatAtMs = nowMs + Math.max(pull.request.heartbeatMs, 1);
      // A client takes a heartbeat that is ahead of its messages to mean that it has lost some.
      if (!this.#host.dispatcher.owes(pull.subject))
        sendStatus(this.#router, pull.subject, heartbeat(this.#host));
    }
    this.#setTimer(pull, nowMs);
  }

  /** A client answers a timeout with its next pull, which is then refused with the reason. */
  #expireRevoked(isRevoked: IsRevoked): void {
    for (const pull of this.#served) if (isRevoked(pull.requester)) pull.expiresAtMs = -Infinity;
    for (const pull of this.#waiting)
      if (isRevoked(pull.requester)) this.#finish(pull, leftOf(pull, "408 Request Timeout"));
  }

  #dropAbandoned(): void {
    for (const pull of this.#waiting) if (!this.#router.hasInterest(pull.subject)) this.#remove(pull);
  }

  #finish(pull: Pull, status?: Status): void {
    this.#remove(pull);
    if (this.#host.consumer.config.inactive_threshold && this.#router.hasInterest(pull.subject)) {
      this.#host.inactivity.touch();
    }
    if (status !== undefined) sendStatus(this.#router, pull.subject, status);
  }

  #remove(pull: Pull): void {
    pull.timer?.cancel();
    this.#memory.release(pull.heldBytes);
    pull.heldBytes = 0;
    this.#waiting.delete(pull);
    this.#served.delete(pull);
    this.#impatient.delete(pull);
    this.#policy?.onEnded?.(pull);
  }
}

/** A pull request that has been admitted, and how far it has been served. */
interface Pull extends WaitingPull, Omit<Recipient, "pinId"> {
  readonly requester: Requester;
  /** How many acks the consumer had received when it came. */
  readonly acksBefore: number;
  messagesLeft: number;
  bytesLeft: number;
  /** How many messages its grant in flight may hold. */
  messagesAsked: number;
  /** On the monotonic clock; `Infinity` for never. */
  expiresAtMs: number;
  heartbeatAtMs: number;
  timer: Timer | undefined;
  /** What it has drawn from the budget. */
  heldBytes: number;
}

/** With an expiry, a `no_wait` pull does wait: for its first message, and for acks that would let more through. */
function givesUp(pull: Pull, standstill: Standstill): boolean {
  if (pull.expiresAtMs === Infinity) return true;
  return pull.messagesLeft < pull.request.batch && !LIFTED_BY_ACKS.has(standstill);
}

function leftOf(pull: Pull, reason: Unfilled): Status {
  return unfilled(reason, pull.messagesLeft, pull.bytesLeft);
}
