import { assert } from "../support/assert.js";
import type { ReplicaState } from "./state.js";
import type { Append, Entry, VoteRequest } from "./types.js";

/** A replica's dealings, within one term, with that term's candidates and leader. */
export class Following {
  /** The leader, while it is believed to be alive and leading. */
  leader: string | undefined;
  readonly #replica: ReplicaState;
  /** Whose appends were accepted, believed in or not. */
  #source: string | undefined;
  /** The log is known to be the leader's through here. */
  #receivedIndex = 0;
  #leaderCommitIndex = Infinity;
  #sequence = 0;
  #acknowledgedIndex = 0;
  #owesAcceptance = false;
  #owesGrant = false;
  #cureIndex = Infinity;
  #silentTicks = 0;
  #doubts = false;

  constructor(replica: ReplicaState) {
    this.#replica = replica;
  }

  /**
   * Silence usually means that all is well. It does not when the leader is leaving the group, and may go
   * without a word, nor during a repair, of which a sleeping leader may not have heard, nor when in doubt.
   */
  get expectsLeader(): boolean {
    if (this.leader === undefined) return false;
    return this.#doubts || this.#replica.repairing || !this.#replica.isVoter(this.leader);
  }

  get isCured(): boolean {
    return this.#savedIndex >= this.#cureIndex && this.#replica.ballot.isSaved;
  }

  /** It has saved all that the leader has committed, and with it all that earlier leaders did. */
  get isLevel(): boolean {
    const { log, commitIndex, term } = this.#replica;
    return this.#savedIndex >= this.#leaderCommitIndex && log.termAt(commitIndex) === term;
  }

  get #savedIndex(): number {
    return Math.min(this.#receivedIndex, this.#replica.log.savedIndex);
  }

  tick(): void {
    if (!this.expectsLeader || ++this.#silentTicks < this.#replica.limits.electionTicks) return;
    this.leader = undefined;
  }

  /** A belief that stands in a candidate's way is put to the test: it may rest on nothing but a late append. */
  doubtLeader(): void {
    if (this.leader === undefined) return;
    this.#doubts = true;
    this.#replica.notify(this.leader, "leaderless");
  }

  /** True if the vote is given. */
  onVoteRequest(request: VoteRequest): boolean {
    const replica = this.#replica;
    const { from, last } = request;
    const granted = replica.endorses(last) && replica.daresBack(last) && replica.ballot.pledge(from);
    if (granted) this.#owesGrant = true;
    else this.#sendVote(from, false);
    this.release();
    return granted;
  }

  onAppend(append: Append): void {
    const replica = this.#replica;
    this.leader = replica.isUp(append.from) ? append.from : undefined;
    this.#silentTicks = 0;
    this.#doubts = false;
    if (!this.#connects(append)) return this.reject(append, append.sequence);

    const fresh = this.#unseen(append.entries);
    if (!this.#store(fresh)) return;
    this.#source = append.from;
    this.#leaderCommitIndex = append.commitIndex;
    this.#sequence = Math.max(this.#sequence, append.sequence);
    this.#receivedIndex = Math.max(this.#receivedIndex, append.previous.index + append.entries.length);
    replica.commitIndex = Math.max(replica.commitIndex, Math.min(append.commitIndex, this.#receivedIndex));
    if (append.cure?.amnesia === replica.amnesia) this.#cureIndex = append.cure.index;
    // New entries are answered when they are saved.
    if (fresh.length === 0) this.acknowledge();
    else this.release();
  }

  /** Tells the leader how things stand, even if nothing more has been saved. */
  acknowledge(): void {
    this.#owesAcceptance = true;
    this.release();
  }

  reject(append: Append, sequence: number): void {
    const { self, term, log, amnesia, host } = this.#replica;
    const hint = log.positionAt(Math.max(log.lastPossibleMatch(append.previous), log.baseIndex));
    host.send({ kind: "rejected", from: self, to: append.from, term, sequence, amnesia, hint });
  }

  /** Sends the promises that the disk now backs. */
  release(): void {
    const { self, term, ballot, amnesia, commitIndex, host } = this.#replica;
    if (!ballot.isSaved) return;
    if (this.#owesGrant && ballot.votedFor !== null) this.#sendVote(ballot.votedFor, true);
    this.#owesGrant = false;

    const to = this.#source;
    const sequence = this.#sequence;
    const receivedIndex = this.#receivedIndex;
    const savedIndex = this.#savedIndex;
    if (to === undefined || (!this.#owesAcceptance && savedIndex === this.#acknowledgedIndex)) return;
    this.#owesAcceptance = false;
    this.#acknowledgedIndex = savedIndex;
    host.send({
      kind: "accepted",
      from: self,
      to,
      term,
      sequence,
      amnesia,
      receivedIndex,
      savedIndex,
      commitIndex,
    });
  }

  #sendVote(to: string, granted: boolean): void {
    const { self, term, host } = this.#replica;
    host.send({ kind: "voteReply", from: self, to, term, granted });
  }

  #connects({ previous, entries }: Append): boolean {
    const { log } = this.#replica;
    if (previous.index <= this.#receivedIndex && log.baseIndex <= this.#receivedIndex) return true;
    if (previous.index >= log.baseIndex) return log.holds(previous);
    // The base is committed, yet not taken to match: a checkpoint can be newer than this leader.
    const atBase = entries[log.baseIndex - previous.index - 1];
    return atBase !== undefined && log.holds(atBase);
  }

  #unseen(entries: readonly Entry[]): readonly Entry[] {
    const { log } = this.#replica;
    const first = entries.findIndex((entry) => entry.index > log.baseIndex && !log.holds(entry));
    if (first === 0) return entries;
    return first < 0 ? [] : entries.slice(first);
  }

  /** False if the entries must wait for the leader's retry. */
  #store(entries: readonly Entry[]): boolean {
    const replica = this.#replica;
    const first = entries[0];
    if (first === undefined) return true;
    if (first.index <= replica.log.lastIndex) {
      assert(first.index > replica.commitIndex, "a committed entry is never replaced");
      if (replica.replacedIndex > replica.log.savedIndex) return false;
      replica.log.truncateFrom(first.index);
      replica.replacedIndex = first.index;
    }
    for (const entry of entries) replica.log.push(entry);
    replica.host.appendEntries(entries);
    return true;
  }
}
