import { ByteWriter } from "../support/bytes.js";
import type { Membership } from "./types.js";
import { MalformedError, Reader } from "./reader.js";

const MEMBERS_MAX = 1024;

export function encodeMembership(membership: Membership): Buffer {
  const writer = new ByteWriter();
  for (const ids of [membership.voters, membership.learners]) {
    writer.count(ids.length);
    for (const id of ids) writer.text(id);
  }
  return writer.view();
}

export function decodeMembership(data: Buffer): Membership {
  const reader = new Reader(data);
  const membership = { voters: readIds(reader), learners: readIds(reader) };
  reader.finish();
  if (!isWellFormed(membership)) throw new MalformedError("a member is named twice, or there are too many");
  return membership;
}

function readIds(reader: Reader): string[] {
  const count = reader.count();
  if (count > MEMBERS_MAX) throw new MalformedError("there are too many members");
  return Array.from({ length: count }, () => reader.bytes().toString());
}

export function membersOf(membership: Membership): string[] {
  return [...membership.voters, ...membership.learners];
}

export function isWellFormed(membership: Membership): boolean {
  const members = membersOf(membership);
  return members.length <= MEMBERS_MAX && new Set(members).size === members.length;
}

export function isMajority(membership: Membership, counts: (voter: string) => boolean): boolean {
  let count = 0;
  for (const voter of membership.voters) if (counts(voter)) count++;
  return count * 2 > membership.voters.length;
}

/** The highest value that a majority of the voters has reached. */
export function majorityValue(membership: Membership, valueOf: (voter: string) => number): number {
  let best = 0;
  for (const voter of membership.voters) {
    const value = valueOf(voter);
    if (value > best && isMajority(membership, (other) => valueOf(other) >= value)) best = value;
  }
  return best;
}
