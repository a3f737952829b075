import type { Rights } from "../auth/rights.js";
import { isApiSubject } from "../routing/reserved.js";
import { isLiteralSubject } from "../subject/syntax.js";
import { publishViolation, subscriptionViolation } from "./protocol-error.js";

/**
 * Names that nats-server keeps for itself, refused here too so that an application behaves alike on both.
 * Holdfast depends on one: a request whose reply subject is a message's ack subject would have the server
 * acknowledge that message. It adds the API, so that no responder is made to call it. Each function gives the error to send, if there is one.
 */
const REPLY_PREFIXES = ["$JS.ACK.", "_GR_."];
const SUBJECT_PREFIXES = ["$NRG.", "_GR_."];

/** A report is sent as the server's own message, so it must not be aimed at the server. */
const SERVER_SUBJECTS = /^\$(?:JS|SYS)\./;

export function refuseSubject(subject: string): string | undefined {
  if (!extendsAny(subject, SUBJECT_PREFIXES)) return undefined;
  return publishViolation(subject);
}

export function refuseReply(reply: string): string | undefined {
  if (!extendsAny(reply, REPLY_PREFIXES) && !hasPrefix(reply, "_R_.") && !isApiSubject(reply))
    return undefined;
  return `Permissions Violation for Publish with Reply of ${JSON.stringify(reply)}`;
}

export function refuseQueue(subject: string, queue: string): string | undefined {
  if (queue !== "_sys_") return undefined;
  return subscriptionViolation(subject, queue);
}

/** Why the user may not have a trace sent there, if there is a reason. */
export function refuseTraceDestination(
  rights: Rights | undefined,
  subject: string | undefined,
): string | undefined {
  if (subject === undefined) return undefined;
  const isFit = isLiteralSubject(subject) && !SERVER_SUBJECTS.test(subject);
  if (!isFit || rights?.permissions.mayPublish(subject) === false) return publishViolation(subject);
  return refuseSubject(subject);
}

function extendsAny(subject: string, prefixes: readonly string[]): boolean {
  for (const prefix of prefixes) {
    if (subject.length > prefix.length && hasPrefix(subject, prefix)) return true;
  }
  return false;
}

/** The second character settles nearly every case, without the cost of a call. */
function hasPrefix(subject: string, prefix: string): boolean {
  return subject.length > 1 && subject.charCodeAt(1) === prefix.charCodeAt(1) && subject.startsWith(prefix);
}
