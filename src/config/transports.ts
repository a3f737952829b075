import type { TlsSettings } from "../platform/tls.js";
import type { WebSocketSettings } from "../platform/websocket.js";
import type { Advertised } from "./options.js";

/** How bytes reach each listener. Undefined TLS settings leave a listener in the clear. */
export interface TransportOptions {
  readonly tls?: TlsSettings | undefined;
  /** NATS clients may do without the TLS that is offered. */
  readonly allowNonTls?: boolean | undefined;
  readonly mqttTls?: TlsSettings | undefined;
  readonly clusterTls?: TlsSettings | undefined;

  /** Undefined is the same as `host`. */
  readonly websocketHost?: string | undefined;
  /** Undefined serves no WebSocket, and 0 picks a free port. */
  readonly websocketPort?: number | undefined;
  readonly websocketTls?: TlsSettings | undefined;
  readonly websocketAdvertise?: Advertised | undefined;
  readonly websocket?: WebSocketSettings | undefined;
}
