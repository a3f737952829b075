import type { CloseReason } from "../../routing/clients.js";

/** What follows `-ERR`. Clients compare these texts, capitals and all, so they are nats-server's. */
export const ErrorText = {
  unknownOperation: "Unknown Protocol Operation",
  parser: "Parser Error",
  controlLineTooLong: "maximum control line exceeded",
  payloadTooLarge: "Maximum Payload Violation",
  invalidSubject: "Invalid Subject",
  invalidPublishSubject: "Invalid Publish Subject",
  invalidProtocol: "invalid client protocol",
  headersUnsupported: "message headers not supported",
  noRespondersNeedsHeaders: "no responders requires headers support",
  authorization: "Authorization Violation",
  authenticationTimeout: "Authentication Timeout",
  tooManyConnections: "maximum connections exceeded",
  accountFull: "maximum account active connections exceeded",
  tooManySubscriptions: "maximum subscriptions exceeded",
  stale: "Stale Connection",
} as const;

export function publishViolation(subject: string): string {
  return `Permissions Violation for Publish to ${JSON.stringify(subject)}`;
}

export function subscriptionViolation(subject: string, queue: string): string {
  const inQueue = queue && ` using queue ${JSON.stringify(queue)}`;
  return `Permissions Violation for Subscription to ${JSON.stringify(subject)}${inQueue}`;
}

const CLOSE_REASONS = new Map<string, CloseReason>([
  [ErrorText.controlLineTooLong, "Maximum Control Line Exceeded"],
  [ErrorText.payloadTooLarge, "Maximum Message Payload Exceeded"],
  [ErrorText.authorization, "Authentication Failure"],
  [ErrorText.authenticationTimeout, "Authentication Timeout"],
  ["User Authentication Expired", "Authentication Expired"],
  [ErrorText.tooManyConnections, "Maximum Connections Exceeded"],
  [ErrorText.accountFull, "Maximum Connections Exceeded"],
  [ErrorText.stale, "Stale Connection"],
]);

/** A client's mistake after which its connection cannot go on. `message` is for the log. */
export class ProtocolError extends Error {
  /** What the client is told. */
  readonly text: string;

  constructor(text: string, detail: string) {
    super(`${text}: ${detail}`);
    this.text = text;
  }

  get reason(): CloseReason {
    return CLOSE_REASONS.get(this.text) ?? "Protocol Violation";
  }
}

export const CR = 0x0d;
export const LF = 0x0a;
const SPACE = 0x20;
const TAB = 0x09;
const ZERO = 0x30;
const SIZE_DIGITS_MAX = 9;
export const FIELDS_MAX = 4;

export interface Verb<Name extends string> {
  readonly name: Name;
  /** Whether a space or tab must follow it. After the others anything may. */
  readonly spaced: boolean;
}

/** Commonest first. */
export const CLIENT_VERBS = [
  { name: "PUB", spaced: true },
  { name: "HPUB", spaced: true },
  { name: "SUB", spaced: true },
  { name: "UNSUB", spaced: true },
  { name: "PING", spaced: false },
  { name: "PONG", spaced: false },
  { name: "CONNECT", spaced: false },
  { name: "INFO", spaced: false },
  { name: "+OK", spaced: false },
  { name: "-ERR", spaced: true },
] as const satisfies readonly Verb<string>[];

/** The verb at `start`, in any case, or undefined if the bytes end too soon to tell. */
export function readVerb<Name extends string>(
  verbs: readonly Verb<Name>[],
  bytes: Buffer,
  start: number,
): Verb<Name> | undefined {
  for (const verb of verbs) {
    const { name } = verb;
    let matched = 0;
    let at = start;
    while (matched < name.length && at < bytes.length && upperCase(bytes[at]!) === name.charCodeAt(matched)) {
      matched++;
      at++;
    }
    if (at === bytes.length) return undefined;
    if (matched === name.length && (!verb.spaced || isBlank(bytes[at]!))) return verb;
  }
  // None of the bytes are quoted: they may be a mistyped CONNECT, password and all.
  throw new ProtocolError(ErrorText.unknownOperation, "the line begins with no verb that may be sent here");
}

function upperCase(byte: number): number {
  return byte >= 0x61 && byte <= 0x7a ? byte - 0x20 : byte;
}

function isBlank(byte: number): boolean {
  return byte === SPACE || byte === TAB;
}

/** Where the blank-separated arguments of a line lie. One is reused for every line. */
export class LineFields {
  /** May be more than are recorded, which is more than any of a client's verbs takes. */
  count = 0;
  /** Whether a carriage return lies inside the line, where it could end a line that we send on. */
  strayReturn = false;
  readonly #bounds = new Int32Array(FIELDS_MAX * 2);

  /** Splits from `start` to the line feed and gives its position, or -1 if there is none before `limit`. */
  scan(bytes: Buffer, start: number, limit: number): number {
    let count = 0;
    let fieldStart = start;
    let firstReturn = -1;
    for (let at = start; at < limit; at++) {
      const byte = bytes[at]!;
      if (byte > SPACE || (byte !== SPACE && byte !== CR && byte !== LF && byte !== TAB)) continue;
      if (at > fieldStart && count++ < FIELDS_MAX) {
        this.#bounds[count * 2 - 2] = fieldStart;
        this.#bounds[count * 2 - 1] = at;
      }
      fieldStart = at + 1;
      if (byte === CR && firstReturn === -1) firstReturn = at;
      if (byte !== LF) continue;
      this.count = count;
      this.strayReturn = firstReturn !== -1 && firstReturn !== at - 1;
      return at;
    }
    return -1;
  }

  start(field: number): number {
    return this.#bounds[field * 2]!;
  }

  end(field: number): number {
    return this.#bounds[field * 2 + 1]!;
  }

  /** The field as a count, or -1 if it is anything but one to nine digits. */
  size(bytes: Buffer, field: number): number {
    const start = this.start(field);
    const end = this.end(field);
    if (end - start > SIZE_DIGITS_MAX) return -1;
    let size = 0;
    for (let at = start; at < end; at++) {
      const digit = bytes[at]! - ZERO;
      if (digit < 0 || digit > 9) return -1;
      size = size * 10 + digit;
    }
    return size;
  }
}
