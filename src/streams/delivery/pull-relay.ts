// Looks after the pulls of this node's clients while leaders change. A leader that dies tells nobody, and a
// pull that finds no leader would be lost, so either would leave a client idle until it missed its heartbeats.
import type { Cluster } from "../../node/peers/cluster.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Account } from "../../routing/account.js";
import { asOnlyCopy } from "../../routing/leaves.js";
import { type IsRevoked, type Message, requesterOf } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { type Directory, LEADER_WAIT_MS } from "../directory.js";
import { listenHere, payloadText } from "./context.js";
import type { ClusterHandover, HandoverNotice } from "./handover.js";
import { glanceAtPullRequest, PULL_PREFIX, type PullRequest, sendLeadershipChange } from "./pull-request.js";
import { NO_RESPONDERS, sendStatus } from "./status.js";

/** A leader that is still up tells its pulls itself, and has this long to say so. */
const NOTICE_WAIT_MS = 250;
/** A pull sent this long before a leader's notice may have reached it too late to be told. */
const IN_FLIGHT_MS_MAX = 1000;
/** Word of a new leader may come this long before its subscriptions, which travel in batches. */
const SETTLE_MS = 100;
/** How often a pull is tried again while a new leader has yet to serve its consumer. */
const RETRY_MS = 20;

interface HeldPull {
  readonly router: Router;
  readonly message: Message;
  readonly timer: Timer;
}

export class PullRelay {
  readonly #clock: Clock;
  readonly #directory: Directory;
  readonly #cluster: Cluster;
  readonly #handover: ClusterHandover;
  readonly #remote: RemotePulls;
  /** By group, the pulls that wait for it to have a leader. */
  readonly #held = new Map<number, Set<HeldPull>>();
  readonly #noticeTimers = new Map<number, Timer>();
  /** By group, when its present leader became known. */
  readonly #ledSinceMs = new Map<number, number>();
  readonly #undo: (() => void)[];
  #heldCount = 0;

  constructor(clock: Clock, directory: Directory, cluster: Cluster, handover: ClusterHandover) {
    this.#clock = clock;
    this.#directory = directory;
    this.#cluster = cluster;
    this.#remote = new RemotePulls(clock, directory.node.tuning.remotePullsMax);
    this.#handover = handover;
    this.#undo = [
      cluster.watchLeaders((group) => this.#onLeader(group)),
      cluster.mesh.watch({ onPeerDown: ({ name }) => this.#remote.takeSentTo(name).forEach(dismiss) }),
    ];
  }

  serve(account: Account): void {
    const { router } = account;
    this.#undo.push(
      listenHere(router, `${PULL_PREFIX}*.*`, (message) => this.#onPull(account, message)),
      router.watchRevocations((isRevoked) => this.#dropHeld(router, isRevoked)),
    );
  }

  onNotice(from: string, { group, inboxes }: HandoverNotice): void {
    const told = new Set(inboxes);
    const sinceMs = this.#clock.monotonicMs() - IN_FLIGHT_MS_MAX;
    for (const pull of this.#remote.take(group, ({ leader = from }) => leader === from)) {
      if (!told.has(pull.inbox) && pull.sentAtMs >= sinceMs) dismiss(pull);
    }
  }

  close(): void {
    for (const undo of this.#undo) undo();
    for (const timer of this.#noticeTimers.values()) timer.cancel();
    for (const pulls of this.#held.values()) for (const { timer } of pulls) timer.cancel();
  }

  /** True if it holds the pull. Otherwise it only looks on, and the client may learn that nobody responds. */
  #onPull({ name, router }: Account, message: Message): boolean {
    const { subject, reply } = message;
    const [stream = "", consumer = ""] = subject.slice(PULL_PREFIX.length).split(".");
    const definition = this.#directory.definitions(name).get(stream);
    if (definition === undefined || reply === "" || this.#directory.outageOf(definition)) return false;
    const group = definition.id;
    const isRouted = router.subscribers(subject).some((each) => each.subject === subject);
    if (isRouted && this.#directory.streams(name).has(stream)) return false;
    const request = glanceAtPullRequest(payloadText(message));
    if (request === undefined) return false;

    const leader = this.#cluster.leaderOf(group);
    if (isRouted) {
      this.#remote.add(group, { router, inbox: reply, leader, request });
      return false;
    }
    if (leader === undefined) {
      const waitMs = Math.min(LEADER_WAIT_MS, Math.max(request.expiresMs, 0));
      return this.#hold(group, router, message, waitMs, () => dismiss({ router, inbox: reply, request }));
    }
    const isNew = this.#clock.monotonicMs() < (this.#ledSinceMs.get(group) ?? -Infinity) + SETTLE_MS;
    const mayAppear = isNew || this.#handover.isPassingOn(group, consumer);
    return mayAppear && this.#hold(group, router, message, RETRY_MS, resend);
  }

  #hold(
    group: number,
    router: Router,
    original: Message,
    waitMs: number,
    then: (pull: HeldPull) => void,
  ): boolean {
    if (this.#heldCount >= this.#directory.node.tuning.heldPullsMax) return false;
    const bytes = Buffer.from(payloadText(original));
    // A hub's copies for the other nodes are gone by the time that this one is sent on, so it must reach any node.
    const leaf = original.leaf && asOnlyCopy(original.leaf);
    const message = { ...original, bytes, start: 0, end: bytes.length, headerBytes: 0, leaf };
    const timer = this.#clock.after(waitMs, () => {
      this.#release(group, pull);
      then(pull);
    });
    const pull = { router, message, timer };
    this.#held.set(group, (this.#held.get(group) ?? new Set<HeldPull>()).add(pull));
    this.#heldCount++;
    return true;
  }

  #release(group: number, pull: HeldPull): void {
    const pulls = this.#held.get(group);
    pull.timer.cancel();
    if (pulls?.delete(pull)) this.#heldCount--;
    if (pulls?.size === 0) this.#held.delete(group);
  }

  #dropHeld(router: Router, isRevoked: IsRevoked): void {
    for (const [group, pulls] of this.#held)
      for (const pull of pulls)
        if (pull.router === router && isRevoked(requesterOf(pull.message))) this.#release(group, pull);
  }

  #onLeader(group: number): void {
    if (this.#cluster.leaderOf(group) === undefined) this.#ledSinceMs.delete(group);
    else this.#ledSinceMs.set(group, this.#clock.monotonicMs());
    if (this.#held.has(group)) this.#clock.defer(() => this.#sendHeld(group));
    if (!this.#remote.has(group) || this.#noticeTimers.has(group)) return;
    const timer = this.#clock.after(NOTICE_WAIT_MS, () => {
      this.#noticeTimers.delete(group);
      const current = this.#cluster.leaderOf(group);
      this.#remote.take(group, ({ leader }) => leader !== undefined && leader !== current).forEach(dismiss);
    });
    this.#noticeTimers.set(group, timer);
  }

  #sendHeld(group: number): void {
    if (this.#cluster.leaderOf(group) === undefined) return;
    // A copy, since a pull may be held again.
    for (const pull of Array.from(this.#held.get(group) ?? [])) {
      this.#release(group, pull);
      resend(pull);
    }
  }
}

function resend({ router, message }: HeldPull): void {
  if (!router.publish(message)) sendStatus(router, message.reply, NO_RESPONDERS);
}

/**
 * How much of the pull was served is not known here. A client that is told too much asks for too much, which a new
 * leader allows for.
 */
function dismiss({ router, inbox, request }: Pick<RemotePull, "router" | "inbox" | "request">): void {
  sendLeadershipChange(router, inbox, request, request.batch, request.bytesMax);
}

/** Fewer pulls than this part of the limit are not worth sweeping. */
const SWEEP_PARTS = 64;
/** A pull that will not wait is answered within a few syncs. */
const NO_WAIT_LIFETIME_MS = 5000;

/** The pulls that one inbox has sent to another node. */
interface RemotePull {
  readonly router: Router;
  readonly inbox: string;
  /** Undefined if the leader's subscriptions were known before the leader was. */
  readonly leader: string | undefined;
  /** The largest of the requests, since a client that keeps topping up has no more than that outstanding. */
  readonly request: PullRequest;
  /** When the latest was sent, on the monotonic clock. */
  readonly sentAtMs: number;
  readonly expiresAtMs: number;
}

/** Remembers pulls until they expire. It has no timer: those that have ended are swept out as others come. */
export class RemotePulls {
  readonly #clock: Clock;
  /** By group and inbox, oldest first. */
  readonly #groups = new Map<number, Map<string, RemotePull>>();
  readonly #countMax: number;
  #count = 0;
  #sweepCount = 0;

  constructor(clock: Clock, countMax: number) {
    this.#clock = clock;
    this.#countMax = countMax;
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
    if (this.#count > this.#countMax / 2) {
      for (const [group, pulls] of this.#groups) {
        let excess = Math.ceil(pulls.size / 2);
        this.take(group, () => excess-- > 0);
      }
    }
    this.#sweepCount = Math.max(this.#countMax / SWEEP_PARTS, this.#count * 2);
  }
}

function lifetimeMs({ expiresMs, noWait }: PullRequest): number {
  return noWait && expiresMs === Infinity ? NO_WAIT_LIFETIME_MS : expiresMs;
}

function isLarger(one: PullRequest, other: PullRequest): boolean {
  return one.bytesMax === other.bytesMax ? one.batch > other.batch : one.bytesMax > other.bytesMax;
}
