import type { Membership } from "./types.js";

export const MEMBERS_MAX = 1024;

export function membersOf(membership: Membership): string[] {
  return [...membership.voters, ...membership.learners];
}

export function isWellFormed(membership: Membership): boolean {
  const members = membersOf(membership);
  return members.length <= MEMBERS_MAX && new Set(members).size === members.length;
}

export function isMajority(voters: readonly string[], counts: (voter: string) => boolean): boolean {
  let count = 0;
  for (const voter of voters) if (counts(voter)) count++;
  return count * 2 > voters.length;
}

/** The highest value that a majority of the voters has reached. */
export function majorityValue(voters: readonly string[], valueOf: (voter: string) => number): number {
  let best = 0;
  for (const voter of voters) {
    const value = valueOf(voter);
    if (value > best && isMajority(voters, (other) => valueOf(other) >= value)) best = value;
  }
  return best;
}
