import type { Clock } from "../../../platform/clock.js";
import type { Account } from "../../../routing/account.js";
import type { Endpoint, Message } from "../../../routing/message.js";
import type { Router } from "../../../routing/router.js";
import { assert } from "../../../support/assert.js";
import { Reason } from "../reasons.js";
import { encodePublication, toNats } from "./envelope.js";
import type { Dispatch, Release } from "./frames.js";
import type { LiveSubscriber, LiveSubscriptions } from "./live.js";
import { type PublishRecord, type Request, type SessionAnswer, encodeRequest } from "./machine/commands.js";
import type { DeliveryOptions } from "./machine/subscriptions.js";
import { type OrderContext, PublishOrder } from "./publish-order.js";
import {
  type ConnectRequest,
  type Publication,
  SILENCE_MS_DEFAULT,
  type SessionSettings,
  type SubscribeRequest,
} from "./sessions.js";
import { hasSubject, subjectToTopic, topicToKey } from "./topics.js";
import type { PendingRequest } from "./uplink.js";
import { type Device, type ResendBuffers, Window } from "./window.js";

/** What a device is told when it loses its session in each of these ways. */
const ENDINGS = {
  takenOver: [Reason.sessionTakenOver, "another connection has taken its client id"],
  damaged: [Reason.unspecifiedError, "its session has ended, since messages for it were lost to damage"],
  evicted: [
    Reason.quotaExceeded,
    "its session has ended, since it acknowledged nothing while space was short",
  ],
} as const;
const TOO_LONG =
  "a message's topic, or its properties together, take more than 64 KiB as a NATS subject or headers";

/** Answers a request about filters, with a reason for each. */
type OnReasons = (reasons: readonly number[]) => void;
type OnAnswer = (answer: SessionAnswer) => void;

/** What the connections of one gateway share. */
export interface ConnectionContext extends OrderContext {
  readonly clock: Clock;
  readonly live: LiveSubscriptions;
  readonly resendBuffers: ResendBuffers;
  readonly account: Account;
  /** Those that are open, by id. */
  readonly connections: Map<number, SessionConnection>;
  /** These two are as they are now, since a reload or an upgrade may change them. */
  readonly settings: () => SessionSettings;
  readonly format: () => number;
}

/** One device's hold on its session, on the node that it is connected to. It may be used before CONNACK. */
export class SessionConnection implements LiveSubscriber {
  /** Its CONNECT has been answered. */
  accepted = false;
  /** How long it is kept while its node and the leader are out of touch. */
  readonly silenceMsMax: number;
  readonly hasWill: boolean;
  readonly window: Window;
  readonly #context: ConnectionContext;
  #ended = false;
  #connecting: PendingRequest | undefined;
  #isHeld = false;
  readonly #order: PublishOrder;
  readonly #version: 4 | 5;
  /** By filter, what ends each subscription on the router. */
  readonly #live = new Map<string, () => void>();

  constructor(
    context: ConnectionContext,
    readonly id: number,
    readonly device: Device,
    request: ConnectRequest,
  ) {
    this.#context = context;
    const { version, receiveMaximum, silenceMsMax } = request;
    this.silenceMsMax = silenceMsMax === Infinity ? SILENCE_MS_DEFAULT : silenceMsMax;
    this.hasWill = request.will !== undefined;
    this.#order = new PublishOrder(context);
    this.#version = version;
    this.window = new Window({
      clock: context.clock,
      resendBuffers: context.resendBuffers,
      device,
      receiveMaximum,
      ackWaitMs: version === 4 ? context.settings().ackWaitMs : undefined,
      onDiscard: (packetId) => this.#tell({ kind: "discard", packetId }),
    });
  }

  /** What the session subscribes to, as far as it has answered. */
  get filters(): Iterable<string> {
    return this.#live.keys();
  }

  connect(request: ConnectRequest): void {
    const asked = request.will;
    const record = asked && recordOf(asked);
    if (asked !== undefined && record === undefined) return this.refuse(Reason.quotaExceeded, TOO_LONG);
    const will = asked && record && { ...record, delaySeconds: asked.delaySeconds, user: asked.user };
    this.#connecting = this.#askInTurn({ ...request, kind: "connect", will }, (answer) => {
      this.#connecting = undefined;
      this.#order.refused = answer.kind === "refused";
      if (this.#order.refused)
        this.close(Reason.quotaExceeded, "the server is at its limit on sessions, memory or storage");
      if (this.#ended) return;
      this.accepted = true;
      if (answer.kind === "resumed") for (const options of answer.subscriptions) this.#listen(options);
      this.device.connected(answer.kind === "resumed");
    });
    this.tellKeepAlive();
  }

  /** To be called again when the format rises. */
  tellKeepAlive(): void {
    const { silenceMsMax } = this;
    if (silenceMsMax !== SILENCE_MS_DEFAULT && this.#context.format() >= 2)
      this.#tell({ kind: "keepAlive", silenceMsMax });
  }

  subscribe(subscriptions: readonly SubscribeRequest[], onReasons: OnReasons): void {
    const accountLimit = this.#context.account.settings.limits.subscriptionsMax;
    this.#askInTurn({ kind: "subscribe", subscriptions, accountLimit }, (answer) => {
      if (this.#ended) return;
      const reasons = reasonsOf(answer);
      for (const [at, options] of subscriptions.entries()) if (reasons[at]! <= 2) this.#listen(options);
      onReasons(reasons);
    });
  }

  unsubscribe(filters: readonly string[], onReasons: OnReasons): void {
    this.#askInTurn({ kind: "unsubscribe", filters }, (answer) => {
      for (const filter of filters) this.#stopListening(filter);
      if (!this.#ended) onReasons(reasonsOf(answer));
    });
  }

  /** The packet id is 0 at QoS 0. */
  publish(packetId: number, sent: Publication): void {
    const publication = mapPublication(this.#context.router, sent);
    if (publication === undefined) return;
    const { qos } = publication;
    const record = recordOf(publication);
    if (this.#ended) return;
    if (record === undefined) return this.refuse(Reason.quotaExceeded, TOO_LONG);
    const message = toNats(record.message, this.device);
    if (!this.#order.takesLog(publication, message)) return this.#publishLive(publication, record, message!);
    if (qos === 0) return this.#publishUnanswered(record, message);

    const { router } = this.#context;
    const refusable = this.#version === 5 && !(message !== undefined && router.hasInterest(message.subject));
    this.#askInTurn({ kind: "publish", packetId, retainOnly: false, refusable, record }, (answer) => {
      if (answer.kind === "done" && message !== undefined) router.publishLogged(message);
      const reason = reasonOf(answer);
      if (reason !== Reason.success && this.#version === 4) this.close(reason, refusalOf(reason));
      if (!this.#ended) this.device.published(packetId, qos, reason);
    });
  }

  /** Ends a delivery. `discard` is for a PUBREC with a reason of 0x80 or more. */
  finish(packetId: number, kind: "puback" | "pubcomp" | "discard"): void {
    this.#tell({ kind, packetId });
    this.window.finish(packetId);
  }

  pubrec(packetId: number): void {
    this.window.received(packetId);
    this.#ask({ kind: "pubrec", packetId }, (answer) => {
      if (!this.#ended) this.window.release(packetId, reasonOf(answer));
    });
  }

  pubrel(packetId: number): void {
    this.#ask({ kind: "pubrel", packetId }, (answer) => {
      if (!this.#ended) this.device.completed(packetId, reasonOf(answer));
    });
  }

  /** The connection has ended, however it did. A second call, or one after `close`, does nothing. */
  disconnect({ sendWill, expirySeconds }: { sendWill: boolean; expirySeconds?: number | undefined }): void {
    if (this.accepted || this.#connecting !== undefined)
      this.#tell({ kind: "disconnect", sendWill, expirySeconds });
    // The device may have gone to another node, and a late CONNECT would take its session from it.
    if (this.#connecting !== undefined) this.#connecting.withdrawn = true;
    this.#end();
  }

  endSession(how: keyof typeof ENDINGS): void {
    const [reason, explanation] = ENDINGS[how];
    this.close(reason, explanation);
  }

  /** Its session has let go of it already, or is about to. */
  close(reason: number, explanation: string): void {
    if (this.#ended) return;
    this.#end();
    this.device.close(reason, explanation);
  }

  /** Nothing that it asks afterwards is taken, and it is told once the call that is under way has returned. */
  refuse(reason: number, explanation: string): void {
    this.disconnect({ sendWill: true });
    this.#context.clock.defer(() => this.device.close(reason, explanation));
  }

  onFlight(notice: Dispatch | Release, publication: Publication | undefined): void {
    if (!this.window.isNew(notice.ordinal)) return;
    if (notice.kind === "release") return this.window.release(notice.packetId, Reason.success);
    const { packetId, qos, retain, duplicate, subscriptionIds } = notice;
    const { topic, payload, properties } = publication!;
    this.window.deliver({ topic, payload, qos, retain, properties, packetId, duplicate, subscriptionIds });
  }

  deliverLive(publication: Publication, terms: DeliveryOptions, publisher: Endpoint | undefined): void {
    if (this.#ended) return;
    const { topic, payload, properties } = publication;
    const { subscriptionIds } = terms;
    const retain = publication.retain && terms.retainAsPublished;
    this.window.deliverLive(
      { topic, payload, qos: 0, retain, properties, packetId: 0, duplicate: false, subscriptionIds },
      publisher,
    );
  }

  #publishLive(publication: Publication, record: PublishRecord, message: Message): void {
    if (record.retain)
      this.#askInTurn({ kind: "publish", packetId: 0, retainOnly: true, refusable: false, record }, () => {});
    if (this.#order.isBlocked)
      this.#order.hold(publication, message, () =>
        this.#context.uplink.ask(encodeRequest(this.id, unanswered(record)), (answer) =>
          this.#onLogged(message, answer),
        ),
      );
    else if (this.#order.route(message)) return;
    this.#holdIfCongested();
  }

  /** For a QoS 0 publish that takes the log. */
  #publishUnanswered(record: PublishRecord, message: Message | undefined): void {
    const onAnswer = (answer: SessionAnswer): void => {
      this.#order.onQos0Answered();
      this.#onLogged(message, answer);
    };
    this.#send(unanswered(record), onAnswer, true);
  }

  /**
   * If the log has no room for a QoS 0 publish, the router still takes it to subscribers; but not after a takeover, when it would come
   * among the next connection's publishes.
   */
  #onLogged(message: Message | undefined, answer: SessionAnswer): void {
    this.#heed(answer, () => {
      if (message === undefined) return;
      if (answer.kind === "done") this.#context.router.publishLogged(message);
      else if (!this.#order.refused) this.#context.router.publishUnlogged(message);
    });
  }

  /** For a request that later QoS 0 publishes must not overtake. */
  #askInTurn(request: Request, onAnswer: OnAnswer): PendingRequest | undefined {
    return this.#send(request, (answer) => this.#heed(answer, onAnswer), true);
  }

  #ask(request: Request, onAnswer: OnAnswer): void {
    this.#send(request, (answer) => this.#heed(answer, onAnswer), false);
  }

  #tell(request: Request): void {
    this.#send(request, undefined, false);
  }

  #send(request: Request, onAnswer: OnAnswer | undefined, isInTurn: boolean): PendingRequest | undefined {
    if (this.#ended) return undefined;
    const pending = this.#order.ask(encodeRequest(this.id, request), onAnswer, isInTurn);
    this.#holdIfCongested();
    return pending;
  }

  #heed(answer: SessionAnswer, onAnswer: OnAnswer): void {
    if (reasonOf(answer) === Reason.sessionTakenOver) this.endSession("takenOver");
    else onAnswer(answer);
  }

  #holdIfCongested(): void {
    const { uplink } = this.#context;
    if (this.#isHeld || !uplink.congested) return;
    const release = this.device.holdReads();
    this.#isHeld = true;
    uplink.whenDrained(() => {
      this.#isHeld = false;
      release();
    });
  }

  #listen(options: SubscribeRequest): void {
    const replaced = this.#live.get(options.filter);
    this.#live.set(options.filter, this.#context.live.add(this, options));
    replaced?.();
  }

  #stopListening(filter: string): void {
    this.#live.get(filter)?.();
    this.#live.delete(filter);
  }

  #end(): void {
    this.#ended = true;
    this.#order.close();
    this.window.close();
    for (const filter of this.#live.keys()) this.#stopListening(filter);
    this.#context.connections.delete(this.id);
  }
}

function unanswered(record: PublishRecord): Request {
  return { kind: "publish", packetId: 0, retainOnly: false, refusable: false, record };
}

function reasonOf(answer: SessionAnswer): number {
  return answer.kind === "refused" ? answer.reason : Reason.success;
}

function reasonsOf(answer: SessionAnswer): readonly number[] {
  assert(answer.kind === "itemised", "filters are answered one by one");
  return answer.reasons;
}

function refusalOf(reason: number): string {
  return reason === Reason.quotaExceeded
    ? "a limit refused its publish"
    : "its stream can never take its publish";
}

function recordOf(publication: Publication): PublishRecord | undefined {
  const { qos, retain, properties } = publication;
  const message = encodePublication(publication);
  return message && { qos, retain, expirySeconds: properties.expirySeconds, message };
}

/**
 * Gives a device's publish the topic that its account maps it to. Undefined if a lossy mapping drops it, which
 * only QoS 0 allows: any other is acknowledged, and so keeps its topic.
 */
function mapPublication({ border }: Router, publication: Publication): Publication | undefined {
  if (!border?.mappings || !hasSubject(publication.topic)) return publication;
  const subject = topicToKey(publication.topic);
  const mapped = border.mappings.rename(subject);
  if (mapped === undefined) return publication.qos === 0 ? undefined : publication;
  const topic = mapped === subject ? undefined : subjectToTopic(mapped);
  return topic === undefined ? publication : { ...publication, topic };
}
