import * as wire from "./wire.js";
import type { Permissions } from "../../auth/permissions.js";
import type { Rights } from "../../auth/rights.js";
import { CATALOG_GROUP } from "../../node/definition.js";
import type { Timer } from "../../platform/clock.js";
import type { Screen, Screening } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { listen } from "../../streams/delivery/context.js";
import { type Context, type MessageHandler, messageOf, sendToClient } from "./context.js";
import { Channels } from "./channels.js";
import { Clients } from "./clients.js";
import { describeStanError } from "./errors.js";
import { JetStreamClient } from "./jetstream-client.js";
import { isInbox, readLabel } from "./names.js";
import { Publishing, Receipts } from "./publishing.js";
import { Registry, type RegistryRecords } from "./registry.js";
import { Requests } from "./requests.js";
import { StanSubscriptions } from "./subscriptions.js";
import { bodyOf } from "./wire.js";

/** Serves NATS Streaming's clients, on whichever server they are, for as long as this one leads the catalog. */
export class StreamingFrontEnd {
  readonly #context: Context;
  readonly #receipts: Receipts;
  readonly #stopWatching: (() => void) | undefined;
  #service: Service | undefined;
  #closed = false;

  constructor(context: Context) {
    this.#context = context;
    context.account.screen = new ChannelScreen(context);
    this.#receipts = new Receipts(context);
    this.#stopWatching = context.directory.cluster?.watchLeaders((group) => {
      if (group === CATALOG_GROUP) this.#followLeadership();
    });
    this.#followLeadership();
  }

  close(): void {
    this.#closed = true;
    this.#stopWatching?.();
    this.#followLeadership();
    this.#receipts.close();
  }

  #followLeadership(): void {
    const { cluster } = this.#context.directory;
    const leads = !cluster || cluster.leaderOf(CATALOG_GROUP) === cluster.mesh.self;
    if (leads && !this.#closed) {
      this.#service ??= new Service(this.#context, this.#receipts);
      return;
    }
    this.#service?.close();
    this.#service = undefined;
  }
}

// One server's time as the one that serves NATS Streaming. It begins by reading the registry, and holds what
// clients send until then: answered any sooner, they would be told that they are not registered.

const HELD_BYTES_MAX = 64 * 1024 * 1024;
/** Charged for each held message, so that one limit bounds their number too. */
const OVERHEAD_BYTES = 256;
const RETRY_MS = 250;

export class Service {
  readonly #context: Context;
  readonly #jetstream: JetStreamClient;
  readonly #registry: Registry;
  readonly #channels: Channels;
  readonly #publishing: Publishing;
  readonly #subscriptions: StanSubscriptions;
  readonly #clients: Clients;
  readonly #stopListening: (() => void)[];
  /** Undefined once the registry has been read. */
  #held: (() => void)[] | undefined = [];
  #heldBytes = 0;
  #retryTimer: Timer | undefined;
  #closed = false;

  constructor(context: Context, receipts: Receipts) {
    this.#context = context;
    const jetstream = (this.#jetstream = new JetStreamClient(context));
    const registry = (this.#registry = new Registry(context, jetstream));
    const channels = (this.#channels = new Channels(context, jetstream));
    const publishing = (this.#publishing = new Publishing(context, channels, receipts));
    const subscriptions = (this.#subscriptions = new StanSubscriptions(
      context,
      jetstream,
      registry,
      channels,
      (clientId, reason) => this.#clients.evict(clientId, reason),
    ));
    const clients = (this.#clients = new Clients(context, registry, subscriptions));
    const handlers = new Requests(context, { clients, subscriptions, publishing, receipts }).handlers();
    this.#stopListening = [...handlers].map(([subject, handle]) =>
      listen(context.account.router, subject, (message) => this.#receive(message, handle)),
    );
    void this.#load();
  }

  close(): void {
    this.#closed = true;
    this.#retryTimer?.cancel();
    for (const stopListening of this.#stopListening) stopListening();
    this.#publishing.close();
    this.#clients.close();
    this.#subscriptions.close();
    this.#registry.close();
    this.#jetstream.close();
  }

  #receive(message: Message, handle: MessageHandler): void {
    // Clients choose where the server's own messages go, so one that arrives here is not a request.
    if (message.origin === undefined) return;
    if (!this.#held) return handle(message);
    const { subject, reply, origin, start, end } = message;
    this.#heldBytes += subject.length + reply.length + end - start + OVERHEAD_BYTES;
    if (this.#heldBytes > this.#context.platform.budget.share(16, HELD_BYTES_MAX)) return;
    const copy = messageOf(subject, Buffer.from(bodyOf(message)), reply, origin);
    this.#held.push(() => handle(copy));
  }

  async #load(): Promise<void> {
    const { platform, logger } = this.#context;
    const records = await this.#registry.load().catch((error: unknown) => {
      if (this.#closed) return;
      if (!this.#retryTimer)
        logger.warn(`NATS Streaming is waiting for its registry: ${describeStanError(error)}`);
      this.#retryTimer = platform.clock.after(RETRY_MS, () => void this.#load());
    });
    if (!records || this.#closed) return;
    this.#restore(records);
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const handle of held) handle();
    await this.#channels.applyLimits();
  }

  #restore({ clients, subscriptions }: RegistryRecords): void {
    const byId = new Map(clients.map((client) => [client.clientId, client]));
    for (const client of byId.values()) this.#clients.admit(client);
    for (const record of subscriptions) if (byId.has(record.clientId)) this.#subscriptions.restore(record);
  }
}

// A request names its channel in its payload, where permissions on subjects do not see it. So it is read on the
// server that the client is connected to, which alone knows who the client is. Deliveries are judged
// there too, since a subscription outlasts its connection and its user's rights.

/** The subjects behind the channels. Of the server's own, clients answer only heartbeats. */
const INNER_SUBJECT = /^_STAN\.(?:channel|registry|own(?!\.heartbeat\.))\./;

/** Holds a restricted user to its permissions, with a channel's name for the subject. */
export class ChannelScreen implements Screen {
  readonly prefix = "_STAN.";
  readonly #publishPrefix: string;
  readonly #subscribeSubject: string;

  constructor(private readonly context: Context) {
    this.#publishPrefix = `_STAN.pub.${context.clusterId}.`;
    this.#subscribeSubject = `_STAN.sub.${context.clusterId}`;
  }

  judge(message: Message, rights: Rights): Screening {
    const { subject } = message;
    if (subject.startsWith(this.#publishPrefix)) return this.#judgePublish(message, rights);
    if (subject === this.#subscribeSubject) return this.#judgeSubscribe(message, rights);
    return INNER_SUBJECT.test(subject) ? "forbidden" : "passed";
  }

  judgeDelivery(reply: string, permissions: Permissions): "shown" | "withheld" | undefined {
    const label = readLabel(reply);
    return label && (permissions.maySubscribe(label.channel, label.group) ? "shown" : "withheld");
  }

  #judgePublish(message: Message, rights: Rights): Screening {
    const request = wire.decodePublish(message);
    if (!request || rights.permissions.mayPublish(request.channel)) return "passed";
    const violation = violationOf("Publish", request.channel, rights);
    return this.#answer(message, wire.encodePublishAck(request.guid, violation));
  }

  #judgeSubscribe(message: Message, rights: Rights): Screening {
    const request = wire.decodeSubscribe(message);
    if (!request || rights.permissions.maySubscribe(request.channel, request.group)) return "passed";
    const violation = violationOf("Subscription", request.channel, rights);
    return this.#answer(message, wire.encodeSubscriptionError(violation));
  }

  #answer({ reply }: Message, response: Buffer): Screening {
    if (isInbox(reply)) sendToClient(this.context.account.router, reply, response);
    return "answered";
  }
}

const CHANNEL_LENGTH_SHOWN_MAX = 255;

function violationOf(operation: string, channel: string, rights: Rights): string {
  const text = `Permissions Violation for ${operation} to ${JSON.stringify(channel.slice(0, CHANNEL_LENGTH_SHOWN_MAX))}`;
  rights.noteViolation(`${text}, a channel`);
  return `stan: ${text}`;
}
