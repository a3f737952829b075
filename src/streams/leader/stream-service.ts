import { ConsumerService } from "../delivery/consumer-service.js";
import type { DeliveryContext, Resumption } from "../delivery/context.js";
import { resumptionOf } from "../delivery/handover.js";
import type { BatchTotals } from "../features/batches/api.js";
import { DeadLetterOutbox } from "../features/dead-letters/leader.js";
import type { Mirrors } from "../features/mirrors/leader.js";
import { republish } from "../features/transforms/leader.js";
import { isOrderedPush } from "../machine/config.js";
import type { Abandoned, Consumer } from "../machine/consumer/consumer.js";
import type { Arrival } from "../machine/effects.js";
import { Duplicate, type PublishOutcome } from "../machine/publish.js";
import type { StreamOutboxes } from "../outboxes.js";
import { Capture } from "./capture.js";
import type { StopCause, StreamListener } from "./stream.js";

/** The grants of more consumers than this would hold up the publisher's ack for longer than a sync takes. */
const ANTICIPATING_CONSUMERS_MAX = 32;

/**
 * Serves one stream to clients, on its leader: publishes in, deliveries out, acks back. It holds nothing that
 * has to survive, so a restarted server or a new leader simply builds another.
 */
export class StreamService implements StreamListener {
  readonly #context: DeliveryContext;
  readonly #capture: Capture;
  readonly #consumers = new Map<Consumer, ConsumerService>();
  /** The consumers that a change in the stream's messages may move. */
  readonly #attentive = new Map<Consumer, ConsumerService>();
  readonly #unsubscribe: () => void;
  readonly #outboxes: StreamOutboxes;
  readonly #mirrors: Mirrors;
  readonly #deadLetters = new Map<Consumer, DeadLetterOutbox>();

  constructor(context: DeliveryContext, outboxes: StreamOutboxes, mirrors: Mirrors, totals: BatchTotals) {
    const { stream } = context;
    this.#context = context;
    this.#outboxes = outboxes;
    this.#mirrors = mirrors;
    this.#capture = new Capture(context, totals);
    this.#unsubscribe = stream.subscribe(this);
    try {
      // In a cluster they are given to `serve` a few at a time, since a long step would end the node's links.
      if (context.electedAtMs === undefined)
        for (const consumer of stream.consumers.values()) this.serve(consumer);
      mirrors.configure(stream);
    } catch (error) {
      // Nobody else could stop it, and its subscriptions and heartbeats would go on beside the next leader's.
      this.stop("deposed");
      throw error;
    }
  }

  stop(cause: StopCause): void {
    const { stream } = this.#context;
    // A deleted stream's log stops only after this, when nobody is left to answer the publishes that wait in it.
    if (cause === "deleted") stream.ingress.abandon();
    this.#unsubscribe();
    this.#capture.stop();
    this.#mirrors.stop(stream);
    for (const service of this.#consumers.values()) stream.log.group.guard(() => service.stop(cause));
    this.#consumers.clear();
    for (const outbox of this.#deadLetters.values()) outbox.stop();
    this.#deadLetters.clear();
  }

  /** Begins to serve a consumer that was there before this leader. */
  serve(consumer: Consumer): void {
    if (!this.#consumers.has(consumer)) this.onConsumerPut(consumer);
  }

  /** Undefined until the consumer is served, and once it is gone. */
  of(consumer: Consumer): ConsumerService | undefined {
    return this.#consumers.get(consumer);
  }

  consumerNames(): string[] {
    return [...this.#consumers.keys()].map(({ config }) => config.name);
  }

  waitingInboxes(): string[] {
    return [...this.#consumers.values()].flatMap((service) => service.waitingInboxes());
  }

  /** What a new leader needs to make again the consumers that only this one has. */
  resumptions(): Resumption[] {
    const { group } = this.#context.stream.log;
    const all: (Resumption | undefined)[] = [];
    // A fault may have left the state half changed, and the service has yet to be stopped.
    for (const service of this.#consumers.values()) group.guard(() => all.push(resumptionOf(service)));
    return all.filter((each) => each !== undefined);
  }

  /** Under load a consumer's next grant is always on its way, so only a lone publish is worth looking ahead for. */
  onLonePublish(subject: string): void {
    if (this.#attentive.size === 0) return;
    const consumers = this.#context.stream.log.state.consumers.matching(subject);
    if (consumers.length > ANTICIPATING_CONSUMERS_MAX) return;
    for (const consumer of consumers) this.#attentive.get(consumer)?.anticipate();
  }

  onPublished(reply: string, outcome: PublishOutcome): void {
    if (typeof outcome === "number") return this.#capture.confirm(reply, outcome, false);
    if (outcome instanceof Duplicate) return this.#capture.confirm(reply, outcome.originalSequence, true);
    this.#capture.refuse(reply, outcome);
    this.#context.alarms?.onRefused(this.#context.stream.config.name, outcome);
  }

  onConfigured(): void {
    this.#capture.configure();
    this.#mirrors.configure(this.#context.stream);
  }

  onArrived(arrival: Arrival): void {
    const { router, stream, platform } = this.#context;
    republish(router, stream, platform.random, arrival);
  }

  onConsumerPut(consumer: Consumer): void {
    const { handover, stream } = this.#context;
    const known = this.#consumers.get(consumer);
    const service =
      known ??
      new ConsumerService(this.#context, consumer, {
        attentive: this.#attentive,
        deadLetterFailure: () => this.#deadLetters.get(consumer)?.failure,
      });
    if (known) service.configure();
    else this.#consumers.set(consumer, service);
    if (isOrderedPush(consumer.config))
      handover?.note(stream.id, consumer.config.name, resumptionOf(service));
    this.#deadLettersOf(consumer)?.sender.retry();
    this.#mirrors.onConsumerPut(stream, consumer);
  }

  onConsumerDeleted(consumer: Consumer): void {
    const { handover, stream } = this.#context;
    this.#consumers.get(consumer)?.stop("deleted");
    this.#consumers.delete(consumer);
    this.#deadLetters.get(consumer)?.stop();
    this.#deadLetters.delete(consumer);
    this.#mirrors.onConsumerDeleted(stream, consumer);
    if (isOrderedPush(consumer.config)) handover?.note(stream.id, consumer.config.name);
  }

  onConsumerChanged(consumer: Consumer): void {
    const service = this.#consumers.get(consumer);
    if (service === undefined) return;
    service.wake();
    this.#deadLettersOf(consumer)?.wake();
    this.#mirrors.fetches.onConsumers(this.#context.stream, [consumer]);
  }

  /** Looking at every idle consumer would cost a stream that has many half of its publish rate. A spare wake is harmless. */
  onMatched(consumers: readonly Consumer[]): void {
    this.#mirrors.fetches.onConsumers(this.#context.stream, consumers);
    const attentive = this.#attentive;
    if (consumers.length <= attentive.size) for (const consumer of consumers) attentive.get(consumer)?.wake();
    else if (attentive.size > 0) for (const service of attentive.values()) service.wake();
  }

  onAbandoned(consumer: Consumer, abandoned: Abandoned): void {
    const { advisories, stream } = this.#context;
    const names = [stream.config.name, consumer.config.name] as const;
    if (abandoned.cause === "max_deliver") return advisories.maxDeliveries(...names, abandoned);
    const reason = abandoned.cause === "removed" ? "Unacknowledged message was deleted" : abandoned.reason;
    advisories.terminated(...names, { ...abandoned, reason });
  }

  #deadLettersOf(consumer: Consumer): DeadLetterOutbox | undefined {
    const { deadLetters } = consumer;
    if (deadLetters === undefined) return undefined;
    let outbox = this.#deadLetters.get(consumer);
    if (outbox === undefined) {
      const onChanged = (): void => this.#consumers.get(consumer)?.wake();
      outbox = new DeadLetterOutbox(this.#context, this.#outboxes, consumer, deadLetters, onChanged);
      this.#deadLetters.set(consumer, outbox);
    }
    return outbox;
  }
}
