// Shares a queue group's messages among its members. The consumer bounds what the whole group has in flight;
// this keeps each member within its own part of that.
import type { SubscriptionRecord } from "./registry.js";

/** The consumer's clock for a delivery starts a little before ours. */
const ACK_WAIT_SHARE = 0.9;
/** A message that has not come again after this many ack waits has left the channel. */
const ACK_WAITS_REMEMBERED = 3;

interface Lease {
  readonly member: SubscriptionRecord;
  readonly sentMs: number;
}

export class Workload {
  /** By sequence, oldest sent first. */
  readonly #leases = new Map<number, Lease>();
  readonly #loads = new Map<SubscriptionRecord, number>();
  #turn = 0;
  #sweptMs = 0;

  /** Whether a member has it, and still has time to acknowledge it. */
  isInHand(sequence: number, nowMs: number): boolean {
    const lease = this.#leases.get(sequence);
    return lease !== undefined && ackWaitsSince(lease, nowMs) < ACK_WAIT_SHARE;
  }

  /** To the member with the least in flight of those that have room, and to another than the one it timed out on. */
  assign(
    sequence: number,
    members: readonly SubscriptionRecord[],
    nowMs: number,
  ): SubscriptionRecord | undefined {
    const failed = this.#leases.get(sequence)?.member;
    this.release(sequence);
    this.#sweep(nowMs);
    let chosen: SubscriptionRecord | undefined;
    let lowestRank = Infinity;
    this.#turn++;
    for (let offset = 0; offset < members.length; offset++) {
      const member = members[(this.#turn + offset) % members.length];
      const rank = member ? this.#rank(member, member === failed) : Infinity;
      if (rank < lowestRank) [chosen, lowestRank] = [member, rank];
    }
    if (!chosen) return undefined;
    this.#leases.set(sequence, { member: chosen, sentMs: nowMs });
    this.#loads.set(chosen, (this.#loads.get(chosen) ?? 0) + 1);
    return chosen;
  }

  release(sequence: number): void {
    const lease = this.#leases.get(sequence);
    if (!lease) return;
    this.#leases.delete(sequence);
    this.#loads.set(lease.member, (this.#loads.get(lease.member) ?? 0) - 1);
  }

  /** True if it had any. */
  releaseAllOf(member: SubscriptionRecord): boolean {
    const hadAny = (this.#loads.get(member) ?? 0) > 0;
    this.#loads.delete(member);
    if (!hadAny) return false;
    for (const [sequence, lease] of this.#leases) if (lease.member === member) this.#leases.delete(sequence);
    return true;
  }

  #rank(member: SubscriptionRecord, hasFailed: boolean): number {
    const load = this.#loads.get(member) ?? 0;
    return (load >= member.inFlightMax ? 2 ** 41 : 0) + (hasFailed ? 2 ** 40 : 0) + load;
  }

  #sweep(nowMs: number): void {
    if (nowMs - this.#sweptMs < 1000) return;
    this.#sweptMs = nowMs;
    for (const [sequence, lease] of this.#leases) {
      if (ackWaitsSince(lease, nowMs) < ACK_WAITS_REMEMBERED) return;
      this.release(sequence);
    }
  }
}

function ackWaitsSince({ member, sentMs }: Lease, nowMs: number): number {
  return (nowMs - sentMs) / (member.ackWaitSeconds * 1000);
}
