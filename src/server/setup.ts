import type { Authenticator } from "../auth/authenticator.js";
import type { ServerOptions } from "../config/options.js";
import type { Logger } from "../platform/logger.js";
import type { Address, Listener, Network, WebSocketRoutes } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import type { DialHub } from "../protocols/leaf/transport.js";
import type { Accounts } from "../routing/account.js";
import type { StoreTuning } from "../store/tuning.js";
import type { Reloadable } from "./reload.js";

export interface ServerSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly options: ServerOptions;
  readonly transports?: Transports;
  /** For tests, which want files to fill and checkpoints to come after a few messages. */
  readonly tuning?: Partial<StoreTuning>;
  /** Called while clients and peers can still be told. */
  readonly onLeaving?: (how: "lameDuck" | "shutdown") => void;
  /** Called after a reload has replaced `parts`. */
  readonly onPartsReplaced?: () => void;
  /** Called at most once, when the store of a started server fails. The server then closes by itself. */
  readonly onFailure?: (error: Error) => void;
  /** This machine's addresses, which a cluster's clients are told of if the server listens on all of them. */
  readonly interfaceHosts?: () => readonly string[];
}

/** What the server makes first, and each of its parts is given. */
export interface ServerBasis {
  readonly id: string;
  readonly name: string;
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  /** A part that can take up new options adds itself as it starts. */
  readonly reloadable: Reloadable[];
}

/** The networks with TLS, and WebSocket. A simulated server has none, and uses its platform's for everything. */
export interface Transports {
  readonly clients: Network;
  readonly mqtt: Network;
  readonly cluster: Network;
  /** For the port that leaves connect to. */
  readonly leaves: Network;
  readonly dialHub: DialHub;
  listenForWebSocket(address: Address, routes: WebSocketRoutes): Promise<Listener>;
}
