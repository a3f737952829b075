import { assert } from "../support/assert.js";
import type { Doubt } from "./doubt.js";
import { Election } from "./election.js";
import { Following } from "./following.js";
import { type ChangeRefusal, Leadership } from "./leadership.js";
import { membersOf } from "./membership.js";
import type { FollowerStatus } from "./progress.js";
import { type RaftOptions, ReplicaState } from "./state.js";
import { isAtLeast } from "./types.js";
import type { Entry, Membership, RaftMessage, Position, Role, Vote, VoteRequest } from "./types.js";

export type { Base, Entry, Host, Membership, RaftMessage, Position, Vote } from "./types.js";

/**
 * One replica of one group, with no I/O, clock or randomness. The shell around it must:
 *
 * - store what the host is given and report back with `voteSaved` and `entriesSaved`. The core withholds
 *   every promise until then, so the shell sends messages at once;
 * - report links with `peerDown` and `peerUp`, for every node, member or not. Peers start as up;
 * - call `campaign` again and again, after staggered delays, while `leader` is undefined, on every replica;
 * - call `tick` at a steady pace while `awake`, which any call may change;
 * - after any call, take entries with `nextCommitted` and `applied`, and `compact` when it likes;
 * - install a checkpoint by making a new core from it, with the entries that follow it and agree with it.
 *
 * Messages may be lost, late, repeated and reordered. The constructor does not call the host.
 */
export class Raft {
  readonly #replica: ReplicaState;
  #following: Following;
  #election: Election | undefined;
  #leadership: Leadership | undefined;
  #lastApplied: number;

  constructor(options: RaftOptions) {
    this.#replica = new ReplicaState(options);
    this.#following = new Following(this.#replica);
    this.#lastApplied = options.base.index;
  }

  get role(): Role {
    if (this.#leadership !== undefined) return "leader";
    if (this.#election === undefined) return "follower";
    return this.#election.kind === "vote" ? "candidate" : "preCandidate";
  }

  /** The leader, if one is known and its node is up. */
  get leader(): string | undefined {
    return this.#leadership === undefined ? this.#following.leader : this.#replica.self;
  }

  get term(): number {
    return this.#replica.term;
  }

  get baseIndex(): number {
    return this.#replica.log.baseIndex;
  }

  get appliedIndex(): number {
    return this.#lastApplied;
  }

  get commitIndex(): number {
    return this.#replica.commitIndex;
  }

  get lastIndex(): number {
    return this.#replica.log.lastIndex;
  }

  /** The bytes of entry data after the last applied. */
  get unappliedBytes(): number {
    return this.#replica.log.bytesBetween(this.appliedIndex, this.lastIndex);
  }

  /** The membership in force, which may not be committed yet. */
  get membership(): Membership {
    return this.#replica.log.membership;
  }

  /** Leading, with everything from earlier terms applied. */
  get ready(): boolean {
    return this.#leadership !== undefined && this.#lastApplied >= this.#leadership.firstIndex;
  }

  /** Leading, and neither handing over nor leaving the group. */
  get takesProposals(): boolean {
    return this.#leadership?.takesProposals === true;
  }

  get repairing(): boolean {
    return this.#replica.repairing;
  }

  get hasAmnesia(): boolean {
    return this.#replica.amnesia !== 0;
  }

  /** The end of the log, or where it ended before it was damaged if that is further. */
  get reached(): Position {
    const { log, reached } = this.#replica;
    return reached === undefined || isAtLeast(log.last, reached) ? log.last : reached;
  }

  /** Something is unfinished, and needs ticks. */
  get awake(): boolean {
    if (this.leader === undefined && this.#replica.doubt?.isWithholding === true) return true;
    return this.#leadership?.awake ?? (this.#election !== undefined || this.#following.expectsLeader);
  }

  /** Undefined before the base and past the end. */
  termAt(index: number): number | undefined {
    return this.#replica.log.termAt(index);
  }

  /** `index` is at or after the base. */
  entriesAfter(index: number): Entry[] {
    return this.#replica.log.entriesAfter(index);
  }

  /** `index` is at or after the base. */
  membershipAt(index: number): Membership {
    return this.#replica.log.membershipAt(index);
  }

  /** A live view of each follower. Empty unless leading. */
  progress(): readonly FollowerStatus[] {
    return this.#leadership?.followers ?? [];
  }

  /** The entry after the last applied, if it is committed and saved here. It repeats until `applied`. */
  nextCommitted(): Entry | undefined {
    return this.#lastApplied < this.#applicableIndex
      ? this.#replica.log.entryAt(this.#lastApplied + 1)
      : undefined;
  }

  applied(index: number): void {
    assert(index >= this.#lastApplied && index <= this.#applicableIndex, "what is applied was handed out");
    this.#lastApplied = index;
  }

  /** Drops applied entries from memory. A follower that still needs them will be sent a checkpoint. */
  compact(throughIndex: number): void {
    assert(throughIndex <= this.#lastApplied, "only applied entries are compacted");
    this.#replica.log.compact(throughIndex);
  }

  /**
   * The entry's index, or undefined unless `takesProposals`. The proposal succeeded if the entry that is
   * applied at that index has the present term. `data` must not change afterwards.
   */
  propose(data: Buffer): number | undefined {
    if (this.#leadership?.takesProposals !== true) return undefined;
    const index = this.#leadership.append("command", data);
    this.#settle();
    return index;
  }

  /** The entry's index, or why not. Learners may change freely, and voters by one. */
  changeMembership(next: Membership): number | ChangeRefusal {
    const result = this.#leadership?.changeMembership(next) ?? "not-leader";
    this.#settle();
    return result;
  }

  /**
   * Starts a linearizable read, which ends in `onRead`: on a lone voter, before this returns. False if not
   * leading, or if `readsMax` are waiting.
   */
  read(id: number): boolean {
    const started = this.#leadership?.read(id) ?? false;
    this.#settle();
    return started;
  }

  /** Ends in a change of `leader`, or in `onTransferFailed`. False unless leading and `to` is another live voter. */
  transfer(to: string): boolean {
    const started = this.#leadership?.startTransfer(to) ?? false;
    this.#settle();
    return started;
  }

  /**
   * Looks for a leader, and stands for election if this replica may. Does nothing while a leader is known
   * or real votes are being gathered.
   */
  campaign(): void {
    this.#settle();
    if (this.leader !== undefined || this.#election?.kind === "vote") return;
    if (this.#replica.mayStand) this.#stand("preVote");
    else this.#announceLeaderless();
    this.#settle();
  }

  tick(): void {
    this.#leadership?.tick();
    this.#election?.tick();
    this.#following.tick();
    if (this.leader === undefined) this.#replica.doubt?.tick();
    this.#settle();
  }

  step(message: RaftMessage): void {
    if (this.#replica.doubt !== undefined) this.#noteLogEnd(this.#replica.doubt, message);
    // Looking for a leader must not depose one, least of all when the seeker has been removed.
    const isSeeking = message.kind === "preVote" || message.kind === "leaderless";
    if (isSeeking) this.#onLeaderless(message);
    if (message.term > this.term && !(isSeeking && this.leader !== undefined)) this.#enterTerm(message.term);

    if (message.kind === "preVote") this.#answerPreVote(message);
    else if (message.term === this.term) this.#dispatch(message);
    else if (message.kind === "append") this.#following.reject(message, 0);
    else if (message.kind === "vote") this.#answer(message, "voteReply", false);
    this.#settle();
  }

  voteSaved(vote: Vote): void {
    if (!this.#replica.ballot.confirm(vote)) return;
    if (this.#election?.kind === "vote") this.#election.ask();
    this.#following.release();
    this.#settle();
  }

  /** The log is durable through this entry. It does no harm if the entry has since been replaced. */
  entriesSaved(index: number, term: number): void {
    const { log } = this.#replica;
    if (index <= log.savedIndex || log.termAt(index) !== term) return;
    log.savedIndex = index;
    this.#following.release();
    this.#settle();
  }

  peerDown(id: string): void {
    this.#replica.setUp(id, false);
    if (this.#following.leader === id) this.#following.leader = undefined;
    this.#checkQuorum();
    this.#settle();
  }

  /** A link was made anew: messages may have been lost, and the peer may have restarted. */
  peerUp(id: string): void {
    this.#replica.setUp(id, true);
    if (this.#replica.isVoter(id)) this.#replica.doubt?.onPeerUp(id);
    this.#leadership?.followerOf(id)?.probe();
    if (this.#following.leader === id) this.#following.leader = undefined;
    if (this.leader === undefined && this.#replica.isVoter(id)) this.#replica.notify(id, "leaderless");
    this.#settle();
  }

  /** Answers `sendCheckpoint`. `ok` means that the follower has installed it, or had no need of it. */
  checkpointSent(to: string, ok: boolean): void {
    this.#leadership?.followerOf(to)?.onCheckpointSent(ok);
    this.#settle();
  }

  /** The host's `mayAppend` or `mayAnnounceCommit` may have turned true. */
  resume(): void {
    this.#settle();
  }

  /** The replica has turned out to have lost promises, as one that starts with this amnesia has. */
  forget(amnesia: number): void {
    this.#replica.amnesia = amnesia;
    this.#replica.reached = undefined;
    this.#following = new Following(this.#replica);
    this.#election = undefined;
    this.resign();
    this.#settle();
  }

  /**
   * Ends an amnesia without a leader. Every other member has been asked since it began, and none is past this term
   * or this position, so no promise that still matters is either. The term's vote counts as spent.
   */
  remember(term: number, reached: Position): void {
    const replica = this.#replica;
    if (term > this.term) this.#enterTerm(term);
    replica.ballot.pledge(replica.self);
    replica.amnesia = 0;
    replica.reached = reached;
    this.#settle();
  }

  get #applicableIndex(): number {
    return Math.min(this.#replica.commitIndex, this.#replica.log.savedIndex);
  }

  #dispatch(message: RaftMessage): void {
    switch (message.kind) {
      case "vote":
        if (this.#following.onVoteRequest(message)) this.#election = undefined;
        return;
      case "preVoteReply":
      case "voteReply":
        return this.#election?.onReply(message);
      case "append":
        assert(this.#leadership === undefined, "a term has one leader");
        // A leader reported down, perhaps for a stalled disk, must not be able to hold off its replacement.
        if (this.#replica.isUp(message.from) || this.#election?.kind === "vote") this.#election = undefined;
        return this.#following.onAppend(message);
      case "accepted":
      case "rejected":
        return this.#leadership?.onReply(message);
      case "takeOver":
        if (this.#replica.mayStand) this.#stand("vote");
        return;
      case "preVote":
      case "leaderless":
        return;
    }
  }

  /** With no heartbeats in a group, this is how a follower finds its leader, and a leader is known to have quit. */
  #onLeaderless({ from, term }: RaftMessage): void {
    this.#leadership?.followerOf(from)?.probe();
    if (from === this.#following.leader && term >= this.term) this.#following.leader = undefined;
  }

  #noteLogEnd(doubt: Doubt, message: RaftMessage): void {
    if (message.kind === "preVote" || message.kind === "vote") doubt.hear(message.from, message.last);
    if (message.kind === "preVoteReply" && message.granted) doubt.hear(message.from, this.#replica.log.last);
  }

  #answerPreVote(request: VoteRequest): void {
    const isWorthy = request.term >= this.term && this.#replica.endorses(request.last);
    const granted = isWorthy && this.leader === undefined && this.#replica.daresBack(request.last);
    this.#answer(request, "preVoteReply", granted);
    if (isWorthy) this.#following.doubtLeader();
  }

  #answer(request: VoteRequest, kind: "preVoteReply" | "voteReply", granted: boolean): void {
    this.#replica.host.send({ kind, from: this.#replica.self, to: request.from, term: this.term, granted });
  }

  #announceLeaderless(): void {
    const replica = this.#replica;
    for (const id of membersOf(replica.log.membership))
      if (id !== replica.self) replica.notify(id, "leaderless");
  }

  #stand(kind: Election["kind"]): void {
    if (kind === "vote") {
      this.#enterTerm(this.term + 1);
      this.#replica.ballot.pledge(this.#replica.self);
    }
    this.#election = new Election(this.#replica, kind);
    this.#election.ask();
  }

  #enterTerm(term: number): void {
    this.#replica.ballot.enter(term);
    this.#following = new Following(this.#replica);
    this.#election = undefined;
    this.#endLeadership();
  }

  #endLeadership(): void {
    const leadership = this.#leadership;
    this.#leadership = undefined;
    leadership?.end();
  }

  resign(): void {
    this.#endLeadership();
    this.#announceLeaderless();
  }

  #checkQuorum(): void {
    if (this.#leadership?.hasQuorum === false) this.resign();
  }

  /** Ends every call that changes anything: takes the transitions that are due. */
  #settle(): void {
    const { host, ballot, doubt } = this.#replica;
    if (doubt !== undefined && (doubt.isSpent || this.#leadership !== undefined || this.#following.isLevel))
      this.#replica.doubt = undefined;
    if (this.#election !== undefined) this.#settleElection();
    this.#leadership?.advance();
    if (this.#leadership?.isRemoved === true) {
      this.#leadership.nameSuccessor();
      this.resign();
    }
    ballot.flush(host);
    if (this.#replica.repairing) this.#settleRepair();
  }

  #settleElection(): void {
    const replica = this.#replica;
    if (this.#election?.kind === "preVote" && this.#election.won && replica.daresBack(replica.log.last))
      this.#stand("vote");
    if (this.#election?.kind === "vote" && this.#election.won) {
      this.#election = undefined;
      this.#leadership = new Leadership(replica);
      this.#checkQuorum();
    } else if (this.#election?.lost === true) {
      this.#election = undefined;
    }
  }

  #settleRepair(): void {
    const replica = this.#replica;
    const { reached, log } = replica;
    const isWhole = reached ? isAtLeast(log.positionAt(log.savedIndex), reached) : this.#following.isCured;
    if (!isWhole) return;
    replica.reached = undefined;
    replica.amnesia = 0;
    replica.host.onRepaired();
    // A learner that was promoted with its mark still on disk would come back from a power cut as a wiped voter.
    if (reached === undefined) replica.ballot.saveAgain(replica.host);
    this.#following.acknowledge();
  }
}
