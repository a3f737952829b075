// The consumers that another cluster asks for, in order to mirror or source a stream of this one (ADR-60). It asks for
// one that takes no acks, under the same name each time, and leaves it to the origin to make of that what is safe.
import type { Random } from "../../../platform/random.js";
import type { Router } from "../../../routing/router.js";
import { randomName } from "../../../support/random-name.js";
import { Refusal } from "../../../support/refusal.js";
import type { RequestedConsumer } from "../../api/requests.js";
import type { Stream } from "../../leader/stream.js";
import type { ConsumerConfig } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { timeOf } from "../../machine/messages.js";
import { digestOf } from "./config.js";

const SUFFIX_LENGTH = 8;
/** In a consumer's metadata, the id of the site that asked for it. nats-server gives none. */
export const SITE_KEY = "_nats.sourcing.site";

const TAKER_TOO_OLD = new Refusal(
  400,
  10098,
  "a workqueue or interest stream gives up what it delivers, so it can only be mirrored or sourced by a server " +
    "that acknowledges: Holdfast, or nats-server 2.14 or later",
);

const IN_USE_BY_ANOTHER_SITE = new Refusal(
  400,
  10013,
  "another site with the same JetStream domain is copying this stream, and each would miss what the other took: " +
    "give each site a domain of its own",
);

/** What a request for a direct consumer stands for. */
export function directConsumerFor(
  stream: Stream,
  requested: RequestedConsumer,
  router: Router,
  random: Random,
): RequestedConsumer | Refusal {
  const { name, sourcing, ack_policy, durable_name, deliver_subject } = requested;
  if (ack_policy !== "none" || durable_name !== "" || deliver_subject === "") return requested;
  const dropsMessages = stream.config.retention !== "limits";
  if (!sourcing || name === "") return dropsMessages ? TAKER_TOO_OLD : requested;
  const existing = stream.consumers.get(name)?.config;
  const before = existing && isDurableSourcing(existing) ? existing : undefined;
  const isAnothers = before !== undefined && before.metadata?.[SITE_KEY] !== requested.metadata?.[SITE_KEY];
  if (isAnothers && router.hasInterest(before.deliver_subject ?? "")) return IN_USE_BY_ANOTHER_SITE;
  // Each request has a start of its own, and the last consumer may not have expired yet.
  if (!dropsMessages && before === undefined)
    return { ...requested, name: `${name}-${randomName(random, SUFFIX_LENGTH)}` };
  return {
    ...requested,
    direct: false,
    durable_name: name,
    ack_policy: "flow_control",
    ack_wait: 0n,
    max_deliver: 0,
    inactive_threshold: 0n,
    // It goes on from its oldest unacknowledged message, wherever the taker would begin a new one.
    ...(before && {
      deliver_policy: before.deliver_policy,
      opt_start_seq: before.opt_start_seq ?? 0,
      opt_start_time: before.opt_start_time,
      idle_heartbeat: before.idle_heartbeat ?? 0n,
    }),
  };
}

/**
 * The consumers that were made for takers before the stream changed to interest retention. It keeps no message for
 * them, so they have to go, and their takers then ask for durable ones.
 */
export function unacknowledgedCopiesOf(stream: Stream): Consumer[] {
  if (stream.config.retention !== "interest") return [];
  return [...stream.consumers.values()].filter(
    ({ config }) => config.direct && config.ack_policy === "none" && config.deliver_subject !== undefined,
  );
}

/** Whether it is durable and was made for a taker, which asks for it again whenever it has missed a delivery. */
export function isDurableSourcing({ sourcing, ack_policy }: ConsumerConfig): boolean {
  return sourcing === true && ack_policy === "flow_control";
}

// A nats-server source goes by sequence alone. It notices that its origin was created again only by this header, which
// it is given with its consumer and sends back when it asks for the next.

export const IDENTITY_HEADER = "Nats-Stream-Identity";
/** The header is all that this level of the API adds to those requests. */
export const IDENTITY_API_LEVEL = 5;

export function identityOf({ created }: { readonly created: bigint }): string {
  return digestOf(String(created), 8);
}

/** The refusal has the source begin again from the stream's start. */
export function checkIdentity(stream: Stream, expected: string | undefined): Refusal | undefined {
  const identity = identityOf(stream);
  if (!expected || expected === identity) return undefined;
  // One that was restored or migrated has messages from before its creation, under the sequences that they had.
  const oldest = stream.messages.describe(stream.state().firstSequence);
  if (oldest !== undefined && timeOf(oldest) < stream.created) return undefined;
  return new Refusal(400, 10225, `consumer's stream identity does not match: ${identity}`);
}
