// What a restricted user's operations are held to.
import type { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { forbiddenSubject, mayAddress, screenedSubjects } from "../../routing/publish-rights.js";
import { isReservedReply } from "../../routing/reserved.js";
import type { Router } from "../../routing/router.js";
import { isServerSubject } from "../../streams/machine/config.js";
import { isLiteralSubject } from "../../subject/syntax.js";
import type { Conversation } from "./conversation.js";
import { publishViolation, subscriptionViolation } from "./control-line.js";

const ACK_SUBJECT = /^\$JS\.ACK\.([^.]+\.[^.]+)\./;
const ACK_AND_NEXT = "+NXT";

/**
 * `standing` holds for every message on the subject, and `once` for this one. A `private` one may reach only the
 * user's own connections. `answered` needs no error.
 */
export type Leave = "standing" | "once" | "private" | "answered" | "forbidden";

export function leaveToPublish(rights: Rights, account: Account, message: Message): Leave {
  const { subject } = message;
  const isAllowed = forbiddenSubject(account.router, rights.permissions, subject) === undefined;
  const scope = isAllowed ? "anyone" : rights.takeGrant(subject);
  if (scope === undefined || (!isAllowed && isForbiddenPull(rights, message))) return "forbidden";
  if (scope === "requester") return "private";
  const screened = screenedSubjects(account, subject);
  for (const each of screened) {
    const screening = account.screen?.judge({ ...message, subject: each }, rights) ?? "passed";
    if (screening !== "passed") return screening;
  }
  return isAllowed && screened.length === 0 ? "standing" : "once";
}

/** Leave to acknowledge a delivery is not leave to ask for more, each of which would bring leave of its own. */
function isForbiddenPull(
  { permissions }: Rights,
  { subject, reply, bytes, start, end, headerBytes }: Message,
): boolean {
  const consumer = reply === "" ? undefined : ACK_SUBJECT.exec(subject)?.[1];
  if (consumer === undefined || permissions.mayPublish(`$JS.API.CONSUMER.MSG.NEXT.${consumer}`)) return false;
  return bytes.toString("latin1", start + headerBytes, end).startsWith(ACK_AND_NEXT);
}

/** A consumer's delivery is routed by one subject and shows another, and a denial of either withholds it. */
export function isWithheld(
  { permissions }: Rights,
  router: Router,
  queue: string,
  message: Message,
): boolean {
  if (permissions.isWithheld(message.subject, queue)) return true;
  const target = router.targetOf(message);
  return target !== message.subject && permissions.isWithheld(target, queue);
}

/** For a publish that was forbidden. It names the subject that a mapping made of it, as nats-server does. */
export function describeForbidden(rights: Rights | undefined, { router }: Account, subject: string): string {
  return publishViolation((rights && forbiddenSubject(router, rights.permissions, subject)) ?? subject);
}

// Subjects and names that the server keeps for itself. Each function gives the error to send, if there is one.

/** They are nats-server's, and are refused here too so that an application behaves alike on both. */
export function refuseSubject(subject: string): string | undefined {
  return extendsPrefix(subject, "$NRG.") || extendsPrefix(subject, "_GR_.")
    ? publishViolation(subject)
    : undefined;
}

/** The server's answer would go wherever the reply subject leads, so a user must be allowed into a service there. */
export function refuseReply({ account, rights }: Conversation, reply: string): string | undefined {
  const isClosed = rights && account.router.leadsToService(reply) && !rights.permissions.mayPublish(reply);
  if (!isClosed && !isReservedReply(reply)) return undefined;
  return `Permissions Violation for Publish with Reply of ${JSON.stringify(reply)}`;
}

export function refuseQueue(subject: string, queue: string): string | undefined {
  if (queue !== "_sys_") return undefined;
  return subscriptionViolation(subject, queue);
}

/** A report is sent as the server's own message, so it must not be aimed at the server. */
export function refuseTraceDestination(
  { account, rights }: Conversation,
  subject: string | undefined,
): string | undefined {
  if (subject === undefined) return undefined;
  const isFit = isLiteralSubject(subject) && !isServerSubject(subject);
  if (!isFit || (rights && !mayAddress(account, rights.permissions, subject)))
    return publishViolation(subject);
  return refuseSubject(subject);
}

/** The second character settles nearly every case, without the cost of a call. */
function extendsPrefix(subject: string, prefix: string): boolean {
  return (
    subject.length > prefix.length &&
    subject.charCodeAt(1) === prefix.charCodeAt(1) &&
    subject.startsWith(prefix)
  );
}
