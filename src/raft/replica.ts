import { assert } from "../support/assert.js";
import { Ballot } from "./ballot.js";
import { Log } from "./log.js";
import type { Notice } from "./messages.js";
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
  readonly limits?: Limits | undefined;
}

/** What a replica knows whatever its role. */
export class Replica {
  readonly self: string;
  readonly host: Host;
  readonly limits: Limits;
  readonly ballot: Ballot;
  log: Log;
  commitIndex: number;
  /** Where the log ended before it was damaged, until it is that far again. */
  reached: Position | undefined;
  /** Names the present amnesia, or is 0. */
  amnesia = 0;
  /**
   * The first entry that replaced others, until it is saved. Meanwhile nothing else is replaced: the old
   * entries could come back, and a report of their first write would pass for one of their second.
   */
  replacedIndex = 0;
  private down: Set<string> | undefined;

  constructor({ self, vote, base, entries, host, repairing, limits }: RaftOptions) {
    this.self = self;
    this.host = host;
    this.limits = limits ?? DEFAULT_LIMITS;
    this.log = new Log(base, entries);
    this.commitIndex = base.index;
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
    return this.down?.has(id) !== true;
  }

  setUp(id: string, up: boolean): void {
    if (up) this.down?.delete(id);
    else (this.down ??= new Set()).add(id);
  }

  /** Whether a candidate whose log ends at `last` holds everything this replica may have acknowledged. */
  endorses(last: Position): boolean {
    if (this.amnesia !== 0) return false;
    return isAtLeast(last, this.log.last) && (this.reached === undefined || isAtLeast(last, this.reached));
  }

  notify(to: string, kind: Notice["kind"]): void {
    this.host.send({ kind, from: this.self, to, term: this.term });
  }
}
