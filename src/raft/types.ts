export interface Position {
  readonly index: number;
  readonly term: number;
}

export interface Entry extends Position {
  /** Only a command means anything to the state machine, but every kind must be marked as applied. */
  readonly kind: "command" | "empty" | "membership";
  readonly data: Buffer;
}

export interface Membership {
  readonly voters: readonly string[];
  /** They are sent the log, and count towards nothing. */
  readonly learners: readonly string[];
}

export interface Vote {
  readonly term: number;
  readonly votedFor: string | null;
}

/** Where a checkpoint stands. Everything up to it is committed and applied. */
export interface Base extends Position {
  readonly membership: Membership;
}

export type Repair =
  /** Entries that may have been acknowledged are lost, but the votes are whole and the log ended here. */
  | { readonly reached: Position }
  /**
   * The votes are lost, or how far the log reached. The number is a random positive safe integer, drawn
   * anew at each start, so that a late message about an earlier loss cannot end this one.
   */
  | { readonly amnesia: number };

export type Role = "follower" | "preCandidate" | "candidate" | "leader";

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

interface Notice extends Envelope {
  /** `leaderless`: the sender does not lead, and would hear from who does. `takeOver`: stand for election now. */
  readonly kind: "leaderless" | "takeOver";
}

export type RaftMessage = VoteRequest | VoteReply | Append | Accepted | Rejected | Notice;

/** Takes the effects. It is called synchronously, may read the core's state, and must not change it. */
export interface Host {
  /** Saves finish in order. Answer with `voteSaved`; when several finish together, the last is enough. */
  saveVote(vote: Vote): void;
  /**
   * An entry whose index is not past the end replaces that one and all after it. Writes finish in order.
   * Answer with `entriesSaved` for the last entry; when several finish together, the last is enough.
   */
  appendEntries(entries: readonly Entry[]): void;
  send(message: RaftMessage): void;
  /** False holds back entries for this follower, but no other message, until `resume` is called. */
  mayAppend(to: string): boolean;
  /** False holds back an append that would carry only the commit index, until `resume` is called. True sends it. */
  mayAnnounceCommit(to: string): boolean;
  /** Answer with `checkpointSent`, whatever happens. Until then, avoid compacting past the checkpoint. */
  sendCheckpoint(to: string): void;
  /** The read may be served once `index` is applied. Without an index, leadership was lost first. */
  onRead(id: number, index: number | undefined): void;
  /** A transfer ran out of time or lost its target. This replica still leads, and takes proposals again. */
  onTransferFailed(): void;
  /** The replica is whole again, and its durable mark of repair may go. That is saved before any later vote. */
  onRepaired(): void;
}

export interface Limits {
  /** One append holds at most this much, though always at least one entry. */
  readonly appendEntriesMax: number;
  readonly appendBytesMax: number;
  /** Nothing more is sent to a follower that has this much unacknowledged. */
  readonly windowEntriesMax: number;
  readonly windowBytesMax: number;
  readonly readsMax: number;
  /** How long a leader waits for an answer before it asks again. */
  readonly retryTicks: number;
  readonly electionTicks: number;
  readonly transferTicks: number;
  /** How long a replica in doubt of its log's end withholds its vote for the sake of a voter that is up. */
  readonly doubtTicks: number;
}

export const DEFAULT_LIMITS: Limits = {
  appendEntriesMax: 256,
  appendBytesMax: 1024 * 1024,
  windowEntriesMax: 4096,
  windowBytesMax: 8 * 1024 * 1024,
  readsMax: 65_536,
  retryTicks: 2,
  electionTicks: 10,
  transferTicks: 10,
  doubtTicks: 50,
};

/** Whether a log that ends at `one` is at least as up to date as a log that ends at `other`. */
export function isAtLeast(one: Position, other: Position): boolean {
  return one.term === other.term ? one.index >= other.index : one.term > other.term;
}
