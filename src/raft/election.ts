import { isMajority } from "./membership.js";
import type { ReplicaState } from "./state.js";
import type { VoteReply } from "./types.js";

/** One round of asking the voters, either whether they would vote or for their votes. */
export class Election {
  readonly #replica: ReplicaState;
  readonly #answers = new Map<string, boolean>();
  #ticks = 0;

  constructor(
    replica: ReplicaState,
    readonly kind: "preVote" | "vote",
  ) {
    this.#replica = replica;
  }

  get won(): boolean {
    return isMajority(this.#replica.log.membership.voters, (voter) => this.#answers.get(voter) === true);
  }

  get lost(): boolean {
    const replica = this.#replica;
    if (this.#ticks >= replica.limits.electionTicks) return true;
    const isHope = (voter: string): boolean => this.#answers.get(voter) ?? replica.isUp(voter);
    return !isMajority(replica.log.membership.voters, isHope);
  }

  /** A candidate that asked, or counted itself, before its vote was saved could vote twice in a term. */
  get #mayAsk(): boolean {
    return this.kind === "preVote" || this.#replica.ballot.isSaved;
  }

  ask(): void {
    if (!this.#mayAsk) return;
    const { self, term, log, host } = this.#replica;
    this.#answers.set(self, true);
    for (const to of log.membership.voters) {
      if (!this.#answers.has(to)) host.send({ kind: this.kind, from: self, to, term, last: log.last });
    }
  }

  onReply(reply: VoteReply): void {
    if (this.kind === "vote" && reply.kind === "voteReply") this.#answers.set(reply.from, reply.granted);
    // A refused pre-vote is asked again: that voter may be about to notice that the leader has gone.
    if (this.kind === "preVote" && reply.kind === "preVoteReply" && reply.granted) {
      this.#answers.set(reply.from, true);
    }
  }

  tick(): void {
    if (this.#mayAsk && ++this.#ticks < this.#replica.limits.electionTicks) this.ask();
  }
}
