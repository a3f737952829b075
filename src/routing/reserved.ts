/** Whether a message published there is a request to the server. No reply subject may be one. */
export function isApiSubject(subject: string): boolean {
  return subject.startsWith("$") && (subject.startsWith("$JS.API.") || subject.startsWith("$SYS.REQ."));
}
