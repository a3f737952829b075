import type { Permissions } from "../../auth/permissions.js";
import type { Rights } from "../../auth/rights.js";
import type { Allocation } from "../../platform/budget.js";
import { type Endpoint, type Message, type Subscription, subscriptionBytes } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { INFO_NAME } from "../../routing/sharing/requests.js";
import { isValidSubject } from "../../subject/syntax.js";
import type { ByteWriter } from "../../support/bytes.js";
import { type Content, headerOf } from "../../support/headers.js";
import type { Conversation } from "./conversation.js";
import type { NatsSocketContext } from "./link.js";
import { isWithheld, refuseQueue } from "./permissions.js";
import { ErrorText, subscriptionViolation } from "./control-line.js";

export class ClientSubscription implements Subscription {
  readonly subject: string;
  readonly queue: string;
  readonly sid: string;
  readonly endpoint: Endpoint;
  readonly #client: ClientSubscriptions;
  delivered = 0;
  /** It ends when `delivered` reaches this; 0 for never. */
  deliveredMax = 0;
  /** It spans subjects that its user is denied. */
  withholds = false;

  constructor(client: ClientSubscriptions, endpoint: Endpoint, subject: string, queue: string, sid: string) {
    this.#client = client;
    this.endpoint = endpoint;
    this.subject = subject;
    this.queue = queue;
    this.sid = sid;
  }

  deliver(message: Message): boolean {
    return this.#client.deliver(this, message);
  }

  deliverStored(message: Content, reply: ByteWriter): boolean {
    return this.#client.deliverStored(this, message, reply);
  }
}

/** Every client has room for an inbox, so that another's subscriptions cannot keep it from making requests. */
const ASSURED_BYTES = 2048;

/** Holds one client's subscriptions, and decides what each is sent. */
export class ClientSubscriptions {
  readonly #conversation: Conversation;
  readonly #context: NatsSocketContext;
  readonly #bySid = new Map<string, ClientSubscription>();
  readonly #memory: Allocation;

  constructor(conversation: Conversation, context: NatsSocketContext) {
    this.#conversation = conversation;
    this.#context = context;
    this.#memory = context.sockets.budget.allocation("subscriptions");
  }

  get count(): number {
    return this.#bySid.size;
  }

  all(): Iterable<ClientSubscription> {
    return this.#bySid.values();
  }

  subscribe(subject: string, queue: string, sid: string): void {
    const conversation = this.#conversation;
    const refusal = this.#refusalOf(subject, queue);
    if (refusal !== undefined) return conversation.refuse(refusal);
    const permissions = conversation.rights?.permissions;
    if (permissions?.maySubscribe(subject, queue) === false)
      return conversation.forbid(subscriptionViolation(subject, queue));
    if (!this.#bySid.has(sid)) {
      const bytes = subscriptionBytes(subject, queue, sid);
      const isAssured = this.#memory.bytes + bytes <= ASSURED_BYTES;
      if (!isAssured && !this.#memory.admits(bytes))
        return conversation.refuse(ErrorText.tooManySubscriptions);
      this.#memory.draw(bytes);
      const subscription = new ClientSubscription(this, conversation.link, subject, queue, sid);
      subscription.withholds = permissions?.withholdsFrom(subject, queue) ?? false;
      this.#bySid.set(sid, subscription);
      this.#context.counters.subscriptions++;
      conversation.account.router.subscribe(subscription);
    }
    conversation.confirm();
  }

  unsubscribe(sid: string, messagesMax: number): void {
    const subscription = this.#bySid.get(sid);
    if (subscription && messagesMax > subscription.delivered) subscription.deliveredMax = messagesMax;
    else if (subscription) this.#remove(subscription);
    this.#conversation.confirm();
  }

  unsubscribeAll(): void {
    for (const subscription of this.#bySid.values()) this.#remove(subscription);
  }

  review(permissions: Permissions): void {
    for (const subscription of this.#bySid.values()) {
      const { subject, queue } = subscription;
      subscription.withholds = permissions.withholdsFrom(subject, queue);
      if (!permissions.maySubscribe(subject, queue)) this.#revoke(subscription);
    }
  }

  deliver(subscription: ClientSubscription, message: Message): boolean {
    const { link, options, rights, account } = this.#conversation;
    if (!options.echo && message.origin === link) return false;
    if (rights !== undefined && !this.#mayDeliver(rights, subscription, message)) return false;
    const shown =
      message.headerBytes === 0
        ? message
        : withExportedSubject(account.router, subscription.subject, message);
    if (!link.sendMessage(shown, subscription.sid, options.headers)) return false;
    if (++subscription.delivered === subscription.deliveredMax) this.#remove(subscription);
    return true;
  }

  deliverStored(subscription: ClientSubscription, message: Content, reply: ByteWriter): boolean {
    const { link, options, rights } = this.#conversation;
    if (rights !== undefined || subscription.deliveredMax > 0 || this.#context.logger.tracing) return false;
    if (!link.sendStored(message, subscription.sid, reply, options.headers)) return false;
    subscription.delivered++;
    return true;
  }

  #mayDeliver(rights: Rights, subscription: ClientSubscription, message: Message): boolean {
    const { router, screen } = this.#conversation.account;
    if (subscription.withholds && isWithheld(rights, router, subscription.queue, message)) return false;
    if (message.reply === "") return true;
    const showing = screen?.judgeDelivery(message.reply, rights.permissions);
    if (showing === undefined) rights.noteRequest(message.reply, message.origin?.user);
    if (showing !== "withheld") return true;
    // While its inbox has a listener, the service would go on choosing this client over the rest of its group.
    // The sender chose the subject, so one that is not an inbox may be in use for something else.
    if (subscription.subject === message.subject && message.subject.startsWith("_INBOX"))
      this.#revoke(subscription);
    return false;
  }

  #refusalOf(subject: string, queue: string): string | undefined {
    const { maxSubscriptions, maxSubscriptionTokens: tokensMax } = this.#context.settings;
    const { subscriptionsMax } = this.#conversation.account.settings.limits;
    if ((maxSubscriptions > 0 && this.count >= maxSubscriptions) || this.count >= subscriptionsMax)
      return ErrorText.tooManySubscriptions;
    if (tokensMax !== undefined && subject.split(".", tokensMax + 1).length > tokensMax)
      return `${subscriptionViolation(subject, "")}, too many tokens`;
    return isValidSubject(subject) ? refuseQueue(subject, queue) : ErrorText.invalidSubject;
  }

  #revoke(subscription: ClientSubscription): void {
    const { subject, queue, sid } = subscription;
    this.#remove(subscription);
    this.#conversation.forbid(`${subscriptionViolation(subject, queue)} (sid ${JSON.stringify(sid)})`);
  }

  #remove(subscription: ClientSubscription): void {
    const { subject, queue, sid } = subscription;
    if (!this.#bySid.delete(sid)) return;
    this.#memory.release(subscriptionBytes(subject, queue, sid));
    this.#context.counters.subscriptions--;
    this.#conversation.account.router.unsubscribe(subscription);
  }
}

/**
 * A consumer's delivery shows its stored subject, which the importer chose. A service that subscribes with a wildcard
 * reads the subject to learn what it is asked and by whom, so it is shown the one that was exported.
 */
function withExportedSubject(router: Router, filter: string, message: Message): Message {
  const target = router.targetOf(message);
  if (target === message.subject || target === filter || !router.border?.serves(target)) return message;
  return headerOf(message, INFO_NAME) === undefined ? message : { ...message, subject: target };
}
