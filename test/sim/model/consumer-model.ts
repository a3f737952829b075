import type { Delivery } from "./answers.js";
import { matches, type Message } from "./message.js";
import type { Acknowledge, ConsumerSettings } from "./operations.js";
import { toTicks } from "./ticks.js";

/** A message with its place in the stream. */
export interface Entry {
  readonly sequence: number;
  readonly tick: number;
  readonly message: Message;
}

interface Lease {
  readonly deliveryCount: number;
  readonly dueTick: number;
}

/** A consumer as two lists: the messages it has yet to deliver, and those that await an ack. */
export class ConsumerModel {
  deliveries = 0;
  leases = new Map<number, Lease>();
  /** Delivered `max_deliver` times and never acknowledged. */
  abandoned = new Set<number>();

  constructor(
    public settings: ConsumerSettings,
    public undelivered: Entry[],
  ) {}

  static create(settings: ConsumerSettings, entries: readonly Entry[]): ConsumerModel {
    const matching = entries.filter(({ message }) => accepts(settings, message));
    return new ConsumerModel(settings, startingEntries(settings, matching));
  }

  clone(): ConsumerModel {
    const copy = new ConsumerModel(this.settings, [...this.undelivered]);
    copy.deliveries = this.deliveries;
    copy.leases = new Map(this.leases);
    copy.abandoned = new Set(this.abandoned);
    return copy;
  }

  fingerprint(): unknown {
    const undelivered = this.undelivered.map(({ sequence }) => sequence);
    return [this.settings, this.deliveries, undelivered, [...this.leases], [...this.abandoned]];
  }

  /** The sequences that this consumer keeps in an interest stream. */
  needed(): number[] {
    return [...this.undelivered.map(({ sequence }) => sequence), ...this.leases.keys(), ...this.abandoned];
  }

  forget(removed: ReadonlySet<number>): void {
    this.undelivered = this.undelivered.filter(({ sequence }) => !removed.has(sequence));
    for (const sequence of removed) {
      this.leases.delete(sequence);
      this.abandoned.delete(sequence);
    }
  }

  /** Redeliveries come first, oldest message first. */
  deliver(entries: readonly Entry[], tick: number): Delivery | undefined {
    const due = [...this.leases].find(([, lease]) => lease.dueTick <= tick);
    const entry = due === undefined ? this.takeNew() : entries.find(({ sequence }) => sequence === due[0]);
    if (entry === undefined) return undefined;
    const deliveryCount = (due?.[1].deliveryCount ?? 0) + 1;
    if (this.settings.ack_policy !== "none") this.lease(entry.sequence, deliveryCount, tick);
    return {
      sequence: entry.sequence,
      consumerSequence: ++this.deliveries,
      deliveryCount,
      pendingCount: this.undelivered.length,
      digest: entry.message.digest,
    };
  }

  /** Gives the sequences that the consumer is now done with. */
  acknowledge({ verb, sequence, delayTicks }: Acknowledge, tick: number): number[] {
    const lease = this.leases.get(sequence);
    if (lease === undefined) return [];
    if (verb === "progress" || verb === "nak") {
      if (verb === "progress") this.lease(sequence, lease.deliveryCount, tick);
      else this.leases.set(sequence, { ...lease, dueTick: tick + delayTicks });
      this.abandonSpent(tick);
      return [];
    }
    const cumulative = this.settings.ack_policy === "all";
    const settled = cumulative ? this.needed().filter((other) => other <= sequence) : [sequence];
    this.forget(new Set(settled));
    return settled;
  }

  abandonSpent(tick: number): void {
    for (const [sequence, lease] of this.leases) {
      if (lease.dueTick > tick || lease.deliveryCount !== this.settings.max_deliver) continue;
      this.leases.delete(sequence);
      this.abandoned.add(sequence);
    }
  }

  private takeNew(): Entry | undefined {
    const limit = this.settings.max_ack_pending ?? -1;
    return limit > 0 && this.leases.size >= limit ? undefined : this.undelivered.shift();
  }

  private lease(sequence: number, deliveryCount: number, tick: number): void {
    const { backoff, ack_wait } = this.settings;
    const wait = backoff?.[Math.min(deliveryCount, backoff.length) - 1] ?? ack_wait ?? 0;
    this.leases.set(sequence, { deliveryCount, dueTick: tick + toTicks(wait) });
  }
}

export function accepts(settings: ConsumerSettings, message: Message): boolean {
  return settings.filter_subjects?.some((filter) => matches(filter, message.subject)) ?? true;
}

function startingEntries(settings: ConsumerSettings, matching: Entry[]): Entry[] {
  switch (settings.deliver_policy) {
    case "all":
      return matching;
    case "new":
      return [];
    case "last":
      return matching.slice(-1);
    case "by_start_sequence":
      return matching.filter(({ sequence }) => sequence >= (settings.opt_start_seq ?? 0));
    case "last_per_subject": {
      const lastOfSubject = new Map(matching.map((entry) => [entry.message.subject, entry]));
      return matching.filter((entry) => lastOfSubject.get(entry.message.subject) === entry);
    }
  }
}
