import type { Permissions } from "../../auth/permissions.js";
import type { Rights } from "../../auth/rights.js";
import type { Message } from "../../routing/message.js";
import { withExportedSubject } from "../../routing/sharing/requests.js";
import { isValidSubject } from "../../subject/syntax.js";
import type { Conversation } from "./conversation.js";
import type { LinkContext } from "./link.js";
import { isWithheld } from "./permissions.js";
import { ErrorText, subscriptionViolation } from "./protocol-error.js";
import { refuseQueue } from "./reserved.js";
import { ClientSubscription, type Recipient } from "./subscription.js";
import type { Allocation } from "../../platform/budget.js";

/** A subscription's objects here and in the router. Each token that no other subscription shares is a node of the trie. */
function memoryBytesOf(subject: string, queue: string, sid: string): number {
  let tokens = 1;
  for (let at = subject.indexOf("."); at !== -1; at = subject.indexOf(".", at + 1)) tokens++;
  return 600 + 150 * tokens + (queue === "" ? 0 : 400) + 2 * (subject.length + queue.length + sid.length);
}

/** Holds one client's subscriptions, and decides what each is sent. */
export class Subscriber implements Recipient {
  readonly #conversation: Conversation;
  readonly #context: LinkContext;
  readonly #bySid = new Map<string, ClientSubscription>();
  readonly #memory: Allocation;

  constructor(conversation: Conversation, context: LinkContext) {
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
      const bytes = memoryBytesOf(subject, queue, sid);
      if (!this.#memory.admits(bytes)) return conversation.refuse(ErrorText.tooManySubscriptions);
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
    this.#memory.release(memoryBytesOf(subject, queue, sid));
    this.#context.counters.subscriptions--;
    this.#conversation.account.router.unsubscribe(subscription);
  }
}
