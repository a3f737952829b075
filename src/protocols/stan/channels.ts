// A channel is a stream, created by the first publish or subscription.
import { z } from "zod";
import { type ChannelLimits, limitsOfChannel } from "../../config/streaming.js";
import type { StreamDefinition } from "../../streams/definition.js";
import { formatTime, msToNanoseconds, NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { type Context, replicaCount } from "./context.js";
import {
  describeStanError,
  ignoreNotFound,
  StreamingError,
  TOO_MANY_CHANNELS,
  TOO_MANY_SUBSCRIPTIONS,
} from "./errors.js";
import type { JetStreamClient } from "./jetstream-client.js";
import { channelOf, channelSubject, streamOf } from "./names.js";
import type { StanSubscribeRequest } from "./wire.js";

/** Records the limits last taken from the configuration, so that a start does not undo an edit of the stream. */
const LIMITS_KEY = "stan.limits";

export class Channels {
  readonly #context: Context;
  readonly #jetstream: JetStreamClient;
  readonly #creating = new Map<string, Promise<unknown>>();

  constructor(context: Context, jetstream: JetStreamClient) {
    this.#context = context;
    this.#jetstream = jetstream;
  }

  /** Whether its stream exists and has a leader. */
  isServed(channel: string): boolean {
    const definition = this.#definitions().get(streamOf(channel));
    if (!definition || this.#creating.has(channel)) return false;
    const { cluster } = this.#context.directory;
    return !cluster || cluster.leaderOf(definition.id) !== undefined;
  }

  limits(channel: string): ChannelLimits {
    return limitsOfChannel(this.#context.options.streamingLimits, channel);
  }

  async ensure(channel: string): Promise<void> {
    if (!this.#creating.has(channel) && !this.#definitions().has(streamOf(channel))) {
      const { channelsMax } = this.#context.options.streamingLimits;
      if (channelsMax > 0 && this.#count() >= channelsMax) throw new StreamingError(TOO_MANY_CHANNELS);
      this.#creating.set(
        channel,
        this.#create(channel).finally(() => this.#creating.delete(channel)),
      );
    }
    await this.#creating.get(channel);
  }

  /** Brings each channel whose limits have been changed in the configuration up to date. */
  async applyLimits(): Promise<void> {
    for (const name of this.#definitions().keys()) {
      const channel = channelOf(name);
      const config = this.#definitions().get(name)?.config;
      if (channel === undefined || config?.metadata?.[LIMITS_KEY] === undefined) continue;
      const { metadata, ...limits } = streamLimits(this.limits(channel));
      if (config.metadata[LIMITS_KEY] === metadata[LIMITS_KEY]) continue;
      const changed = { ...config, ...limits, metadata: { ...config.metadata, ...metadata } };
      // Left to its default, which fits any age.
      await this.#jetstream
        .api(`STREAM.UPDATE.${name}`, { ...changed, duplicate_window: 0 })
        .catch((error: unknown) => {
          this.#context.logger.warn(
            `Could not apply store_limits to stream ${name}: ${describeStanError(error)}`,
          );
        });
    }
  }

  #create(channel: string): Promise<unknown> {
    const name = streamOf(channel);
    return this.#jetstream.api(`STREAM.CREATE.${name}`, {
      name,
      description: `NATS Streaming channel ${channel}`,
      subjects: [channelSubject(channel)],
      num_replicas: replicaCount(this.#context),
      ...streamLimits(this.limits(channel)),
    });
  }

  #count(): number {
    const existing = [...this.#definitions().keys()].flatMap((name) => channelOf(name) ?? []);
    return new Set([...existing, ...this.#creating.keys()]).size;
  }

  #definitions(): ReadonlyMap<string, StreamDefinition> {
    return this.#context.directory.definitions(this.#context.account.name);
  }
}

function streamLimits({ messagesMax, bytesMax, ageMsMax, subscriptionsMax }: ChannelLimits) {
  const record = `max_msgs=${messagesMax} max_bytes=${bytesMax} max_age=${ageMsMax}ms max_subs=${subscriptionsMax}`;
  return {
    max_msgs: messagesMax || -1,
    max_bytes: bytesMax || -1,
    max_age: msToNanoseconds(ageMsMax),
    max_consumers: subscriptionsMax || -1,
    metadata: { [LIMITS_KEY]: record },
  };
}

// The requests by which subscriptions become consumers.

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
  readonly #jetstream: JetStreamClient;

  constructor(
    jetstream: JetStreamClient,
    readonly stream: string,
    readonly name: string,
  ) {
    this.#jetstream = jetstream;
  }

  /** Rejects if it does not exist. */
  async origin(): Promise<StartPoint> {
    return consumerInfo.parse(await this.#jetstream.api(`CONSUMER.INFO.${this.stream}.${this.name}`)).config;
  }

  /** Where a new consumer begins. A start beyond either end of the channel is that end. */
  async originFor(request: StanSubscribeRequest, nowMs: number): Promise<StartPoint> {
    const { start, startSequence, startNanosecondsAgo } = request;
    if (start === "first") return { deliver_policy: "all" };
    if (start === "last") return { deliver_policy: "last" };
    if (start === "sequence") {
      const { last_seq } = streamInfo.parse(await this.#jetstream.api(`STREAM.INFO.${this.stream}`)).state;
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
      const info = await this.#jetstream.api(`CONSUMER.CREATE.${this.stream}.${this.name}`, body);
      return consumerInfo.parse(info).delivered.stream_seq;
    } catch (error) {
      const isFull = error instanceof StreamingError && error.code === TOO_MANY_CONSUMERS;
      throw isFull ? new StreamingError(TOO_MANY_SUBSCRIPTIONS) : error;
    }
  }

  async delete(): Promise<void> {
    await this.#jetstream.api(`CONSUMER.DELETE.${this.stream}.${this.name}`).catch(ignoreNotFound);
  }

  /** Only the sequence counts in an ack, so none has to be remembered from the delivery. */
  ackSubject(sequence: number): string {
    return `$JS.ACK.${this.stream}.${this.name}.1.${sequence}.0.0.0`;
  }
}
