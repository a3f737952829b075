import type { Socket } from "node:net";
import { WebSocket } from "ws";
import type { Connection } from "../../network.js";
import type { TlsSession } from "../../tls.js";
import { LEAF_MESSAGE_BYTES_MAX, WEBSOCKET_COMPRESSION, WebSocketConnection } from "./listener.js";

/** Makes a WebSocket of a socket that has any TLS already. It sets no deadline: closing the socket ends the wait. */
export function openWebSocket(
  socket: Socket,
  session: TlsSession | undefined,
  url: string,
  offersCompression: boolean,
): Promise<Connection> {
  const remote = { host: socket.remoteAddress ?? "", port: socket.remotePort ?? 0 };
  return new Promise((resolve, reject) => {
    const websocket = new WebSocket(url, {
      createConnection: () => socket.resume(),
      autoPong: false,
      skipUTF8Validation: true,
      maxPayload: LEAF_MESSAGE_BYTES_MAX,
      perMessageDeflate: offersCompression && WEBSOCKET_COMPRESSION,
    });
    websocket.on("error", (cause) =>
      reject(new Error(`WebSocket handshake error: ${cause.message}`, { cause })),
    );
    // The connection is made within the event, because the first message may have come with the response.
    websocket.on("open", () =>
      resolve(
        new WebSocketConnection(websocket, remote, session, undefined, undefined, LEAF_MESSAGE_BYTES_MAX),
      ),
    );
  });
}
