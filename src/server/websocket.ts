import { formatAddress } from "../config/addresses.js";
import type { Listener } from "../platform/network.js";
import type { WebSocketRoutes } from "../platform/websocket.js";
import { assert } from "../support/assert.js";
import { listenFailure } from "./addresses.js";
import type { ServerSetup } from "./setup.js";

export async function listenForWebSocket(
  { logger, options, transports }: ServerSetup,
  port: number,
  routes: WebSocketRoutes,
): Promise<Listener> {
  assert(transports !== undefined, "only a server on a real machine serves WebSocket");
  const address = { host: options.websocketHost ?? options.host, port };
  const listener = await transports.listenForWebSocket(address, routes).catch((error: unknown) => {
    throw listenFailure("WebSocket clients", address, error);
  });
  const scheme = options.websocketTls ? "wss" : "ws";
  logger.info(`Listening for websocket clients on ${scheme}://${formatAddress(listener.address)}`);
  return listener;
}
