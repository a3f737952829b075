import { decodeMembership } from "../../../src/raft/codec.js";
import type { Accepted, Append } from "../../../src/raft/types.js";
import type { Entry, RaftMessage } from "../../../src/raft/raft.js";
import { demand } from "../violation.js";

/** What one node has promised the others in one group. */
interface Promises {
  term: number;
  votedFor: string | undefined;
}

class GroupRecord {
  /** By term, each with the first entry of that term that has been seen. */
  readonly leaders = new Map<number, { readonly name: string; firstIndex: number }>();
  /** By index, the term of each entry that a leader has called committed. */
  readonly committed = new Map<number, number>();
  readonly promises = new Map<string, Promises>();
  /** The last index that a follower has stored along with an entry of its leader's own term. */
  backedIndex = 0;
}

/** Judges Raft's own rules from the messages alone. A breach seldom reaches a client in a short run. */
export class Referee {
  private readonly groups = new Map<number, GroupRecord>();

  /** The node has lost its promises, and may be whole again before any message of its own says so. */
  release(node: string): void {
    for (const { promises } of this.groups.values()) promises.delete(node);
  }

  /** The entry that leaves a leader alone may never be sent, so the messages cannot tell if it `isAlone`. */
  judge(group: number, message: RaftMessage, isAlone: () => boolean): void {
    const record = this.groups.get(group) ?? new GroupRecord();
    this.groups.set(group, record);
    if (message.kind === "append" && message.commitIndex > record.backedIndex && isAlone())
      record.backedIndex = Infinity;
    const { from, to, term } = message;
    const who = `${from} in term ${term} of group ${group}`;
    if (message.kind === "append") judgeAppend(record, message, who);
    else if (message.kind === "vote") judgePromise(record, message, from, who);
    else if (message.kind === "voteReply" && message.granted) judgePromise(record, message, to, who);
    else if (message.kind === "accepted" || message.kind === "rejected") {
      if (message.kind === "accepted") noteBacking(record, message);
      if (message.amnesia !== 0) record.promises.delete(from);
      else if (message.kind === "accepted") judgePromise(record, message, undefined, who);
    }
  }
}

function noteBacking(record: GroupRecord, { term, savedIndex }: Accepted): void {
  if (savedIndex >= (record.leaders.get(term)?.firstIndex ?? 0))
    record.backedIndex = Math.max(record.backedIndex, savedIndex);
}

function judgeAppend(record: GroupRecord, append: Append, who: string): void {
  const { leaders, committed } = record;
  const { from, term, previous, entries, commitIndex } = append;
  // A lone voter commits by itself, and unseen if it has no learner.
  const leavesOneVoter = ({ kind, data }: Entry): boolean =>
    kind === "membership" && decodeMembership(data).voters.length === 1;
  if ((leaders.size === 0 && previous.index > 0) || entries.some(leavesOneVoter))
    record.backedIndex = Infinity;
  demand(
    commitIndex <= record.backedIndex,
    `${who} committed ${commitIndex} without an entry of its own term`,
  );

  const leader = leaders.get(term) ?? { name: from, firstIndex: previous.index + 1 };
  demand(leader.name === from, `${who} leads, as did ${leader.name}`);
  leaders.set(term, leader);
  // A leader that had no link when it was elected begins by naming an entry of its own term.
  const own = [previous, ...entries].find((entry) => entry.term === term);
  leader.firstIndex = Math.min(leader.firstIndex, own?.index ?? Infinity);
  for (const entry of [previous, ...entries]) {
    if (entry.index > commitIndex) return;
    const known = committed.get(entry.index) ?? entry.term;
    demand(known === entry.term, `${who} replaced committed entry ${entry.index} of term ${known}`);
    committed.set(entry.index, entry.term);
  }
}

function judgePromise(
  record: GroupRecord,
  { from, term }: RaftMessage,
  vote: string | undefined,
  who: string,
): void {
  const before = record.promises.get(from);
  demand(term >= (before?.term ?? 0), `${who} has forgotten term ${before?.term}`);
  const earlierVote = before?.term === term ? before.votedFor : undefined;
  const votedFor = vote ?? earlierVote;
  demand((earlierVote ?? votedFor) === votedFor, `${who} voted for both ${earlierVote} and ${vote}`);
  record.promises.set(from, { term, votedFor });
}
