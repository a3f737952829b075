import type { Authenticator } from "../../auth/authenticator.js";
import type { Logger } from "../../platform/logger.js";
import type { Clock } from "../../platform/clock.js";
import type { Random } from "../../platform/random.js";
import type { Accounts } from "../../routing/account.js";
import type { SocketLimits, Sockets } from "../connection/socket.js";

export interface LeafSettings extends SocketLimits {
  readonly serverId: string;
  readonly serverName: string;
  readonly holdfastVersion: string;
  /** Undefined on a standalone server. */
  readonly clusterName: string | undefined;
  readonly jetstream: boolean;
  readonly maxPayloadBytes: number;
  readonly pingIntervalMs: number;
  /** Takes its place on the links that this server dials. */
  readonly dialledPingIntervalMs: number;
  readonly pingsOutstandingMax: number;
  readonly reconnectMs: number;
  readonly versionMin: string | undefined;
  readonly isolatesLinks: boolean;
  /** The accounts whose requests to `$JS.API` cross links as they are. */
  readonly apiAccounts: ReadonlySet<string>;
}

/** What the links of one server share. */
export interface LeafContext {
  readonly clock: Clock;
  readonly random: Random;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly sockets: Sockets;
  /** A reload changes it in place. */
  readonly settings: LeafSettings;
}
