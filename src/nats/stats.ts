/** Counted since the front end began to listen. Bytes are those of headers and payloads. */
export class Counters {
  totalConnections = 0;
  /** Those that clients hold now. */
  subscriptions = 0;
  inMessages = 0;
  inBytes = 0;
  outMessages = 0;
  outBytes = 0;
  slowConsumers = 0;
}

export interface NatsStats extends Readonly<Counters> {
  /** Those open now. */
  readonly connections: number;
}
