import type { Authenticator } from "../../auth/authenticator.js";
import type { Identity } from "../../auth/identity.js";
import { Rights } from "../../auth/rights.js";
import type { Connection } from "../../platform/network.js";
import type { Account, Accounts } from "../../routing/account.js";
import type { Endpoint, Message } from "../../routing/message.js";
import { profileOf } from "../../routing/profile.js";
import type {
  ClientProfile,
  ClientStats,
  ClientSubscriptionReport,
  OpenClient,
} from "../../routing/clients.js";
import { applyConnect, Conversation } from "./conversation.js";
import { type LoginOwner, NatsLogin } from "./login.js";
import { infoLine, type Standing } from "./info.js";
import { type NatsSocketContext, type NatsSocketHandler, NatsLink } from "./link.js";
import { type Operations, Parser } from "./parser.js";
import { ErrorText, ProtocolError } from "./control-line.js";
import { Publisher } from "./publisher.js";
import { ClientSubscriptions } from "./subscriber.js";

export interface NatsClientContext extends NatsSocketContext {
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  onClosed(client: NatsClient): void;
}

/** One client's login and handshake, and where each of its operations goes. Its `NatsLink` carries the bytes. */
export class NatsClient implements Operations, NatsSocketHandler, LoginOwner, OpenClient {
  readonly stats: ClientStats;
  readonly #link: NatsLink;
  readonly #context: NatsClientContext;
  readonly #parser: Parser;
  readonly #login: NatsLogin;
  readonly #conversation: Conversation;
  readonly #publisher: Publisher;
  readonly #subscriber: ClientSubscriptions;
  #standing: Standing;
  /** Its account's limit. */
  #payloadBytesMax = Infinity;
  #leaveAccount: (() => void) | undefined = undefined;
  #connected = false;
  #pinged = false;

  constructor(connection: Connection, context: NatsClientContext, standing: Standing) {
    const link = new NatsLink(connection, context, this);
    this.stats = link.stats;
    this.#link = link;
    this.#context = context;
    this.#conversation = new Conversation(link, context.accounts.global);
    this.#publisher = new Publisher(this.#conversation, context.accounts);
    this.#subscriber = new ClientSubscriptions(this.#conversation, context);
    this.#standing = standing;
    this.#parser = new Parser(this, context.settings, link);
    this.#login = new NatsLogin(context, connection, link, this.#parser, this);
  }

  get endpoint(): Endpoint {
    return this.#link;
  }

  get pendingBytes(): number {
    return this.#link.pendingBytes;
  }

  get subscriptionCount(): number {
    return this.#subscriber.count;
  }

  subscriptions(): Iterable<ClientSubscriptionReport> {
    return this.#subscriber.all();
  }

  profile(): ClientProfile {
    const { name, lang, version } = this.#conversation.options;
    const { connection } = this.#link;
    return { ...profileOf(connection.kind ?? "nats", connection, this.#login.identity), name, lang, version };
  }

  /** `isExcess` says that it came beyond `max_connections`. */
  start(isExcess: boolean): void {
    const link = this.#link;
    this.#context.clients.add(this);
    this.#sendInfo(this.#standing);
    link.start();
    if (!isExcess && link.fitsBudget) return;
    const why = isExcess
      ? `max_connections is ${this.#context.settings.maxConnections}`
      : "the memory budget is spent";
    link.fail(new ProtocolError(ErrorText.tooManyConnections, why));
  }

  close(): void {
    this.#link.close("Server Shutdown");
  }

  kick(): void {
    this.#link.close("Kicked");
  }

  askToMove(): boolean {
    if (!this.#pinged || this.#conversation.options.protocol === 0) return false;
    this.#sendInfo({ ...this.#standing, lameDuck: true });
    return true;
  }

  /** One that has yet to finish its handshake is told when it has: an INFO in the middle would fail it. */
  inform(standing: Standing): void {
    this.#standing = standing;
    if (this.#pinged && this.#conversation.options.protocol > 0) this.#sendInfo(standing);
  }

  onData(bytes: Buffer): number {
    this.#login.feed(bytes);
    return this.#parser.missingBytes;
  }

  onClosed(): void {
    const { clock, counters, clients } = this.#context;
    counters.add(this.stats);
    clients.remove(this, clock.nowMs());
    this.#context.onClosed(this);
  }

  onStop(): void {
    this.#parser.stop();
    this.#login.close();
    this.#leaveAccount?.();
    // A slow consumer is stopped in the middle of a delivery, which its queue group has yet to pass to another
    // member. So the subscriptions stay in place for the rest of the turn, and decline everything.
    if (this.#subscriber.count > 0) this.#context.clock.defer(() => this.#subscriber.unsubscribeAll());
  }

  onConnect(json: string): void {
    const { options, credentials } = applyConnect(this.#conversation.options, json);
    this.#conversation.options = options;
    this.#trace(`CONNECT ${JSON.stringify(options)}`);
    // A second CONNECT may be someone else, who must not inherit what the first subscribed to.
    if (this.#connected) this.#subscriber.unsubscribeAll();
    // It answers the greeting, so this is a first measure.
    this.stats.roundTripMs ??= this.#context.clock.nowMs() - this.stats.startMs;
    this.#login.connect(credentials);
  }

  onAdmitted(identity: Identity, byConnect: boolean): void {
    const account = this.#context.accounts.get(identity.account);
    if (!this.#enter(account)) return;
    if (account !== this.#conversation.account) this.#subscriber.unsubscribeAll();
    this.#conversation.account = account;
    this.#conversation.rights = undefined;
    this.onReviewed(identity);
    if (!byConnect) return;
    this.#connected = true;
    this.#context.clients.admit(this);
    this.#conversation.confirm();
  }

  onReviewed(identity: Identity): void {
    const conversation = this.#conversation;
    const log = this.#link.log.bind(this.#link);
    conversation.rights = Rights.of(identity, this.#context.sockets, log, conversation.rights);
    this.#link.user = identity.user || undefined;
    this.#link.permissions = identity.permissions;
    this.#publisher.review();
    this.#subscriber.review(identity.permissions);
  }

  onPublish(message: Message): void {
    const { stats } = this;
    if (this.#context.logger.tracing) this.#link.tracePublish(message);
    if (message.headerBytes > 0 && !this.#conversation.options.headers) {
      throw new ProtocolError(ErrorText.headersUnsupported, "HPUB needs a CONNECT with headers");
    }
    const bytes = message.end - message.start;
    if (bytes > this.#payloadBytesMax) {
      const detail = `${bytes} bytes, and the account's max_payload is ${this.#payloadBytesMax}`;
      throw new ProtocolError(ErrorText.payloadTooLarge, detail);
    }
    stats.inMessages++;
    stats.inBytes += bytes;
    this.#publisher.publish(message);
  }

  onSubscribe(subject: string, queue: string, sid: string): void {
    this.#trace(`SUB ${subject} ${queue && `${queue} `}${sid}`);
    this.#subscriber.subscribe(subject, queue, sid);
  }

  onUnsubscribe(sid: string, messagesMax: number): void {
    this.#trace(`UNSUB ${sid}${messagesMax > 0 ? ` ${messagesMax}` : ""}`);
    this.#subscriber.unsubscribe(sid, messagesMax);
  }

  onPing(): void {
    this.#trace("PING");
    this.#link.send("PONG\r\n");
    if (this.#pinged || !this.#connected) return;
    this.#pinged = true;
    if (this.#conversation.options.protocol === 0) return;
    this.#sendInfo(this.#standing, this.#conversation.account.name);
  }

  onPong(): void {
    this.#trace("PONG");
    this.#link.onPong();
  }

  onClientError(text: string): void {
    this.#link.log("warn", `Closed, because it reported an error: ${text}`);
    this.#link.close("Client Closed");
  }

  onUndecodable(errorText: string): void {
    this.#link.log("debug", "It sent a subject, queue or subscription id that is not UTF-8");
    this.#conversation.refuse(errorText);
  }

  /** False if the account is full, and then the client has been failed. */
  #enter(account: Account): boolean {
    this.#leaveAccount?.();
    const refuse = (): void =>
      this.#link.fail(new ProtocolError(ErrorText.accountFull, `${account.name} is at its max_connections`));
    const release = account.connections.take(refuse);
    if (!release) {
      refuse();
      return false;
    }
    this.#payloadBytesMax = account.settings.limits.payloadBytesMax;
    const stopWatching = account.watchSettings(() => {
      const before = this.#payloadBytesMax;
      this.#payloadBytesMax = account.settings.limits.payloadBytesMax;
      if (this.#payloadBytesMax !== before) this.inform(this.#standing);
    });
    this.#leaveAccount = () => {
      this.#leaveAccount = undefined;
      release();
      stopWatching();
    };
    return true;
  }

  #sendInfo(standing: Standing, account?: string): void {
    const { settings: common, accounts } = this.#context;
    const maxPayloadBytes = Math.min(common.maxPayloadBytes, this.#payloadBytesMax);
    const settings = { ...common, maxPayloadBytes, domain: accounts.domain };
    this.#link.send(infoLine(settings, standing, this.#link, this.#login.challenge, account));
  }

  #trace(operation: string): void {
    if (this.#context.logger.tracing) this.#link.log("trace", `<<- [${operation}]`);
  }
}
