// Subjects and names that the server keeps for itself. Each function gives the error to send, if there is one.
import { mayAddress } from "../../routing/publish-rights.js";
import { isReservedReply } from "../../routing/reserved.js";
import { isServerSubject } from "../../streams/machine/config.js";
import { isLiteralSubject } from "../../subject/syntax.js";
import type { Conversation } from "./conversation.js";
import { publishViolation, subscriptionViolation } from "./protocol-error.js";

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
