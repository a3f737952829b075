import { encodeMembership } from "./codec.js";
import { isMajority, isWellFormed, majorityValue, membersOf } from "./membership.js";
import { Progress, type Sequencer } from "./progress.js";
import type { ReplicaState } from "./state.js";
import type { Accepted, Entry, Host, Membership, Rejected } from "./types.js";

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
  followers: readonly Progress[] = [];
  /** The leader's own first entry. Until it is committed, the commit index may be short of the truth. */
  readonly firstIndex: number;
  transfer: { readonly follower: Progress; ticks: number; asked: boolean } | undefined;
  readonly #replica: ReplicaState;
  readonly #sequencer: Sequencer = { next: 1 };
  readonly #reads = new Reads();
  /** Members that the latest change removed are sent the log until it commits, so that they hear of it. */
  #hasLeavers = false;

  constructor(replica: ReplicaState) {
    this.#replica = replica;
    const { log } = replica;
    this.firstIndex = log.lastIndex + 1;
    this.#addFollowers(log.membership);
    // A log opens with its founders, so that a replica that starts from nothing learns who they are.
    if (this.firstIndex === 1) this.append("membership", encodeMembership(log.membership));
    else this.append("empty", NO_DATA);
  }

  get awake(): boolean {
    if (this.transfer !== undefined || this.#reads.count > 0) return true;
    for (const follower of this.followers) if (follower.isUp && !follower.isSettled) return true;
    return false;
  }

  get takesProposals(): boolean {
    return this.transfer === undefined && this.#replica.isVoter(this.#replica.self);
  }

  get hasQuorum(): boolean {
    return isMajority(this.#replica.log.membership.voters, (voter) => this.#replica.isUp(voter));
  }

  get isRemoved(): boolean {
    return !this.#replica.isVoter(this.#replica.self) && this.#isEstablished;
  }

  /**
   * Both an entry of this term and the latest membership are committed. Without the first, a change could
   * compete with an earlier leader's uncommitted one, and their majorities need not overlap.
   */
  get #isEstablished(): boolean {
    return this.#replica.commitIndex >= Math.max(this.firstIndex, this.#replica.log.membershipIndex);
  }

  followerOf(id: string): Progress | undefined {
    for (const follower of this.followers) if (follower.id === id) return follower;
    return undefined;
  }

  append(kind: Entry["kind"], data: Buffer): number {
    const { log, term, host } = this.#replica;
    const entry = { index: log.lastIndex + 1, term, kind, data };
    log.push(entry);
    host.appendEntries([entry]);
    return entry.index;
  }

  changeMembership(next: Membership): number | ChangeRefusal {
    const { voters } = this.#replica.log.membership;
    if (!this.#isEstablished || !this.takesProposals) return "busy";
    const added = next.voters.filter((id) => !voters.includes(id));
    const removed = voters.filter((id) => !next.voters.includes(id));
    if (next.voters.length === 0 || !isWellFormed(next) || added.length + removed.length > 1)
      return "invalid";
    if (added.some((id) => this.followerOf(id)?.keepsUp !== true)) return "not-caught-up";
    // One that has not answered yet may turn out to have amnesia, which only a majority without it can cure.
    if (!isMajority(next.voters, (id) => id === this.#replica.self || this.followerOf(id)?.isWhole === true))
      return "no-quorum";
    this.#addFollowers(next);
    this.#hasLeavers = true;
    return this.append("membership", encodeMembership(next));
  }

  read(id: number): boolean {
    if (this.#reads.count >= this.#replica.limits.readsMax) return false;
    this.#reads.add(id);
    return true;
  }

  startTransfer(to: string): boolean {
    const follower = this.followerOf(to);
    if (follower === undefined || !this.#maySucceed(follower)) return false;
    if (this.transfer?.follower !== follower) this.transfer = { follower, ticks: 0, asked: false };
    return true;
  }

  onReply(reply: Accepted | Rejected): void {
    const follower = this.followerOf(reply.from);
    if (follower === undefined || !follower.isCurrent(reply)) return;
    if (reply.amnesia !== 0 && reply.amnesia !== follower.amnesia) {
      return follower.onAmnesia(reply.amnesia, this.append("empty", NO_DATA));
    }
    follower.amnesia = reply.amnesia;
    follower.answeredSequence = Math.max(follower.answeredSequence, reply.sequence);
    if (reply.kind === "accepted") follower.onAccepted(reply);
    else follower.onRejected(reply);
  }

  tick(): void {
    for (const follower of this.followers) follower.tick(follower.answeredSequence < this.#reads.sequence);
    if (this.transfer === undefined) return;
    this.transfer.ticks++;
    this.transfer.asked = false;
  }

  advance(): void {
    this.#advanceCommit();
    for (const follower of this.followers) {
      if (follower.amnesia !== 0) this.#advanceCure(follower);
      follower.pump();
    }
    if (this.#hasLeavers && this.#isEstablished) this.#dropLeavers();
    if (this.#reads.count > 0) this.#advanceReads();
    this.#advanceTransfer();
  }

  /** Spares the group the wait for an election when its leader has been removed. */
  nameSuccessor(): void {
    const able = this.followers.filter((follower) => this.#maySucceed(follower));
    const [best] = able.toSorted((one, other) => other.matchIndex - one.matchIndex);
    if (best !== undefined) this.#replica.notify(best.id, "takeOver");
  }

  end(): void {
    this.#reads.abandon(this.#replica.host);
  }

  #addFollowers(membership: Membership): void {
    for (const id of membersOf(membership)) {
      if (id === this.#replica.self || this.followerOf(id) !== undefined) continue;
      this.followers = [...this.followers, new Progress(this.#replica, this.#sequencer, id)];
    }
  }

  #dropLeavers(): void {
    const members = membersOf(this.#replica.log.membership);
    for (const follower of this.followers) if (!members.includes(follower.id)) follower.ping();
    this.followers = this.followers.filter(({ id }) => members.includes(id));
    this.#hasLeavers = false;
  }

  #agreed(own: number, field: "matchIndex" | "answeredSequence"): number {
    const { self, log } = this.#replica;
    if (this.followers.length === 0) return own;
    return majorityValue(log.membership.voters, (voter) => {
      if (voter === self) return own;
      const follower = this.followerOf(voter);
      return follower?.amnesia === 0 ? follower[field] : 0;
    });
  }

  #advanceCommit(): void {
    const replica = this.#replica;
    if (replica.commitIndex === replica.log.lastIndex) return;
    const index = this.#agreed(replica.log.savedIndex, "matchIndex");
    // An earlier term's entry can be replaced even when a majority holds it (figure 8 of the paper).
    if (index >= this.firstIndex && index > replica.commitIndex) replica.commitIndex = index;
  }

  /**
   * The barrier was appended after the amnesia was heard of, and commits without the amnesiac. That shows
   * that no later leader held its forgotten acks. It also voids its forgotten votes, which a round of
   * heartbeats would not: whoever got one stood without the barrier, and a majority now refuses such a log.
   * Of two voters the leader is in every majority, so there its own copy does the same.
   */
  #advanceCure(follower: Progress): void {
    const { self, log, commitIndex } = this.#replica;
    const isPair = log.membership.voters.length === 2 && this.#replica.isVoter(self) && this.#isEstablished;
    if (follower.barrierIsSafe || follower.barrierIndex > (isPair ? log.savedIndex : commitIndex)) return;
    follower.barrierIsSafe = true;
    follower.ping();
  }

  #advanceReads(): void {
    const reads = this.#reads;
    const replica = this.#replica;
    if (replica.commitIndex < this.firstIndex) return;
    while (reads.count > 0) {
      if (reads.startRound(this.#sequencer.next)) {
        for (const follower of this.followers) if (replica.isVoter(follower.id)) follower.ping();
      }
      if (this.#agreed(Infinity, "answeredSequence") < reads.sequence) return;
      reads.finishRound(replica.host, replica.commitIndex);
    }
  }

  #advanceTransfer(): void {
    const { transfer } = this;
    const replica = this.#replica;
    if (transfer === undefined) return;
    if (transfer.ticks >= replica.limits.transferTicks || !this.#maySucceed(transfer.follower)) {
      this.transfer = undefined;
      replica.host.onTransferFailed();
    } else if (!transfer.asked && transfer.follower.matchIndex === replica.log.lastIndex) {
      transfer.asked = true;
      replica.notify(transfer.follower.id, "takeOver");
    }
  }

  #maySucceed(follower: Progress): boolean {
    return follower.isUp && follower.amnesia === 0 && this.#replica.isVoter(follower.id);
  }
}

/**
 * Reads that wait for proof of leadership: a majority's answers to appends sent after the read arrived.
 * One round is out at a time, and all the reads that arrive meanwhile share the next.
 */
class Reads {
  /** Answers to appends from this one on prove the round that is out. 0 when none is. */
  sequence = 0;
  #asked: number[] = [];
  #waiting: number[] = [];

  get count(): number {
    return this.#asked.length + this.#waiting.length;
  }

  add(id: number): void {
    this.#waiting.push(id);
  }

  /** False if a round is already out, or no read needs one. */
  startRound(sequence: number): boolean {
    if (this.sequence !== 0 || this.#waiting.length === 0) return false;
    this.sequence = sequence;
    this.#asked = this.#waiting;
    this.#waiting = [];
    return true;
  }

  finishRound(host: Host, index: number): void {
    for (const id of this.#asked) host.onRead(id, index);
    this.#asked = [];
    this.sequence = 0;
  }

  abandon(host: Host): void {
    for (const id of [...this.#asked, ...this.#waiting]) host.onRead(id, undefined);
  }
}
