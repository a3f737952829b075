import type { ConsumerConfig } from "../../stream/config.js";
import type { Consumer, Stream } from "../../stream/stream.js";
import { compact } from "../api/compact.js";

/**
 * For a consumer that lives only on the leader, the configuration of one that goes on after the last message
 * sent. `sentSequence` is 0 if there was none.
 */
export function resumptionOf(
  stream: Stream,
  consumer: Consumer,
  sentSequence: number,
): ConsumerConfig | undefined {
  const { config } = consumer;
  const isLocal =
    !config.durable_name && config.ack_policy === "none" && stream.config.retention === "limits";
  if (!isLocal) return undefined;
  if (sentSequence > 0) return startingAfter(config, sentSequence);
  if (config.deliver_policy !== "new") return config;
  const { consumerSequence, streamSequence } = consumer.progress().delivered;
  // Where it began is no longer known once it has been granted something.
  return consumerSequence === 0 ? startingAfter(config, streamSequence) : undefined;
}

function startingAfter(config: ConsumerConfig, sequence: number): ConsumerConfig {
  return compact({
    ...config,
    deliver_policy: "by_start_sequence",
    opt_start_seq: sequence + 1,
    opt_start_time: undefined,
  });
}
