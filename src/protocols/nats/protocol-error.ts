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
