import type { Connection } from "./network.js";

/** What a browser's cookies held, under the names that the settings give. A CONNECT's own values win. */
export interface CookieCredentials {
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly token: string | undefined;
}

export interface WebSocketSettings {
  readonly sameOrigin: boolean;
  /** As `URL.origin` spells them. Empty allows any. */
  readonly allowedOrigins: readonly string[];
  readonly compression: boolean;
  /** From accepting a connection until its HTTP request has all come. */
  readonly handshakeTimeoutMs: number;
  /** Added to the response that accepts a connection. */
  readonly headers: readonly (readonly [name: string, value: string])[];
  /** The name of the cookie that holds each. */
  readonly cookies: CookieCredentials;
}

export const DEFAULT_WEBSOCKET_SETTINGS: WebSocketSettings = {
  sameOrigin: false,
  allowedOrigins: [],
  compression: false,
  handshakeTimeoutMs: 2000,
  headers: [],
  cookies: { user: undefined, password: undefined, token: undefined },
};

/** Who takes a connection, by the path that it asked for. */
export interface WebSocketRoutes {
  readonly nats: (connection: Connection) => void;
  /** Undefined while MQTT is off. */
  readonly mqtt: ((connection: Connection) => void) | undefined;
}
