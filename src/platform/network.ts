import type { TlsOffer, TlsSession } from "./tls.js";

export interface Address {
  readonly host: string;
  readonly port: number;
}

/** Where others reach a listener, when that is not where it listens. */
export interface Advertised {
  readonly host: string;
  /** Undefined is the port that it listens on. */
  readonly port: number | undefined;
}

export interface Network {
  /** Port 0 picks a free one. */
  listen(address: Address, onConnection: (connection: Connection) => void): Promise<Listener>;
  /** The signal ends the attempt, and the connection if it has been made. */
  connect(address: Address, signal?: AbortSignal): Promise<Connection>;
  /** Every address that a host name stands for. An address stands for itself. Rejects if the name is unknown. */
  resolve(host: string, signal?: AbortSignal): Promise<string[]>;
}

export interface Listener {
  readonly address: Address;
  /** Stops accepting. Open connections are their owner's to close. */
  close(): void;
}

export interface ConnectionHandler {
  /** The bytes are never overwritten, but a view of them keeps the whole read alive. */
  onData(bytes: Buffer): void;
  /** The transport is gathering this many bytes, which it will hand over in one `onData`. */
  onGathering?(bytes: number): void;
  /** Called once, whoever closed it and why. */
  onClose(): void;
}

export interface Connection {
  readonly remote: Address;
  /** Undefined is plain TCP. */
  readonly kind?: "websocket" | undefined;
  /** Undefined in the clear. It is settled by the time that the first bytes are read. */
  readonly tls?: TlsSession | undefined;
  /** Undefined if the listener has no TLS. */
  readonly tlsOffer?: TlsOffer | undefined;
  /** Only over WebSocket. */
  readonly cookies?: CookieCredentials | undefined;
  /** Bytes written and not yet taken by the operating system. */
  readonly pendingBytes: number;
  /** Only on a transport that gathers input before handing it on. It gathers little from a stranger. */
  setStranger?(isStranger: boolean): void;
  /** Nothing is read before this. */
  start(handler: ConnectionHandler): void;
  /** The bytes must not change while they are pending. `onWritten` comes later, unless the connection closes first. */
  write(bytes: Buffer, onWritten?: () => void): void;
  pause(): void;
  resume(): void;
  /** Closes after sending what is pending. */
  end(): void;
  /** Closes now. */
  destroy(): void;
}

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
  /** Undefined while leaves may not connect. */
  readonly leaf: ((connection: Connection) => void) | undefined;
}
