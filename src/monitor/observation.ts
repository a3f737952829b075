import type { ServerOptions } from "../config/options.js";
import type { Address } from "../platform/network.js";

/** A running server at one moment, as far as monitoring shows it. */
export interface Observation {
  readonly serverId: string;
  readonly serverName: string;
  readonly announcedVersion: string;
  readonly holdfastVersion: string;
  readonly address: Address;
  readonly options: ServerOptions;
  readonly traffic: Traffic;
  /** Undefined without JetStream. */
  readonly store: StoreObservation | undefined;
}

export interface Traffic {
  readonly connections: number;
  readonly totalConnections: number;
  readonly subscriptions: number;
  readonly inMessages: number;
  readonly inBytes: number;
  readonly outMessages: number;
  readonly outBytes: number;
  readonly slowConsumers: number;
}

export interface StoreObservation {
  readonly memory: { readonly bytes: number; readonly bytesMax: number };
  readonly file: { readonly bytes: number; readonly bytesMax: number };
  /** How often damaged data with no other copy was given up. */
  readonly losses: number;
}
