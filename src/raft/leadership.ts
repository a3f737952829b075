import { Feed } from "./feed.js";
import type { Sequencer } from "./feed.js";
import { encodeMembership, isMajority, isWellFormed, majorityValue, membersOf } from "./membership.js";
import type { Accepted, Rejected } from "./messages.js";
import { Reads } from "./reads.js";
import type { Replica } from "./replica.js";
import type { Entry, Membership } from "./types.js";

export type ChangeRefusal =
  | "not-leader"
  /** Try again: the leader is new or handing over, or the last change is not committed. */
  | "busy"
  /** No voters, a member named twice, or more than one voter added or removed. */
  | "invalid"
  /** A new voter must first be a learner that keeps up. */
  | "not-caught-up"
  /** The voters that are known to be up and whole would be no majority. */
  | "no-quorum";

const NO_DATA = Buffer.alloc(0);

/** One replica's term as leader. After anything happens to it, `advance` draws the consequences. */
export class Leadership {
  readonly feeds = new Map<string, Feed>();
  /** The leader's own first entry. Until it is committed, the commit index may be short of the truth. */
  readonly firstIndex: number;
  transfer: { readonly feed: Feed; ticks: number; asked: boolean } | undefined;
  private readonly sequencer: Sequencer = { next: 1 };
  private readonly reads = new Reads();
  /** Members that the latest change removed are fed until it commits, so that they hear of it. */
  private hasLeavers = false;

  constructor(private readonly replica: Replica) {
    const { log } = replica;
    this.firstIndex = log.lastIndex + 1;
    this.addFeeds(log.membership);
    // A log opens with its founders, so that a replica that starts from nothing learns who they are.
    if (this.firstIndex === 1) this.append("membership", encodeMembership(log.membership));
    else this.append("empty", NO_DATA);
  }

  get awake(): boolean {
    if (this.transfer !== undefined || this.reads.count > 0) return true;
    for (const feed of this.feeds.values()) if (feed.isUp && !feed.isSettled) return true;
    return false;
  }

  get takesProposals(): boolean {
    return this.transfer === undefined && this.replica.isVoter(this.replica.self);
  }

  get hasQuorum(): boolean {
    return isMajority(this.replica.log.membership, (voter) => this.replica.isUp(voter));
  }

  get isRemoved(): boolean {
    return !this.replica.isVoter(this.replica.self) && this.isEstablished;
  }

  /**
   * Both an entry of this term and the latest membership are committed. Without the first, a change could
   * compete with an earlier leader's uncommitted one, and their majorities need not overlap.
   */
  private get isEstablished(): boolean {
    return this.replica.commitIndex >= Math.max(this.firstIndex, this.replica.log.membershipIndex);
  }

  append(kind: Entry["kind"], data: Buffer): number {
    const { log, term, host } = this.replica;
    const entry = { index: log.lastIndex + 1, term, kind, data };
    log.push(entry);
    host.appendEntries([entry]);
    return entry.index;
  }

  changeMembership(next: Membership): number | ChangeRefusal {
    const { replica } = this;
    const { voters } = replica.log.membership;
    if (!this.isEstablished || !this.takesProposals) return "busy";
    const added = next.voters.filter((id) => !voters.includes(id));
    const removed = voters.filter((id) => !next.voters.includes(id));
    if (next.voters.length === 0 || !isWellFormed(next) || added.length + removed.length > 1)
      return "invalid";
    if (added.some((id) => this.feeds.get(id)?.keepsUp !== true)) return "not-caught-up";
    // One that has not answered yet may turn out to have amnesia, which only a majority without it can cure.
    if (!isMajority(next, (id) => id === replica.self || this.feeds.get(id)?.isWhole === true))
      return "no-quorum";
    this.addFeeds(next);
    this.hasLeavers = true;
    return this.append("membership", encodeMembership(next));
  }

  read(id: number): boolean {
    if (this.reads.count >= this.replica.limits.readsMax) return false;
    this.reads.add(id);
    return true;
  }

  startTransfer(to: string): boolean {
    const feed = this.feeds.get(to);
    if (feed === undefined || !this.maySucceed(feed)) return false;
    if (this.transfer?.feed !== feed) this.transfer = { feed, ticks: 0, asked: false };
    return true;
  }

  onReply(reply: Accepted | Rejected): void {
    const feed = this.feeds.get(reply.from);
    if (feed === undefined || !feed.isCurrent(reply)) return;
    if (reply.amnesia !== 0 && reply.amnesia !== feed.amnesia) {
      return feed.onAmnesia(reply.amnesia, this.append("empty", NO_DATA));
    }
    feed.amnesia = reply.amnesia;
    feed.answeredSequence = Math.max(feed.answeredSequence, reply.sequence);
    if (reply.kind === "accepted") feed.onAccepted(reply);
    else feed.onRejected(reply);
  }

  tick(): void {
    for (const feed of this.feeds.values()) feed.tick(feed.answeredSequence < this.reads.sequence);
    if (this.transfer === undefined) return;
    this.transfer.ticks++;
    this.transfer.asked = false;
  }

  advance(): void {
    this.advanceCommit();
    for (const feed of this.feeds.values()) {
      if (feed.amnesia !== 0) this.advanceCure(feed);
      feed.pump();
    }
    if (this.hasLeavers && this.isEstablished) this.dropLeavers();
    if (this.reads.count > 0) this.advanceReads();
    this.advanceTransfer();
  }

  /** Spares the group the wait for an election when its leader has been removed. */
  nameSuccessor(): void {
    const able = [...this.feeds.values()].filter((feed) => this.maySucceed(feed));
    const [best] = able.toSorted((one, other) => other.matchIndex - one.matchIndex);
    if (best !== undefined) this.replica.notify(best.id, "takeOver");
  }

  end(): void {
    this.reads.abandon(this.replica.host);
  }

  private addFeeds(membership: Membership): void {
    for (const id of membersOf(membership)) {
      if (id === this.replica.self || this.feeds.has(id)) continue;
      this.feeds.set(id, new Feed(this.replica, this.sequencer, id));
    }
  }

  private dropLeavers(): void {
    const members = membersOf(this.replica.log.membership);
    for (const feed of this.feeds.values()) {
      if (members.includes(feed.id)) continue;
      feed.ping();
      this.feeds.delete(feed.id);
    }
    this.hasLeavers = false;
  }

  private agreed(own: number, field: "matchIndex" | "answeredSequence"): number {
    const { self, log } = this.replica;
    if (this.feeds.size === 0) return own;
    return majorityValue(log.membership, (voter) => {
      if (voter === self) return own;
      const feed = this.feeds.get(voter);
      return feed?.amnesia === 0 ? feed[field] : 0;
    });
  }

  private advanceCommit(): void {
    const { replica } = this;
    const index = this.agreed(replica.log.savedIndex, "matchIndex");
    // An earlier term's entry can be replaced even when a majority holds it (figure 8 of the paper).
    if (index >= this.firstIndex && index > replica.commitIndex) replica.commitIndex = index;
  }

  /**
   * The barrier was appended after the amnesia was heard of, and commits without the amnesiac. That shows
   * that no later leader held its forgotten acks. It also voids its forgotten votes, which a round of
   * heartbeats would not: whoever got one stood without the barrier, and a majority now refuses such a log.
   * Of two voters the leader is in every majority, so there its own copy does the same.
   */
  private advanceCure(feed: Feed): void {
    const { self, log, commitIndex } = this.replica;
    const isPair = log.membership.voters.length === 2 && this.replica.isVoter(self) && this.isEstablished;
    if (feed.barrierIsSafe || feed.barrierIndex > (isPair ? log.savedIndex : commitIndex)) return;
    feed.barrierIsSafe = true;
    feed.ping();
  }

  private advanceReads(): void {
    const { reads, replica } = this;
    if (replica.commitIndex < this.firstIndex) return;
    while (reads.count > 0) {
      if (reads.startRound(this.sequencer.next)) {
        for (const feed of this.feeds.values()) if (replica.isVoter(feed.id)) feed.ping();
      }
      if (this.agreed(Infinity, "answeredSequence") < reads.sequence) return;
      reads.finishRound(replica.host, replica.commitIndex);
    }
  }

  private advanceTransfer(): void {
    const { transfer, replica } = this;
    if (transfer === undefined) return;
    if (transfer.ticks >= replica.limits.transferTicks || !this.maySucceed(transfer.feed)) {
      this.transfer = undefined;
      replica.host.onTransferFailed();
    } else if (!transfer.asked && transfer.feed.matchIndex === replica.log.lastIndex) {
      transfer.asked = true;
      replica.notify(transfer.feed.id, "takeOver");
    }
  }

  private maySucceed(feed: Feed): boolean {
    return feed.isUp && feed.amnesia === 0 && this.replica.isVoter(feed.id);
  }
}
