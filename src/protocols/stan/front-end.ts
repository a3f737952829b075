import type { Permissions } from "../../auth/permissions.js";
import type { Rights } from "../../auth/rights.js";
import { CATALOG_GROUP } from "../../node/definition.js";
import { TaskScope } from "../../platform/task-scope.js";
import type { Screen, Screening } from "../../routing/account.js";
import { type Message, messageOf } from "../../routing/message.js";
import { listen } from "../../streams/delivery/context.js";
import { payloadOf } from "../../support/headers.js";
import { type Context, type MessageHandler, type ServiceContext, sendToClient } from "./context.js";
import { Channels } from "./channels.js";
import { Clients } from "./clients.js";
import { describeStanError } from "./errors.js";
import { JetStreamClient } from "./jetstream-client.js";
import { isInbox, readLabel } from "./names.js";
import { Publishing, Receipts } from "./publishing.js";
import { Registry } from "./registry.js";
import { Requests } from "./requests.js";
import { StanSubscriptions } from "./subscriptions.js";
import * as wire from "./wire.js";

/** Serves NATS Streaming's clients, on whichever server they are, for as long as this one leads the catalog. */
export class StreamingFrontEnd {
  readonly #context: Context;
  readonly #receipts: Receipts;
  readonly #stopWatching: (() => void) | undefined;
  /** Only while this server is the one that serves. */
  #serving: TaskScope | undefined;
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
    if (!leads || this.#closed) {
      this.#serving?.stop();
      this.#serving = undefined;
    } else if (this.#serving === undefined) {
      // Nothing is spawned in this scope. A request's failure is told to its client.
      this.#serving = new TaskScope(this.#context.platform.clock, () => {});
      void serve({ ...this.#context, tasks: this.#serving }, this.#receipts);
    }
  }
}

const HELD_BYTES_MAX = 64 * 1024 * 1024;
/** Charged for each held message, so that one limit bounds their number too. */
const OVERHEAD_BYTES = 256;
const RETRY_MS = 250;

/**
 * Begins one server's time as the one that serves NATS Streaming. It reads the registry first, and holds what clients
 * send until then: answered any sooner, they would be told that they are not registered.
 */
async function serve(context: ServiceContext, receipts: Receipts): Promise<void> {
  const { tasks, account, platform } = context;
  const jetstream = new JetStreamClient(context);
  const registry = new Registry(context, jetstream);
  const channels = new Channels(context, jetstream);
  const publishing = new Publishing(context, channels, receipts);
  const evict = (clientId: string, reason: string): void => clients.evict(clientId, reason);
  const subscriptions = new StanSubscriptions(context, jetstream, registry, channels, evict);
  const clients = new Clients(context, registry, subscriptions);
  const requests = new Requests(context, { clients, subscriptions, publishing, receipts });

  const held: (() => void)[] = [];
  let heldBytes = 0;
  let isLoaded = false;
  const receive = (message: Message, handle: MessageHandler): void => {
    // Clients choose where the server's own messages go, so one that arrives here is not a request.
    if (message.origin === undefined) return;
    if (isLoaded) return handle(message);
    const { subject, reply, origin, start, end } = message;
    heldBytes += subject.length + reply.length + end - start + OVERHEAD_BYTES;
    if (heldBytes > platform.budget.share(16, HELD_BYTES_MAX)) return;
    const copy = messageOf(subject, Buffer.from(payloadOf(message)), reply, origin);
    held.push(() => handle(copy));
  };
  for (const [subject, handle] of requests.handlers())
    tasks.stopped.add(listen(account.router, subject, (message) => receive(message, handle)));

  const records = await loadPatiently(context, registry);
  if (records === undefined || tasks.stopping) return;
  for (const client of new Map(records.clients.map((each) => [each.clientId, each])).values())
    clients.admit(client);
  for (const record of records.subscriptions) if (clients.has(record.clientId)) subscriptions.restore(record);
  isLoaded = true;
  for (const handle of held.splice(0)) handle();
  await channels.applyLimits();
}

/** Undefined if the service stops first. */
async function loadPatiently({ tasks, logger }: ServiceContext, registry: Registry) {
  for (let isFirst = true; ; isFirst = false) {
    try {
      return await registry.load();
    } catch (error) {
      if (isFirst && !tasks.stopping)
        logger.warn(`NATS Streaming is waiting for its registry: ${describeStanError(error)}`);
      if (!(await tasks.sleep(RETRY_MS))) return undefined;
    }
  }
}

// A request names its channel in its payload, where permissions on subjects do not see it. So it is read on the
// server that the client is connected to, which alone knows who the client is. Deliveries are judged
// there too, since a subscription outlasts its connection and its user's rights.

/** The subjects behind the channels. Of the server's own, clients answer only heartbeats. */
const INNER_SUBJECT = /^_STAN\.(?:channel|registry|own(?!\.heartbeat\.))\./;

/** Holds a restricted user to its permissions, with a channel's name for the subject. */
class ChannelScreen implements Screen {
  readonly prefix = "_STAN.";
  readonly #context: Context;
  readonly #publishPrefix: string;
  readonly #subscribeSubject: string;

  constructor(context: Context) {
    this.#context = context;
    this.#publishPrefix = `_STAN.pub.${context.clusterId}.`;
    this.#subscribeSubject = `_STAN.sub.${context.clusterId}`;
  }

  serves(subject: string): boolean {
    const { clusterId, options } = this.#context;
    if (subject.startsWith(this.prefix) && subject.split(".", 3)[2] === clusterId) return true;
    return subject === `${options.streamingDiscoverPrefix}.${clusterId}`;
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
    if (isInbox(reply)) sendToClient(this.#context.account.router, reply, response);
    return "answered";
  }
}

const CHANNEL_LENGTH_SHOWN_MAX = 255;

function violationOf(operation: string, channel: string, rights: Rights): string {
  const text = `Permissions Violation for ${operation} to ${JSON.stringify(channel.slice(0, CHANNEL_LENGTH_SHOWN_MAX))}`;
  rights.noteViolation(`${text}, a channel`);
  return `stan: ${text}`;
}
