import type { Entry, Position } from "./types.js";

export interface Envelope {
  readonly from: string;
  readonly to: string;
  /** Always the sender's current term, in a pre-vote too. */
  readonly term: number;
}

export interface VoteRequest extends Envelope {
  readonly kind: "preVote" | "vote";
  readonly last: Position;
}

export interface VoteReply extends Envelope {
  readonly kind: "preVoteReply" | "voteReply";
  readonly granted: boolean;
}

/** With no entries it is a probe, a retry, news of the commit index or a check of leadership. */
export interface Append extends Envelope {
  readonly kind: "append";
  /** Counts the leader's appends in this term, from 1. Replies echo it, which dates them. */
  readonly sequence: number;
  readonly previous: Position;
  readonly entries: readonly Entry[];
  readonly commitIndex: number;
  /** The amnesia that ends once the follower has saved the log through `index`. */
  readonly cure: { readonly amnesia: number; readonly index: number } | null;
}

export interface Accepted extends Envelope {
  readonly kind: "accepted";
  readonly sequence: number;
  /** The sender's amnesia, or 0. */
  readonly amnesia: number;
  /** The follower's log is the leader's through here... */
  readonly receivedIndex: number;
  /** ...and is on its disk through here. */
  readonly savedIndex: number;
  readonly commitIndex: number;
}

export interface Rejected extends Envelope {
  readonly kind: "rejected";
  /** 0 when the append was from an earlier term. */
  readonly sequence: number;
  readonly amnesia: number;
  /** The follower's last entry that the leader might share. */
  readonly hint: Position;
}

export interface Notice extends Envelope {
  /** `leaderless`: the sender does not lead, and would hear from who does. `takeOver`: stand for election now. */
  readonly kind: "leaderless" | "takeOver";
}

export type Message = VoteRequest | VoteReply | Append | Accepted | Rejected | Notice;
