// What a restricted user's operations are held to.
import type { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { forbiddenSubject, screenedSubjects } from "../../routing/publish-rights.js";
import type { Router } from "../../routing/router.js";
import { publishViolation } from "./protocol-error.js";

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
