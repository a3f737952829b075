const DOLLAR = 0x24;
const UNDERSCORE = 0x5f;
const UPPER_I = 0x49;

/** The API in any domain, system requests, and acknowledgements. */
const COMMANDS = /^\$(?:JS\.(?:(?:[^.]+\.)?API\.|ACK\..)|SYS\.REQ\.)/s;
/** Replies that cross accounts, nats-server's that cross gateways, and the subjects behind NATS Streaming. */
const INNER_SUBJECTS = /^_(?:R_\.|GR_\..|STAN\.(?:channel|registry|own)\.)/s;

const COMMAND_SUBJECTS = /^\$(?:JS\.(?!EVENT\.)|SYS\.REQ\.)/;

/** Whether the server may act on a message there, as it does on a request or an acknowledgement. */
export function isCommandSubject(subject: string): boolean {
  return COMMAND_SUBJECTS.test(subject);
}

/** Whether it is a request to the API of any domain, a system request, or an acknowledgement. */
export function isCommand(subject: string): boolean {
  return subject.charCodeAt(0) === DOLLAR && COMMANDS.test(subject);
}

/** Whether a responder that answered there would be commanding the server. No client may ask for that. */
export function isReservedReply(subject: string): boolean {
  const first = subject.charCodeAt(0);
  if (first === DOLLAR) return COMMANDS.test(subject);
  // Nearly every reply subject begins with `_INBOX`.
  return first === UNDERSCORE && subject.charCodeAt(1) !== UPPER_I && INNER_SUBJECTS.test(subject);
}
