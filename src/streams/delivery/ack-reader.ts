import type { Message } from "../../routing/message.js";
import type { Ack } from "../leader/stream.js";
import type { AdvisedDelivery } from "../advisories.js";
import { ACK_AND_NEXT, type AckSubjects, parseAck } from "./ack-format.js";
import { AckSampler, samplePercentOf } from "./ack-sampling.js";
import { type OutletHost, payloadText } from "./outlet.js";

const NO_BYTES = Buffer.alloc(0);
/** A double holds a time in nanoseconds a little more exactly than this. */
const STAMP_ERROR_MS_MAX = 0.0009;

export interface AckSink {
  acknowledge(ack: Ack, onStored: (() => void) | undefined): void;
  pull(message: Message, request: string): void;
}

/** Reads what clients send to a consumer's ack subjects, and sees to the confirmations and advisories. */
export class AckReader {
  #sampler: AckSampler | undefined;

  constructor(
    private readonly host: OutletHost & { readonly ackSubjects: AckSubjects },
    private readonly sink: AckSink,
  ) {}

  configure(): void {
    const percent = samplePercentOf(this.host.consumer.config.sample_freq ?? "");
    this.#sampler = percent ? new AckSampler(this.host, percent) : undefined;
  }

  read(message: Message): void {
    const { subject, reply } = message;
    const sequence = this.host.ackSubjects.sequenceOf(subject);
    if (sequence === 0 || this.#isAnothers(subject, sequence)) return;
    const body = payloadText(message);
    let ack = parseAck(sequence, body);
    if (!ack) return;
    if (ack.kind === "nak") {
      const delivery = this.host.ackSubjects.deliveryOf(subject);
      this.#announceNak(delivery);
      ack = { ...ack, deliveryCount: delivery.deliveryCount };
    }
    const isAlsoPull = reply !== "" && body.startsWith(ACK_AND_NEXT);
    const confirm = reply === "" || isAlsoPull ? undefined : this.#confirmation(reply);
    const report =
      ack.kind === "ack" ? this.#sampler?.sample(this.host.ackSubjects.deliveryOf(subject)) : undefined;
    this.sink.acknowledge(ack, report && confirm ? inTurn(report, confirm) : (report ?? confirm));
    if (isAlsoPull) this.sink.pull(message, body.slice(ACK_AND_NEXT.length));
  }

  /**
   * An ack subject names no account, and imports carry it into others, which may have a stream and a consumer of the
   * same names. Only the time in it tells their messages apart.
   */
  #isAnothers(subject: string, sequence: number): boolean {
    const { router, stream } = this.host.context;
    if (router.border?.isShared !== true) return false;
    const statedMs = this.host.ackSubjects.stampMsOf(subject);
    return statedMs !== 0 && Math.abs(statedMs - (stream.stampMs(sequence) ?? statedMs)) > STAMP_ERROR_MS_MAX;
  }

  #confirmation(subject: string): () => void {
    const empty = {
      subject,
      reply: "",
      bytes: NO_BYTES,
      start: 0,
      end: 0,
      headerBytes: 0,
      origin: undefined,
    };
    return () => this.host.context.router.publishTo(subject, empty);
  }

  #announceNak(delivery: AdvisedDelivery): void {
    const { advisories, stream } = this.host.context;
    const { ackFloor, delivered } = this.host.consumer.progress();
    if (delivery.sequence <= ackFloor.streamSequence || delivery.sequence > delivered.streamSequence) return;
    advisories.nak(stream.config.name, this.host.consumer.config.name, delivery);
  }
}

function inTurn(first: () => void, second: () => void): () => void {
  return () => {
    first();
    second();
  };
}
