// What a restricted user's operations are held to.
import type { Rights } from "../auth/rights.js";
import type { Account } from "../routing/account.js";
import type { Message } from "../routing/message.js";
import { forbiddenSubject } from "../routing/publish-rights.js";
import { publishViolation } from "./protocol-error.js";
import type { ClientSubscription } from "./subscription.js";

/** `standing` holds for every message on the subject, and `once` for this one. `answered` needs no error. */
export type Leave = "standing" | "once" | "answered" | "forbidden";

export function leaveToPublish(rights: Rights, { screen, router }: Account, message: Message): Leave {
  const { subject } = message;
  if (forbiddenSubject(router, rights.permissions, subject) !== undefined)
    return rights.mayRespond(subject) ? "once" : "forbidden";
  if (screen === undefined || !subject.startsWith(screen.prefix)) return "standing";
  const screening = screen.judge(message, rights);
  return screening === "passed" ? "once" : screening;
}

/** A consumer's delivery is routed by one subject and shows another, and a denial of either withholds it. */
export function mayDeliver(
  rights: Rights,
  { router }: Account,
  { withholds, queue }: ClientSubscription,
  message: Message,
): boolean {
  if (withholds) {
    const { permissions } = rights;
    if (permissions.isWithheld(message.subject, queue)) return false;
    const target = router.targetOf(message);
    if (target !== message.subject && permissions.isWithheld(target, queue)) return false;
  }
  if (message.reply !== "") rights.noteRequest(message.reply);
  return true;
}

/** For a publish that was forbidden. It names the subject that a mapping made of it, as nats-server does. */
export function describeForbidden(rights: Rights | undefined, { router }: Account, subject: string): string {
  return publishViolation((rights && forbiddenSubject(router, rights.permissions, subject)) ?? subject);
}
