/** Why the server ended a connection, when it was over a limit or a rule. */
export type Offence =
  | "authorization"
  | "connections"
  | "connectTimeout"
  | "keepAlive"
  | "packetSize"
  | "receiveMaximum"
  | "topicAliases"
  | "slowConsumer"
  | "protocol";

/** Since the server started. */
export class Counters {
  totalConnections = 0;
  inMessages = 0;
  inBytes = 0;
  outMessages = 0;
  outBytes = 0;
  /** Not sent, because they exceed the Maximum Packet Size that their device asked for. */
  oversizedDeliveries = 0;
  readonly closedFor: Record<Offence, number> = {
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
}

export interface MqttStats extends Readonly<Counters> {
  readonly connections: number;
}
