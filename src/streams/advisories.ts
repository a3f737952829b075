// The events that JetStream announces under $JS.EVENT. Nothing is built for a subject nobody hears.
import type { Clock } from "../platform/clock.js";
import type { Platform } from "../platform/platform.js";
import type { Router } from "../routing/router.js";
import { randomName } from "../support/random-name.js";
import type { Refusal } from "../support/refusal.js";
import { formatTime, msToNanoseconds, ZERO_TIME } from "../support/time.js";
import { stringify } from "./api/json.js";
import type { Stream } from "./leader/stream.js";
import type { Abandoned } from "./machine/consumer/consumer.js";
import { DISK_FULL, OVER_SERVER_LIMIT } from "./machine/refusals.js";

const ID_LENGTH = 22;

/** One delivery of one message. */
export type AdvisedDelivery = Pick<Abandoned, "sequence" | "consumerSequence" | "deliveryCount">;

type Owner = Pick<Stream, "account" | "config">;

/** One account's advisories. Streams and consumers are given by name. */
export class Advisories {
  readonly #setup: { readonly platform: Platform; readonly router: Router };

  constructor(setup: { platform: Platform; router: Router }) {
    this.#setup = setup;
  }

  streamCreated(stream: string): void {
    this.#aboutStream("CREATED", "stream_action", stream, () => ({ action: "create" }));
  }

  streamUpdated(stream: string): void {
    this.#aboutStream("UPDATED", "stream_action", stream, () => ({ action: "modify" }));
  }

  streamDeleted(stream: string): void {
    this.#aboutStream("DELETED", "stream_action", stream, () => ({ action: "delete" }));
  }

  batchAbandoned(stream: string, batch: string, reason: string): void {
    this.#aboutStream("BATCH_ABANDONED", "stream_batch_abandoned", stream, () => ({ batch, reason }));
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

  consumerPinned({ account, config }: Owner, consumer: string, group: string, id: string): void {
    const fields = (): object => ({ account, group, pinned_id: id });
    this.#aboutConsumer("PINNED", "consumer_group_pinned", config.name, consumer, fields);
  }

  consumerUnpinned({ account, config }: Owner, consumer: string, group: string, reason: string): void {
    const fields = (): object => ({ account, group, reason });
    this.#aboutConsumer("UNPINNED", "consumer_group_unpinned", config.name, consumer, fields);
  }

  ackSampled(stream: string, consumer: string, delivery: AdvisedDelivery, delay: bigint): void {
    this.#publish(`$JS.EVENT.METRIC.CONSUMER.ACK.${stream}.${consumer}`, "metric.v1.consumer_ack", () => ({
      stream,
      consumer,
      ...deliveryFields(delivery),
      ack_time: delay,
    }));
  }

  maxDeliveries(stream: string, consumer: string, delivery: AdvisedDelivery): void {
    this.#aboutConsumer("MAX_DELIVERIES", "max_deliver", stream, consumer, () => ({
      stream_seq: delivery.sequence,
      deliveries: delivery.deliveryCount,
    }));
  }

  terminated(stream: string, consumer: string, delivery: AdvisedDelivery & { reason: string }): void {
    this.#aboutConsumer("MSG_TERMINATED", "terminated", stream, consumer, () => ({
      ...deliveryFields(delivery),
      reason: delivery.reason || undefined,
    }));
  }

  nak(stream: string, consumer: string, delivery: AdvisedDelivery): void {
    this.#aboutConsumer("MSG_NAKED", "nak", stream, consumer, () => deliveryFields(delivery));
  }

  snapshotCreated(stream: string, account: string, state: unknown): void {
    const fields = (): object => ({ state, client: { acc: account } });
    this.#aboutStream("SNAPSHOT_CREATE", "snapshot_create", stream, fields);
  }

  snapshotCompleted(stream: string, account: string, started: bigint): void {
    const fields = (): object => ({ ...this.#since(started), client: { acc: account } });
    this.#aboutStream("SNAPSHOT_COMPLETE", "snapshot_complete", stream, fields);
  }

  restoreCreated(stream: string, account: string): void {
    this.#aboutStream("RESTORE_CREATE", "restore_create", stream, () => ({ client: { acc: account } }));
  }

  restoreCompleted(stream: string, account: string, started: bigint, bytes: number): void {
    const fields = (): object => ({ ...this.#since(started), bytes, client: { acc: account } });
    this.#aboutStream("RESTORE_COMPLETE", "restore_complete", stream, fields);
  }

  streamLeaderElected(stream: string, election: () => object): void {
    this.#aboutStream("LEADER_ELECTED", "stream_leader_elected", stream, election);
  }

  consumerLeaderElected(stream: string, consumer: string, election: () => object): void {
    this.#aboutConsumer("LEADER_ELECTED", "consumer_leader_elected", stream, consumer, election);
  }

  /** A stream's consumers are in its log, and so lose their quorum with it. */
  quorumLost(stream: string, consumers: readonly string[], replicas: readonly object[]): void {
    this.#aboutStream("QUORUM_LOST", "stream_quorum_lost", stream, () => ({ replicas }));
    for (const consumer of consumers)
      this.#aboutConsumer("QUORUM_LOST", "consumer_quorum_lost", stream, consumer, () => ({ replicas }));
  }

  catalogLeaderElected(election: () => object): void {
    this.#announce("DOMAIN.LEADER_ELECTED", "domain_leader_elected", election);
  }

  serverRemoved(server: string, cluster: string): void {
    this.#announce("SERVER.REMOVED", "server_removed", () => ({ server, server_id: server, cluster }));
  }

  outOfSpace(server: string, cluster: string | undefined, stream: string): void {
    const fields = (): object => ({ server, server_id: server, stream, cluster });
    this.#announce("SERVER.OUT_OF_STORAGE", "server_out_of_space", fields);
  }

  apiLimitReached(server: string, dropped: number): void {
    this.#announce("API.LIMIT_REACHED", "api_limit_reached", () => ({ server, dropped }));
  }

  apiAudit(server: string, account: string, subject: string, request: Buffer, response: string): void {
    const fields = (): object => ({
      server,
      client: { acc: account },
      subject,
      request: request.toString() || undefined,
      response,
    });
    this.#announce("API", "api_audit", fields);
  }

  #aboutStream(event: string, type: string, stream: string, fields: () => object): void {
    this.#announce(`STREAM.${event}.${stream}`, type, () => ({ stream, ...fields() }));
  }

  #aboutConsumer(event: string, type: string, stream: string, consumer: string, fields: () => object): void {
    this.#announce(`CONSUMER.${event}.${stream}.${consumer}`, type, () => ({
      stream,
      consumer,
      ...fields(),
    }));
  }

  #announce(event: string, type: string, fields: () => object): void {
    this.#publish(`$JS.EVENT.ADVISORY.${event}`, `advisory.v1.${type}`, fields);
  }

  #publish(subject: string, type: string, fields: () => object): void {
    if (!this.#setup.router.isHeard(subject)) return;
    const advisory = {
      type: `io.nats.jetstream.${type}`,
      id: randomName(this.#setup.platform.random, ID_LENGTH),
      timestamp: formatTime(this.#now()),
      ...fields(),
    };
    this.#setup.router.send(subject, stringify(advisory));
  }

  #since(started: bigint): object {
    return { start: formatTime(started), end: formatTime(this.#now()) };
  }

  #now(): bigint {
    return msToNanoseconds(this.#setup.platform.clock.nowMs());
  }
}

function deliveryFields(delivery: AdvisedDelivery): object {
  return {
    consumer_seq: delivery.consumerSequence,
    stream_seq: delivery.sequence,
    deliveries: delivery.deliveryCount,
  };
}

// The advisories that say a whole server is in trouble. Trouble comes in floods, so each is sent once in a while.

const QUIET_MS = 10_000;

interface AlarmsSetup {
  readonly clock: Clock;
  readonly server: string;
  readonly cluster: () => string | undefined;
  readonly audience: () => Advisories[];
}

export class ServerAlarms {
  readonly #setup: AlarmsSetup;
  readonly #quietUntilMs = { space: -Infinity, requests: -Infinity };
  /** How many requests have been dropped since the last advisory. */
  #droppedCount = 0;

  constructor(setup: AlarmsSetup) {
    this.#setup = setup;
  }

  onRefused(stream: string, refusal: Refusal): void {
    if ((refusal !== DISK_FULL && refusal !== OVER_SERVER_LIMIT) || !this.#takeTurn("space")) return;
    const { server, cluster, audience } = this.#setup;
    for (const advisories of audience()) advisories.outOfSpace(server, cluster(), stream);
  }

  onRequestDropped(): void {
    this.#droppedCount++;
    if (!this.#takeTurn("requests")) return;
    const { server, audience } = this.#setup;
    for (const advisories of audience()) advisories.apiLimitReached(server, this.#droppedCount);
    this.#droppedCount = 0;
  }

  /** False while the alarm has to keep quiet. */
  #takeTurn(alarm: "space" | "requests"): boolean {
    const nowMs = this.#setup.clock.monotonicMs();
    if (nowMs < this.#quietUntilMs[alarm]) return false;
    this.#quietUntilMs[alarm] = nowMs + QUIET_MS;
    return true;
  }
}
