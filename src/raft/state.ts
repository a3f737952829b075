import { assert } from "../support/assert.js";
import { Doubt } from "./doubt.js";
import { RaftLog } from "./log.js";
import { DEFAULT_LIMITS, isAtLeast } from "./types.js";
import type { Base, Entry, Host, Limits, Position, Repair, Vote } from "./types.js";

export interface RaftOptions {
  readonly self: string;
  readonly vote: Vote;
  /**
   * A new group starts at index 0 and term 0, with the same membership on every founder. A replica that
   * joins later starts there with no members, and learns them from the leader. One that was wiped starts
   * there with its best guess, which only tells it whom to ask for the leader.
   */
  readonly base: Base;
  /** The durable log after the base. */
  readonly entries: readonly Entry[];
  readonly host: Host;
  readonly repairing?: Repair | undefined;
  /** The disk may have taken back the last entries without a trace. */
  readonly doubtsTail?: boolean;
  readonly limits?: Limits | undefined;
}

/** What a replica knows whatever its role. */
export class ReplicaState {
  readonly self: string;
  readonly host: Host;
  readonly limits: Limits;
  readonly ballot: Ballot;
  readonly log: RaftLog;
  commitIndex: number;
  /** Where the log ended before it was damaged, until it is that far again. */
  reached: Position | undefined;
  /** Names the present amnesia, or is 0. */
  amnesia = 0;
  doubt: Doubt | undefined;
  /**
   * The first entry that replaced others, until it is saved. Meanwhile nothing else is replaced: the old
   * entries could come back, and a report of their first write would pass for one of their second.
   */
  replacedIndex = 0;
  #down: Set<string> | undefined;

  constructor({ self, vote, base, entries, host, repairing, doubtsTail, limits }: RaftOptions) {
    this.self = self;
    this.host = host;
    this.limits = limits ?? DEFAULT_LIMITS;
    this.log = new RaftLog(base, entries);
    this.commitIndex = base.index;
    if (doubtsTail === true) this.doubt = new Doubt(this.limits.doubtTicks);
    if (repairing !== undefined && "reached" in repairing) this.reached = repairing.reached;
    if (repairing !== undefined && "amnesia" in repairing) {
      assert(Number.isSafeInteger(repairing.amnesia) && repairing.amnesia > 0, "an amnesia has a number");
      this.amnesia = repairing.amnesia;
    }
    this.ballot = new Ballot(vote, Math.max(this.log.last.term, this.reached?.term ?? 0));
  }

  get term(): number {
    return this.ballot.term;
  }

  get repairing(): boolean {
    return this.reached !== undefined || this.amnesia !== 0;
  }

  /**
   * A voter whose removal is not known to be committed may hold the only log that can win, so it still
   * stands, though it does not count its own vote.
   */
  get mayStand(): boolean {
    if (this.repairing) return false;
    if (this.isVoter(this.self)) return true;
    const { log, commitIndex, self } = this;
    return (
      log.membershipIndex > commitIndex && log.membershipAt(log.membershipIndex - 1).voters.includes(self)
    );
  }

  isVoter(id: string): boolean {
    return this.log.membership.voters.includes(id);
  }

  isUp(id: string): boolean {
    return this.#down?.has(id) !== true;
  }

  setUp(id: string, up: boolean): void {
    if (up) this.#down?.delete(id);
    else (this.#down ??= new Set()).add(id);
  }

  /** Whether a candidate whose log ends at `last` holds everything this replica may have acknowledged. */
  endorses(last: Position): boolean {
    if (this.amnesia !== 0) return false;
    return isAtLeast(last, this.log.last) && (this.reached === undefined || isAtLeast(last, this.reached));
  }

  /** Whether any doubt of its own log's end lets it back a candidate whose log ends at `last`. */
  daresBack(last: Position): boolean {
    const isLive = (voter: string): boolean => voter !== this.self && this.isUp(voter);
    return this.doubt?.allows(last, this.log.membership.voters.filter(isLive)) ?? true;
  }

  notify(to: string, kind: "leaderless" | "takeOver"): void {
    this.host.send({ kind, from: this.self, to, term: this.term });
  }
}

/** The current term and vote, and whether the disk has them yet. */
class Ballot {
  term: number;
  votedFor: string | null;
  #state: "changed" | "saving" | "saved" = "saved";

  /**
   * The log may have reached the disk ahead of its term. Nothing was promised in such a term, since every
   * promise waits for the vote to be saved, so the replica enters it with its vote still free.
   */
  constructor(saved: Vote, logTerm: number) {
    this.term = saved.term;
    this.votedFor = saved.votedFor;
    if (logTerm > saved.term) this.enter(logTerm);
  }

  get isSaved(): boolean {
    return this.#state === "saved";
  }

  enter(term: number): void {
    assert(term > this.term, "terms only rise");
    this.term = term;
    this.votedFor = null;
    this.#state = "changed";
  }

  /** False if this term's vote has gone to another. */
  pledge(candidate: string): boolean {
    if (this.votedFor !== null) return this.votedFor === candidate;
    this.votedFor = candidate;
    this.#state = "changed";
    return true;
  }

  /** Withholds every promise until a new save has finished, and with it whatever the host was saving before. */
  saveAgain(host: Host): void {
    this.#state = "changed";
    this.flush(host);
  }

  /** Called at the end of a step, so that a new term and a vote in it cost one write. */
  flush(host: Host): void {
    if (this.#state !== "changed") return;
    this.#state = "saving";
    host.saveVote({ term: this.term, votedFor: this.votedFor });
  }

  /** True if this is the save that was being waited for. */
  confirm(vote: Vote): boolean {
    if (this.#state !== "saving" || vote.term !== this.term || vote.votedFor !== this.votedFor) return false;
    this.#state = "saved";
    return true;
  }
}
