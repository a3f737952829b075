import { assert } from "../support/assert.js";
import type { Host, Vote } from "./types.js";

/** The current term and vote, and whether the disk has them yet. */
export class Ballot {
  term: number;
  votedFor: string | null;
  private state: "changed" | "saving" | "saved" = "saved";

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
    return this.state === "saved";
  }

  enter(term: number): void {
    assert(term > this.term, "terms only rise");
    this.term = term;
    this.votedFor = null;
    this.state = "changed";
  }

  /** False if this term's vote has gone to another. */
  pledge(candidate: string): boolean {
    if (this.votedFor !== null) return this.votedFor === candidate;
    this.votedFor = candidate;
    this.state = "changed";
    return true;
  }

  /** Called at the end of a step, so that a new term and a vote in it cost one write. */
  flush(host: Host): void {
    if (this.state !== "changed") return;
    this.state = "saving";
    host.saveVote({ term: this.term, votedFor: this.votedFor });
  }

  /** True if this is the save that was being waited for. */
  confirm(vote: Vote): boolean {
    if (this.state !== "saving" || vote.term !== this.term || vote.votedFor !== this.votedFor) return false;
    this.state = "saved";
    return true;
  }
}
