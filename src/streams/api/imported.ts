// An account may import another's API under the very subjects of its own. A client takes the first answer, and a change
// must not be made twice, so each request goes to one of the two.
import type { Crossing } from "../../routing/router.js";
import { isSubjectSubset } from "../../subject/syntax.js";
import type { ApiContext } from "./endpoint.js";

const API_SUBJECTS = "$JS.API.>";
const ABOUT_A_STREAM =
  /^\$JS\.API\.(?!STREAM\.(?:CREATE|RESTORE)\.)(?:STREAM|CONSUMER|DIRECT)\.(?:(?:MSG|PEER|LEADER|DURABLE)\.)?[A-Z]+\.([^.]+)/;

/** Whether the account's own API must leave the request unanswered. */
export function isLeftToImport(context: ApiContext, subject: string): boolean {
  const exits = context.router.border?.exitsFor(subject);
  if (exits === undefined) return false;
  if (!context.limits()) return exits.some(({ service }) => service);
  return exits.some((exit) => exit.service && leadsToApi(exit, subject) && !isOwn(context, subject, exit));
}

/** Whether the request must not take the import, because the account's own API answers it. */
export function isKeptFromImport(context: ApiContext, subject: string, exit: Crossing): boolean {
  if (!subject.startsWith("$JS.API.") || !context.limits()) return false;
  return leadsToApi(exit, subject) && !isLeftToImport(context, subject);
}

/** Under any prefix, since the request may have more imports to pass. Any other service only listens in. */
function leadsToApi({ transform }: Crossing, subject: string): boolean {
  return transform.apply(subject).includes(".API.");
}

/** An import of the whole API does not take away the means to create and list the account's own streams. */
function isOwn({ directory, account }: ApiContext, subject: string, { transform }: Crossing): boolean {
  const stream = ABOUT_A_STREAM.exec(subject)?.[1];
  if (stream !== undefined) return directory.definitions(account).has(stream);
  return isSubjectSubset(API_SUBJECTS, transform.source);
}
