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
  /** By a nak. */
  readonly delayed?: boolean;
}

/** The due tick of a message that a rewind has taken back. */
const REWOUND = -1;

/** A consumer as two lists: the messages it has yet to deliver, and those that await an ack. */
export class ConsumerModel {
  deliveries = 0;
  leases = new Map<number, Lease>();
  /** Delivered `max_deliver` times and never acknowledged. */
  abandoned = new Set<number>();

  constructor(
    public settings: ConsumerSettings,
    public undelivered: Entry[],
    /** Under `last_per_subject`, the newest message that it chose among. */
    private readonly choiceEnd: number,
  ) {}

  static create(settings: ConsumerSettings, entries: readonly Entry[]): ConsumerModel {
    const matching = entries.filter(({ message }) => accepts(settings, message));
    const choiceEnd = settings.deliver_policy === "last_per_subject" ? (matching.at(-1)?.sequence ?? 0) : 0;
    return new ConsumerModel(settings, startingEntries(settings, matching), choiceEnd);
  }

  get order(): "stream" | "subject" | undefined {
    return this.settings.metadata?.["holdfast.order"];
  }

  clone(): ConsumerModel {
    const copy = new ConsumerModel(this.settings, [...this.undelivered], this.choiceEnd);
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

  /** What it would deliver, or why nothing. Redeliveries come first, oldest message first. */
  next(entries: readonly Entry[], tick: number): Entry | string {
    const out = entries.filter(({ sequence }) => this.leases.has(sequence));
    for (const entry of out) {
      const { dueTick, delayed } = this.leases.get(entry.sequence)!;
      if (dueTick <= tick) return entry;
      if (delayed && this.order === "stream") return "backing_off";
    }
    if (this.undelivered.length === 0)
      return [...this.leases.values()].some(({ delayed }) => delayed) ? "backing_off" : "caught_up";
    const taken = new Set(this.order === "subject" ? out.map(({ message }) => message.subject) : []);
    const entry = this.undelivered.find(({ message }) => !taken.has(message.subject));
    const limit = this.settings.max_ack_pending ?? -1;
    if (entry === undefined) return "subject_blocked";
    return limit > 0 && this.leases.size >= limit ? "ack_limit" : entry;
  }

  /** With 0, to its oldest unfinished message. False if its deliver policy forbids the sequence. */
  reset(entries: readonly Entry[], sequence: number, remembersAbandoned: boolean): boolean {
    const { deliver_policy, opt_start_seq = Infinity } = this.settings;
    if (sequence > 0 && deliver_policy !== "all" && sequence < opt_start_seq) return false;
    const unfinished = [...this.leases.keys(), ...this.undelivered.map((entry) => entry.sequence)];
    const start = sequence || Math.min(...unfinished);
    const chosen = new Set([...unfinished, ...(remembersAbandoned ? this.abandoned : [])]);
    this.undelivered = entries
      .filter((entry) => entry.sequence >= start && accepts(this.settings, entry.message))
      .filter((entry) => entry.sequence > this.choiceEnd || chosen.has(entry.sequence));
    this.abandoned = new Set([...this.abandoned].filter((each) => each < start));
    this.leases.clear();
    this.deliveries = 0;
    return true;
  }

  /** In stream order, makes due what is out after `afterSequence`. */
  rewind(tick: number, afterSequence = 0): void {
    if (this.order !== "stream") return;
    for (const [sequence, { deliveryCount, dueTick, delayed }] of this.leases) {
      if (sequence > afterSequence && !(delayed && dueTick > tick))
        this.leases.set(sequence, { deliveryCount, dueTick: REWOUND });
    }
  }

  /** Undoes a delivery, except that its consumer sequence stays used. */
  handBack(entry: Entry, tick: number): void {
    const lease = this.leases.get(entry.sequence);
    if (lease === undefined) this.undelivered = [entry, ...this.undelivered];
    else this.leases.set(entry.sequence, { deliveryCount: lease.deliveryCount - 1, dueTick: REWOUND });
    this.rewind(tick);
  }

  passTime(tick: number): void {
    if ([...this.leases.values()].some(({ dueTick }) => dueTick !== REWOUND && dueTick <= tick))
      this.rewind(tick);
    this.abandonSpent(tick);
  }

  deliver(entries: readonly Entry[], tick: number): Delivery | undefined {
    const entry = this.next(entries, tick);
    if (typeof entry === "string") return undefined;
    this.undelivered = this.undelivered.filter((other) => other !== entry);
    const deliveryCount = (this.leases.get(entry.sequence)?.deliveryCount ?? 0) + 1;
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
      if (this.order === "stream" && lease.dueTick <= tick) return [];
      if (verb === "progress") this.lease(sequence, lease.deliveryCount, tick);
      else this.nak(sequence, lease, tick, delayTicks);
      this.abandonSpent(tick);
      return [];
    }
    const cumulative = this.settings.ack_policy === "all";
    const settled = cumulative ? this.needed().filter((other) => other <= sequence) : [sequence];
    this.forget(new Set(settled));
    return settled;
  }

  private abandonSpent(tick: number): void {
    for (const [sequence, lease] of this.leases) {
      if (lease.dueTick > tick || lease.deliveryCount !== this.settings.max_deliver) continue;
      this.leases.delete(sequence);
      this.abandoned.add(sequence);
    }
  }

  private nak(sequence: number, { deliveryCount }: Lease, tick: number, delayTicks: number): void {
    const delayed =
      delayTicks > 0 && !(this.order !== undefined && deliveryCount === this.settings.max_deliver);
    this.leases.set(sequence, { deliveryCount, dueTick: delayed ? tick + delayTicks : tick, delayed });
    this.rewind(tick, delayed ? sequence : 0);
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
