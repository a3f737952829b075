// The requests by which subscriptions become consumers.
import { z } from "zod";
import { formatTime, msToNanoseconds, NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { ignoreNotFound, StreamingError, TOO_MANY_SUBSCRIPTIONS } from "./errors.js";
import type { JetStreamClient } from "./jetstream-client.js";
import type { StanSubscribeRequest } from "./wire.js";

const TOO_MANY_CONSUMERS = 10026;

const startFields = z.object({
  deliver_policy: z.string(),
  opt_start_seq: z.number().optional(),
  opt_start_time: z.string().optional(),
});
const consumerInfo = z.object({
  config: startFields.extend({ metadata: z.record(z.string(), z.string()).optional() }),
  delivered: z.object({ stream_seq: z.number() }),
});
const streamInfo = z.object({ state: z.object({ last_seq: z.number() }) });

/** What a consumer keeps through every update: where it began, and any metadata that was added to it. */
export type StartPoint = z.infer<typeof consumerInfo>["config"];

/** What follows from the subscriptions that a consumer serves. */
export interface ConsumerTerms {
  readonly subject: string;
  readonly inFlightMax: number;
  readonly ackWaitSeconds: number;
}

export class ConsumerHandle {
  constructor(
    private readonly jetstream: JetStreamClient,
    readonly stream: string,
    readonly name: string,
  ) {}

  /** Rejects if it does not exist. */
  async origin(): Promise<StartPoint> {
    return consumerInfo.parse(await this.jetstream.api(`CONSUMER.INFO.${this.stream}.${this.name}`)).config;
  }

  /** Where a new consumer begins. A start beyond either end of the channel is that end. */
  async originFor(request: StanSubscribeRequest, nowMs: number): Promise<StartPoint> {
    const { start, startSequence, startNanosecondsAgo } = request;
    if (start === "first") return { deliver_policy: "all" };
    if (start === "last") return { deliver_policy: "last" };
    if (start === "sequence") {
      const { last_seq } = streamInfo.parse(await this.jetstream.api(`STREAM.INFO.${this.stream}`)).state;
      const opt_start_seq = Math.max(1, Math.min(startSequence, last_seq + 1));
      return { deliver_policy: "by_start_sequence", opt_start_seq };
    }
    if (start !== "time" || startNanosecondsAgo <= 0n) return { deliver_policy: "new" };
    const time = msToNanoseconds(nowMs) - startNanosecondsAgo;
    return time > 0n
      ? { deliver_policy: "by_start_time", opt_start_time: formatTime(time) }
      : { deliver_policy: "all" };
  }

  /** Gives the highest sequence that it has delivered. */
  async put(origin: StartPoint, terms: ConsumerTerms, action: "update" | "" = ""): Promise<number> {
    const config = {
      ...origin,
      durable_name: this.name,
      deliver_subject: terms.subject,
      ack_policy: "explicit",
      ack_wait: BigInt(terms.ackWaitSeconds) * NANOSECONDS_PER_SECOND,
      max_ack_pending: terms.inFlightMax,
      metadata: { ...origin.metadata, "holdfast.order": "stream" },
    };
    const body = { stream_name: this.stream, config, action };
    try {
      const info = await this.jetstream.api(`CONSUMER.CREATE.${this.stream}.${this.name}`, body);
      return consumerInfo.parse(info).delivered.stream_seq;
    } catch (error) {
      const isFull = error instanceof StreamingError && error.code === TOO_MANY_CONSUMERS;
      throw isFull ? new StreamingError(TOO_MANY_SUBSCRIPTIONS) : error;
    }
  }

  async delete(): Promise<void> {
    await this.jetstream.api(`CONSUMER.DELETE.${this.stream}.${this.name}`).catch(ignoreNotFound);
  }

  /** Only the sequence counts in an ack, so none has to be remembered from the delivery. */
  ackSubject(sequence: number): string {
    return `$JS.ACK.${this.stream}.${this.name}.1.${sequence}.0.0.0`;
  }
}
