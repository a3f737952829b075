/** The reason codes of MQTT 5 that the server sends. A granted subscription's is its QoS. */
export const Reason = {
  success: 0x00,
  disconnectWithWill: 0x04,
  noSubscriptionExisted: 0x11,
  unspecifiedError: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  implementationSpecificError: 0x83,
  unsupportedProtocolVersion: 0x84,
  clientIdentifierNotValid: 0x85,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  serverBusy: 0x89,
  serverShuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepAliveTimeout: 0x8d,
  sessionTakenOver: 0x8e,
  topicFilterInvalid: 0x8f,
  topicNameInvalid: 0x90,
  packetIdNotFound: 0x92,
  receiveMaximumExceeded: 0x93,
  topicAliasInvalid: 0x94,
  packetTooLarge: 0x95,
  quotaExceeded: 0x97,
  administrativeAction: 0x98,
  qosNotSupported: 0x9b,
} as const;

/** The codes from here up say that something failed. */
export const FAILURE_MIN = 0x80;

/** A count for each of the limits and rules that the server ends a connection for. */
export const NO_OFFENCES = {
  authorization: 0,
  connections: 0,
  connectTimeout: 0,
  keepAlive: 0,
  packetSize: 0,
  receiveMaximum: 0,
  topicAliases: 0,
  slowConsumer: 0,
  protocol: 0,
};

/** A client broke a rule or a limit, which ends its connection. */
export class Violation extends Error {
  override readonly name = "Violation";

  constructor(
    readonly reason: number,
    message: string,
    readonly offence: keyof typeof NO_OFFENCES = "protocol",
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
