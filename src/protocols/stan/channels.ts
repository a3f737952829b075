// A channel is a stream, created by the first publish or subscription.
import type { StreamDefinition } from "../../streams/definition.js";
import { type ChannelLimits, limitsOfChannel } from "../../config/streaming.js";
import { msToNanoseconds } from "../../support/time.js";
import { type Context, replicaCount } from "./context.js";
import { describeStanError, StreamingError, TOO_MANY_CHANNELS } from "./errors.js";
import type { JetStreamClient } from "./jetstream-client.js";
import { channelOf, streamOf, channelSubject } from "./names.js";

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
