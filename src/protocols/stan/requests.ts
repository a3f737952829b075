// Checks each of a client's requests, has it carried out, and answers it.
import type { Message } from "../../routing/message.js";
import { type Context, type MessageHandler, sendToClient } from "./context.js";
import type { Clients } from "./clients.js";
import * as errors from "./errors.js";
import { isChannel, isClientId, isInbox } from "./names.js";
import type { Publishing, Receipts } from "./publishing.js";
import type { Parting, StanSubscriptions } from "./subscriptions.js";
import * as wire from "./wire.js";

/** Those that wait for storage: all but publishes, acks and pings. */
const REQUESTS_IN_HAND_MAX = 65_536;
/** Above any request with valid names, so that those in hand take bounded memory. */
const REQUEST_BYTES_MAX = 4096;
const CONNECTION_ID_BYTES_MAX = 256;

interface Parts {
  readonly clients: Clients;
  readonly subscriptions: StanSubscriptions;
  readonly publishing: Publishing;
  readonly receipts: Receipts;
}

type ErrorEncoder = (error: string) => Buffer;

export class Requests {
  readonly #context: Context;
  readonly #parts: Parts;
  /** The same on every server and at every start, since a client is told them only once. */
  readonly #addresses: wire.Addresses;
  readonly #discovery: string;
  readonly #ackPrefix: string;
  #inHand = 0;

  constructor(context: Context, parts: Parts) {
    const address = (purpose: string): string => `_STAN.${purpose}.${context.clusterId}`;
    this.#context = context;
    this.#parts = parts;
    this.#discovery = `${context.options.streamingDiscoverPrefix}.${context.clusterId}`;
    this.#ackPrefix = `${address("ack")}.`;
    this.#addresses = {
      publish: address("pub"),
      subscribe: address("sub"),
      unsubscribe: address("unsub"),
      closeSubscription: address("subclose"),
      close: address("close"),
      ping: `${this.#discovery}.pings`,
    };
  }

  /** By the subject to listen on. */
  handlers(): Map<string, MessageHandler> {
    const addresses = this.#addresses;
    return new Map<string, MessageHandler>([
      [this.#discovery, (message) => this.#onConnect(message)],
      [`${addresses.publish}.>`, (message) => this.#onPublish(message)],
      [addresses.subscribe, (message) => this.#onSubscribe(message)],
      [addresses.unsubscribe, (message) => this.#onUnsubscribe(message, "unsubscribe")],
      [addresses.closeSubscription, (message) => this.#onUnsubscribe(message, "close")],
      [addresses.close, (message) => this.#onClose(message)],
      [addresses.ping, (message) => this.#onPing(message)],
      [`${this.#ackPrefix}*`, (message) => this.#onAck(message)],
    ]);
  }

  #onConnect(message: Message): void {
    const { reply } = message;
    const request = ifSmall(message, wire.decodeConnect);
    const isWhole =
      request && isInbox(request.heartbeatInbox) && request.connectionId.length <= CONNECTION_ID_BYTES_MAX;
    if (!isWhole) return this.#send(reply, wire.encodeConnectError(errors.INVALID_CONNECT));
    const { clientId, connectionId, heartbeatInbox } = request;
    if (!isClientId(clientId)) return this.#send(reply, wire.encodeConnectError(errors.INVALID_CLIENT_ID));
    this.#carryOut(clientId, reply, wire.encodeConnectError, async () => {
      await this.#parts.clients.connect({ clientId, connectionId, heartbeatInbox });
      this.#send(reply, wire.encodeWelcome(this.#addresses, request));
    });
  }

  #onClose(message: Message): void {
    const { reply } = message;
    const request = ifSmall(message, wire.decodeClose);
    if (!request) return this.#send(reply, wire.encodeError(errors.INVALID_CLOSE));
    this.#carryOut(request.clientId, reply, wire.encodeError, async () => {
      await this.#parts.clients.disconnect(request.clientId);
      this.#send(reply, wire.SUCCESS);
    });
  }

  #onPing(message: Message): void {
    const request = wire.decodePing(message);
    if (!request?.connectionId) return;
    const isKnown = this.#parts.clients.onPing(request.connectionId);
    this.#send(message.reply, isKnown ? wire.SUCCESS : wire.encodeError(errors.CLIENT_REPLACED));
  }

  #onPublish(message: Message): void {
    const { clients, publishing, receipts } = this.#parts;
    const { reply, origin } = message;
    const request = wire.decodePublish(message);
    const isValid =
      request && clients.isCurrent(request.clientId, request.connectionId) && isChannel(request.channel);
    const receipt = isValid ? receipts.issue(request.guid, reply) : undefined;
    if (request && receipt !== undefined) {
      publishing.publish({ channel: request.channel, data: request.data, receipt, origin });
    } else {
      this.#send(reply, wire.encodePublishAck(request?.guid ?? Buffer.alloc(0), errors.INVALID_PUBLISH));
    }
  }

  #onSubscribe(message: Message): void {
    const { clients, subscriptions } = this.#parts;
    const { reply } = message;
    const request = ifSmall(message, wire.decodeSubscribe);
    if (!request) return this.#send(reply, wire.encodeSubscriptionError(errors.INVALID_SUBSCRIBE));
    const fault = faultOf(request);
    if (fault !== undefined) return this.#send(reply, wire.encodeSubscriptionError(fault));
    this.#carryOut(request.clientId, reply, wire.encodeSubscriptionError, async () => {
      if (!clients.has(request.clientId)) throw new errors.StreamingError(errors.INVALID_SUBSCRIBE);
      await subscriptions.subscribe(request, (id) =>
        this.#send(reply, wire.encodeSubscribed(this.#ackPrefix + id)),
      );
    });
  }

  #onUnsubscribe(message: Message, parting: Parting): void {
    const { subscriptions } = this.#parts;
    const { reply } = message;
    const request = ifSmall(message, wire.decodeUnsubscribe);
    if (!request) return this.#send(reply, wire.encodeSubscriptionError(errors.INVALID_UNSUBSCRIBE));
    this.#carryOut(request.clientId, reply, wire.encodeSubscriptionError, async () => {
      const record = subscriptions
        .of(request.clientId)
        .find(({ id, inbox }) => request.inbox === this.#ackPrefix + id || request.inbox === inbox);
      if (record?.channel !== request.channel) throw new errors.StreamingError(errors.INVALID_SUBSCRIPTION);
      await subscriptions.end(record, parting);
      this.#send(reply, wire.SUCCESS);
    });
  }

  #onAck(message: Message): void {
    const ack = wire.decodeAck(message);
    const id = message.subject.slice(this.#ackPrefix.length);
    if (ack) this.#parts.subscriptions.acknowledge(id, ack.channel, ack.sequence);
  }

  #carryOut(clientId: string, reply: string, encodeError: ErrorEncoder, task: () => Promise<void>): void {
    if (this.#inHand >= this.#context.platform.budget.share(16 * REQUEST_BYTES_MAX, REQUESTS_IN_HAND_MAX))
      return this.#send(reply, encodeError(errors.TOO_MANY_REQUESTS));
    this.#inHand++;
    void this.#parts.clients
      .inTurn(clientId, task)
      .catch((error: unknown) => {
        if (error instanceof errors.StreamingError) return this.#send(reply, encodeError(error.message));
        this.#context.logger.error(`A NATS Streaming request failed: ${errors.describeStanError(error)}`);
        this.#send(reply, encodeError(errors.SERVER_ERROR));
      })
      .finally(() => this.#inHand--);
  }

  #send(reply: string, response: Buffer): void {
    if (isInbox(reply)) sendToClient(this.#context.account.router, reply, response);
  }
}

function ifSmall<Request>(message: Message, decode: (message: Message) => Request): Request | undefined {
  return message.end - message.start <= REQUEST_BYTES_MAX ? decode(message) : undefined;
}

function faultOf(request: wire.StanSubscribeRequest): string | undefined {
  if (request.clientId === "") return errors.CLIENT_ID_MISSING;
  if (request.ackWaitSeconds <= 0) return errors.INVALID_ACK_WAIT;
  if (request.inFlightMax <= 0) return errors.INVALID_IN_FLIGHT;
  if (request.start === undefined) return errors.INVALID_START;
  if (!isChannel(request.channel)) return errors.INVALID_CHANNEL;
  if (request.group !== "" && request.durable.includes(":")) return errors.INVALID_DURABLE;
  return isInbox(request.inbox) ? undefined : errors.INVALID_SUBSCRIBE;
}
