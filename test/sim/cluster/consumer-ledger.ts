import type { ConsumerInfo } from "../client/jetstream.js";
import type { Delivery } from "../model/answers.js";
import { accepts } from "../model/consumer-model.js";
import type { ConsumerSettings } from "../model/operations.js";
import type { Ledger, Publication } from "./ledger.js";

/** What was known of a consumer when a request was sent. */
export interface Knowledge {
  readonly deliveries: number;
  readonly acked: ReadonlySet<Publication>;
}

/** All that a consumer's clients have received and acknowledged. */
export class ConsumerLedger {
  readonly acksSent = new Set<Publication>();
  /** Those whose acks were confirmed. */
  readonly acked = new Set<Publication>();
  /** The highest consumer sequence known to have been used. */
  private deliveries = 0;
  private readonly byConsumerSequence = new Map<number, Publication>();
  /** The consumer sequence of each message's last delivery. */
  private readonly delivered = new Map<Publication, number>();
  /** A consumer sequence that had not been passed when the message's ack was stored. */
  private readonly ackedBy = new Map<Publication, number>();

  constructor(
    private readonly stream: Ledger,
    readonly name: string,
    readonly settings: ConsumerSettings,
    /** A request whose outcome is in doubt leaves it being made, or being deleted. */
    public life: "making" | "live" | "deleting" | "deleted",
  ) {}

  get knowledge(): Knowledge {
    return { deliveries: this.deliveries, acked: new Set(this.acked) };
  }

  /** A push may have been granted before its subscription began, so only a pull has anything known `before`. */
  onDelivery(
    { sequence, consumerSequence, digest }: Delivery,
    before: Knowledge | undefined,
  ): Publication | undefined {
    const publication = this.stream.observe(sequence, digest);
    if (publication === undefined) return undefined;
    const other = this.byConsumerSequence.get(consumerSequence) ?? publication;
    this.demand(accepts(this.settings, publication.message), `delivered ${sequence} against its filter`);
    this.demand(
      other === publication,
      `numbered both ${other.sequence} and ${sequence} as ${consumerSequence}`,
    );
    this.demand(consumerSequence > (before?.deliveries ?? 0), `went back to delivery ${consumerSequence}`);
    this.demand(before?.acked.has(publication) !== true, `delivered ${sequence} after confirming its ack`);
    this.byConsumerSequence.set(consumerSequence, publication);
    this.deliveries = Math.max(this.deliveries, consumerSequence);
    this.delivered.set(publication, Math.max(this.delivered.get(publication) ?? 0, consumerSequence));
    this.checkNotRedelivered(publication);
    this.checkAckLimit([...this.delivered.keys()].filter((one) => this.isUnsettled(one)).length);
    return publication;
  }

  onInfo({ delivered, ack_floor, num_ack_pending }: ConsumerInfo, before: Knowledge): void {
    const count = delivered.consumer_seq;
    this.demand(count >= before.deliveries, `went back from delivery ${before.deliveries} to ${count}`);
    this.demand(ack_floor.stream_seq <= delivered.stream_seq, "has an ack floor above its deliveries");
    this.checkAckLimit(num_ack_pending);
    this.checkSettledThrough(ack_floor.stream_seq);
    this.deliveries = Math.max(this.deliveries, count);
    // Should it be ahead of its stream, the stream's next answer will seem to go back.
    this.stream.reach(delivered.stream_seq);
    for (const publication of before.acked) {
      if (!this.ackedBy.has(publication)) this.ackedBy.set(publication, count);
      this.checkNotRedelivered(publication);
    }
  }

  checkSettledThrough(floor: number): void {
    for (const [sequence, publication] of this.stream.bySequence) {
      if (sequence > floor || !this.isOwed(publication)) continue;
      this.demand(!this.isUnsettled(publication), `is done with ${sequence}, which nobody acknowledged`);
    }
  }

  /** Retention may have removed a message before the consumer was made. */
  private isOwed(publication: Publication): boolean {
    if (publication.audience.includes(this)) return true;
    return accepts(this.settings, publication.message) && !this.stream.mayBeGone(publication);
  }

  private isUnsettled(publication: Publication): boolean {
    return !this.acksSent.has(publication) && !this.stream.mayBeDropped(publication);
  }

  private checkNotRedelivered(publication: Publication): void {
    const isInTime = this.delivered.get(publication)! <= (this.ackedBy.get(publication) ?? Infinity);
    this.demand(isInTime, `delivered ${publication.sequence} after confirming its ack`);
  }

  private checkAckLimit(pendingCount: number): void {
    const limit = this.settings.max_ack_pending!;
    this.demand(pendingCount <= limit, `has ${pendingCount} acks pending, with a limit of ${limit}`);
  }

  demand(condition: boolean, complaint: string): void {
    this.stream.demand(condition, `has a consumer ${this.name} that ${complaint}`);
  }
}
