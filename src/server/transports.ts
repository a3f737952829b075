import type { Address, Listener, Network } from "../platform/network.js";
import type { WebSocketRoutes } from "../platform/websocket.js";

/** The networks with TLS, and WebSocket. A simulated server has none, and uses its platform's for everything. */
export interface Transports {
  readonly clients: Network;
  readonly mqtt: Network;
  readonly cluster: Network;
  /** What to tell a NATS client for which there is no file handle to spare. */
  farewell: (() => string) | undefined;
  listenForWebSocket(address: Address, routes: WebSocketRoutes): Promise<Listener>;
}
