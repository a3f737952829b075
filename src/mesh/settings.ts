import type { Address } from "../platform/network.js";

/** Where another node, or this one, is expected to listen. The host may be a name for several. */
export interface Route {
  readonly host: string;
  readonly port: number;
  readonly user?: string;
  readonly password?: string;
}

export interface ClusterAuthorization {
  readonly user: string;
  readonly password: string;
  /** How long a node that dials this one has to prove itself. */
  readonly timeoutMs: number;
}

export interface ClusterSettings {
  readonly serverName: string;
  readonly clusterName: string;
  readonly listen: Address;
  /** Where other nodes are told to find this one, if not where it listens. */
  readonly advertise: Address | undefined;
  readonly routes: readonly Route[];
  readonly authorization: ClusterAuthorization | undefined;
  /** How many nodes the cluster forms with, if the routes are not to tell. */
  readonly size: number | undefined;
  /** How long messages are kept for a node that is silent, if that is to be longer than two minutes. */
  readonly silenceMsMax?: number | undefined;
}
