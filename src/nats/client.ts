import type { Authenticator } from "../auth/authenticator.js";
import type { Identity } from "../auth/identity.js";
import { Rights } from "../auth/rights.js";
import type { Connection } from "../platform/network.js";
import type { Account, Accounts } from "../routing/account.js";
import type { Endpoint, Message } from "../routing/message.js";
import type { ClientProfile, ClientSubscriptionReport, PresentVisitor, Visit } from "../routing/roster.js";
import type { MessageTrace } from "../routing/tracing.js";
import { isLiteralSubject, isValidSubject } from "../subject/syntax.js";
import { applyConnect, type ConnectOptions, DEFAULT_CONNECT_OPTIONS } from "./connect-options.js";
import { Gate, type GateOwner } from "./gate.js";
import { infoLine, type Standing } from "./info.js";
import type { Link, LinkContext, LinkHandler } from "./link.js";
import { type Operations, Parser } from "./parser.js";
import { describeForbidden, leaveToPublish, mayDeliver } from "./permissions.js";
import { ErrorText, ProtocolError, subscriptionViolation } from "./protocol-error.js";
import { refuseQueue, refuseReply, refuseSubject, refuseTraceDestination } from "./reserved.js";
import { ClientSubscription } from "./subscription.js";
import { Tenancy } from "./tenancy.js";

export interface ClientContext extends LinkContext {
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
}

/** What one client's operations mean. Its `Link` carries the bytes. */
export class Client implements Operations, LinkHandler, GateOwner, PresentVisitor {
  readonly visit: Visit;
  readonly #link: Link;
  readonly #context: ClientContext;
  readonly #parser: Parser;
  readonly #gate: Gate;
  readonly #tenancy: Tenancy;
  readonly #subscriptions = new Map<string, ClientSubscription>();
  /** It means nothing until the gate has admitted the client. */
  #account: Account;
  /** Undefined for a user who may do everything. */
  #rights: Rights | undefined = undefined;
  #standing: Standing;
  #options: ConnectOptions = DEFAULT_CONNECT_OPTIONS;
  #connected = false;
  #pinged = false;
  /** The last subject that was found fit to publish to, so that a run of them is checked once. */
  #approvedSubject = "";

  constructor(link: Link, connection: Connection, context: ClientContext, standing: Standing) {
    this.visit = link.visit;
    this.#link = link;
    this.#context = context;
    this.#account = context.accounts.global;
    this.#standing = standing;
    this.#parser = new Parser(this, context.settings, link);
    this.#tenancy = new Tenancy({
      fail: (error) => link.fail(error),
      onPayloadLimit: () => this.inform(this.#standing),
    });
    this.#gate = new Gate(context, connection, link, this.#parser, this);
  }

  get endpoint(): Endpoint {
    return this.#link;
  }

  get pendingBytes(): number {
    return this.#link.pendingBytes;
  }

  get subscriptionCount(): number {
    return this.#subscriptions.size;
  }

  subscriptions(): Iterable<ClientSubscriptionReport> {
    return this.#subscriptions.values();
  }

  profile(): ClientProfile {
    const { name, lang, version } = this.#options;
    const { type, host, port, tls } = this.#link.transport;
    return {
      type,
      host,
      port,
      tls,
      account: this.#gate.identity?.account ?? "",
      user: this.#gate.identity?.user ?? "",
      name,
      lang,
      version,
      mqttClientId: "",
    };
  }

  kick(): void {
    this.#link.close("Kicked");
  }

  askToMove(): boolean {
    if (!this.#pinged || this.#options.protocol === 0) return false;
    this.#sendInfo({ ...this.#standing, lameDuck: true });
    return true;
  }

  greet(): void {
    this.#sendInfo(this.#standing);
  }

  /** One that has yet to finish its handshake is told when it has: an INFO in the middle would fail it. */
  inform(standing: Standing): void {
    this.#standing = standing;
    if (this.#pinged && this.#options.protocol > 0) this.greet();
  }

  onData(bytes: Buffer): void {
    this.#gate.feed(bytes);
  }

  onStop(): void {
    this.#parser.stop();
    this.#gate.close();
    this.#tenancy.leave();
    // A slow consumer is stopped in the middle of a delivery, which its queue group has yet to pass to another
    // member. So the subscriptions stay in place for the rest of the turn, and decline everything.
    if (this.#subscriptions.size > 0) this.#context.clock.defer(() => this.#unsubscribeAll());
  }

  onConnect(json: string): void {
    const { options, credentials } = applyConnect(this.#options, json);
    this.#options = options;
    this.#trace(`CONNECT ${JSON.stringify(this.#options)}`);
    // A second CONNECT may be someone else, who must not inherit what the first subscribed to.
    if (this.#connected) this.#unsubscribeAll();
    // It answers the greeting, so this is a first measure.
    this.visit.roundTripMs ??= this.#context.clock.nowMs() - this.visit.startMs;
    this.#gate.connect(credentials);
  }

  onAdmitted(identity: Identity, byConnect: boolean): void {
    const account = this.#context.accounts.get(identity.account);
    if (!this.#tenancy.enter(account)) return;
    if (account !== this.#account) this.#unsubscribeAll();
    this.#account = account;
    this.#rights = undefined;
    this.onReviewed(identity);
    if (!byConnect) return;
    this.#connected = true;
    this.#context.roster.admit(this);
    this.#confirm();
  }

  onReviewed(identity: Identity): void {
    const { permissions } = identity;
    const log = this.#link.log.bind(this.#link);
    this.#rights = Rights.of(identity, this.#context.clock, log, this.#rights);
    this.#approvedSubject = "";
    for (const subscription of this.#subscriptions.values()) {
      const { subject, queue, sid } = subscription;
      subscription.withholds = permissions.withholdsFrom(subject, queue);
      if (permissions.maySubscribe(subject, queue)) continue;
      this.#unsubscribe(subscription);
      this.#forbid(`${subscriptionViolation(subject, queue)} (sid ${JSON.stringify(sid)})`);
    }
  }

  onPublish(message: Message): void {
    const { visit } = this;
    if (this.#context.logger.tracing) this.#link.tracePublish(message);
    if (message.headerBytes > 0 && !this.#options.headers) {
      throw new ProtocolError(ErrorText.headersUnsupported, "HPUB needs a CONNECT with headers");
    }
    this.#tenancy.checkSize(message);
    visit.inMessages++;
    visit.inBytes += message.end - message.start;
    if (message.subject === this.#approvedSubject) this.#publish(message, true);
    else this.#checkAndPublish(message);
  }

  onSubscribe(subject: string, queue: string, sid: string): void {
    this.#trace(`SUB ${subject} ${queue && `${queue} `}${sid}`);
    const refusal = this.#refuseSubscription(subject, queue);
    if (refusal !== undefined) return this.#refuse(refusal);
    const permissions = this.#rights?.permissions;
    if (permissions?.maySubscribe(subject, queue) === false)
      return this.#forbid(subscriptionViolation(subject, queue));
    if (!this.#subscriptions.has(sid)) {
      const subscription = new ClientSubscription(this, this.#link, subject, queue, sid);
      subscription.withholds = permissions?.withholdsFrom(subject, queue) ?? false;
      this.#subscriptions.set(sid, subscription);
      this.#context.counters.subscriptions++;
      this.#account.router.subscribe(subscription);
    }
    this.#confirm();
  }

  onUnsubscribe(sid: string, messagesMax: number): void {
    this.#trace(`UNSUB ${sid}${messagesMax > 0 ? ` ${messagesMax}` : ""}`);
    const subscription = this.#subscriptions.get(sid);
    if (subscription && messagesMax > subscription.delivered) subscription.deliveredMax = messagesMax;
    else if (subscription) this.#unsubscribe(subscription);
    this.#confirm();
  }

  onPing(): void {
    this.#trace("PING");
    this.#link.send("PONG\r\n");
    if (this.#pinged || !this.#connected) return;
    this.#pinged = true;
    if (this.#options.protocol === 0) return;
    this.#sendInfo(this.#standing, this.#account.name);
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
    this.#refuse(errorText);
  }

  deliver(subscription: ClientSubscription, message: Message): boolean {
    const { echo, headers } = this.#options;
    if (!echo && message.origin === this.#link) return false;
    if (this.#rights !== undefined && !mayDeliver(this.#rights, this.#account, subscription, message))
      return false;
    if (!this.#link.sendMessage(message, subscription.sid, headers)) return false;
    if (++subscription.delivered === subscription.deliveredMax) this.#unsubscribe(subscription);
    return true;
  }

  #checkAndPublish(message: Message): void {
    const { subject } = message;
    const literal = isLiteralSubject(subject);
    // Even a pedantic client's wildcards are routed, as text: creating a consumer puts its filter in a subject.
    if (!literal && this.#options.pedantic) this.#refuse(ErrorText.invalidPublishSubject);
    const refusal = refuseSubject(subject);
    if (refusal !== undefined) return this.#refuse(refusal);
    const leave =
      this.#rights === undefined ? "standing" : leaveToPublish(this.#rights, this.#account, message);
    if (leave === "forbidden") return this.#forbidPublish(message);
    if (leave === "answered") return this.#confirm();
    if (literal && leave === "standing") this.#approvedSubject = subject;
    this.#publish(message, literal || !subject.split(".").includes(""));
  }

  #publish(message: Message, routable: boolean): void {
    const isRequest = message.reply !== "";
    const refusal = isRequest ? refuseReply(message.reply) : undefined;
    if (refusal !== undefined) return this.#refuse(refusal);
    const trace = message.headerBytes > 0 && routable ? this.#traceOf(message) : undefined;
    if (trace) return this.#publishTraced(message, trace);
    this.#confirm();
    const taken = routable && this.#account.router.publish(message);
    if (!taken && isRequest && this.#options.noResponders) this.#reportNoResponders(message);
  }

  #publishTraced(message: Message, trace: MessageTrace): void {
    const refusal = refuseTraceDestination(this.#rights, trace.askedDestination);
    if (refusal !== undefined) return this.#forbid(refusal);
    this.#confirm();
    const taken = trace.follow(message, (traced) => this.#account.router.publish(traced));
    if (!taken && message.reply !== "" && this.#options.noResponders) this.#reportNoResponders(message);
  }

  #forbidPublish(message: Message): void {
    const violation = describeForbidden(this.#rights, this.#account, message.subject);
    const trace = this.#traceOf(message);
    if (refuseTraceDestination(this.#rights, trace?.askedDestination) === undefined) trace?.refuse(violation);
    this.#forbid(violation);
  }

  #traceOf(message: Message): MessageTrace | undefined {
    return this.#context.accounts.tracer?.begin(this.#account, message);
  }

  /** The status goes to the requester alone, whoever else listens on its reply subject. */
  #reportNoResponders({ subject, reply }: Message): void {
    const inbox = this.#account.router
      .subscribers(reply)
      .find(({ endpoint, queue }) => endpoint === this.#link && queue === "");
    if (!(inbox instanceof ClientSubscription)) return;
    const bytes = Buffer.from(`NATS/1.0 503\r\nNats-Subject: ${subject}\r\n\r\n`);
    const end = bytes.length;
    inbox.deliver({ subject: reply, reply: "", bytes, start: 0, end, headerBytes: end, origin: undefined });
  }

  #refuseSubscription(subject: string, queue: string): string | undefined {
    const { maxSubscriptions, maxSubscriptionTokens: tokensMax } = this.#context.settings;
    if (maxSubscriptions > 0 && this.#subscriptions.size >= maxSubscriptions)
      return ErrorText.tooManySubscriptions;
    if (this.#subscriptions.size >= this.#account.settings.limits.subscriptionsMax)
      return ErrorText.tooManySubscriptions;
    if (tokensMax !== undefined && subject.split(".", tokensMax + 1).length > tokensMax)
      return `${subscriptionViolation(subject, "")}, too many tokens`;
    return isValidSubject(subject) ? refuseQueue(subject, queue) : ErrorText.invalidSubject;
  }

  #unsubscribe(subscription: ClientSubscription): void {
    this.#subscriptions.delete(subscription.sid);
    this.#context.counters.subscriptions--;
    this.#account.router.unsubscribe(subscription);
  }

  #unsubscribeAll(): void {
    for (const subscription of this.#subscriptions.values()) this.#unsubscribe(subscription);
  }

  #sendInfo(standing: Standing, account?: string): void {
    const { settings: common, accounts } = this.#context;
    const maxPayloadBytes = Math.min(common.maxPayloadBytes, this.#tenancy.payloadBytesMax);
    const settings = { ...common, maxPayloadBytes, domain: accounts.domain };
    this.#link.send(infoLine(settings, standing, this.#link, this.#gate.challenge, account));
  }

  #forbid(violation: string): void {
    this.#rights?.noteViolation(violation);
    this.#link.sendError(violation);
  }

  #confirm(): void {
    if (this.#options.verbose) this.#link.send("+OK\r\n");
  }

  /** An error that the connection outlives. */
  #refuse(errorText: string): void {
    this.#link.log("debug", errorText);
    this.#link.sendError(errorText);
  }

  #trace(operation: string): void {
    if (this.#context.logger.tracing) this.#link.log("trace", `<<- [${operation}]`);
  }
}
