import type { ConsumerConfig } from "../machine/config.js";
import { LOCAL } from "../machine/consumer/consumer-state.js";
import { compact } from "../api/compact.js";
import type { OutletHost } from "./outlet.js";

/** A consumer that goes on where one that lived only on the leader left off. */
export interface Resumption {
  readonly config: ConsumerConfig;
  /** Its deliveries are numbered on from this, so that an ordered client sees no gap. */
  readonly sequenceBase: number;
}

/** Undefined for a consumer that is in the stream's log, and so outlives its leader anyway. */
export function resumptionOf({ consumer, dispatcher, sequenceBase }: OutletHost): Resumption | undefined {
  const { config } = consumer;
  if (consumer.id !== LOCAL) return undefined;
  const { lastSent } = dispatcher;
  if (lastSent) {
    return {
      config: startingAfter(config, lastSent.sequence),
      sequenceBase: sequenceBase + lastSent.consumerSequence,
    };
  }
  if (config.deliver_policy !== "new") return { config, sequenceBase };
  const { consumerSequence, streamSequence } = consumer.progress().delivered;
  // Where it began is no longer known once it has been granted something.
  return consumerSequence === 0 ? { config: startingAfter(config, streamSequence), sequenceBase } : undefined;
}

function startingAfter(config: ConsumerConfig, sequence: number): ConsumerConfig {
  return compact({
    ...config,
    deliver_policy: "by_start_sequence",
    opt_start_seq: sequence + 1,
    opt_start_time: undefined,
  });
}
