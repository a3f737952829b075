import { Reason as SessionReason } from "../sessions/sessions.js";
import type { Offence } from "../stats.js";

/** The reason codes of MQTT 5 that the server sends. */
export const Reason = {
  ...SessionReason,
  malformedPacket: 0x81,
  protocolError: 0x82,
  unsupportedProtocolVersion: 0x84,
  clientIdentifierNotValid: 0x85,
  notAuthorized: 0x87,
  serverShuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepAliveTimeout: 0x8d,
  topicFilterInvalid: 0x8f,
  topicNameInvalid: 0x90,
  topicAliasInvalid: 0x94,
  packetTooLarge: 0x95,
  administrativeAction: 0x98,
  qosNotSupported: 0x9b,
} as const;

/** The codes from here up say that something failed. */
export const FAILURE_MIN = 0x80;

/** A client broke a rule or a limit, which ends its connection. */
export class Violation extends Error {
  override readonly name = "Violation";

  constructor(
    readonly reason: number,
    message: string,
    readonly offence: Offence = "protocol",
    /** For the log, and never for the client. */
    readonly confidential?: string,
  ) {
    super(message);
  }
}

export function malformed(message: string): Violation {
  return new Violation(Reason.malformedPacket, message);
}

export function protocolError(message: string): Violation {
  return new Violation(Reason.protocolError, message);
}

/** What the CONNACK of MQTT 3.1.1 says in place of a reason. Where it has no code, the connection just closes. */
export const RETURN_CODES: ReadonlyMap<number, number> = new Map([
  [Reason.unsupportedProtocolVersion, 1],
  [Reason.clientIdentifierNotValid, 2],
  [Reason.unspecifiedError, 3],
  [Reason.serverUnavailable, 3],
  [Reason.serverBusy, 3],
  [Reason.serverShuttingDown, 3],
  [Reason.quotaExceeded, 3],
  [Reason.notAuthorized, 5],
]);

const CONNACK_STAND_INS: ReadonlyMap<number, number> = new Map([
  [Reason.serverShuttingDown, Reason.serverUnavailable],
  [Reason.keepAliveTimeout, Reason.unspecifiedError],
  [Reason.sessionTakenOver, Reason.unspecifiedError],
  [Reason.topicFilterInvalid, Reason.protocolError],
  [Reason.receiveMaximumExceeded, Reason.protocolError],
  [Reason.topicAliasInvalid, Reason.protocolError],
]);

/** CONNACK and DISCONNECT each allow codes that the other does not. */
export function connackReason(reason: number): number {
  return CONNACK_STAND_INS.get(reason) ?? reason;
}

export function disconnectReason(reason: number): number {
  return reason === Reason.serverUnavailable ? Reason.serverBusy : reason;
}
