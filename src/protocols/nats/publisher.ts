import type { Accounts } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { forbiddenInSchedule, scheduleHeadersOf, withRequesterHeader } from "../../routing/publish-rights.js";
import type { MessageTrace } from "../../routing/tracing.js";
import { isLiteralSubject } from "../../subject/syntax.js";
import type { Conversation } from "./conversation.js";
import {
  describeForbidden,
  leaveToPublish,
  refuseReply,
  refuseSubject,
  refuseTraceDestination,
} from "./permissions.js";
import { ErrorText, publishViolation } from "./control-line.js";
import { ClientSubscription } from "./subscriber.js";

/** Judges what one client publishes, and routes what may go. */
export class Publisher {
  readonly #conversation: Conversation;
  readonly #accounts: Accounts;
  /** The last subject that was found fit to publish to, so that a run of them is checked once. */
  #approvedSubject = "";

  constructor(conversation: Conversation, accounts: Accounts) {
    this.#conversation = conversation;
    this.#accounts = accounts;
  }

  publish(message: Message): void {
    if (message.subject === this.#approvedSubject) this.#route(message, true);
    else this.#checkAndRoute(message);
  }

  /** The client's rights have changed. */
  review(): void {
    this.#approvedSubject = "";
  }

  #checkAndRoute(message: Message): void {
    const conversation = this.#conversation;
    const { rights, account, options } = conversation;
    const { subject } = message;
    const literal = isLiteralSubject(subject);
    // Even a pedantic client's wildcards are routed, as text: creating a consumer puts its filter in a subject.
    if (!literal && options.pedantic) conversation.refuse(ErrorText.invalidPublishSubject);
    const refusal = refuseSubject(subject);
    if (refusal !== undefined) return conversation.refuse(refusal);
    const leave = rights === undefined ? "standing" : leaveToPublish(rights, account, message);
    if (leave === "forbidden") return this.#forbid(message);
    if (leave === "answered") return conversation.confirm();
    if (leave === "private") return this.#routePrivately(message);
    if (literal && leave === "standing") this.#approvedSubject = subject;
    this.#route(message, literal || !subject.split(".").includes(""));
  }

  #route(message: Message, routable: boolean): void {
    const conversation = this.#conversation;
    const refusal = message.reply === "" ? undefined : refuseReply(conversation, message.reply);
    if (refusal !== undefined) return conversation.refuse(refusal);
    if (message.headerBytes > 0 && routable)
      return this.#routeWithHeaders(withRequesterHeader(conversation.rights, message));
    conversation.confirm();
    const taken = routable && conversation.account.router.publish(message);
    if (!taken) this.#reportNoResponders(message);
  }

  /** With no connection of its user's to take it, it is a publish like any other that the permissions close. */
  #routePrivately(message: Message): void {
    const conversation = this.#conversation;
    const refusal = message.reply === "" ? undefined : refuseReply(conversation, message.reply);
    if (refusal !== undefined) return conversation.refuse(refusal);
    if (conversation.account.router.deliver({ ...message, isPrivate: true }, "clients"))
      conversation.confirm();
    else this.#forbid(message);
  }

  /** Headers may name subjects of their own, which the server would then publish to. */
  #routeWithHeaders(message: Message): void {
    const conversation = this.#conversation;
    const { rights, account } = conversation;
    const scheduled = rights && forbiddenInSchedule(rights.permissions, scheduleHeadersOf(message));
    if (scheduled !== undefined) return conversation.forbid(publishViolation(scheduled));
    const trace = this.#traceOf(message);
    if (trace) return this.#routeTraced(message, trace);
    conversation.confirm();
    if (!account.router.publish(message)) this.#reportNoResponders(message);
  }

  #routeTraced(message: Message, trace: MessageTrace): void {
    const conversation = this.#conversation;
    const refusal = refuseTraceDestination(conversation, trace.askedDestination);
    if (refusal !== undefined) return conversation.forbid(refusal);
    conversation.confirm();
    const taken = trace.follow(message, (traced) => conversation.account.router.publish(traced));
    if (!taken) this.#reportNoResponders(message);
  }

  #forbid(message: Message): void {
    const conversation = this.#conversation;
    const violation = describeForbidden(conversation.rights, conversation.account, message.subject);
    const trace = this.#traceOf(message);
    if (refuseTraceDestination(conversation, trace?.askedDestination) === undefined) trace?.refuse(violation);
    conversation.forbid(violation);
  }

  #traceOf(message: Message): MessageTrace | undefined {
    return this.#accounts.tracer?.begin(this.#conversation.account, message);
  }

  /** The status goes to the requester alone, whoever else listens on its reply subject. */
  #reportNoResponders({ subject, reply }: Message): void {
    const { account, link, options } = this.#conversation;
    if (reply === "" || !options.noResponders) return;
    const inbox = account.router
      .subscribers(reply)
      .find(({ endpoint, queue }) => endpoint === link && queue === "");
    if (!(inbox instanceof ClientSubscription)) return;
    const bytes = Buffer.from(`NATS/1.0 503\r\nNats-Subject: ${subject}\r\n\r\n`);
    const end = bytes.length;
    inbox.deliver({ subject: reply, reply: "", bytes, start: 0, end, headerBytes: end, origin: undefined });
  }
}
