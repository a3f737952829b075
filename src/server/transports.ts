import type { Address, Listener, Network, WebSocketRoutes } from "../platform/network.js";

/** The networks with TLS, and WebSocket. A simulated server has none, and uses its platform's for everything. */
export interface Transports {
  readonly clients: Network;
  readonly mqtt: Network;
  readonly cluster: Network;
  listenForWebSocket(address: Address, routes: WebSocketRoutes): Promise<Listener>;
}
