import type { Clock } from "../platform/clock.js";
import type { Message } from "../routing/message.js";
import type { Router } from "../routing/router.js";
import { ByteReader } from "../support/bytes.js";
import { seal, toNats } from "./envelope.js";
import type { Dispatch, Release } from "./frames.js";
import type { Listener, LiveSubscriptions } from "./live.js";
import { mapPublication } from "./mapping.js";
import {
  type Attachment,
  type ConnectRequest,
  type Device,
  type LimitName,
  type Publication,
  Reason,
  type SubscribeRequest,
} from "./sessions.js";
import {
  Outcome,
  type Posting,
  type Request,
  encodeRequest,
  readList,
  readSubscription,
} from "./state/requests.js";
import type { Terms } from "./state/subscriptions.js";
import type { Pending, Uplink } from "./uplink.js";
import { Window } from "./window.js";

export const TAKEN_OVER = "another connection has taken its client id";
const TOO_LONG =
  "a message's topic, or its properties together, take more than 64 KiB as a NATS subject or headers";

/** What the connections of one gateway share. */
export interface ConnectionContext {
  readonly clock: Clock;
  readonly router: Router;
  readonly uplink: Uplink;
  readonly live: LiveSubscriptions;
  readonly ackWaitMs: number;
  /** The account's `max_subscriptions`, as it is now. */
  readonly subscriptionsMax: () => number;
  readonly onLimit: (limit: LimitName, clientId: string) => void;
  readonly onEnded: (connection: Connection) => void;
}

/** One device's hold on its session, on the node that it is connected to. */
export class Connection implements Attachment, Listener {
  /** Its CONNECT has been answered. */
  accepted = false;
  #ended = false;
  /** Its QoS 0 publishes go no further. */
  #refused = false;
  #lastOrdinal = 0;
  #connecting: Pending | undefined;
  /** QoS 0 publishes that wait for the answer to its last request, which they must not overtake. */
  #followers: Message[] | undefined;
  #isHeld = false;
  readonly #clientId: string;
  readonly #version: 4 | 5;
  readonly #window: Window;
  /** By filter, what ends each subscription on the router. */
  readonly #live = new Map<string, () => void>();

  constructor(
    private readonly context: ConnectionContext,
    readonly id: number,
    readonly device: Device,
    request: ConnectRequest,
  ) {
    const { clientId, version, receiveMaximum } = request;
    this.#clientId = clientId;
    this.#version = version;
    this.#window = new Window({
      clock: context.clock,
      device,
      receiveMaximum,
      ackWaitMs: version === 4 ? context.ackWaitMs : undefined,
      onDiscard: (packetId) => this.#tell({ kind: "discard", packetId }),
    });
  }

  get filters(): Iterable<string> {
    return this.#live.keys();
  }

  connect(request: ConnectRequest): void {
    const asked = request.will;
    const posting = asked && postingOf(asked);
    if (asked !== undefined && posting === undefined) return this.#refuse(TOO_LONG);
    const will = asked && posting && { ...posting, delaySeconds: asked.delaySeconds, user: asked.user };
    this.#connecting = this.#askInTurn({ ...request, kind: "connect", will }, (answer) => {
      this.#connecting = undefined;
      this.#refused = answer !== undefined && answer[0] === Reason.quotaExceeded;
      if (this.#refused) this.close(Reason.quotaExceeded, "there is no room for another session");
      if (this.#ended) return;
      this.accepted = true;
      if (answer !== undefined)
        for (const options of readList(new ByteReader(answer, 1), readSubscription)) this.#listen(options);
      this.device.connected(answer !== undefined);
    });
  }

  subscribe(packetId: number, subscriptions: readonly SubscribeRequest[]): void {
    const accountLimit = this.context.subscriptionsMax();
    this.#askInTurn({ kind: "subscribe", subscriptions, accountLimit }, (answer) => {
      if (this.#ended) return;
      const reasons = [...answer!.subarray(1)];
      for (const [at, options] of subscriptions.entries()) if (reasons[at]! <= 2) this.#listen(options);
      this.device.subscribed(packetId, reasons);
    });
  }

  unsubscribe(packetId: number, filters: readonly string[]): void {
    this.#askInTurn({ kind: "unsubscribe", filters }, (answer) => {
      for (const filter of filters) this.#stopListening(filter);
      if (!this.#ended) this.device.unsubscribed(packetId, [...answer!.subarray(1)]);
    });
  }

  publish(packetId: number, sent: Publication): void {
    const publication = mapPublication(this.context.router, sent);
    if (publication === undefined) return;
    const { qos } = publication;
    const posting = postingOf(publication);
    if (this.#ended) return;
    if (posting === undefined) return this.#refuse(TOO_LONG);
    const message = toNats(posting.message, this.device);
    if (qos === 0) return this.#publishLive(posting, message);

    const { router } = this.context;
    const refusable = this.#version === 5 && !(message !== undefined && router.hasInterest(message.subject));
    this.#askInTurn({ kind: "publish", packetId, retainOnly: false, refusable, posting }, (answer) => {
      if (answer === undefined && message !== undefined) router.publishLogged(message);
      const reason = answer === undefined || answer[0] === Outcome.repeat ? Reason.success : answer[0]!;
      if (reason !== Reason.success && this.#version === 4) this.close(reason, "a limit refused its publish");
      if (!this.#ended) this.device.published(packetId, qos, reason);
    });
  }

  puback(packetId: number): void {
    this.#tell({ kind: "puback", packetId });
    this.#window.finish(packetId);
  }

  pubrec(packetId: number, refused: boolean): void {
    if (refused) {
      this.#tell({ kind: "discard", packetId });
      return this.#window.finish(packetId);
    }
    this.#window.received(packetId);
    this.#ask({ kind: "pubrec", packetId }, (answer) => {
      if (!this.#ended) this.#window.release(packetId, answer?.[0] ?? Reason.success);
    });
  }

  pubrel(packetId: number): void {
    this.#ask({ kind: "pubrel", packetId }, (answer) => {
      if (!this.#ended) this.device.completed(packetId, answer?.[0] ?? Reason.success);
    });
  }

  pubcomp(packetId: number): void {
    this.#tell({ kind: "pubcomp", packetId });
    this.#window.finish(packetId);
  }

  disconnect({ sendWill, expirySeconds }: Parameters<Attachment["disconnect"]>[0]): void {
    this.#tell({ kind: "disconnect", sendWill, expirySeconds });
    // The device may have gone to another node, and a late CONNECT would take its session from it.
    if (this.#connecting !== undefined) this.#connecting.withdrawn = true;
    this.#end();
  }

  /** Its session has let go of it already, or is about to. */
  close(reason: number, explanation: string): void {
    if (this.#ended) return;
    this.#end();
    this.device.close(reason, explanation);
  }

  /** A new leader sends every flight again, and this connection may have had some of them. */
  onFlight(notice: Dispatch | Release, publication: Publication | undefined): void {
    if (notice.ordinal <= this.#lastOrdinal) return;
    this.#lastOrdinal = notice.ordinal;
    if (notice.kind === "release") return this.#window.release(notice.packetId, Reason.success);
    const { packetId, qos, retain, duplicate, subscriptionIds } = notice;
    const { topic, payload, properties } = publication!;
    this.#window.deliver({ topic, payload, qos, retain, properties, packetId, duplicate, subscriptionIds });
  }

  deliverLive({ topic, payload, retain, properties }: Publication, terms: Terms): void {
    if (this.#ended) return;
    if (this.device.congested) return this.context.onLimit("slowDevice", this.#clientId);
    this.device.deliver({
      topic,
      payload,
      qos: 0,
      retain: retain && terms.retainAsPublished,
      properties,
      packetId: 0,
      duplicate: false,
      subscriptionIds: terms.subscriptionIds,
    });
  }

  /** A topic that has no subject cannot go by the router, so it goes by the log. */
  #publishLive(posting: Posting, message: Message | undefined): void {
    if (posting.retain || message === undefined) {
      const retainOnly = message !== undefined;
      this.#askInTurn({ kind: "publish", packetId: 0, retainOnly, refusable: false, posting }, () => {});
    }
    if (message === undefined) return;
    if (this.#followers === undefined) return void this.context.router.route(message.subject, message, "all");
    this.#followers.push(message);
    this.context.uplink.weigh(message.bytes.length);
    this.#holdIfCongested();
  }

  /** For a request that later QoS 0 publishes must not overtake. */
  #askInTurn(request: Request, onAnswer: (answer: Buffer | undefined) => void): Pending | undefined {
    if (this.#ended) return undefined;
    const { uplink, router } = this.context;
    const followers: Message[] = (this.#followers = []);
    return this.#send(request, (answer) => {
      this.#heed(answer, onAnswer);
      for (const message of followers) {
        uplink.weigh(-message.bytes.length);
        if (!this.#refused) router.route(message.subject, message, "all");
      }
      if (this.#followers === followers) this.#followers = undefined;
    });
  }

  #ask(request: Request, onAnswer: (answer: Buffer | undefined) => void): void {
    this.#send(request, (answer) => this.#heed(answer, onAnswer));
  }

  #tell(request: Request): void {
    this.#send(request, undefined);
  }

  #send(request: Request, onAnswer: Pending["onAnswer"]): Pending | undefined {
    if (this.#ended) return undefined;
    const pending = this.context.uplink.ask(encodeRequest(this.id, request), onAnswer);
    this.#holdIfCongested();
    return pending;
  }

  #heed(answer: Buffer | undefined, onAnswer: (answer: Buffer | undefined) => void): void {
    if (answer?.[0] === Reason.sessionTakenOver) this.close(Reason.sessionTakenOver, TAKEN_OVER);
    else onAnswer(answer);
  }

  #holdIfCongested(): void {
    const { uplink } = this.context;
    if (this.#isHeld || !uplink.congested) return;
    const release = this.device.holdReads();
    this.#isHeld = true;
    uplink.whenDrained(() => {
      this.#isHeld = false;
      release();
    });
  }

  /** Nothing that it asks afterwards is taken, and it is told once its call has returned. */
  #refuse(explanation: string): void {
    this.disconnect({ sendWill: true });
    this.context.clock.defer(() => this.device.close(Reason.quotaExceeded, explanation));
  }

  #listen(options: SubscribeRequest): void {
    const replaced = this.#live.get(options.filter);
    this.#live.set(options.filter, this.context.live.add(this, options));
    replaced?.();
  }

  #stopListening(filter: string): void {
    this.#live.get(filter)?.();
    this.#live.delete(filter);
  }

  #end(): void {
    this.#ended = true;
    this.#window.close();
    for (const filter of this.#live.keys()) this.#stopListening(filter);
    this.context.onEnded(this);
  }
}

function postingOf(publication: Publication): Posting | undefined {
  const { qos, retain, properties } = publication;
  const message = seal(publication);
  return message && { qos, retain, expirySeconds: properties.expirySeconds, message };
}
