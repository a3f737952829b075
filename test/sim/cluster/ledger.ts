import { accepts } from "../model/consumer-model.js";
import type { Message } from "../model/message.js";
import { demand } from "../violation.js";
import type { Contents } from "./checks.js";
import { ConsumerLedger } from "./consumer-ledger.js";
import type { Plan } from "./plan.js";

/** A message that no other is like, and what is known of its fate. */
export interface Publication {
  readonly message: Message;
  /** The times that it was sent and not refused for certain. */
  attempts: number;
  /** Every sequence up to this had been used before it was first sent. */
  readonly floor: number;
  /** The consumers that were known to exist before it was first sent. */
  readonly audience: readonly ConsumerLedger[];
  sequence?: number;
  /** A client has asked for its deletion, or has been told of it. */
  deletion?: "asked" | "done";
}

/**
 * All that a stream's clients have learnt, whichever node they learnt it from. Their requests overlap, so an
 * answer is held against what was known when its request was sent.
 */
export class Ledger {
  /** The stream has reached this sequence. */
  reached = 0;
  /** Damage has struck too large a share of its replicas, or a client has asked for its deletion, so nothing is promised of it any more. */
  forfeited = false;
  readonly bySequence = new Map<number, Publication>();
  /** Every one that a client has ever asked for. */
  readonly consumers: ConsumerLedger[];
  private readonly byDigest = new Map<string, Publication>();

  constructor(readonly plan: Plan) {
    this.consumers = [...plan.consumers].map(
      ([name, settings]) => new ConsumerLedger(this, name, settings, "live"),
    );
  }

  get title(): string {
    return `${this.plan.account} > ${this.plan.name}`;
  }

  open(message: Message): Publication {
    const audience = this.consumers.filter((one) => one.life === "live" && accepts(one.settings, message));
    const publication = { message, attempts: 0, floor: this.reached, audience };
    this.byDigest.set(message.digest, publication);
    return publication;
  }

  /** The stream has shown this message under this sequence: in an ack, a delivery or a read. */
  observe(sequence: number, digest: string): Publication | undefined {
    const publication = this.byDigest.get(digest);
    this.demand(publication !== undefined, `holds ${digest} as ${sequence}, which nobody published`);
    if (publication === undefined || publication.sequence === sequence) return publication;
    const other = this.bySequence.get(sequence)?.message.digest;
    this.demand(other === undefined, `gave sequence ${sequence} to both ${other} and ${digest}`);
    this.demand(
      publication.sequence === undefined,
      `stored ${digest} as ${publication.sequence} and ${sequence}`,
    );
    this.demand(publication.attempts > 0, `refused ${digest}, and stored it as ${sequence}`);
    this.demand(sequence > publication.floor, `went back from ${publication.floor} to ${sequence}`);
    publication.sequence = sequence;
    this.bySequence.set(sequence, publication);
    this.reach(sequence);
    for (const known of this.bySequence.values()) this.checkCondition(known);
    return publication;
  }

  refuse(publication: Publication): void {
    const { message, sequence } = publication;
    const stands = --publication.attempts > 0 || sequence === undefined;
    this.demand(stands, `refused ${message.digest}, and stored it as ${sequence}`);
  }

  reach(sequence: number): void {
    this.reached = Math.max(this.reached, sequence);
  }

  /** The last sequence below `limit` that is known to have this subject; 0 if none is. */
  lastOf(subject: string, limit = Infinity): number {
    let last = 0;
    for (const [sequence, { message }] of this.bySequence) {
      if (message.subject === subject && sequence < limit) last = Math.max(last, sequence);
    }
    return last;
  }

  /** Whether a deletion, a limit or retention could have taken the message away by now. */
  mayBeGone(publication: Publication): boolean {
    if (this.mayBeDropped(publication)) return true;
    const { retention } = this.plan.settings;
    const hasAcked = ({ acksSent }: ConsumerLedger): boolean => acksSent.has(publication);
    if (retention === "workqueue") return this.consumers.some(hasAcked);
    return (
      retention === "interest" && publication.audience.every((one) => one.life !== "live" || hasAcked(one))
    );
  }

  /** The same, but for retention, which takes no message from a consumer that has not acknowledged it. */
  mayBeDropped({ message, sequence = 0, deletion }: Publication): boolean {
    const limit = this.plan.settings.max_msgs_per_subject;
    if (deletion !== undefined || limit < 0) return deletion !== undefined;
    const later = [...this.byDigest.values()].filter(
      (other) =>
        other.message.subject === message.subject &&
        other.attempts > 0 &&
        (other.sequence ?? Infinity) > sequence,
    );
    return later.length >= limit;
  }

  mustBeGone(publication: Publication): boolean {
    if (publication.deletion === "done") return true;
    const { retention } = this.plan.settings;
    const hasAcked = ({ acked }: ConsumerLedger): boolean => acked.has(publication);
    if (retention === "workqueue") return this.consumers.some(hasAcked);
    const readers = this.consumers.filter(({ settings }) => accepts(settings, publication.message));
    return retention === "interest" && readers.every((one) => one.life === "deleted" || hasAcked(one));
  }

  /** A replica must hold all that is owed, and nothing that was removed. */
  checkContents({ state, digests }: Contents): void {
    this.demand(
      state.lastSequence >= this.reached,
      `went back from ${this.reached} to ${state.lastSequence}`,
    );
    for (const [sequence, digest] of digests) this.observe(sequence, digest);
    for (const [sequence, publication] of this.bySequence) {
      if (!digests.has(sequence)) this.demand(this.mayBeGone(publication), `lost ${sequence}`);
      else this.demand(!this.mustBeGone(publication), `holds ${sequence} after removing it`);
    }
  }

  demand(condition: boolean, complaint: string): void {
    demand(condition || this.forfeited, `${this.title} ${complaint}`);
  }

  /** Two winners of one compare-and-set cannot both follow what they expected. */
  private checkCondition({ message: { subject, headers, digest }, sequence = 0 }: Publication): void {
    const ofStream = headers.get(EXPECTED_LAST);
    const expected = ofStream ?? headers.get(EXPECTED_LAST_OF_SUBJECT);
    if (expected === undefined) return;
    const actual = ofStream === undefined ? this.lastOf(subject, sequence) : sequence - 1;
    this.demand(actual === Number(expected), `stored ${digest} as ${sequence}, after ${actual}`);
  }
}

export const EXPECTED_LAST = "Nats-Expected-Last-Sequence";
export const EXPECTED_LAST_OF_SUBJECT = "Nats-Expected-Last-Subject-Sequence";
