import type { Membership } from "../raft/raft.js";
import type { Consensus } from "./consensus.js";

/**
 * Takes a leader one step towards having just these members. True once that is committed; until then, call again.
 * A node is added before another is removed, so the data never has fewer live copies than it had.
 */
export function stepTowards(consensus: Consensus, goal: Membership, self: string): boolean {
  const { raft } = consensus;
  const target = goal.voters;
  const isTarget = ({ voters, learners }: Membership): boolean =>
    isSameSet(voters, target) && isSameSet(learners, goal.learners);
  if (isTarget(raft.membership)) return isTarget(raft.membershipAt(raft.appliedIndex));

  const change = (next: Membership): boolean => {
    let accepted = false;
    // What a leader ordered on taking over may be known to it alone, so it goes in before another can come to lead.
    consensus.collect();
    consensus.drive(() => (accepted = typeof raft.changeMembership(next) === "number"));
    return accepted;
  };
  const { voters, learners } = raft.membership;
  const joining = target.filter((node) => !voters.includes(node));
  const listening = [...target, ...goal.learners].filter((node) => !voters.includes(node));
  if (!isSameSet(listening, learners)) {
    change({ voters, learners: listening });
    return false;
  }
  for (const node of joining) {
    if (change({ voters: [...voters, node], learners: learners.filter((other) => other !== node) }))
      return false;
  }

  // One that is down holds no live copy, and need not wait for its replacement.
  const hasMajority = joining.length * 2 < target.length;
  const leavers = voters.filter((node) => node !== self && !target.includes(node));
  const leaver =
    leavers.find((node) => hasMajority && !consensus.isUp(node)) ??
    (joining.length === 0 ? leavers[0] : undefined);
  if (leaver !== undefined) change({ voters: voters.filter((node) => node !== leaver), learners });
  else if (joining.length === 0 && raft.takesProposals) consensus.handOver((node) => target.includes(node));
  return false;
}

export function isSameSet(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((node) => b.includes(node));
}
