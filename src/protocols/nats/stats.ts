import { Traffic } from "../../routing/roster.js";

/** Since the front end began to listen. A connection counts its own traffic, which is added here when it ends. */
export class Counters extends Traffic {
  totalConnections = 0;
  /** Those that clients hold now. */
  subscriptions = 0;
  slowConsumers = 0;
}

export interface NatsStats extends Readonly<Counters> {
  /** Those open now. */
  readonly connections: number;
}
