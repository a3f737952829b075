// The events that JetStream announces under $JS.EVENT.ADVISORY. Nothing is built for a subject nobody hears.
import type { Platform } from "../platform/platform.js";
import type { Router } from "../routing/router.js";
import type { Abandoned } from "../stream/stream.js";
import { formatTime, msToNanoseconds, ZERO_TIME } from "../support/time.js";
import { stringify } from "./api/json.js";
import { randomName } from "./api/random-name.js";

const ID_LENGTH = 22;

/** One delivery of one message. */
export type AdvisedDelivery = Pick<Abandoned, "sequence" | "consumerSequence" | "deliveryCount">;

export interface ApiAudit {
  readonly server: string;
  readonly account: string;
  readonly subject: string;
  readonly request: Buffer;
  readonly response: string;
}

/** One account's advisories. Streams and consumers are given by name. */
export class Advisories {
  readonly #platform: Platform;
  readonly #router: Router;

  constructor(options: { platform: Platform; router: Router }) {
    this.#platform = options.platform;
    this.#router = options.router;
  }

  streamCreated(stream: string): void {
    this.#announce(`STREAM.CREATED.${stream}`, "stream_action", () => ({ stream, action: "create" }));
  }

  streamUpdated(stream: string): void {
    this.#announce(`STREAM.UPDATED.${stream}`, "stream_action", () => ({ stream, action: "modify" }));
  }

  streamDeleted(stream: string): void {
    this.#announce(`STREAM.DELETED.${stream}`, "stream_action", () => ({ stream, action: "delete" }));
  }

  /** The protocol has no advisory for a consumer's update. */
  consumerCreated(stream: string, consumer: string): void {
    this.#aboutConsumer("CREATED", "consumer_action", stream, consumer, () => ({ action: "create" }));
  }

  consumerDeleted(stream: string, consumer: string): void {
    this.#aboutConsumer("DELETED", "consumer_action", stream, consumer, () => ({ action: "delete" }));
  }

  /** A pause began, or ended if `until` is undefined or past. */
  consumerPause(stream: string, consumer: string, until: bigint | undefined): void {
    this.#aboutConsumer("PAUSE", "consumer_pause", stream, consumer, () => ({
      paused: until !== undefined && until > this.#now(),
      pause_until: until === undefined ? ZERO_TIME : formatTime(until),
    }));
  }

  /** Holdfast's own: work is waiting, and the consumer has made no progress. */
  consumerStuck(stream: string, consumer: string, why: { status: string; detail: string }): void {
    this.#aboutConsumer("STUCK", "consumer_stuck", stream, consumer, () => why);
  }

  maxDeliveries(stream: string, consumer: string, delivery: AdvisedDelivery): void {
    this.#aboutConsumer("MAX_DELIVERIES", "max_deliver", stream, consumer, () => ({
      stream_seq: delivery.sequence,
      deliveries: delivery.deliveryCount,
    }));
  }

  terminated(
    stream: string,
    consumer: string,
    delivery: AdvisedDelivery & { readonly reason: string },
  ): void {
    this.#aboutConsumer("MSG_TERMINATED", "terminated", stream, consumer, () => ({
      ...deliveryFields(delivery),
      reason: delivery.reason || undefined,
    }));
  }

  nak(stream: string, consumer: string, delivery: AdvisedDelivery): void {
    this.#aboutConsumer("MSG_NAKED", "nak", stream, consumer, () => deliveryFields(delivery));
  }

  streamLeaderElected(stream: string, election: () => object): void {
    this.#announce(`STREAM.LEADER_ELECTED.${stream}`, "stream_leader_elected", () => ({
      stream,
      ...election(),
    }));
  }

  consumerLeaderElected(stream: string, consumer: string, election: () => object): void {
    this.#aboutConsumer("LEADER_ELECTED", "consumer_leader_elected", stream, consumer, election);
  }

  catalogLeaderElected(election: () => object): void {
    this.#announce("DOMAIN.LEADER_ELECTED", "domain_leader_elected", election);
  }

  serverRemoved(server: string, cluster: string): void {
    this.#announce("SERVER.REMOVED", "server_removed", () => ({ server, server_id: server, cluster }));
  }

  apiAudit(audit: ApiAudit): void {
    this.#announce("API", "api_audit", () => ({
      server: audit.server,
      client: { acc: audit.account },
      subject: audit.subject,
      request: audit.request.toString() || undefined,
      response: audit.response,
    }));
  }

  #aboutConsumer(event: string, type: string, stream: string, consumer: string, fields: () => object): void {
    this.#announce(`CONSUMER.${event}.${stream}.${consumer}`, type, () => ({
      stream,
      consumer,
      ...fields(),
    }));
  }

  #announce(event: string, type: string, fields: () => object): void {
    const subject = `$JS.EVENT.ADVISORY.${event}`;
    if (this.#router.subscribers(subject).length === 0) return;
    const advisory = {
      type: `io.nats.jetstream.advisory.v1.${type}`,
      id: randomName(this.#platform.random, ID_LENGTH),
      timestamp: formatTime(this.#now()),
      ...fields(),
    };
    this.#router.send(subject, stringify(advisory));
  }

  #now(): bigint {
    return msToNanoseconds(this.#platform.clock.nowMs());
  }
}

function deliveryFields(delivery: AdvisedDelivery): object {
  return {
    consumer_seq: delivery.consumerSequence,
    stream_seq: delivery.sequence,
    deliveries: delivery.deliveryCount,
  };
}
