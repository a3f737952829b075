import type { GroupReport } from "../cluster/directory.js";
import type { ServerOptions } from "../config/options.js";
import type { Address } from "../platform/network.js";
import type { SessionStats } from "../sessions/sessions.js";

/** A running server at one moment, as far as monitoring shows it. */
export interface Observation {
  readonly serverId: string;
  readonly serverName: string;
  readonly announcedVersion: string;
  readonly holdfastVersion: string;
  readonly address: Address;
  readonly options: ServerOptions;
  readonly lameDuck: boolean;
  readonly traffic: Traffic;
  /** Undefined on a standalone server. */
  readonly cluster: ClusterObservation | undefined;
  /** Undefined without JetStream. */
  readonly store: StoreObservation | undefined;
  /** Gives undefined without MQTT. */
  mqtt(): MqttObservation | undefined;
}

export interface MqttObservation {
  readonly traffic: Pick<Traffic, "connections" | "inMessages" | "inBytes" | "outMessages" | "outBytes"> & {
    readonly oversizedDeliveries: number;
    readonly closedFor: Readonly<Record<string, number>>;
  };
  readonly sessions: SessionStats;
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

export interface ClusterObservation {
  readonly name: string;
  readonly address: Address;
  readonly peers: number;
  readonly connectUrls: readonly string[];
}

/** What takes a pass over the streams is a method, so that only a page which shows it pays for it. */
export interface StoreObservation {
  readonly memory: { readonly bytes: number; readonly bytesMax: number };
  readonly file: { readonly bytes: number; readonly bytesMax: number };
  /** How often damaged data with no other copy was given up. */
  losses(): number;
  /** Why this server cannot serve, if it cannot. */
  unhealthy(): string | undefined;
  /** How often this server has become the leader of a group in its cluster. */
  readonly leadershipsWon: number;
  totals(): Totals;
  /** Those whose streams this server leads, or have no leader. */
  consumers(): readonly ConsumerObservation[];
  /** Undefined on a standalone server. */
  catalog(): CatalogObservation | undefined;
}

export interface ConsumerObservation {
  readonly account: string;
  readonly stream: string;
  readonly consumer: string;
  readonly status: string;
}

export interface Totals {
  readonly accounts: number;
  /** Those with a replica here. The counts below are of those that this server leads. */
  readonly streams: number;
  readonly streamsLed: number;
  readonly consumers: number;
  readonly messages: number;
  readonly bytes: number;
}

export interface CatalogObservation extends GroupReport {
  readonly size: number;
}
