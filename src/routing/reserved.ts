const API_SUBJECT = /^\$(?:JS\.(?:[^.]+\.)?API|SYS\.REQ)\./;
const DOLLAR = 0x24;

/** Whether a message published there is a request to the server, in any domain. No reply subject may be one. */
export function isApiSubject(subject: string): boolean {
  return subject.charCodeAt(0) === DOLLAR && API_SUBJECT.test(subject);
}
