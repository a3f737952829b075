import { accepts } from "../model/consumer-model.js";
import type { Message } from "../model/message.js";
import { demand } from "../violation.js";
import { ConsumerLedger } from "./consumer-ledger.js";
import type { Plan } from "./plan.js";

/** A message that no other is like, and what is known of its fate. */
export interface Publication {
  readonly message: Message;
  /** The times that it was sent and not refused for certain. */
  attempts: number;
  /** Every sequence up to this had been used before it was first sent. */
  readonly floor: number;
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
  /** Damage has struck too large a share of its replicas, so nothing is promised of it any more. */
  forfeited = false;
  readonly bySequence = new Map<number, Publication>();
  readonly consumers: ReadonlyMap<string, ConsumerLedger>;
  private readonly byDigest = new Map<string, Publication>();

  constructor(readonly plan: Plan) {
    this.consumers = new Map(
      [...plan.consumers].map(([name, settings]) => [name, new ConsumerLedger(this, name, settings)]),
    );
  }

  open(message: Message): Publication {
    const publication = { message, attempts: 0, floor: this.reached };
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
    const readers = this.readersThatRemove(publication);
    return readers?.every(({ acksSent }) => acksSent.has(publication)) ?? false;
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
    const readers = this.readersThatRemove(publication);
    return (
      publication.deletion === "done" || (readers?.every(({ acked }) => acked.has(publication)) ?? false)
    );
  }

  demand(condition: boolean, complaint: string): void {
    demand(condition || this.forfeited, `${this.plan.name} ${complaint}`);
  }

  /** The consumers whose acks together remove the message; undefined if acks do not. */
  private readersThatRemove({ message }: Publication): ConsumerLedger[] | undefined {
    const { retention } = this.plan.settings;
    const readers = [...this.consumers.values()].filter(({ settings }) => accepts(settings, message));
    return retention === "interest" || (retention === "workqueue" && readers.length > 0)
      ? readers
      : undefined;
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
